"""Layers whose values or repeats follow from the extents of blobs. ncnn lacks these."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from .. import ir, limits
from ..ir import ShapeError, Tensor
from .base import Layer, LayerError, param, register
from .common.blob_axes import MAX_BLOB_RANK
from .common.expressions import Expression

if TYPE_CHECKING:
    from ..model import WeightReader


class _Sized(Layer):
    takes = (1, None)
    most_results: ClassVar[int]

    size_expr: str = param(6, "")

    def load(self, weights: WeightReader) -> None:
        self.expression = Expression(self.size_expr, self.input_count)
        # Converters that do not know this operator write its name without its arguments.
        if not self.expression.length:
            raise LayerError("size_expr (key 6) is missing. Convert the model again with `pyncnn-vk convert`")
        if self.expression.length > self.most_results:
            raise LayerError(
                f"size_expr (key 6) has {self.expression.length} results; the most is {self.most_results}"
            )


@register()
class Shape(_Sized):
    """Gives the results of its expression as a vector, in their written order."""

    most_results = limits.EXPRESSION_TERMS
    needs_fp32 = True  # fp16 holds whole numbers only up to 2048

    def lower(self, *inputs: Tensor) -> Tensor:
        sizes = tuple(self.expression.evaluate(inputs))
        return ir.table((1, len(sizes)), "float32", np.array, sizes)


@register()
class Range(_Sized):
    """Counts 0, 1, 2 and so on. Its expression says how many numbers it gives."""

    most_results = 1
    needs_fp32 = True

    def lower(self, *inputs: Tensor) -> Tensor:
        (count,) = self.expression.evaluate(inputs)
        if not 0 <= count <= limits.LENGTH:
            raise ShapeError(f"cannot count to {count}; a length is 0 to {limits.LENGTH}")
        return ir.table((1, count), "float32", np.arange, count)


@register()
class Expand(_Sized):
    """Broadcasts its first input to a shape. As in Reshape, the expression gives w first."""

    most_results = MAX_BLOB_RANK

    def lower(self, *inputs: Tensor) -> Tensor:
        x, wanted = inputs[0], tuple(self.expression.evaluate(inputs)[::-1])
        if any(size < 0 for size in wanted):
            raise ShapeError(f"cannot expand to {wanted}")
        rank = max(x.rank, 1 + len(wanted))
        x = ir.reshape(x, x.shape[:1] + (1,) * (rank - x.rank) + x.shape[1:])
        return ir.broadcast(x, ir.broadcast_shapes(x.shape, (1,) * (rank - len(wanted)) + wanted))
