"""How a workgroup of shaders/shared_gemm.comp shares out its work, and how long that takes."""

from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ....capabilities import Capabilities
from ....integers import ceil_div
from ....ir import Array
from ..tile_space import WARP, TileSpace

_MOST_THREADS = 512
_LEAST_EXCHANGE = 1024  # the fewest words of shared memory, in which the points' and splits' sums meet
_MOST_BATCHES = 32  # the shader notes in one bit of a word whether a batch's sums were finite


class Form(NamedTuple):
    """The facts of a product and a device that decide which tiles fit."""

    column: int  # taps in a column
    stride: int  # down the column
    widths: tuple[int, ...]  # the values of WIDTH that the kernel's rows allow
    halves: bool
    capabilities: Capabilities


class Tile(NamedTuple):
    """The shader's header explains the fields. In the cost model, each is an array with all tiles' values."""

    width: Any
    stack: Any
    stacks: Any
    quads: Any
    m_workers: Any
    n_workers: Any
    depth: Any
    splits: Any
    form: Form

    @property
    def rows(self) -> Any:
        return (self.stack - 1) * self.form.stride + self.form.column

    @property
    def points(self) -> Any:
        return self.width + 2 * (self.width > 1)

    @property
    def gemms(self) -> Any:
        return self.points * self.splits

    @property
    def threads(self) -> Any:
        return self.gemms * self.m_workers * self.n_workers

    @property
    def input_jobs(self) -> Any:
        return self.depth * self.splits * self.rows * self.stacks * self.m_workers

    @property
    def weight_jobs(self) -> Any:
        return self.form.column * self.depth * self.splits * 4 * self.quads * self.n_workers

    @property
    def sums(self) -> Any:
        return self.stack * self.stacks * self.quads

    @property
    def shared_words(self) -> Any:
        return np.maximum(self.points * (self.input_jobs + self.weight_jobs), _LEAST_EXCHANGE)

    @property
    def batch(self) -> Any:
        return np.minimum(np.minimum(self.gemms, self.sums), self.shared_words // self.threads)

    @property
    def fetched_inputs(self) -> Any:
        return self.points * ceil_div(self.input_jobs, self.threads)

    @property
    def fetched_weights(self) -> Any:
        return np.where(self.width > 1, 3, 1) * ceil_div(self.weight_jobs, self.threads)

    @property
    def registers(self) -> Any:
        sums = self.sums * (4 + 2 * self.form.halves)
        return sums + 4 * (self.rows * self.stacks + self.fetched_inputs + self.fetched_weights) + 48

    @property
    def most_registers(self) -> Any:
        """The registers under RADV, whose compiler also keeps the fetches' addresses and reads ahead."""
        ahead = 3 * self.rows * self.stacks * (self.depth > 1)
        return self.registers + 2 * self.fetched_inputs + 4 * self.fetched_weights + ahead - 24


class Problem(NamedTuple):
    form: Form
    height: int  # of the result, along the column
    width: int
    others: int  # the extents of its other axes of pixels, multiplied
    quads: int  # of output channels
    channels: int  # of the input
    taps: int  # the window's columns of taps


class Costs(NamedTuple):
    """Cycles of one core for one warp, unless a comment says otherwise."""

    multiply: float  # an instruction of the inner loop
    read: float  # a word from shared memory
    input: float  # fetching, transforming and staging a word
    weight: float
    flush: float  # a quad of fp16 sums
    store: float  # a quad of sums, from its exchange on
    alone: float  # how much longer a warp takes than its share of a busy core
    latency: float  # the wait in each step
    drain: float  # the wait for a batch of results
    start: float


# Fitted to the times of some 350 tiles each, on an H100.
FLOAT_COSTS = Costs(
    multiply=0.28,
    read=0.69,
    input=12,
    weight=12,
    flush=2,
    store=7.5,
    alone=2.2,
    latency=75,
    drain=680,
    start=6500,
)
HALF_COSTS = Costs(
    multiply=0.46,
    read=0.52,
    input=30,
    weight=16,
    flush=0.24,
    store=18,
    alone=2.9,
    latency=48,
    drain=250,
    start=4900,
)


@lru_cache(maxsize=64)
def tiles_for(form: Form) -> Array:
    """The tiles that fit the device, with a row for each in the order of Tile's fields."""
    of = form.capabilities
    shapes = [(2, 1), (2, 2), (4, 1), (4, 2), (8, 1)] if form.column > 1 else [(1, 2), (1, 4), (1, 8)]
    options = (2, 4), (2, 4, 8, 16, 32), (2, 4, 8, 16), (1, 2, 4, 8), (1, 2, 4)
    rows = np.array(
        [(width, *shape, *rest) for width, shape, *rest in product(form.widths, shapes, *options)]
    )
    t = Tile(*rows.T, form)  # type: ignore[call-arg]
    workers, unrolled = t.m_workers * t.n_workers, t.depth * t.sums * form.column
    fits = (
        (t.threads <= min(of.workgroup_threads, _MOST_THREADS))
        & (16 * t.shared_words <= of.shared_bytes)
        & (t.registers <= np.minimum(255, of.core_registers // t.threads))
        & (t.most_registers <= of.tile_registers)
        & (t.sums <= t.batch * _MOST_BATCHES)
    )
    sensible = (workers >= 16) & (t.threads >= 2 * WARP) & ((t.splits == 1) | (workers <= 32))
    return np.asarray(rows[fits & sensible & (unrolled >= 12) & (unrolled <= 128) & (t.sums <= 16)])


def space_of(problem: Problem) -> TileSpace:
    form = problem.form
    return TileSpace(
        cycles, problem, tiles_for(form), form.capabilities, HALF_COSTS if form.halves else FLOAT_COSTS
    )


def cycles(problem: Problem, tiles: Array, capabilities: Capabilities, costs: Costs) -> Array:
    """The busiest core's time for each of the tiles."""
    form = problem.form
    t = Tile(*tiles.T, form)  # type: ignore[call-arg]
    stacks = problem.others * np.ceil(problem.height / t.stack) * np.ceil(problem.width / t.width)
    blocks = np.ceil(stacks / (t.stacks * t.m_workers)) * np.ceil(problem.quads / (t.quads * t.n_workers))
    workgroups, warps = np.ceil(blocks / capabilities.cores), np.ceil(t.threads / WARP)
    units = ceil_div(problem.channels, 8 if form.halves else 4) * problem.taps / np.where(t.width > 1, 3, 1)
    steps = np.ceil(units / (t.depth * t.splits))
    resident = np.minimum(
        capabilities.core_registers // (t.registers * warps * WARP),
        4 * capabilities.shared_bytes // (16 * t.shared_words),
    ).clip(1, workgroups)

    reads = t.depth * (t.rows * t.stacks + 4 * form.column * t.quads)
    inner = t.depth * form.column * 16 * t.sums * costs.multiply + reads * costs.read
    inner = inner + form.halves * t.sums * costs.flush
    inputs, weights = t.points * costs.input, t.points * costs.weight
    staging = np.ceil(t.input_jobs / WARP) * inputs + np.ceil(t.weight_jobs / WARP) * weights
    turns = np.ceil(t.input_jobs / t.threads) * inputs + np.ceil(t.weight_jobs / t.threads) * weights
    ends = t.sums * costs.store
    warp = steps * (inner + staging / warps) + ends
    alone = costs.alone * (steps * (inner + turns) + ends) + steps * costs.latency
    alone = alone + np.ceil(t.sums / t.batch) * costs.drain + costs.start

    def together(count: Array) -> Array:
        # A core has four schedulers, and a warp stays with one.
        return np.asarray(np.hypot(np.ceil(count * warps / 4) * 4 * warp, alone * (count > 0)))

    # The workgroups that are left over run last, with fewer others to hide their waits.
    return np.asarray(workgroups // resident * together(resident) + together(workgroups % resident))
