"""Layers that compute activation(weights * input + bias): their common part, and InnerProduct."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..ir import Array, ShapeError, Tensor
from .activations import check_fused_activation, fused_activation
from .base import LayerError, param, register
from .common.quantization import Quantizable, check_not_int8, quantize_weights
from .common.windows import check_positive

if TYPE_CHECKING:
    from ..model import WeightReader


class Linear(Quantizable):
    num_output: int = param(0, 0)
    activation_type: int = param(9, 0)
    activation_params: tuple[float, ...] = param(10, ())

    # Their keys differ between layer types, and only some types have int8.
    bias_term: bool
    weight_data_size: int
    int8_scale_term: int = 0

    weight: Array  # (1, outputs, inputs per group, *kernel)
    bias: Array | None

    def check_common_parameters(self) -> None:
        check_fused_activation(self.activation_type, self.activation_params)

    def read_weights(self, weights: WeightReader, kernel: tuple[int, ...] = ()) -> None:
        check_positive("num_output (key 0)", [self.num_output])
        per_input = self.num_output * math.prod(kernel)
        if self.weight_data_size < 1 or self.weight_data_size % per_input:
            raise LayerError(
                f"weight_data_size is {self.weight_data_size}; it must be a positive multiple of "
                f"{per_input}, the number of weights per input channel"
            )
        size, fan_in = self.weight_data_size, self.weight_data_size // self.num_output
        flat = weights.quantized(size) if self.int8_scale_term else weights.tagged(size, fan_in=fan_in)
        self.weight = flat.reshape(1, self.num_output, -1, *kernel)
        self.bias = weights.raw(self.num_output) if self.bias_term else None
        if self.int8_scale_term:
            self._read_scales(weights, fan_in)
        else:
            check_not_int8(flat)

    def weight_scale_count(self) -> int:
        """How many scales the int8 weights have. Each covers an equal share of consecutive outputs."""
        return self.num_output

    def _read_scales(self, weights: WeightReader, fan_in: int) -> None:
        self.reads_int8 = self.needs_fp32 = True
        # `gain` is for random weights. The int8 scales are fixed, so blobs must keep their magnitude from
        # layer to layer, although an activation shrinks them and a residual connection adds to them.
        gain = math.sqrt(2) if self.activation_type else 0.5
        scales = weights.scales(self.weight_scale_count(), spread=gain / math.sqrt(fan_in))
        scales = np.repeat(scales, self.num_output // len(scales))
        input_scale = weights.scales(1)
        self.weight = quantize_weights(self.weight, scales.reshape(1, -1, *[1] * (self.weight.ndim - 2)))
        self.input_scale, self.sum_steps = float(input_scale[0]), ir.steps_of(input_scale, scales)
        if self.gives_int8:
            self.output_scale = float(weights.scales(1)[0])

    def as_operand(self, x: Tensor) -> Tensor:
        """Quantises the input if the weights are int8 and it is not."""
        return ir.quantize(x, self.input_scale) if self.reads_int8 and x.dtype != "int8" else x

    def stored_bias(self) -> Tensor | None:
        return None if self.bias is None else ir.constant(self.bias[None])

    def finish(self, sums: Tensor, bias: Tensor | None, axis: int = 1) -> Tensor:
        """Adds the bias along `axis`, and activates. In int8 it dequantises first, and may requantise."""
        outputs = sums.shape[axis]
        shape = ir.with_extent((1,) * sums.rank, axis, outputs)
        if bias is not None:
            if math.prod(bias.shape[1:]) != outputs:
                raise ShapeError(f"expected {outputs} biases, one per output, got shape {bias.shape[1:]}")
            bias = ir.reshape(bias, bias.shape[:1] + shape[1:])
        if self.reads_int8:
            sums, steps = ir.cast(sums, "float32"), ir.constant(self.sum_steps.reshape(shape))
            # fma rounds once, as ncnn does. A last bit can tip an int8 value, and later layers amplify that.
            sums = sums * steps if bias is None else ir.elementwise("fma", sums, steps, bias)
        elif bias is not None:
            sums = sums + bias
        y = fused_activation(sums, self.activation_type, self.activation_params)
        return ir.quantize(y, self.output_scale) if self.gives_int8 else y

    def apply_to_rows(self, rows: Tensor) -> Tensor:
        """Applies the layer to each row: (batch, rows, inputs) becomes (batch, rows, outputs)."""
        matrix = ir.constant(self.weight.reshape(1, self.num_output, -1))
        sums = ir.matmul(self.as_operand(rows), ir.transpose(matrix, (0, 2, 1)))
        return self.finish(sums, self.stored_bias(), axis=2)

    def apply_to_flattened(self, x: Tensor) -> Tensor:
        """Applies the layer to all of a blob's values as one row, giving (batch, outputs)."""
        batch = x.shape[0]
        return ir.reshape(self.apply_to_rows(ir.reshape(x, (batch, 1, -1))), (batch, self.num_output))


@register()
class InnerProduct(Linear):
    bias_term: bool = param(1, False)
    weight_data_size: int = param(2, 0)
    int8_scale_term: int = param(8, 0)

    def load(self, weights: WeightReader) -> None:
        self.check_common_parameters()
        self.read_weights(weights)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        width = self.weight.shape[2]
        if x.rank == 3 and x.shape[2] == width:
            return self.apply_to_rows(x)
        if math.prod(x.shape[1:]) != width:
            raise ShapeError(
                f"expected {width} values, or a 2-D blob with rows of {width}, got {x.shape[1:]}"
            )
        return self.apply_to_flattened(x)
