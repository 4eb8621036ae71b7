"""Chooses how a product is shared out: the tile that a model of a GPU's core predicts to be fastest."""

from dataclasses import dataclass, fields
from functools import lru_cache
from itertools import product
from types import SimpleNamespace

import numpy as np

from ..capabilities import Capabilities
from ..compiler.fragments import Fragments
from ..ir import Array

_WARP = 32  # invocations that issue together, where the device's subgroup plays no part
_REGISTERS_PER_CORE = 65536


@dataclass(frozen=True)
class Problem:
    fragments: Fragments
    pixels: int
    tiles: int  # fragments along the output channels
    slices: int  # independent products, each with its own weights
    chunks: int  # columns of taps along the summed axis
    taps: int  # chunks in one block of input channels
    column: int  # taps in a column
    stride: int  # down the column
    height: int  # of the result, along the column


@dataclass(frozen=True)
class Tile:
    """A unit is a subgroup on cooperative matrices, and one invocation without them."""

    across: int  # a unit's fragments of neighbouring pixels
    stack: int  # times this many rows, which share their loads
    channels: int  # a unit's fragments of channels
    unroll: int  # chunks in one round of the loop
    ahead: int  # chunks loaded before they are needed; 0 loads a round and then multiplies it
    pixel_units: int
    channel_units: int
    parts: int  # units that share one sum

    @property
    def units(self) -> int:
        return self.pixel_units * self.channel_units * self.parts

    def describe(self, fragments: Fragments) -> str:
        shape = f"{self.across * fragments.pixels}x{self.stack}x{self.channels * fragments.channels}"
        return f"{shape} by {self.pixel_units}x{self.channel_units}x{self.parts}"


@dataclass(frozen=True)
class Costs:
    """In cycles of one core, for one warp."""

    multiply: float  # one fragment by another
    input_load: float
    weight_load: float
    input_fetch: float  # of a fragment that no other unit of the workgroup has brought into the cache
    weight_fetch: float
    latency: float  # of the loads that are in flight together
    set_up: float  # of each fragment of pixels
    store: float
    exchange: float  # of each fragment of sums and each part
    code: float  # fetching the instructions of one multiplication for the first time
    launch: float  # of a workgroup
    spare_registers: float  # those that hold no operand


MATRIX_COSTS = Costs(3, 8, 5, 10, 10, 350, 20, 15, 20, 10, 50, 40)
PLAIN_COSTS = Costs(5, 5, 3, 8, 1, 350, 20, 8, 10, 20, 50, 30)


@lru_cache(maxsize=4096)
def choose_tile(problem: Problem, capabilities: Capabilities) -> Tile:
    tiles = candidates(problem, capabilities)
    costs = MATRIX_COSTS if problem.fragments.matrix else PLAIN_COSTS
    return Tile(*tiles[np.argmin(cycles(problem, tiles, capabilities.cores, costs))].tolist())


def candidates(problem: Problem, capabilities: Capabilities) -> Array:
    """One row for each tile, in the order of Tile's fields."""
    threads = min(capabilities.workgroup_threads, 512)
    return _candidates(problem.fragments.lanes, threads, problem.column > 1, problem.taps)


@lru_cache
def _candidates(lanes: int, threads: int, stacks: bool, taps: int) -> Array:
    rows = [(1, 1), (1, 2), (1, 4), (2, 4), (1, 8)] if stacks else [(1, 1), (2, 1), (4, 1), (8, 1)]
    loops = [(3, 0), (3, 1), (3, 2)] if taps == 3 else [(2, 0), (2, 1), (4, 0), (4, 3)]
    powers = [1 << n for n in range(9)]
    teams = [
        team
        for team in product(powers, powers[:4], powers[:5])
        if min(threads, 2 * _WARP) <= np.prod(team) * lanes <= threads and team[0] * lanes >= 8
    ]
    return np.array(
        [
            (*row, channels, *loop, *team)
            for row, channels, loop, team in product(rows, (1, 2, 3, 4), [(1, 0), *loops], teams)
            if row[0] * row[1] * channels <= 16
        ]
    )


def cycles(problem: Problem, tiles: Array, cores: int, costs: Costs) -> Array:
    """The busiest core's time for each of the tiles."""
    f = problem.fragments
    t = SimpleNamespace(**{field.name: column for field, column in zip(fields(Tile), tiles.T, strict=True)})
    units_per_warp = 1 if f.matrix else _WARP
    warps = t.pixel_units * t.channel_units * t.parts / units_per_warp

    stacks = np.ceil(problem.height / t.stack) * problem.pixels / problem.height
    pixel_blocks = np.ceil(stacks / (t.pixel_units * t.across * f.pixels))
    channel_blocks = np.ceil(problem.tiles / (t.channel_units * t.channels))
    workgroups = np.ceil(pixel_blocks * channel_blocks * problem.slices / cores)
    rounds = np.ceil(np.ceil(problem.chunks / t.unroll) / t.parts)
    chunks = rounds * t.unroll + t.ahead

    sums = t.across * t.stack * t.channels
    inputs = t.across * (problem.column + (t.stack - 1) * min(problem.stride, problem.column))
    weights = problem.column * t.channels
    in_flight = np.where(t.ahead > 0, t.ahead + 1, t.unroll)
    sum_registers = 4 * len(f.sums.pixel_offsets) * f.sums.quads
    registers = sums * sum_registers + in_flight * (inputs + weights * (1 if f.matrix else 2)) * 4
    registers = registers + costs.spare_registers
    resident = np.clip(_REGISTERS_PER_CORE // (registers * warps * _WARP), 1, 64 // warps)

    multiplying = sums * problem.column * costs.multiply
    loading = inputs * costs.input_load + weights * costs.weight_load
    ends = t.across * costs.set_up + sums * costs.store / t.parts + sums * costs.exchange * (t.parts > 1)
    warp = chunks * np.hypot(multiplying, loading) + ends
    fetching = inputs * t.pixel_units / problem.taps * costs.input_fetch / units_per_warp
    fetching = (fetching + weights * t.channel_units * costs.weight_fetch) * t.parts * chunks
    busy = workgroups * (np.hypot(warps * warp, fetching) + costs.launch)

    # A warp alone has a quarter of the core, and nothing hides its waits.
    alone = 4 * warp + (chunks / in_flight + 1) * costs.latency + (t.parts - 1) * sums * costs.exchange
    waiting = np.ceil(workgroups / resident) * alone
    spills = np.maximum(registers / np.minimum(255, _REGISTERS_PER_CORE / (warps * _WARP)), 1) ** 8
    total: Array = np.hypot(busy, waiting) * spills + t.unroll * sums * problem.column * costs.code
    return total
