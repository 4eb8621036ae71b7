"""The layers that multiply each channel by a gain of its own, or add an offset to it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..ir import Array, ShapeError, Tensor
from .base import Layer, LayerError, param, register
from .common.blob_axes import UNSET

if TYPE_CHECKING:
    from ..model import WeightReader

NEAR_ONE = (0.5, 1.5)  # the range of random gains and variances, which keeps a deep model's values finite
_SMALLEST_DEVIATION = 1e-4  # BatchNorm divides by this in place of 0


def check_count(name: str, count: int) -> None:
    if count < 1:
        raise LayerError(f"{name} is {count}; it must be at least 1")


def read_affine(weights: WeightReader, count: int) -> tuple[Array, Array]:
    return weights.raw(count, fill=NEAR_ONE), weights.raw(count)


def check_channels(x: Tensor, channels: int) -> None:
    if x.shape[1] != channels:
        raise ShapeError(f"expected {channels} channels on the first axis, got shape {x.shape[1:]}")


def per_channel(values: Array, x: Tensor) -> Tensor:
    """`values` as a constant that broadcasts along the first axis of the blob `x`, whatever its rank."""
    check_channels(x, len(values))
    return ir.constant(values.reshape(ir.with_extent((1,) * x.rank, 1, len(values))))


def per_plane(values: Array, x: Tensor) -> Tensor:
    """Like `per_channel`, for layers that treat a 1-D or 2-D blob as one channel and use the first value."""
    return per_channel(values, x) if x.rank > 3 else ir.constant(values[:1].reshape((1,) * x.rank))


@register()
class BatchNorm(Layer):
    channels: int = param(0, 0)
    eps: float = param(1, 0.0)

    def load(self, weights: WeightReader) -> None:
        check_count("channels (key 0)", self.channels)
        slope = weights.raw(self.channels, fill=NEAR_ONE)
        mean = weights.raw(self.channels)
        variance = weights.raw(self.channels, fill=NEAR_ONE)
        bias = weights.raw(self.channels)
        with np.errstate(all="ignore"):
            deviation = np.sqrt(variance + np.float32(self.eps))
            deviation[deviation == 0] = _SMALLEST_DEVIATION
            self.gain = slope / deviation
            self.offset = bias - slope * mean / deviation

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return x * per_channel(self.gain, x) + per_channel(self.offset, x)


@register()
class Bias(Layer):
    bias_data_size: int = param(0, 0)

    def load(self, weights: WeightReader) -> None:
        check_count("bias_data_size (key 0)", self.bias_data_size)
        self.offset = weights.raw(self.bias_data_size)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return x + per_plane(self.offset, x)


@register()
class Scale(Layer):
    """With a scale_data_size of -233, the gains are a second input."""

    takes = (1, 2)

    scale_data_size: int = param(0, 0)
    bias_term: bool = param(1, False)

    @property
    def inputs_read(self) -> int:
        return 2 if self.scale_data_size == UNSET else 1

    def load(self, weights: WeightReader) -> None:
        if self.scale_data_size != UNSET:
            check_count("scale_data_size (key 0)", self.scale_data_size)
            self.gain = weights.raw(self.scale_data_size, fill=NEAR_ONE)
            if self.bias_term:
                self.offset = weights.raw(self.scale_data_size)
        elif self.input_count != 2:
            raise LayerError("scale_data_size (key 0) is -233, so the gains must be a second input; add it")
        elif self.bias_term:
            raise LayerError(
                "with the gains in an input (0=-233), nothing gives the size of the bias. "
                "Remove bias_term (key 1), and put a Bias layer behind this one"
            )

    def lower(self, *inputs: Tensor) -> Tensor:
        x = inputs[0]
        if self.scale_data_size == UNSET:
            gains, channels = inputs[1], math.prod(inputs[1].shape[1:])
            check_channels(x, channels)
            return x * ir.reshape(gains, (gains.shape[0], channels) + (1,) * (x.rank - 2))
        y = x * per_channel(self.gain, x)
        return y + per_channel(self.offset, x) if self.bias_term else y
