"""Chooses how a product is shared out: the tile that a model of a GPU's core predicts to be fastest."""

import math
from dataclasses import fields
from functools import lru_cache
from itertools import product
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ....capabilities import Capabilities
from ....integers import ceil_div
from ....ir import Array
from ....ir.symbolic import computed_many, require
from ....plan.plain_data import host_function
from ..tile_space import WARP, TileSpace
from . import tall_tiles
from .budgets import multiply_slowdown, sum_registers, within_budget
from .problem import Problem, Tile, Variant

EXCHANGE_BYTES = 32768  # the shared memory in which the splits of K are added up
_LONGEST_ROUND = 4
_TOLERATED_SLOWDOWN = 2.5  # an existing pipeline is reused unless it is this much slower than the best
_TOLERATED_IN_A_RANGE = 1.15  # the same limit for a plan that will serve many shapes


class Costs(NamedTuple):
    """Cycles of one core for one warp, unless a comment says otherwise."""

    multiply: float  # one fragment by another
    input_load: float
    weight_load: float
    input_fetch: float  # a fragment that no other worker of the workgroup has brought into the cache
    weight_fetch: float
    latency: float  # the wait for the loads that are in flight together
    set_up: float  # locating one fragment of pixels
    store: float
    exchange: float  # passing one fragment of sums from one split to another
    code: float  # fetching the instructions of one multiplication for the first time
    launch: float  # starting a workgroup
    spare_registers: float  # the registers that hold no operand
    operand_registers: float  # the registers of each fragment in flight
    alone: float  # how much longer a warp takes than its share of a busy core
    prefetch: float  # the part of the latency that loading ahead leaves
    drain: float  # the wait for the epilogue of each row of fragments
    serial: float  # a round of n steps waits n to this power times, as a compiler does not load all at once
    crowding: float  # the slowdown for each KiB of a warp's exchange, which the cache loses
    lockstep: float  # the slowdown for each warp along M, as a workgroup's warps all wait at the same time


# These three were fitted to the times of 1,100, 2,900 and 600 tiles on an H100.
MATRIX_COSTS = Costs(
    multiply=2.7,
    input_load=5.8,
    weight_load=1.6,
    input_fetch=3.2,
    weight_fetch=7.2,
    latency=550,
    set_up=8.3,
    store=43,
    exchange=23,
    code=51,
    launch=9.8,
    spare_registers=35,
    operand_registers=4.33,
    alone=3.5,
    prefetch=0.94,
    drain=70,
    serial=0.13,
    crowding=0.029,
    lockstep=0.018,
)
MATMUL_COSTS = Costs(
    multiply=2.4,
    input_load=1.3,
    weight_load=1.1,
    input_fetch=5.1,
    weight_fetch=4.9,
    latency=580,
    set_up=0.49,
    store=46,
    exchange=25,
    code=62,
    launch=13,
    spare_registers=34,
    operand_registers=5.38,
    alone=1.5,
    prefetch=0.59,
    drain=240,
    serial=0.49,
    crowding=0.028,
    lockstep=0.011,
)
PLAIN_COSTS = Costs(
    multiply=5.1,
    input_load=2.2,
    weight_load=4.6,
    input_fetch=3.3,
    weight_fetch=1.6,
    latency=590,
    set_up=0.78,
    store=31,
    exchange=6.7,
    code=120,
    launch=26,
    spare_registers=32,
    operand_registers=4.05,
    alone=3,
    prefetch=0.42,
    drain=56,
    serial=0.64,
    crowding=0.022,
    lockstep=0.0069,
)
# A CPU hides nothing, so it has no costs of waiting. There `code` stands for the time to compile.
SOFTWARE_COSTS = Costs._make([0] * len(Costs._fields))._replace(
    multiply=100,
    input_load=120,
    weight_load=400,
    set_up=400,
    store=300,
    exchange=3000,
    code=12000,
    launch=500,
    operand_registers=4,
)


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
    """Chooses a tile for a problem with Dims. Its variant suits the present shape; its workers follow each.

    Also returns the cycles of that variant and of the best one.
    """
    extents = tuple(vars(problem).values())
    tile = choose_tile(
        problem.present, capabilities, variants, _TOLERATED_SLOWDOWN if serves_few else _TOLERATED_IN_A_RANGE
    )
    *workers, own, best = computed_many(5, _workers, capabilities, tile.variant, *extents)
    if problem.method.tall:  # its shader is much faster if it knows its workers, which decide no bit
        return tile, (own, best)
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
    """Returns the best tile, and each variant's time and tile, fastest first.

    A variant's tile has the largest workgroup, so that its workers can follow any shape. Tall tiles' do not.
    """
    space = space_of(problem, capabilities)
    tiles, times = space.tiles, space.cycles()
    best = Tile(*tiles[np.argmin(times)].tolist())
    workers = tiles[:, 5:].prod(1)
    is_flexible = (workers == workers.max()) | problem.method.tall
    (rows,) = np.nonzero((tiles[:, 7] == best.split_k) & is_flexible)
    rows = rows[np.argsort(times[rows], kind="stable")]
    _, firsts = np.unique(tiles[rows, :5] @ 64 ** np.arange(5), return_index=True)
    rows = rows[np.sort(firsts)]
    ranked = zip(times[rows].tolist(), tiles[rows].tolist(), strict=True)
    return best, {tuple(tile[:5]): (time, tile) for time, tile in ranked}


def space_of(problem: Problem, capabilities: Capabilities) -> TileSpace:
    if problem.method.tall:
        return tall_tiles.space_of(problem, capabilities)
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
    useful: Array = tiles[has_work & most_splits_work & ((split_k == 1) | problem.method.splits_k)]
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
    worker_grids = [
        grid
        for grid in product(powers, powers[:4], powers[:6])
        if min(threads, 2 * WARP) <= math.prod(grid) * worker_threads <= threads
        and grid[0] * worker_threads >= 8
    ]
    return np.array(
        [
            (*row, n_fragments, *loop, *grid)
            for row, n_fragments, loop, grid in product(rows, (1, 2, 3, 4), loops, worker_grids)
            if row[0] * row[1] * n_fragments <= 16
        ]
    )


def steps_per_split(problem: Problem, split_k: Any) -> Any:
    """The steps along K of one split. It starts with a block if a round may hold whole blocks."""
    grain = problem.taps if problem.taps <= _LONGEST_ROUND else 1
    return ceil_div(problem.k_steps, split_k * grain) * grain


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
    of_sums = sums * sum_registers(problem)
    registers = of_sums + in_flight * (inputs + weights * (1 if f.matrix else 2)) * costs.operand_registers
    registers = registers + costs.spare_registers
    resident = np.clip(capabilities.core_registers // (registers * warps * WARP), 1, 64 // warps)

    multiplying = sums * problem.column * costs.multiply * multiply_slowdown(problem, capabilities)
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
    exchanged = np.minimum(of_sums * 4 * WARP, EXCHANGE_BYTES / warps) * (t.split_k > 1)
    slowdown = (1 + exchanged / 1024 * costs.crowding) * (1 + t.m_workers / workers_per_warp * costs.lockstep)
    total: Array = np.hypot(busy, waiting) * spills * slowdown + t.unroll * sums * problem.column * costs.code

    # The count above was fitted to a compiler that keeps operands packed. Others unpack them as they arrive.
    live = of_sums + in_flight * f.operand_registers(inputs, weights) + 4 * t.m_fragments
    return within_budget(total, live, capabilities)
