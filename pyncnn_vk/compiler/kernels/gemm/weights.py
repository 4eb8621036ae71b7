"""The order in which a Contract reads its weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .... import ir
from ....integers import ceil_div
from ....ir import Array, Shape, Tensor
from ....ir.symbolic import larger
from ...fragments import Fragments
from ...ops import PackedWeights
from .problem import Method

JOB_ELEMENTS = 1 << 20  # the size of one thread's part of a large weight
LONGEST_COLUMN = 5  # a column of taps is unrolled, and its inputs are all in registers at once


@dataclass(frozen=True)
class Arrangement:
    """Reorders (copies, channels, depth, taps) into (copies, fragments along N, along K, a fragment).

    K goes through blocks of `tap_depth` input channels, within a block through the columns of taps, and last
    down a column. Where a block is shallower than a fragment, several columns share one.
    """

    fragments: Fragments
    tap_depth: int
    taps: tuple[int, int, int]  # the kernel's extents before its column, down it, and after it
    tail_depth: int = 0  # the input channels of a last, shallower block, if there is one
    winograd: bool = False  # a column's three taps are stored as the four points of F(2, 3)
    folds: bool = (
        False  # a last fragment that is at most half full has its channels in the matrix's left half
    )

    @classmethod
    def of(cls, fragments: Fragments, method: Method, kernel: Sequence[int], depth: int) -> "Arrangement":
        """The arrangement for a kernel with these extents, of which the last but one may form a column."""
        taps, before, column = math.prod(kernel), math.prod(kernel[:-2]), kernel[-2]
        if method.tall:
            tail_depth = ceil_div(depth % fragments.k, 4) * 4
            extents = before, column, kernel[-1]
            return cls(fragments, fragments.k, extents, tail_depth, method.winograd, fragments.can_fold)
        tap_depth = fragments.k
        while taps > 1 and tap_depth > 4 and tap_depth >= 2 * depth:
            tap_depth //= 2
        has_column = tap_depth == fragments.k and 1 < column <= LONGEST_COLUMN
        return cls(fragments, tap_depth, (before, column, kernel[-1]) if has_column else (taps, 1, 1))

    @property
    def columns(self) -> int:
        return self.taps[0] * self.taps[2]

    @property
    def points(self) -> int:
        """The fragments that are stored for one column."""
        return self.taps[1] + self.winograd

    def folded_fragment(self, channels: int) -> int | None:
        """The number of the fragment of output channels that is folded, if one is."""
        whole, rest = divmod(channels, self.fragments.n)
        return whole if self.folds and 0 < rest <= self.fragments.n // 2 else None

    def steps(self, depth: int, spare: bool = False) -> tuple[int, int]:
        """The steps along K, of one column each: those of the usual blocks, and those of the last one."""
        depths = self._blocks(depth, spare) * self.tap_depth, self.tail_depth
        main, tail = (ceil_div(channels * self.columns, self.fragments.k) for channels in depths)
        return main, tail

    def shape(self, weights: Shape, spare: bool = False) -> Shape:
        """With `spare`, there is always some padding and no extent of 1, whatever the weights' size."""
        copies, channels, depth, _ = weights
        f, (main, tail) = self.fragments, self.steps(depth, spare)
        return copies, _count(channels, f.n, spare), (main + tail) * self.points, f.weight_order.size

    def apply(self, weights: Tensor, spare: bool = False) -> Tensor:
        """Arranges weights that have a column's points in place of its taps."""
        f, (copies, _, depth, taps) = self.fragments, weights.shape
        shape = self.shape(weights.shape, spare)
        main_depth = self._blocks(depth, spare) * self.tap_depth
        weights = _grow(weights, (copies, shape[1] * f.n, main_depth + self.tail_depth, taps))
        if self.tail_depth:
            parts = (
                [self._in_steps(ir.narrow(weights, 2, 0, main_depth), self.tap_depth)] if main_depth else []
            )
            parts.append(self._in_steps(ir.narrow(weights, 2, main_depth, self.tail_depth), self.tail_depth))
            weights = ir.concat(parts, 1)
        else:
            weights = self._in_steps(weights, self.tap_depth)
        return ir.gather(
            ir.reshape(weights, (*shape[:3], f.n * f.k)), ir.constant(f.weight_order.reshape(1, 1, 1, -1)), 3
        )

    def _in_steps(self, weights: Tensor, block_depth: int) -> Tensor:
        """Gives (fragments along N, steps, points, n, k) for whole fragments of channels and whole blocks."""
        f, (before, _, after) = self.fragments, self.taps
        blocks = weights.shape[2] // block_depth
        weights = ir.reshape(weights, (-1, f.n, blocks, block_depth, before, self.points, after))
        weights = ir.transpose(weights, (0, 1, 5, 2, 4, 6, 3))
        weights = ir.reshape(weights, (*weights.shape[:3], -1))
        steps = ceil_div(blocks * self.columns * block_depth, f.k)
        weights = _grow(weights, (*weights.shape[:3], steps * f.k))
        return ir.transpose(ir.reshape(weights, (*weights.shape[:3], steps, f.k)), (0, 3, 2, 1, 4))

    def apply_to_array(self, weights: Array, dtype: np.dtype[np.generic]) -> Array:
        """Arranges a kernel's own taps, in two passes over the values."""
        if self.winograd:
            weights = _winograd_points(weights.reshape(-1, *self.taps[1:])).reshape(*weights.shape[:3], -1)
        copies, channels, depth, taps = weights.shape
        shape, height = self.shape(weights.shape), self.fragments.n
        rows = np.zeros((copies, shape[1] * height, depth * taps + 1), dtype)
        rows[:, :channels, :-1] = weights.reshape(copies, channels, -1)
        if self.folded_fragment(channels) is not None:
            rows[:, -height:] = rows[:, -height:][:, list(self.fragments.sums.places)]
        return rows.reshape(copies * shape[1], -1).take(_sources(self, depth), 1, mode="wrap").reshape(shape)

    def _blocks(self, depth: int, spare: bool) -> int:
        return depth // self.tap_depth if self.tail_depth else _count(depth, self.tap_depth, spare)


def _winograd_points(columns: Array) -> Array:
    """Turns (count, 3, width) into (count, 4, width); see shaders/include/tall_tiles.glsl."""
    points = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
    # One large product is many times faster than a small one for each column.
    rows = columns.reshape(len(columns), -1).astype(np.float32)
    return np.asarray(rows @ np.kron(points.T, np.eye(columns.shape[2], dtype=np.float32)))


@dataclass(frozen=True)
class StoredWeights(PackedWeights):
    """Constant weights, which the host arranges as it uploads them."""

    arrangement: Arrangement
    arranged_shape: Shape

    def shape(self, *shapes: Shape) -> Shape:
        return self.arranged_shape

    def evaluate(self, *arrays: Array) -> Array:
        return self.arrangement.apply_to_array(arrays[0], arrays[0].dtype).reshape(self.arranged_shape)


@lru_cache(maxsize=16)
def _sources(arrangement: Arrangement, depth: int) -> Array:
    """Says which weight each place in a row of fragments takes. Every channel's weights end with a zero."""
    height, taps = arrangement.fragments.n, arrangement.columns * arrangement.points
    numbers = np.arange(1, height * (depth * taps + 1) + 1, dtype=np.int32).reshape(height, -1)[:, :-1]
    arranged = arrangement.apply(ir.constant(numbers.reshape(1, height, depth, taps)))
    return ir.evaluate([arranged], {})[0].ravel().astype(np.intp) - 1


def _count(extent: int, size: int, spare: bool) -> int:
    return larger(extent // size, 1) + 1 if spare else ceil_div(extent, size)


def _grow(x: Tensor, shape: Shape) -> Tensor:
    return ir.pad(x, (0,) * x.rank, tuple(new - old for new, old in zip(shape, x.shape, strict=True)))
