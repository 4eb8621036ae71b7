"""The order in which a Contract reads its weights."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .... import ir
from ....ir import Array, Shape, Tensor
from ....ir.symbolic import larger
from ...fragments import Fragments
from ...ops import PackedWeights

JOB_ELEMENTS = 1 << 20  # of one thread's part of a large weight


@dataclass(frozen=True)
class Arrangement:
    """From (copies, channels, depth, taps) to (copies, fragments along N, along K, a fragment)."""

    fragments: Fragments
    tap_depth: int
    taps: tuple[int, int, int]  # the kernel's extents before its column, down it, and after it

    def shape(self, weights: Shape, spare: bool = False) -> Shape:
        """With `spare`, there is always some padding and no extent of 1, whatever the weights' size."""
        copies, channels, depth, _ = weights
        f = self.fragments
        return copies, _count(channels, f.n, spare), self._steps(depth, spare)[1], f.weight_order.size

    def apply(self, weights: Tensor, spare: bool = False) -> Tensor:
        f, (copies, _, depth, taps) = self.fragments, weights.shape
        shape = self.shape(weights.shape, spare)
        blocks, steps = self._steps(depth, spare)
        weights = _grow(weights, (copies, shape[1] * f.n, blocks * self.tap_depth, taps))
        weights = ir.reshape(weights, (-1, f.n, blocks, self.tap_depth, *self.taps))
        weights = ir.transpose(weights, (0, 1, 2, 4, 6, 5, 3))
        weights = ir.reshape(weights, (*weights.shape[:2], -1))
        weights = _grow(weights, (*weights.shape[:2], steps * f.k))
        weights = ir.transpose(ir.reshape(weights, (-1, f.n, steps, f.k)), (0, 2, 1, 3))
        return ir.gather(
            ir.reshape(weights, (*shape[:3], f.n * f.k)), ir.constant(f.weight_order.reshape(1, 1, 1, -1)), 3
        )

    def apply_to_array(self, weights: Array, dtype: np.dtype[np.generic]) -> Array:
        """As `apply`, in two passes over the values."""
        copies, channels, depth, taps = weights.shape
        shape, height = self.shape(weights.shape), self.fragments.n
        rows = np.zeros((copies, shape[1] * height, depth * taps + 1), dtype)
        rows[:, :channels, :-1] = weights.reshape(copies, channels, -1)
        return rows.reshape(copies * shape[1], -1).take(_sources(self, depth), 1, mode="wrap").reshape(shape)

    def _steps(self, depth: int, spare: bool) -> tuple[int, int]:
        blocks = _count(depth, self.tap_depth, spare)
        return blocks, -(-blocks * math.prod(self.taps) * self.tap_depth // self.fragments.k)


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
    """For each place in a row of fragments, its index in those channels' weights; each ends with a zero."""
    height, taps = arrangement.fragments.n, math.prod(arrangement.taps)
    numbers = np.arange(1, height * (depth * taps + 1) + 1, dtype=np.int32).reshape(height, -1)[:, :-1]
    arranged = arrangement.apply(ir.constant(numbers.reshape(1, height, depth, taps)))
    return ir.evaluate([arranged], {})[0].ravel().astype(np.intp) - 1


def _count(extent: int, size: int, spare: bool) -> int:
    return larger(extent // size, 1) + 1 if spare else -(-extent // size)


def _grow(x: Tensor, shape: Shape) -> Tensor:
    return ir.pad(x, (0,) * x.rank, tuple(new - old for new, old in zip(shape, x.shape, strict=True)))
