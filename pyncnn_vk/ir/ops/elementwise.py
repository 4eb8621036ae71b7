"""The primitives that treat each element by itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..families import Map
from ..functions import FUNCTIONS
from ..tensor import Array, DType, Shape, ShapeError, Tensor, broadcast_shapes, common_dtype


@dataclass(frozen=True)
class Elementwise(Map):
    """A function of FUNCTIONS on operands of one dtype, which broadcast where an extent is 1.

    The comparisons give 0 or 1; where(condition != 0, a, b); clip(x, low, high); fma(a, b, c) is
    a * b + c, rounded once.
    """

    function: str

    def shape(self, *shapes: Shape) -> Shape:
        arity = FUNCTIONS[self.function].arity
        if len(shapes) != arity:
            raise ShapeError(f"{self.function} takes {arity} operands, not {len(shapes)}")
        return broadcast_shapes(*shapes)

    def dtype(self, *dtypes: DType) -> DType:
        dtype = common_dtype(dtypes)
        if dtype != "float32" and not FUNCTIONS[self.function].on_integers:
            raise ShapeError(f"{self.function} needs float32 operands, not {dtype}")
        return dtype

    def evaluate(self, *arrays: Array) -> Array:
        return FUNCTIONS[self.function].compute(*arrays).astype(arrays[0].dtype, copy=False)

    def flops(self, t: Tensor) -> int:
        return t.size

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        if self.function == "exp":
            return t.inputs  # an absolute error in an exponent is a relative error in the result
        # A power needs fp32 for its range of exponents. Its operand's range is smaller, and fits fp16.
        is_power = self.function == "pow" or (self.function == "mul" and t.inputs[0] is t.inputs[1])
        return t.inputs if is_exact and not is_power else ()


@dataclass(frozen=True)
class Cast(Map):
    """Converts to another dtype. To integers, it truncates towards zero and saturates; NaN becomes 0."""

    to: DType

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def dtype(self, *dtypes: DType) -> DType:
        return self.to

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        if self.to != "float32":
            limits = np.iinfo(np.dtype(self.to))
            x = np.nan_to_num(x.astype(np.float64)).clip(limits.min, limits.max)
        return x.astype(self.to)

    def flops(self, t: Tensor) -> int:
        return 0

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        # Integers are mostly indices, which rounding would shift.
        return t.inputs if is_exact or self.to != "float32" else ()
