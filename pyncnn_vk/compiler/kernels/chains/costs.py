"""Predicts the time of a chain for each tile, and of the kernels that it would replace."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ....capabilities import Capabilities
from ....integers import ceil_div
from ....ir import Array, Shape
from ...fragments import Fragments
from .regions import Region
from .stages import Stage, StageMethod, Tiling, Work

_WARP = 32
_MOST_WARPS = 48  # the warps that one core holds at a time
_SIDES = (1, 2, 4, 5, 7, 8, 10, 14, 16, 20, 32)
_PACKS = (1, 2, 3, 4, 6, 8, 16)
_THREADS = (128, 256, 512)
_LONGEST_ROUND = 16
_MATRIX_METHODS = (
    StageMethod(),
    StageMethod(columns=2),
    StageMethod(rows=2),
    StageMethod(rows=2, columns=2),
    StageMethod(side_by_side=True),
    StageMethod(rows=2, side_by_side=True),
)
_PLAIN_METHODS = (
    StageMethod(),
    StageMethod(rows=2),
    StageMethod(rows=4),
    StageMethod(rows=4, columns=2),
    StageMethod(side_by_side=True),
    StageMethod(rows=4, side_by_side=True),
)
_STACKS = (StageMethod(), StageMethod(rows=2), StageMethod(rows=4))


class Costs(NamedTuple):
    """The costs up to `factor` count instructions of one warp. The others are nanoseconds."""

    set_up: float = 30  # locating a position
    node: float = 4  # a unit of a prologue's or an epilogue's work
    store: float = 25
    operand: float = 8  # loading a quad of inputs for a product
    weights: float = 3  # loading a fragment of them
    multiply: float = 4
    load: float = 12  # a quad in a window
    tap: float = 4
    factor: float = 2
    alone: float = 2.0  # an instruction, where no other warp is in the way
    busy: float = 0.2  # an instruction, on a core that has enough warps
    code: float = 0.8  # fetching an instruction for the first time
    latency: float = 200  # the wait for the loads from device memory that are in flight together
    byte: float = 0.012  # from device memory to one core
    stage: float = 100
    workgroup: float = 30
    dispatch: float = 2400


MATRIX_COSTS = Costs()
PLAIN_COSTS = Costs(weights=8, multiply=16)


class Estimate(NamedTuple):
    """A dispatch's nanoseconds. Those that run together add their `busy` times, and overlap the others."""

    busy: Any
    waiting: Any


def wave_time(estimates: Sequence[Estimate], costs: Costs) -> float:
    return costs.dispatch + math.hypot(sum(e.busy for e in estimates), max(e.waiting for e in estimates))


def costs_for(fragments: Fragments) -> Costs:
    return MATRIX_COSTS if fragments.matrix else PLAIN_COSTS


def methods_for(work: Work, fragments: Fragments) -> Sequence[StageMethod]:
    if work.kind == "product":
        methods = _MATRIX_METHODS if fragments.matrix else _PLAIN_METHODS
        return [method for method in methods if work.splits > 1 or not method.side_by_side]
    return _STACKS if work.column > 1 else _STACKS[:1]


def round_length(steps: Any, rows: Any, columns: Any, threads: Any, f: Fragments, of: Capabilities) -> Any:
    """The steps of a product whose operands are loaded together: as many as the registers hold."""
    registers = np.minimum(of.tile_registers, of.core_registers // threads) // 2
    most = np.clip(registers // f.operand_registers(rows, columns), 1, _LONGEST_ROUND).astype(int)
    return ceil_div(steps, ceil_div(steps, most))


def sizes_of(region: Region, shape: Shape, tile: Any) -> list[Any]:
    return [
        np.minimum((tile[s.axis] - 1) * s.scale + s.high - s.low + 1, extent) if s else extent
        for s, extent in zip(region, shape, strict=True)
    ]


def pack_quads(channels: Any, fragments: Fragments) -> Any:
    """The quads of one pixel that lie together in shared memory."""
    return np.minimum(ceil_div(channels, 4), fragments.n // 4)


def _pixels_and_channels(region: Region, shape: Shape, axis: int, tile: Array) -> tuple[Any, Any]:
    sizes = sizes_of(region, shape, tile)
    channels = sizes.pop(axis)
    return math.prod(sizes), channels


def tiles_for(work: Work, fragments: Fragments, capabilities: Capabilities) -> Array:
    """The tiles that a chain could take. Each is a column that has its extents, and then its threads."""
    options: list[Sequence[int]] = [(1,)] * len(work.shape)
    sides = [a for a, extent in enumerate(work.shape) if a and a != work.axis and extent > 1][-2:]
    for a in sides:
        options[a] = sorted({min(n ** (3 - len(sides)), work.shape[a]) for n in _SIDES})
    packs = ceil_div(work.shape[work.axis], fragments.n)
    options[work.axis] = sorted({min(n, packs) * fragments.n for n in (*_PACKS, packs)})
    threads = [
        n for n in _THREADS if n <= min(capabilities.workgroup_threads, capabilities.core_registers // 96)
    ]
    return _tiles((*map(tuple, options), tuple(threads or _THREADS[:1])), tuple(sides))


@lru_cache(maxsize=256)
def _tiles(options: tuple[tuple[int, ...], ...], sides: tuple[int, ...]) -> Array:
    tiles = np.array(list(product(*options))).T
    if len(sides) == 2:  # rows lie together in memory, and a thin tile is mostly halo
        height, width = tiles[list(sides)]
        is_widest = width == width.max()
        tiles = tiles[:, (width <= 4 * height) & (height <= width) | is_widest & (height > width)]
    return tiles


@lru_cache(maxsize=4096)
def best_tiling(
    stages: tuple[Stage, ...], fragments: Fragments, capabilities: Capabilities
) -> tuple[Tiling, Estimate] | None:
    """The fastest tiling and its time, or None if no tile fits the shared memory."""
    estimates, methods = _estimate(stages, fragments, capabilities)
    times = np.hypot(*estimates)
    best = int(np.argmin(times))
    if not np.isfinite(times[best]):
        return None
    *tile, threads = tiles_for(stages[-1].work, fragments, capabilities)[:, best].tolist()
    chosen = [methods_for(s.work, fragments)[each[best]] for s, each in zip(stages, methods, strict=True)]
    return Tiling(tuple(tile), threads, tuple(chosen)), Estimate(*(float(x[best]) for x in estimates))


def _estimate(
    stages: Sequence[Stage], fragments: Fragments, capabilities: Capabilities
) -> tuple[Estimate, list[Array]]:
    """The chain's time for each tile of its last stage, and the number of each stage's best method."""
    last, costs = stages[-1].work, costs_for(fragments)
    tiles = tiles_for(last, fragments, capabilities)
    threads, columns = tiles[-1], np.arange(tiles.shape[1])
    on_a_core = ceil_div(math.prod(map(ceil_div, last.shape, tiles)), capabilities.cores)
    shares = [_share(stage, last, fragments, capabilities) for stage in stages]
    kept = sum(share.staged for share in shares) + sum(share.result for share in shares[:-1])
    room = capabilities.shared_bytes - kept
    by_threads = np.minimum(_MOST_WARPS * _WARP, capabilities.core_registers // 64) // threads
    resident = np.maximum(np.minimum(by_threads, 2 * capabilities.shared_bytes // (kept + 1)), 1)
    turns = ceil_div(on_a_core, resident)

    busy, waiting, chosen = on_a_core * costs.workgroup, np.where(room < 0, np.inf, 0.0), []
    for share in shares:
        own_busy = on_a_core * share.busy
        own_waiting = np.where(share.exchange > room, np.inf, turns * share.alone + share.fetching)
        best = np.argmin(np.hypot(own_busy, own_waiting), 0)
        busy, waiting = busy + own_busy[best, columns], waiting + own_waiting[best, columns]
        chosen.append(best)
    return Estimate(busy, waiting), chosen


class _Share(NamedTuple):
    """What a stage adds to one workgroup: three times in nanoseconds, and three sizes of shared memory."""

    busy: Any
    alone: Any
    fetching: Any  # its code
    result: Any
    staged: Any
    exchange: Any


@lru_cache(maxsize=32)  # chains that end in the same stage are tried one after another
def _share(stage: Stage, last: Work, f: Fragments, capabilities: Capabilities) -> _Share:
    work, tiles, costs = stage.work, tiles_for(last, f, capabilities), costs_for(f)
    threads, methods = tiles[-1], np.array(methods_for(work, f)).T[:, :, None]
    pixels, channels = _pixels_and_channels(stage.region, work.shape, work.axis, tiles)
    if work.kind == "product":
        parts = _product(stage, pixels, channels, methods, threads, f, capabilities, costs)
    else:
        parts = _by_quads(stage, tiles, pixels, channels, methods[0], threads, costs)
    nbytes = parts.nbytes + stage.stores * pixels * channels * work.result_bytes / 4
    if not stage.reads_shared:
        loaded = math.prod(sizes_of(stage.operand_region, work.operand, tiles))
        nbytes = nbytes + loaded * work.operand_bytes / 4
    pack = pack_quads(channels, f)
    return _Share(
        np.hypot(parts.total * costs.busy, nbytes * costs.byte),
        parts.serial * costs.alone + parts.waits * costs.latency + costs.stage,
        parts.code * costs.code,
        pixels * ceil_div(channels, 4 * pack) * pack * work.result_bytes,
        threads // f.threads * f.m * f.k * 2 if work.kind == "product" and f.staged else 0,
        parts.exchange,
    )


class _Parts(NamedTuple):
    """The work of one stage in one workgroup. Each field has a value for every method and tile."""

    total: Any  # instructions of all warps
    serial: Any  # instructions of the busiest warp
    code: Any
    waits: Any  # for device memory
    nbytes: Any  # of weights
    exchange: Any  # bytes of shared memory


def _product(
    stage: Stage,
    pixels: Any,
    channels: Any,
    methods: Array,
    threads: Array,
    f: Fragments,
    capabilities: Capabilities,
    costs: Costs,
) -> _Parts:
    work, (rows, columns, side_by_side) = stage.work, methods
    splits = np.where(side_by_side, work.splits, 1)
    n_fragments, steps = ceil_div(channels, f.n), ceil_div(work.steps, splits)
    items = ceil_div(pixels, f.m * rows) * ceil_div(n_fragments, columns) * splits
    warps, passes = ceil_div(items * f.threads, _WARP), ceil_div(items * f.threads, threads)
    length = round_length(steps, rows, columns, threads, f, capabilities)
    rounds = ceil_div(steps, length)

    inputs, sums = rows * f.m * f.k / (4 * f.threads), rows * columns * f.m * f.n / (4 * f.threads)
    step = inputs * (costs.operand + work.prologue * costs.node)
    step = step + columns * (costs.weights + rows * costs.multiply)
    finish = costs.store + work.epilogue * costs.node
    ends = inputs * costs.set_up + sums * np.where(side_by_side, costs.factor, finish)
    item = ends + rounds * length * step

    quads = side_by_side * pixels * n_fragments * (f.n // 4)
    adding = side_by_side * (costs.set_up + finish + work.splits * costs.tap)
    return _Parts(
        warps * item + ceil_div(quads, _WARP) * adding,
        passes * item + ceil_div(quads, threads) * adding,
        ends + length * step + adding,
        passes * rounds + 1,
        n_fragments * work.steps * f.n * f.k * work.result_bytes / 4,
        quads * work.splits * 16,
    )


def _by_quads(
    stage: Stage, tiles: Array, pixels: Any, channels: Any, stack: Array, threads: Array, costs: Costs
) -> _Parts:
    work, quads = stage.work, ceil_div(channels, 4)
    load, finish = costs.load + work.prologue * costs.node, costs.store + work.epilogue * costs.node
    items, exchange, nbytes, rounds = pixels * quads * np.ones_like(stack), 0, 0, 1
    code = item = costs.set_up + stack * finish
    if work.kind == "mean":
        steps, items = ceil_div(work.steps, work.splits), items * work.splits
        exchange, rounds = items * 16, ceil_div(steps, 8)
        code = item = item + steps * load + work.splits * costs.tap
    elif work.kind != "map":
        if work.column > 1:
            height = sizes_of(stage.region, work.shape, tiles)[-2]
            items = items // height * ceil_div(height, stack)
        loads = work.steps // work.column * (work.column + (stack - 1) * min(work.stride, work.column))
        code = item = item + loads * load + stack * work.steps * costs.tap
        if work.kind == "depthwise":
            code = item = item + work.steps * costs.factor
            nbytes = quads * work.steps * 16
    passes = ceil_div(items, threads)
    waits = (work.kind == "depthwise") + (not stage.reads_shared) * passes * rounds
    return _Parts(ceil_div(items, _WARP) * item, passes * item, code, waits, nbytes, exchange)


def unchained(work: Work, fragments: Fragments, capabilities: Capabilities) -> Estimate:
    """Estimates the time of a group as a dispatch of its own."""
    size, cores = math.prod(work.shape), capabilities.cores
    nbytes = (size * work.result_bytes + math.prod(work.operand) * work.operand_bytes) / 4
    if work.kind == "product":
        multiplying = size * work.steps * fragments.k / (1800 if fragments.matrix else 120)
    else:
        multiplying = size * work.steps / 50
    return Estimate(math.hypot(nbytes / 30, multiplying) / cores, 900 + 40 * work.steps / work.splits)
