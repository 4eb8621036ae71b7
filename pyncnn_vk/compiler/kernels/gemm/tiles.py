"""Chooses how a product is shared out: the tile that a model of a GPU's core predicts to be fastest."""

import math
from dataclasses import dataclass, fields
from functools import lru_cache
from itertools import product
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ....capabilities import Capabilities
from ....ir import Array
from ....ir.symbolic import computed_many, hint, require
from ....plan.plain_data import host_function
from ...fragments import Fragments
from ..tile_space import WARP, TileSpace

EXCHANGE_BYTES = 32768  # of shared memory, for adding up the splits of K
_BASIC_REGISTERS = 12  # beside a tile's sums, its operands and the positions of its pixels
_OVER_BUDGET = 100  # so that a tile with too many registers is taken only if all have
_LONGEST_ROUND = 4
_TOLERATED_SLOWDOWN = 2.5  # of a pipeline that exists, before another is made
_TOLERATED_IN_A_RANGE = 1.15  # likewise for a plan that will serve many shapes

Variant = tuple[int, ...]  # the fields of a Tile that are written into the shader's source


@dataclass(frozen=True)
class Problem:
    fragments: Fragments
    m: int  # pixels
    n_fragments: int  # along the output channels
    slices: int  # independent products, each with its own weights
    k_steps: int  # columns of taps along K
    taps: int  # k_steps in one block of input channels
    column: int  # taps in a column
    stride: int  # down the column
    height: int  # of the result, along the column

    @property
    def is_matmul(self) -> bool:
        """Then no input is loaded twice, and the time is mostly that of waiting for memory."""
        return self.taps == self.column == 1


@dataclass(frozen=True)
class Tile:
    """A workgroup's share of the result; the header of shaders/contract.glsl draws it."""

    m_fragments: int  # a worker's fragments of neighbouring pixels
    stack: int  # times this many rows, which share their loads
    n_fragments: int  # a worker's fragments of channels
    unroll: int  # k_steps in one round of the loop
    ahead: int  # k_steps loaded before they are needed; 0 loads a round and then multiplies it
    m_workers: int
    n_workers: int
    split_k: int  # workers that share one sum

    @property
    def workers(self) -> int:
        return self.m_workers * self.n_workers * self.split_k

    @property
    def variant(self) -> Variant:
        return self.m_fragments, self.stack, self.n_fragments, self.unroll, self.ahead

    def describe(self, fragments: Fragments) -> str:
        shape = f"{self.m_fragments * fragments.m}x{self.stack}x{self.n_fragments * fragments.n}"
        return f"{shape} by {self.m_workers}x{self.n_workers}x{self.split_k}"


class Costs(NamedTuple):
    """In cycles of one core, for one warp."""

    multiply: float  # one fragment by another
    input_load: float
    weight_load: float
    input_fetch: float  # of a fragment that no other worker of the workgroup has brought into the cache
    weight_fetch: float
    latency: float  # of the loads that are in flight together
    set_up: float  # of each fragment of pixels
    store: float
    exchange: float  # of each fragment of sums and each split
    code: float  # fetching the instructions of one multiplication for the first time
    launch: float  # of a workgroup
    spare_registers: float  # those that hold no operand
    operand_registers: float  # of each fragment in flight
    alone: float  # how much longer a warp takes than its share of a busy core
    prefetch: float  # the part of the latency that loading ahead leaves
    drain: float  # the wait for the epilogue of each row of fragments
    serial: float  # a round of n steps waits n to this power times, as a compiler does not load all at once
    crowding: float  # the slowdown for each KiB of a warp's exchange, which the cache loses
    lockstep: float  # and for each warp along M, as a workgroup's warps all wait at the same time


# Fitted to the times of 1,100, 2,900 and 600 tiles on an H100.
MATRIX_COSTS = Costs(
    2.7, 5.8, 1.6, 3.2, 7.2, 550, 8.3, 43, 23, 51, 9.8, 35, 4.33, 3.5, 0.94, 70, 0.13, 0.029, 0.018
)
MATMUL_COSTS = Costs(
    2.4, 1.3, 1.1, 5.1, 4.9, 580, 0.49, 46, 25, 62, 13, 34, 5.38, 1.5, 0.59, 240, 0.49, 0.028, 0.011
)
PLAIN_COSTS = Costs(
    5.1, 2.2, 4.6, 3.3, 1.6, 590, 0.78, 31, 6.7, 120, 26, 32, 4.05, 3, 0.42, 56, 0.64, 0.022, 0.0069
)
# A CPU hides nothing, and there `code` stands for the time to compile.
SOFTWARE_COSTS = Costs(100, 120, 400, 0, 0, 0, 400, 300, 3000, 12000, 500, 0, 4, 0, 0, 0, 0, 0, 0)


def choose_tile(
    problem: Problem,
    capabilities: Capabilities,
    variants: set[Variant] | None,
    slowdown: float = _TOLERATED_SLOWDOWN,
) -> Tile:
    """The best tile; or, for a pipeline that serves many shapes, one of `variants` unless all are slow.

    Such a tile has the best one's `split_k`, so its sums have the same bits.
    """
    best, flexible = _ranking(problem, capabilities)
    if variants is None:
        return best
    most = slowdown * next(iter(flexible.values()))[0]
    known = [
        flexible[variant] for variant in variants if variant in flexible and flexible[variant][0] <= most
    ]
    tile = Tile(*(min(known) if known else next(iter(flexible.values())))[1])
    variants.add(tile.variant)
    return tile


def tile_for_range(
    problem: Problem, capabilities: Capabilities, variants: set[Variant], serves_few: bool
) -> tuple[Tile, tuple[int, int]]:
    """For a problem with Dims: the variant that suits the present shape, and workers that follow each shape.

    Also gives the cycles of that variant and of the best one.
    """
    extents = tuple(vars(problem).values())
    present = Problem(problem.fragments, *map(hint, extents[1:]))
    tile = choose_tile(
        present, capabilities, variants, _TOLERATED_SLOWDOWN if serves_few else _TOLERATED_IN_A_RANGE
    )
    *workers, own, best = computed_many(5, _workers, capabilities, tile.variant, *extents)
    require(math.prod(workers) == tile.workers)
    return Tile(*tile.variant, *workers), (own, best)


@host_function
def _workers(capabilities: Capabilities, variant: Variant, *extents: Any) -> tuple[int, ...]:
    _, flexible = _ranking(Problem(*extents), capabilities)
    time, tile = flexible.get(variant, (0, [0, 0, 0]))
    return *tile[-3:], int(time), int(next(iter(flexible.values()))[0])


@lru_cache(maxsize=4096)
def _ranking(
    problem: Problem, capabilities: Capabilities
) -> tuple[Tile, dict[Variant, tuple[float, list[int]]]]:
    """The best tile, and for each variant, fastest first, its time and tile in the largest workgroup."""
    space = space_of(problem, capabilities)
    tiles, times = space.tiles, space.cycles()
    best = Tile(*tiles[np.argmin(times)].tolist())
    workers = tiles[:, 5:].prod(1)
    (rows,) = np.nonzero((tiles[:, 7] == best.split_k) & (workers == workers.max()))
    rows = rows[np.argsort(times[rows], kind="stable")]
    _, firsts = np.unique(tiles[rows, :5] @ 16 ** np.arange(5), return_index=True)
    rows = rows[np.sort(firsts)]
    ranked = zip(times[rows].tolist(), tiles[rows].tolist(), strict=True)
    return best, {tuple(tile[:5]): (time, tile) for time, tile in ranked}


def space_of(problem: Problem, capabilities: Capabilities) -> TileSpace:
    tiles = candidates(problem, capabilities)
    return TileSpace(cycles, problem, tiles, capabilities, costs_of(problem, capabilities))


def costs_of(problem: Problem, capabilities: Capabilities) -> Costs:
    if capabilities.software:
        return SOFTWARE_COSTS
    if not problem.fragments.matrix:
        return PLAIN_COSTS
    return MATMUL_COSTS if problem.is_matmul else MATRIX_COSTS


def candidates(problem: Problem, capabilities: Capabilities) -> Array:
    """One row for each tile, in the order of Tile's fields."""
    threads = min(capabilities.workgroup_threads, 128 if capabilities.software else 256)
    deep = problem.is_matmul and bool(problem.fragments.matrix) and not capabilities.software
    tiles = _candidates(problem.fragments.threads, threads, problem.column > 1, problem.taps == 3, deep)
    _, _, n_fragments, _, _, _, n_workers, split_k = tiles.T
    most_splits_work = split_k // 2 * steps_per_split(problem, split_k) < problem.k_steps
    has_work = (n_fragments * n_workers < 2 * problem.n_fragments) & (split_k <= problem.k_steps)
    useful: Array = tiles[has_work & most_splits_work]
    return useful


@lru_cache
def _candidates(worker_threads: int, threads: int, stacks: bool, three_taps: bool, deep: bool) -> Array:
    rows = [(1, 1), (1, 2), (1, 4), (2, 4)] if stacks else [(1, 1), (2, 1), (4, 1), (8, 1)]
    loops = [(1, 0), (3, 0), (3, 1)] if three_taps else [(1, 0), (2, 0), (2, 1), (4, 0)]
    if worker_threads > 1:
        rows = rows[:3]
    if deep:
        rows, loops = [*rows, (3, 1)], [*loops, (3, 2), (4, 3), (6, 4)]
    powers = [1 << n for n in range(9)]
    teams = [
        team
        for team in product(powers, powers[:4], powers[:6])
        if min(threads, 2 * WARP) <= math.prod(team) * worker_threads <= threads
        and team[0] * worker_threads >= 8
    ]
    return np.array(
        [
            (*row, n_fragments, *loop, *team)
            for row, n_fragments, loop, team in product(rows, (1, 2, 3, 4), loops, teams)
            if row[0] * row[1] * n_fragments <= 16
        ]
    )


def steps_per_split(problem: Problem, split_k: Any) -> Any:
    """The steps along K of one split. It starts with a block if a round may hold whole blocks."""
    grain = problem.taps if problem.taps <= _LONGEST_ROUND else 1
    return -(-problem.k_steps // (split_k * grain)) * grain


def cycles(problem: Problem, tiles: Array, capabilities: Capabilities, costs: Costs) -> Array:
    """The busiest core's time for each of the tiles."""
    f = problem.fragments
    t = SimpleNamespace(**{field.name: column for field, column in zip(fields(Tile), tiles.T, strict=True)})
    workers_per_warp = 1 if f.matrix else WARP
    warps = t.m_workers * t.n_workers * t.split_k / workers_per_warp

    stacks = np.ceil(problem.height / t.stack) * problem.m / problem.height
    m_blocks = np.ceil(stacks / (t.m_workers * t.m_fragments * f.m))
    n_blocks = np.ceil(problem.n_fragments / (t.n_workers * t.n_fragments))
    workgroups = np.ceil(m_blocks * n_blocks * problem.slices / capabilities.cores)
    rounds = np.ceil(steps_per_split(problem, t.split_k) / t.unroll)
    k_steps = rounds * t.unroll + t.ahead

    sums = t.m_fragments * t.stack * t.n_fragments
    inputs = t.m_fragments * (problem.column + (t.stack - 1) * min(problem.stride, problem.column))
    weights = problem.column * t.n_fragments
    in_flight = np.where(t.ahead > 0, t.ahead + 1, t.unroll)
    sum_registers = 4 * len(f.sums.pixel_offsets) * f.sums.quads
    registers = (
        sums * sum_registers
        + in_flight * (inputs + weights * (1 if f.matrix else 2)) * costs.operand_registers
    )
    registers = registers + costs.spare_registers
    resident = np.clip(capabilities.core_registers // (registers * warps * WARP), 1, 64 // warps)

    multiplying = sums * problem.column * costs.multiply
    loading = inputs * costs.input_load + weights * costs.weight_load
    ends = (
        t.m_fragments * costs.set_up
        + sums * costs.store / t.split_k
        + sums * costs.exchange * (t.split_k > 1)
    )
    warp = k_steps * np.hypot(multiplying, loading) + ends
    fetching = inputs * t.m_workers / problem.taps * costs.input_fetch / workers_per_warp
    fetching = (fetching + weights * t.n_workers * costs.weight_fetch) * t.split_k * k_steps
    busy = workgroups * (np.hypot(warps * warp, fetching) + costs.launch)

    ahead = k_steps * costs.prefetch / np.sqrt(np.maximum(t.ahead, 1))
    waits = np.where(t.ahead > 0, ahead, rounds * t.unroll**costs.serial) * costs.latency
    alone = (
        costs.alone * warp
        + waits
        + t.m_fragments * t.stack * costs.drain
        + (t.split_k - 1) * sums * costs.exchange
    )
    waiting = np.ceil(workgroups / resident) * alone
    spills = np.maximum(registers / np.minimum(255, capabilities.core_registers / (warps * WARP)), 1) ** 8
    exchanged = np.minimum(sums * sum_registers * 4 * WARP, EXCHANGE_BYTES / warps) * (t.split_k > 1)
    slowdown = (1 + exchanged / 1024 * costs.crowding) * (1 + t.m_workers / workers_per_warp * costs.lockstep)
    total: Array = np.hypot(busy, waiting) * spills * slowdown + t.unroll * sums * problem.column * costs.code

    # The count above was fitted to a compiler that keeps operands packed. Others unpack them as they arrive.
    live = sums * sum_registers + in_flight * f.operand_registers(inputs, weights)
    excess = (live + 4 * t.m_fragments + _BASIC_REGISTERS) / capabilities.tile_registers
    return np.where(excess > 1, total * _OVER_BUDGET * excess**2, total)
