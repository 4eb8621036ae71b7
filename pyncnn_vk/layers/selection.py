"""Layers that compare values, or pick them by a condition or an index. ncnn lacks these.

Conditions and indices are blobs of floats like any other. Their axes line up from the last, as in NumPy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from .. import ir
from ..ir import ShapeError, Tensor
from .base import Layer, LayerError, param, register
from .common.blob_axes import tensor_axis

if TYPE_CHECKING:
    from ..model import WeightReader

# Indexed by op_type: <, >, <=, >=, == and !=.
_COMPARISONS: tuple[Callable[[Tensor, Tensor], Tensor], ...] = (
    lambda a, b: ir.elementwise("less", a, b),
    lambda a, b: ir.elementwise("less", b, a),
    lambda a, b: ir.elementwise("less_equal", a, b),
    lambda a, b: ir.elementwise("less_equal", b, a),
    lambda a, b: ir.elementwise("equal", a, b),
    lambda a, b: 1.0 - ir.elementwise("equal", a, b),
)


def _lined_up(blobs: Sequence[Tensor]) -> list[Tensor]:
    rank = max(x.rank for x in blobs)
    return [ir.reshape(x, x.shape[:1] + (1,) * (rank - x.rank) + x.shape[1:]) for x in blobs]


@register()
class CompareOp(Layer):
    """Gives 1 where the comparison holds, and 0 elsewhere."""

    takes = (1, 2)
    needs_fp32 = True  # fp16 would make neighbouring ids equal

    op_type: int = param(0, 0)
    with_scalar: bool = param(1, False)
    b: float = param(2, 0.0)

    def load(self, weights: WeightReader) -> None:
        if not 0 <= self.op_type < len(_COMPARISONS):
            raise LayerError(f"op_type (key 0) is {self.op_type}; it must be 0 to {len(_COMPARISONS) - 1}")
        if self.input_count != 2 - self.with_scalar:
            raise LayerError("it needs two inputs, or one input and with_scalar (1=1)")

    def lower(self, *inputs: Tensor) -> Tensor:
        scalars = [ir.full((1, 1), self.b)] * self.with_scalar
        return _COMPARISONS[self.op_type](*_lined_up([*inputs, *scalars]))


@register()
class Where(Layer):
    """Gives its second input where its first is not 0, and its third elsewhere."""

    takes = (3, 3)

    def lower(self, *inputs: Tensor) -> Tensor:
        return ir.elementwise("where", *_lined_up(inputs))


class _Indexing(Layer):
    """A negative index counts from the end. One that is out of range takes the nearest end."""

    takes = (2, 2)

    axis: int = param(0)

    def load(self, weights: WeightReader) -> None:
        # Converters that do not know this operator write its name without its arguments.
        if self.axis is None:
            raise LayerError("its axis (key 0) is missing. Convert the model again with `pyncnn-vk convert`")

    def look_up(self, x: Tensor, indices: Tensor) -> Tensor:
        axis, whole = tensor_axis(self.axis, x), ir.cast(indices, "int32")
        return ir.gather(x, whole + ir.elementwise("less", whole, 0) * x.shape[axis], axis)


@register()
@register("GatherElements")
class Gather(_Indexing):
    """PyTorch's `gather`: the result has the shape of the indices, each of which picks one value."""

    def lower(self, *inputs: Tensor) -> Tensor:
        x, indices = inputs
        others = [axis for axis in range(1, x.rank) if axis != tensor_axis(self.axis, x)]
        if indices.rank != x.rank or any(indices.shape[axis] > x.shape[axis] for axis in others):
            raise ShapeError(f"indices of shape {indices.shape[1:]} do not fit data of shape {x.shape[1:]}")
        for axis in others:
            x = ir.narrow(x, axis, 0, indices.shape[axis])
        return self.look_up(x, indices)


@register()
class IndexSelect(_Indexing):
    """PyTorch's `index_select`: each index of a vector picks a whole slice along the axis."""

    def lower(self, *inputs: Tensor) -> Tensor:
        x, indices = inputs
        if indices.rank != 2:
            raise ShapeError(f"expected a vector of indices, got shape {indices.shape[1:]}")
        shape = indices.shape[:1] + (1,) * (x.rank - 1)
        along_axis = ir.with_extent(shape, tensor_axis(self.axis, x), indices.shape[1])
        return self.look_up(x, ir.reshape(indices, along_axis))
