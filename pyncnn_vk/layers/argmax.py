"""ArgMax and TopK: the largest values of a blob, and where they lie."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .. import ir
from ..ir import ShapeError, Tensor
from .base import Layer, LayerError, param, register
from .common.blob_axes import tensor_axis
from .common.expressions import Expression
from .common.ranking import places_of_largest

if TYPE_CHECKING:
    from ..model import WeightReader


@register()
class ArgMax(Layer):
    """Gives (1, topk) indices into the flattened blob, or (2, topk): a row of values, then the indices."""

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
        row = ir.reshape(x, (x.shape[0], total))
        indices = places_of_largest(row, self.topk, last_wins=True)  # as in ncnn
        values = [ir.gather(row, indices, 1)] if self.out_max_val else []
        return ir.reshape(ir.concat([*values, ir.cast(indices, "float32")], 1), (x.shape[0], -1, self.topk))


@register()
class TopK(Layer):
    """Gives the k largest or smallest values along an axis in order, and their positions. ncnn lacks it."""

    takes = (1, None)
    gives = (1, 2)
    needs_fp32 = True

    axis: int = param(0, -1)
    largest: bool = param(1, True)
    k: int = param(3, 0)
    k_expr: str = param(6, "")

    def load(self, weights: WeightReader) -> None:
        self.expression = Expression(self.k_expr, self.input_count)
        if self.expression.length > 1 or (self.k < 1 and not self.expression.length):
            raise LayerError(
                "it needs one count of at least 1, as k (key 3) or k_expr (key 6). Convert it again"
            )

    def lower(self, *inputs: Tensor) -> list[Tensor]:
        x = inputs[0]
        axis = tensor_axis(self.axis, x)
        (count,) = self.expression.evaluate(inputs) or [self.k]
        if not 1 <= count <= x.shape[axis]:
            raise ShapeError(f"cannot take the best {count} of {x.shape[axis]} values")
        others = [other for other in range(x.rank) if other != axis]
        rows = ir.reshape(ir.transpose(x, [*others, axis]), (-1, x.shape[axis]))
        indices = places_of_largest(rows if self.largest else -rows, count)
        results = ir.gather(rows, indices, 1), ir.cast(indices, "float32")
        shape = [*[x.shape[other] for other in others], count]
        back = [*range(axis), x.rank - 1, *range(axis, x.rank - 1)]
        return [ir.transpose(ir.reshape(y, shape), back) for y in results[: self.output_count]]
