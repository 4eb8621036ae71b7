"""ncnn's int8 arithmetic: int8 = round(x * scale), halves away from zero, within +-127.

Sums of int8 products, and the scales that undo them, lie beyond the range of fp16: their layers need fp32.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ... import ir
from ...ir import Array, Shape, Tensor
from ..base import Layer, LayerError

_LEAST_PEAK = 1e-30  # stands in for the peak of all zeros, whose scale would be infinite


class Quantizable(Layer):
    """A layer that may read or give int8 blobs. `load` sets the flags that its parameters call for."""

    # `lower` gets an int8 blob as an int8 tensor. Other layers get float32 whole numbers.
    reads_int8 = False
    gives_int8 = False


def quantize_weights(weights: Array, scales: Array) -> Array:
    """Returns stored weights as int8, which they may be already. `scales` has their rank."""
    if weights.dtype == np.int8:
        return weights
    return ir.evaluate([ir.quantize(ir.constant(weights), ir.constant(scales))], {})[0]


def check_not_int8(weights: Array) -> None:
    if weights.dtype == np.int8:
        raise LayerError(
            "its weights are stored as int8, but it has no scales for them. "
            "Use the .bin that was converted together with this .param."
        )


@dataclass(frozen=True)
class Quantized:
    """int8 `values` that stand for values * steps."""

    values: Tensor
    steps: Tensor

    @classmethod
    def by_peak(cls, x: Tensor, axes: Sequence[int]) -> Quantized:
        """Finds the scales at run time: the largest magnitude along `axes` becomes 127."""
        peak = ir.elementwise("max", ir.reduce(ir.elementwise("abs", x), "max", axes), _LEAST_PEAK)
        return cls(ir.quantize(x, ir.INT8_LIMIT / peak), peak / ir.INT8_LIMIT)

    @property
    def shape(self) -> Shape:
        return self.values.shape

    def restored(self) -> Tensor:
        return ir.cast(self.values, "float32") * self.steps

    def __matmul__(self, other: Quantized) -> Tensor:
        """Neither operand's steps may vary along the summed axis."""
        return ir.cast(ir.matmul(self.values, other.values), "float32") * (self.steps * other.steps)


def as_integers(x: Tensor) -> Tensor:
    """Converts a blob that ncnn reads as int32. A fed one holds numbers, but a stored one their bits."""
    if x.is_constant:
        return ir.constant(np.ascontiguousarray(ir.evaluate([x], {})[0]).view(np.int32))
    return ir.cast(x, "int32")
