"""ArgMax: where a blob's largest values lie, found by a tournament of reductions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..ir import Shape, ShapeError, Tensor
from .base import Layer, LayerError, param, register

if TYPE_CHECKING:
    from ..model import WeightReader

_SMALLEST_HEAT = 16
_ENTRANTS_PER_WINNER = 4


def _count_up(shape: Shape) -> Tensor:
    return ir.table(shape, "int32", np.arange, math.prod(shape))


def _winners(scores: Tensor, count: int) -> Tensor:
    """For scores (n, heats, 1, size), a mask (n, heats, count, size) of who takes each of the first places.

    Of equal scores the earlier wins.
    """
    n, heats, _, size = scores.shape
    own = ir.reshape(scores, (n, heats, size, 1))
    is_earlier = ir.elementwise("less", _count_up((1, 1, 1, size)), _count_up((1, 1, size, 1)))
    at_least, more = (ir.cast(ir.elementwise(test, own, scores), "int32") for test in ("less_equal", "less"))
    places = ir.reduce(ir.elementwise("where", is_earlier, at_least, more), "sum", [3])
    return ir.elementwise("equal", ir.reshape(places, scores.shape), _count_up((1, 1, count, 1)))


def _look_up(row: Tensor, indices: Tensor) -> Tensor:
    return ir.gather(ir.reshape(row, (row.shape[0], 1, 1, -1)), indices, 3)


def _scores(row: Tensor, indices: Tensor) -> Tensor:
    """The values to rank by. A NaN counts as the largest, and an index of -1 as the smallest."""
    values = _look_up(row, indices)
    ordered = ir.elementwise("where", ir.elementwise("less", values, math.inf), values, math.inf)
    return ir.elementwise("where", ir.cast(ir.elementwise("less", indices, 0), "float32"), -math.inf, ordered)


def _play_round(x: Tensor, indices: Tensor, size: int, count: int) -> Tensor:
    """Splits indices (n, 1, 1, entrants) into heats of `size`; keeps the best `count` of each, in order."""
    n, _, _, entrants = indices.shape
    # Even full heats get one more, so that one plan serves any number of entrants.
    size, spare = (size, size - entrants % size) if entrants > size else (entrants, 0)
    heats = ir.reshape(ir.pad(indices, (0, 0, 0, 0), (0, 0, 0, spare), value=-1), (n, -1, 1, size))
    chosen = ir.elementwise("where", _winners(_scores(x, heats), count), heats, 0)
    return ir.reshape(ir.reduce(chosen, "sum", [3]), (x.shape[0], 1, 1, -1))


@register()
class ArgMax(Layer):
    """Gives (1, topk) indices into the flattened blob, or (2, topk) with the values above them."""

    needs_fp32 = True  # fp16 would tie close values, and round the indices

    out_max_val: bool = param(0, False)
    topk: int = param(1, 1)

    def load(self, weights: WeightReader) -> None:
        if self.topk < 1:
            raise LayerError(f"topk (key 1) is {self.topk}; it must be at least 1")

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        total = math.prod(x.shape[1:])
        if self.topk > total:
            raise ShapeError(f"topk is {self.topk}, but a blob of shape {x.shape[1:]} has {total} values")
        size = max(_SMALLEST_HEAT, _ENTRANTS_PER_WINNER * self.topk)
        # Backwards, because in ncnn the last of equal values wins.
        indices = _play_round(x, ir.flip(_count_up((1, 1, 1, total)), [3]), size, self.topk)
        while indices.shape[3] > self.topk:
            indices = _play_round(x, indices, size, self.topk)
        rows = [_look_up(x, indices)] if self.out_max_val else []
        return ir.reshape(ir.concat([*rows, ir.cast(indices, "float32")], 2), (x.shape[0], -1, self.topk))
