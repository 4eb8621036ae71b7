"""Quantize, Dequantize and Requantize: the steps of an int8 layer as layers of their own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import ir
from ..ir import Array, ShapeError, Tensor
from .activations import check_fused_activation, fused_activation
from .base import LayerError, param, register
from .common.quantization import Quantizable, as_integers
from .common.windows import check_positive

if TYPE_CHECKING:
    from ..model import WeightReader

_RANDOM_STEPS = (0.005, 0.02)


def _per_channel(values: Array, x: Tensor) -> Tensor:
    """Shapes one value, or one for each channel, to broadcast over `x`. A 1-D blob takes the first."""
    count = 1 if len(values) == 1 or x.rank == 2 else x.shape[1]
    if count > len(values):
        raise ShapeError(f"it has scales or biases for {len(values)} channels, but got {x.shape[1:]}")
    return ir.constant(values[:count].reshape((1, count) + (1,) * (x.rank - 2)))


@register()
class Quantize(Quantizable):
    gives_int8 = True

    scale_data_size: int = param(0, 1)

    def load(self, weights: WeightReader) -> None:
        check_positive("scale_data_size (key 0)", [self.scale_data_size])
        self.scales = weights.scales(self.scale_data_size)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return ir.quantize(x, _per_channel(self.scales, x))


class _FromSums(Quantizable):
    """Reads int32 sums, and multiplies them by its scales."""

    needs_fp32 = True

    scale_data_size: int = param(0, 1)
    bias_data_size: int

    def read_steps(self, weights: WeightReader) -> None:
        check_positive("scale_data_size (key 0)", [self.scale_data_size])
        self.steps = weights.raw(self.scale_data_size, fill=_RANDOM_STEPS)

    def read_biases(self, weights: WeightReader) -> None:
        if self.bias_data_size < 0:
            raise LayerError(f"bias_data_size is {self.bias_data_size}; it cannot be negative")
        self.biases = weights.raw(self.bias_data_size) if self.bias_data_size else None

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        sums, steps = ir.cast(as_integers(x), "float32"), _per_channel(self.steps, x)
        if self.biases is None:
            return sums * steps
        return ir.elementwise("fma", sums, steps, _per_channel(self.biases, x))


@register()
class Dequantize(_FromSums):
    bias_data_size: int = param(1, 0)

    def load(self, weights: WeightReader) -> None:
        self.read_steps(weights)
        self.read_biases(weights)


@register()
class Requantize(_FromSums):
    gives_int8 = True

    scale_out_data_size: int = param(1, 1)
    bias_data_size: int = param(2, 0)
    activation_type: int = param(3, 0)
    activation_params: tuple[float, ...] = param(4, ())

    def load(self, weights: WeightReader) -> None:
        check_fused_activation(self.activation_type, self.activation_params)
        check_positive("scale_out_data_size (key 1)", [self.scale_out_data_size])
        self.read_steps(weights)
        self.output_scales = weights.scales(self.scale_out_data_size)
        self.read_biases(weights)

    def lower(self, *inputs: Tensor) -> Tensor:
        y = fused_activation(super().lower(*inputs), self.activation_type, self.activation_params)
        return ir.quantize(y, _per_channel(self.output_scales, y))
