"""How a workgroup of the attention kernels shares out its work, and what that asks of the device."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ....capabilities import Capabilities
from ....integers import ceil_div, round_up
from ....ir import Array
from ...fragments import Fragments
from ...tunings import Numbers
from ..tile_space import WARP, TileSpace


@dataclass(frozen=True)
class Tile:
    queries: int
    keys: int  # in a block
    key_quads: int  # of features, with padding
    value_quads: int
    stack: int  # a worker's queries; on matrix units, its fragments of them


@dataclass(frozen=True)
class MatrixTile(Tile):
    """See shaders/attention_matrix.comp."""

    splits: int
    fragments: Fragments

    @property
    def threads(self) -> int:
        return self.queries // self.fragments.m // self.stack * self.splits * self.fragments.threads

    @property
    def passes_weights(self) -> bool:
        """Whether scores and weights have different owners, so that they go through shared memory."""
        f = self.fragments
        return f.staged or (f.inputs.places, f.inputs.channel_terms) != (f.sums.places, f.sums.channel_terms)

    @property
    def staged_quads(self) -> int:
        block = self.keys * (self.key_quads + self.value_quads + 4)
        return max(block, self.queries * (self.key_quads + 2), self._result_quads(1))

    @property
    def batch(self) -> int:
        width = self.value_quads * 4 // self.fragments.n
        sizes = range(width, 0, -1)
        return next(n for n in sizes if width % n == 0 and self._result_quads(n) <= self.staged_quads)

    def _result_quads(self, batch: int) -> int:
        return self.splits * self.queries * (batch * self.fragments.n // 2 + 4)

    @property
    def shared_bytes(self) -> int:
        f = self.fragments
        passed = self.passes_weights * self.threads // f.threads * f.m * f.k * 2
        return 8 * self.staged_quads + passed + 8 * self.splits * self.queries + 64

    @property
    def registers(self) -> int:
        f = self.fragments
        rows, copies = self.stack * f.m, len(f.sums.elements) if f.staged else 0
        owned = rows * (
            2 * self.key_quads * (1 + bool(copies)) + 4 * self.value_quads + self.keys // self.splits
        )
        return owned // f.threads + self._fetched + 24

    @property
    def _fetched(self) -> int:
        return 2 * self.keys * (self.key_quads + self.value_quads) // self.threads

    @property
    def most_registers(self) -> int:
        """The registers under RADV, where two invocations hold each element of an operand."""
        return self.registers + self._fetched // 2 + 64


@dataclass(frozen=True)
class PlainTile(Tile):
    """See shaders/attention_plain.comp."""

    most_unroll: int

    @property
    def threads(self) -> int:
        return self.queries // self.stack * self.keys // 4

    @property
    def unroll(self) -> int:
        return next(n for n in range(self.most_unroll, 0, -1) if self.key_quads % n == 0)

    @property
    def shared_bytes(self) -> int:
        stride, columns = self.key_quads | 1, self.keys // 4
        quads = self.queries * (stride + columns + 1) + self.keys * max(stride, self.value_quads)
        return 16 * quads + 4 * self.queries * columns + 64

    @property
    def _fetched(self) -> int:
        return 4 * self.keys * max(self.key_quads, self.value_quads) // self.threads

    @property
    def registers(self) -> int:
        width = ceil_div(self.value_quads * 4, self.keys)
        return self.stack * (4 * width + 8) + self._fetched + 32

    @property
    def most_registers(self) -> int:
        """The registers under RADV, whose compiler keeps keys and values apart while they are fetched."""
        return self.registers + self._fetched + 32


class Heads(NamedTuple):
    """The facts of an attention and a device that decide which tiles fit."""

    key_features: int
    value_features: int
    fragments: Fragments | None  # None: without matrix units
    capabilities: Capabilities

    def tile(self, numbers: Numbers) -> MatrixTile | PlainTile:
        queries, keys, stack, splits = numbers
        grain = self.fragments.k if self.fragments else 4
        key_quads, value_quads = (round_up(count, grain) // 4 for count in self[:2])
        if self.fragments:
            return MatrixTile(queries, keys, key_quads, value_quads, stack, splits, self.fragments)
        return PlainTile(queries, keys, key_quads, value_quads, stack, 1 if self.capabilities.software else 4)

    def fits(self, numbers: Numbers) -> bool:
        tile, capabilities = self.tile(numbers), self.capabilities
        return (
            tile.threads <= min(capabilities.workgroup_threads, _MOST_THREADS)
            and tile.shared_bytes <= capabilities.shared_bytes
            and tile.registers <= min(capabilities.tile_registers, 255)
        )


class Problem(NamedTuple):
    heads: Heads
    items: int  # query heads, in all batch items
    queries: int
    keys: int
    causal: bool = False  # the last query sees all keys, and each before it one fewer


class Costs(NamedTuple):
    """The cycles that one core takes for each part of the work."""

    multiply: float  # for a query, a key and 16 features
    score: float  # the softmax's work on one score
    read: float  # a warp reads 16 features of a key from shared memory
    fetch: float  # the workgroup loads those from the device's memory
    alone: float  # how much longer a warp takes than its share of a busy core
    latency: float  # the wait for a block of keys
    ends: float  # a workgroup's first loads and last stores, for a query, a split and 16 features
    start: float  # starting a workgroup


_MOST_THREADS = 256
# Fitted to the times of 280 and 50 tiles on an H100.
MATRIX_COSTS = Costs(
    multiply=0.01, score=0.039, read=0.13, fetch=0.75, alone=2.5, latency=310, ends=2.4, start=3700
)
PLAIN_COSTS = Costs(
    multiply=0.21, score=0.21, read=0.42, fetch=2.3, alone=2.3, latency=300, ends=2.1, start=6500
)


@lru_cache(maxsize=64)
def tiles_for(heads: Heads) -> Array:
    """The tiles that fit, as rows of queries, keys, stack and splits. A CPU's is small, to compile fast."""
    f, software = heads.fragments, heads.capabilities.software
    if f is None:
        shapes = product((8,) if software else (8, 16, 32), (32,) if software else (16, 32, 64), (4, 2, 1))
        rows = [
            (workers * stack, keys, stack, 1)
            for workers, keys, stack in shapes
            if software or workers * keys >= 256
        ]
    elif f.n != f.k:
        rows = []
    elif software:
        rows = [(2 * f.m, 2 * f.k, 1, 1)]
    else:
        rows = [
            (workers * stack * f.m, blocks * splits * f.k, stack, splits)
            for workers, stack, blocks, splits in product((1, 2, 4, 8), (1, 2), (1, 2, 4), (1, 2, 4))
            if workers * splits > 1
        ]
    needs = {row: heads.tile(row).most_registers for row in rows if heads.fits(row)}
    # If every tile would spill registers, the leanest is kept, as it still avoids storing the scores.
    budget = max(heads.capabilities.tile_registers, min(needs.values(), default=0))
    return np.array([row for row in needs if needs[row] <= budget], int).reshape(-1, 4)


def space_of(problem: Problem) -> TileSpace:
    heads = problem.heads
    costs = MATRIX_COSTS if heads.fragments else PLAIN_COSTS
    return TileSpace(cycles, problem, tiles_for(heads), heads.capabilities, costs)


@lru_cache(maxsize=4096)
def _demands(heads: Heads, numbers: Numbers) -> tuple[int, int, int]:
    tile = heads.tile(numbers)
    return tile.threads, tile.registers, tile.shared_bytes


def cycles(problem: Problem, tiles: Array, capabilities: Capabilities, costs: Costs) -> Array:
    """The busiest core's time for each of the tiles."""
    heads, (queries, keys, _, splits) = problem.heads, tiles.T
    threads, registers, shared = np.array([_demands(heads, tuple(row)) for row in tiles.tolist()]).T
    features, warps = (heads.key_features + heads.value_features) / 16, threads / WARP
    workgroups = np.ceil(problem.items * np.ceil(problem.queries / queries) / capabilities.cores)
    blocks = np.ceil(problem.keys / keys)
    registers = registers + 32  # what a compiler adds; above 255 they spill
    resident = np.minimum(
        capabilities.core_registers // (registers * threads), 4 * capabilities.shared_bytes // shared
    )
    block = queries * keys * (features * costs.multiply + costs.score)
    block = block + keys * features * (warps / splits * costs.read + costs.fetch)
    resident = np.clip(resident, 1, workgroups)
    rounds, ends = np.ceil(workgroups / resident), queries * splits * features * costs.ends
    # Under a causal mask the long workgroups go first. Those that have to wait then fill the gaps.
    skipped = np.clip((problem.queries - queries) / problem.keys, 0, 1) * problem.causal
    share, first = 1 - skipped / 2, resident * (1 - skipped * (resident - 1) / (2 * workgroups))
    busy = np.maximum(workgroups * share, first) * blocks * block + workgroups * ends
    waiting = np.maximum(rounds * share, 1) * blocks * (costs.alone * block / warps + costs.latency)
    waiting = waiting + rounds * (costs.alone * ends / warps + costs.start)
    return np.asarray(np.hypot(busy, waiting) * np.maximum(registers / 255, 1) ** 6)
