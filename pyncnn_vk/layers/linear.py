"""Layers that compute activation(weights * input + bias): their common part, and InnerProduct."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .. import ir
from ..ir import Array, ShapeError, Tensor
from .activations import check_fused_activation, fused_activation
from .base import Layer, LayerError, param, register
from .windows import check_positive

if TYPE_CHECKING:
    from ..model import WeightReader


class Linear(Layer):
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
        if self.int8_scale_term:
            raise LayerError(
                f"int8_scale_term (key 8) is {self.int8_scale_term}, but int8 is not supported. "
                "Use the model from before quantisation."
            )

    def read_weights(self, weights: WeightReader, kernel: tuple[int, ...] = ()) -> None:
        check_positive("num_output (key 0)", [self.num_output])
        per_input = self.num_output * math.prod(kernel)
        if self.weight_data_size < 1 or self.weight_data_size % per_input:
            raise LayerError(
                f"weight_data_size is {self.weight_data_size}; it must be a positive multiple of "
                f"{per_input}, the number of weights per input channel"
            )
        flat = weights.tagged(self.weight_data_size, fan_in=self.weight_data_size // self.num_output)
        if flat.dtype.kind != "f":
            raise LayerError(
                "its weights are stored as int8, but it has no scales for them. "
                "Use the .bin that was converted together with this .param."
            )
        self.weight = flat.reshape(1, self.num_output, -1, *kernel)
        self.bias = weights.raw(self.num_output) if self.bias_term else None

    def stored_bias(self) -> Tensor | None:
        return None if self.bias is None else ir.constant(self.bias[None])

    def finish(self, sums: Tensor, bias: Tensor | None, axis: int = 1) -> Tensor:
        """Adds the bias along `axis`, and activates."""
        if bias is not None:
            outputs = sums.shape[axis]
            if math.prod(bias.shape[1:]) != outputs:
                raise ShapeError(f"expected {outputs} biases, one per output, got shape {bias.shape[1:]}")
            shape = ir.with_extent(bias.shape[:1] + (1,) * (sums.rank - 1), axis, outputs)
            sums = sums + ir.reshape(bias, shape)
        return fused_activation(sums, self.activation_type, self.activation_params)

    def apply_to_rows(self, rows: Tensor) -> Tensor:
        """(batch, rows, inputs) to (batch, rows, outputs)."""
        matrix = ir.constant(self.weight.reshape(1, self.num_output, -1))
        return self.finish(ir.matmul(rows, ir.transpose(matrix, (0, 2, 1))), self.stored_bias(), axis=2)

    def apply_to_flattened(self, x: Tensor) -> Tensor:
        """A blob of any shape to (batch, outputs)."""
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
