"""The primitive that does the pairwise part of a detector's non-maximum suppression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..families import OFTEN, Anchor
from ..index_map import Box, whole_box
from ..tensor import Array, DType, Shape, Tensor

_BLOCK = 256  # the boxes that NumPy compares with all others at once


def overlap(a: Array, b: Array, threshold: float) -> Array:
    """Whether boxes overlap by more than `threshold` of their union. Axis 0 holds x0, y0, x1 and y1."""
    width, height = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared, (first, second) = width * height, ((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b))
    return np.asarray(shared / (first + second - shared) > np.float32(threshold))


@dataclass(frozen=True)
class Rivals(Anchor):
    """Lists the better boxes that overlap each box whose score is at least `least`.

    The operands are boxes (n, count, 4) and scores (n, count). Of equal scores, the earlier is the better.
    The result, (n, count, LISTS, LENGTH), holds the rivals' numbers, highest first, and then -1. Rival j
    belongs in list j % LISTS. A list that does not end in -1 may have left some out.
    """

    threshold: float
    least: float
    stores_wide = True
    LISTS: ClassVar[int] = 4
    LENGTH: ClassVar[int] = 8

    def shape(self, *shapes: Shape) -> Shape:
        return (*shapes[1], self.LISTS, self.LENGTH)

    def dtype(self, *dtypes: DType) -> DType:
        return "int32"

    def evaluate(self, *arrays: Array) -> Array:
        result = np.full(self.shape(*(x.shape for x in arrays)), -1, np.int32)
        for lists, boxes, scores in zip(result, *arrays, strict=True):
            (numbers,) = np.nonzero(scores >= np.float32(self.least))
            numbers = numbers[np.argsort(-scores[numbers], kind="stable")]
            ranked = np.ascontiguousarray(boxes[numbers].T)
            for first in range(0, len(numbers), _BLOCK):
                end = first + _BLOCK
                meet = overlap(ranked[:, first:end, None], ranked[:, None, :end], self.threshold)
                worse, better = np.nonzero(np.tril(meet, first - 1))
                self._enter(lists, numbers[first + worse], numbers[better])
        return result

    def _enter(self, lists: Array, boxes: Array, rivals: Array) -> None:
        rows = boxes * self.LISTS + rivals % self.LISTS
        order = np.lexsort((-rivals, rows))
        rows, rivals = rows[order], rivals[order]
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        fits = places < self.LENGTH
        lists.reshape(-1, self.LENGTH)[rows[fits], places[fits]] = rivals[fits]

    def flops(self, t: Tensor) -> int:
        return 8 * t.shape[0] * t.shape[1] * t.shape[1]

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return 3

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        return [(box[0], *whole_box(x.shape)[1:]) for x in t.inputs]

    def grains(self, t: Tensor) -> Sequence[int | None]:
        return 1, 1, None, None

    def rereads(self, t: Tensor, cores: int) -> int:
        return OFTEN

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return t.inputs
