"""Reduction and CumulativeSum: sums, extremes and norms along the axes of a blob."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..integers import ceil_div
from ..ir import Tensor
from .activations import FLOAT_MAX, clip
from .arithmetic import scaled
from .base import Layer, LayerError, param, register
from .common.blob_axes import tensor_axis, tensor_axis_or_width

if TYPE_CHECKING:
    from ..model import WeightReader

_OLD_MAX_RANK = 3  # the most axes that a blob had while Reduction's axes still counted the batch
_SCAN_BLOCK = 16


def _sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return ir.reduce(x, "sum", axes)


def _sum_of_magnitudes(x: Tensor, axes: Sequence[int]) -> Tensor:
    return _sum(ir.elementwise("abs", x), axes)


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    # Subtracting the maximum keeps exp from overflowing. It is clipped, as inf - inf would be NaN.
    shift = clip(ir.reduce(x, "max", axes), -FLOAT_MAX, FLOAT_MAX)
    return ir.elementwise("log", _sum(ir.elementwise("exp", x - shift), axes)) + shift


# Indexed by `operation`.
_OPERATIONS: tuple[Callable[[Tensor, Sequence[int]], Tensor], ...] = (
    _sum,
    _sum_of_magnitudes,
    lambda x, axes: _sum(x * x, axes),
    lambda x, axes: ir.reduce(x, "mean", axes),
    lambda x, axes: ir.reduce(x, "max", axes),
    lambda x, axes: ir.reduce(x, "min", axes),
    lambda x, axes: ir.reduce(x, "prod", axes),
    _sum_of_magnitudes,
    lambda x, axes: ir.elementwise("sqrt", _sum(x * x, axes)),
    lambda x, axes: ir.elementwise("log", _sum(x, axes)),
    _log_sum_exp,
)


def _axes_text(axes: Sequence[int]) -> str:
    return f"`-23303={','.join(map(str, [len(axes), *axes]))} 5=1`"


@register()
class Reduction(Layer):
    """Without 5=1, the axes are numbered as in ncnn before 2022, which counted a batch axis."""

    operation: int = param(0, 0)
    reduce_all: bool = param(1, True)
    coeff: float = param(2, 1.0)
    axes: tuple[int, ...] = param(3, ())
    keepdims: bool = param(4, False)
    has_fixed_axes: bool = param(5, False)

    def load(self, weights: WeightReader) -> None:
        if not 0 <= self.operation < len(_OPERATIONS):
            raise LayerError(f"operation (key 0) is {self.operation}; it must be 0 to {len(_OPERATIONS) - 1}")
        self.blob_axes = self.axes
        if not self.axes or self.has_fixed_axes:
            return
        if not self.reduce_all:
            if 0 in self.axes or max(self.axes) > _OLD_MAX_RANK:
                raise self._unclear_numbering("name an axis that no such file could reduce")
            self.blob_axes = tuple(axis - (axis > 0) for axis in self.axes)
        self.notices.append(
            "it has axes (key 3) without 5=1, which ncnn refuses as too old: such files count a batch axis. "
            f"It is read as {_axes_text(self.blob_axes)}. Write that to confirm it."
        )

    def _unclear_numbering(self, reason: str) -> LayerError:
        advice = f"If axis 0 is the blob's first axis, write {_axes_text(self.axes)}."
        if renumbered := [axis - (axis > 0) for axis in self.axes if axis != 0]:
            advice += f" If axis 0 is a batch of one, write {_axes_text(renumbered)}."
        return LayerError(
            f"its axes (key 3) lack 5=1, as in old files that count a batch axis, but {reason}. {advice}"
        )

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if self.reduce_all or x.rank == 2:
            axes = list(range(1, x.rank))
        elif self.blob_axes != self.axes and x.rank - 1 > _OLD_MAX_RANK:
            raise self._unclear_numbering("the blob is 4-D, which no such file could reduce")
        else:
            axes = [tensor_axis(axis, x) for axis in self.blob_axes]
        y = scaled(_OPERATIONS[self.operation](x, axes), self.coeff)
        if self.keepdims:
            return y
        kept = [x.shape[axis] for axis in range(1, x.rank) if axis not in axes]
        return ir.reshape(y, (x.shape[0], *(kept or [1])))


def _running_sums(x: Tensor, axis: int, inclusive: bool) -> Tensor:
    """A blocked prefix sum: scans short blocks, then adds the scanned totals of the blocks before each."""
    outer, length, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    size = min(length, _SCAN_BLOCK)
    count = ceil_div(length, size)
    nothing = (0,) * x.rank
    padded = ir.pad(x, nothing, ir.with_extent(nothing, axis, count * size - length))
    blocks = ir.reshape(padded, (*outer, count, 1, size, *inner))
    triangle = (1,) * (axis + 1) + (size, size) + (1,) * len(inner)
    counted = ir.table(triangle, "float32", np.tri, size, size, 0 if inclusive else -1)
    sums = _sum(ir.elementwise("where", counted, blocks, 0.0), [axis + 2])
    if count > 1:
        totals = ir.reshape(_sum(blocks, [axis + 2]), (*outer, count, *inner))
        sums += ir.reshape(_running_sums(totals, axis, inclusive=False), (*outer, count, 1, 1, *inner))
    return ir.narrow(ir.reshape(sums, padded.shape), axis, 0, length)


@register()
class CumulativeSum(Layer):
    needs_fp32 = True  # in fp16, a long sum has no digits left for its terms

    axis: int = param(0, 0)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        axis = tensor_axis_or_width(self.axis, x)
        return _running_sums(x, axis, inclusive=True) if x.shape[axis] > 1 else x
