"""Cast and Packing. The compiler chooses how blobs are stored, so only their effect on values is left."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..ir import Tensor
from .base import Layer, LayerError, param, register
from .common.quantization import Quantizable

if TYPE_CHECKING:
    from ..model import WeightReader

_TYPE_NAMES = ("automatic", "float32", "float16", "int8", "bfloat16")


@dataclass(frozen=True)
class _ShortFloat:
    fraction_bits: int
    lowest_exponent: int
    highest_exponent: int

    def round(self, x: Tensor) -> Tensor:
        """Rounds to the nearest value of this format, or to the even one in a tie."""
        exponents = np.arange(self.lowest_exponent, self.highest_exponent + 1)
        steps = np.ldexp(1.0, exponents - self.fraction_bits).reshape(ir.with_extent((1,) * x.rank, 1, -1))
        # The logarithm can pick the wrong exponent only next to a power of two, where both exponents give the
        # same result.
        exponent = ir.elementwise("log", ir.elementwise("abs", x)) * math.log2(math.e)
        index = ir.cast(exponent - self.lowest_exponent, "int32")
        step, inverse = (ir.gather(ir.constant(table), index, 1) for table in (steps, 1 / steps))
        rounded = ir.elementwise("round_even", x * inverse) * step
        largest = math.ldexp(2 - 2.0**-self.fraction_bits, self.highest_exponent)
        overflows = ir.elementwise("less", largest, ir.elementwise("abs", rounded))
        return ir.elementwise("where", overflows, x * math.inf, rounded)


_SHORT_FLOATS = {
    "float16": _ShortFloat(10, -14, 15),
    # With a lower exponent, the step is a subnormal that GPUs may flush.
    "bfloat16": _ShortFloat(7, -119, 127),
}


@register()
class Cast(Quantizable):
    type_from: int = param(0, 0)
    type_to: int = param(1, 0)

    def load(self, weights: WeightReader) -> None:
        if not all(0 <= number < len(_TYPE_NAMES) for number in (self.type_from, self.type_to)):
            known = ", ".join(f"{number} ({name})" for number, name in enumerate(_TYPE_NAMES))
            raise LayerError(f"the types (keys 0, 1) are {self.type_from} and {self.type_to}; use {known}")
        self.gives_int8 = _TYPE_NAMES[self.type_to] == "int8"
        # The rounding steps lie beyond the range of fp16, and may be stored.
        self.needs_fp32 = _TYPE_NAMES[self.type_to] in _SHORT_FLOATS

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if self.type_from == self.type_to:
            return x
        x, name = ir.cast(x, "float32"), _TYPE_NAMES[self.type_to]
        if name == "int8":
            return ir.cast(ir.elementwise("round_away", x), "int8")
        return _SHORT_FLOATS[name].round(x) if name in _SHORT_FLOATS else x


@register()
class Packing(Layer):
    out_elempack: int = param(0, 1)
    use_padding: bool = param(1, False)
    # These only choose the storage in ncnn's own Vulkan code.
    cast_type_from: int = param(2, 0)
    cast_type_to: int = param(3, 0)

    def load(self, weights: WeightReader) -> None:
        if self.out_elempack < 1:
            raise LayerError(f"out_elempack (key 0) is {self.out_elempack}; it must be at least 1")

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        spare = -x.shape[1] % self.out_elempack if self.use_padding else 0
        nothing = (0,) * x.rank
        return ir.pad(x, nothing, ir.with_extent(nothing, 1, spare))
