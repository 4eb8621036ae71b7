"""Layers that give the same values, in the same order, another shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import ir
from ..ir import Shape, ShapeError, Tensor
from .base import Layer, LayerError, param, register
from .common.blob_axes import MAX_BLOB_RANK, UNSET, axis_index, axis_names, named_extents
from .common.expressions import Expression

if TYPE_CHECKING:
    from ..model import WeightReader

_NO_BATCH_AXIS = 233


def _resolve(wanted: Sequence[int], kept: Sequence[int], source: Shape) -> Shape:
    """`wanted`, with each 0 replaced from `kept`, and a -1 by whatever makes it as large as `source`."""
    sizes = [kept[i] if size == 0 and i < len(kept) else size for i, size in enumerate(wanted)]
    total = math.prod(source)
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = total // known
    if any(size < 0 for size in sizes) or math.prod(sizes) != total:
        raise ShapeError(f"cannot reshape {source}, which has {total} values, to {tuple(wanted)}")
    return tuple(sizes)


def _move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(destination, source)
    return ir.transpose(x, tuple(order))


@register()
class Reshape(Layer):
    takes = (1, None)

    w: int = param(0, UNSET)
    h: int = param(1, UNSET)
    c: int = param(2, UNSET)
    d: int = param(11, UNSET)
    shape_expr: str = param(6, "")
    input_batch_axis: int = param(12, _NO_BATCH_AXIS)
    output_batch_axis: int = param(13, _NO_BATCH_AXIS)

    def load(self, weights: WeightReader) -> None:
        self.expression = Expression(self.shape_expr, self.input_count)
        rank = self.expression.length or [self.w, self.h, self.c, self.d, UNSET].index(UNSET)
        if rank == 0:
            raise LayerError("no shape is given; set w (key 0) or a shape expression (key 6)")
        self.rank = rank
        blob_rank = rank - (self.output_batch_axis != _NO_BATCH_AXIS)
        if not 1 <= blob_rank <= MAX_BLOB_RANK:
            raise LayerError(f"the shape has {blob_rank} axes beside the batch; a blob has 1 to 4")

    def lower(self, *inputs: Tensor) -> Tensor:
        x = inputs[0]
        sees_batch = (self.input_batch_axis, self.output_batch_axis) != (_NO_BATCH_AXIS, _NO_BATCH_AXIS)
        if self.expression.length:
            wanted = self.expression.evaluate(inputs, sees_batch=sees_batch)[::-1]
        else:
            wanted = [getattr(self, name) for name in axis_names(self.rank)]
        if sees_batch:
            return self._reshape_with_batch(x, wanted)
        extents = named_extents(x)
        kept = [extents[name] for name in axis_names(self.rank)]
        return ir.reshape(x, x.shape[:1] + _resolve(wanted, kept, x.shape[1:]))

    def _reshape_with_batch(self, x: Tensor, wanted: list[int]) -> Tensor:
        """Reshapes with the batch as an ordinary axis. A 0 then keeps the extent at the same position."""
        if self.input_batch_axis != _NO_BATCH_AXIS:
            x = _move_axis(x, 0, axis_index(self.input_batch_axis, x.rank))
            source = x.shape
        elif x.shape[0] == 1:
            source = x.shape[1:]
        else:
            raise ShapeError(
                f"expected no batch, as input_batch_axis (key 12) is unset, but got {x.shape[0]}"
            )
        shape = _resolve(wanted, source, source)
        if self.output_batch_axis == _NO_BATCH_AXIS:
            return ir.reshape(x, (1,) + shape)
        return _move_axis(ir.reshape(x, shape), axis_index(self.output_batch_axis, len(shape)), 0)


@register()
class Flatten(Layer):
    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return ir.reshape(x, (x.shape[0], math.prod(x.shape[1:])))


@register()
class Squeeze(Layer):
    squeeze_w: bool = param(0, False)
    squeeze_h: bool = param(1, False)
    squeeze_c: bool = param(2, False)
    squeeze_d: bool = param(11, False)
    axes: tuple[int, ...] = param(3, ())

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        rank = x.rank - 1
        if self.axes:  # ncnn ignores an axis that does not exist, as it does one whose extent is not 1
            chosen = [axis in self.axes or axis - rank in self.axes for axis in range(rank)]
        else:
            chosen = [getattr(self, f"squeeze_{name}") for name in axis_names(rank)]
        shape = tuple(size for size, drop in zip(x.shape[1:], chosen, strict=True) if size != 1 or not drop)
        return ir.reshape(x, x.shape[:1] + (shape or (1,)))


@register()
class ExpandDims(Layer):
    axes: tuple[int, ...] = param(3, ())

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        shape = list(x.shape[1:])
        rank = len(shape) + len(self.axes)
        new_axes = {axis_index(axis, rank) for axis in self.axes}
        if rank > MAX_BLOB_RANK or len(new_axes) != len(self.axes):
            raise ShapeError(
                f"cannot add axes {self.axes} to {x.shape[1:]}: a blob has up to 4 distinct axes"
            )
        for axis in sorted(new_axes):
            shape.insert(axis, 1)
        return ir.reshape(x, (x.shape[0], *shape))
