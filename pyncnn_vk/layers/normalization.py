"""The layers that rescale values by statistics: stored ones, or those of the blob itself."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..ir import Array, Shape, ShapeError, Tensor, Window
from .base import Layer, LayerError, param, register
from .blob_axes import tensor_axis

if TYPE_CHECKING:
    from ..model import WeightReader

_NEAR_ONE = (0.5, 1.5)  # invented gains and variances, which must keep a deep model's values in range
_SMALLEST_DEVIATION = 1e-4  # BatchNorm divides by this in place of 0


def _read_affine(weights: WeightReader, count: int) -> tuple[Array, Array]:
    return weights.raw(count, fill=_NEAR_ONE), weights.raw(count)


def _multiply_add(x: Tensor, gain: Array, offset: Array, shape: Shape) -> Tensor:
    return x * ir.constant(gain.reshape(shape)) + ir.constant(offset.reshape(shape))


def _channel_shape(x: Tensor, channels: int) -> Shape:
    """The shape of a constant with one value for each channel of `x`, which must have that many."""
    if x.shape[1] != channels:
        raise ShapeError(f"expected {channels} channels on the first axis, got shape {x.shape[1:]}")
    return ir.with_extent((1,) * x.rank, 1, channels)


@register()
class BatchNorm(Layer):
    channels: int = param(0, 0)
    eps: float = param(1, 0.0)

    def load(self, weights: WeightReader) -> None:
        if self.channels < 1:
            raise LayerError(f"channels (key 0) is {self.channels}; it must be at least 1")
        slope = weights.raw(self.channels, fill=_NEAR_ONE)
        mean = weights.raw(self.channels)
        variance = weights.raw(self.channels, fill=_NEAR_ONE)
        bias = weights.raw(self.channels)
        with np.errstate(all="ignore"):
            deviation = np.sqrt(variance + np.float32(self.eps))
            deviation[deviation == 0] = _SMALLEST_DEVIATION
            self.gain = slope / deviation
            self.offset = bias - slope * mean / deviation

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return _multiply_add(x, self.gain, self.offset, _channel_shape(x, self.channels))


@register()
class LayerNorm(Layer):
    affine_size: int = param(0, 0)
    eps: float = param(1, 0.001)
    affine: bool = param(2, True)

    def load(self, weights: WeightReader) -> None:
        if self.affine:
            if self.affine_size < 1:
                raise LayerError(
                    f"affine_size (key 0) is {self.affine_size}; with affine (key 2) it must be at least 1"
                )
            self.gain, self.offset = _read_affine(weights, self.affine_size)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        first = self._first_axis(x)
        y = ir.normalize(x, range(first, x.rank), self.eps)
        return _multiply_add(y, self.gain, self.offset, (1,) * first + x.shape[first:]) if self.affine else y

    def _first_axis(self, x: Tensor) -> int:
        """Of the fewest last axes that hold affine_size values. Channels are never normalised together."""
        outermost = min(2, x.rank - 1)
        for axis in range(x.rank - 1, outermost - 1, -1):
            if math.prod(x.shape[axis:]) == self.affine_size:
                return axis
        if self.affine:
            raise ShapeError(
                f"expected last axes that hold {self.affine_size} values, got shape {x.shape[1:]}"
            )
        return outermost


@register()
class GroupNorm(Layer):
    group: int = param(0, 1)
    channels: int = param(1, 0)
    eps: float = param(2, 0.001)
    affine: bool = param(3, True)

    def load(self, weights: WeightReader) -> None:
        if min(self.group, self.channels) < 1 or self.channels % self.group:
            raise LayerError(
                f"channels (key 1) is {self.channels} and group (key 0) is {self.group}; "
                "both must be at least 1, and group must divide channels"
            )
        if self.affine:
            self.gain, self.offset = _read_affine(weights, self.channels)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        per_channel = _channel_shape(x, self.channels)
        groups = ir.reshape(x, (x.shape[0], self.group, -1))
        y = ir.reshape(ir.normalize(groups, [2], self.eps), x.shape)
        return _multiply_add(y, self.gain, self.offset, per_channel) if self.affine else y


@register()
class LRN(Layer):
    region_type: int = param(0, 0)
    local_size: int = param(1, 5)
    alpha: float = param(2, 1.0)
    beta: float = param(3, 0.75)
    bias: float = param(4, 1.0)

    def load(self, weights: WeightReader) -> None:
        if self.region_type not in (0, 1):
            raise LayerError(
                f"region_type (key 0) is {self.region_type}; it must be 0 (across channels) or 1 (within one)"
            )
        if self.local_size < 1:
            raise LayerError(f"local_size (key 1) is {self.local_size}; it must be at least 1")

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if x.rank > 4:
            raise ShapeError(f"expected a blob of at most 3 axes, got shape {x.shape[1:]}")
        batch = x.shape[0]
        channels, height, width = (1, 1, *x.shape[1:])[-3:]
        size, half = self.local_size, self.local_size // 2
        if self.region_type == 0:
            shape, count = (batch, 1, channels, height * width), size
            windows = [_window(channels, half, size - 1 - half), Window()]
        else:
            shape, count = (batch, channels, height, width), size * size
            windows = [_window(extent, half, size - 1 - half) for extent in (height, width)]
        # Scaled before they are summed: the plain squares of a picture's features overflow fp16.
        squares = ir.reshape(x * (self.alpha / count) * x, shape)
        sums = ir.reshape(ir.pool(squares, "sum", windows), x.shape)
        return x * ir.elementwise("pow", sums + self.bias, -self.beta)


def _window(extent: int, before: int, after: int) -> Window:
    """A window on each element and its neighbours, without the taps that only ever meet padding."""
    before, after = min(before, extent - 1), min(after, extent - 1)
    return Window(before + 1 + after, before=before, after=after)


@register()
class Softmax(Layer):
    axis: int = param(0, 0)
    has_fixed_axes: bool = param(1, False)

    def load(self, weights: WeightReader) -> None:
        if self.axis != 0 and not self.has_fixed_axes:
            raise LayerError(
                f"axis (key 0) is {self.axis} without 1=1, so the file is from an ncnn that numbered "
                "these axes differently. Convert the model again"
            )

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return ir.softmax(x, tensor_axis(self.axis, x))
