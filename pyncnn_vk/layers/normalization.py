"""The layers that rescale values by statistics of the blob itself."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .. import ir
from ..ir import Array, ShapeError, Tensor, Window
from .base import Layer, LayerError, param, register
from .common.blob_axes import with_rank
from .per_channel import NEAR_ONE, check_channels, check_count, per_channel, per_plane, read_affine

if TYPE_CHECKING:
    from ..model import WeightReader


def _plane_axes(x: Tensor) -> range:
    """The axes within one channel. A 1-D or 2-D blob is a single channel."""
    return range(2 if x.rank > 3 else 1, x.rank)


class _OverLastAxes(Layer):
    affine_size: int = param(0, 0)
    eps: float = param(1, 0.001)
    affine: bool = param(2, True)

    def load(self, weights: WeightReader) -> None:
        if self.affine:
            check_count("affine (key 2) is set and affine_size (key 0)", self.affine_size)
            self.gain = weights.raw(self.affine_size, fill=NEAR_ONE)

    def normalized(self, x: Tensor, centre: bool) -> Tensor:
        y = ir.normalize(x, range(self._first_axis(x), x.rank), self.eps, centre)
        return y * self.along_last_axes(self.gain, x) if self.affine else y

    def along_last_axes(self, values: Array, x: Tensor) -> Tensor:
        first = self._first_axis(x)
        return ir.constant(values.reshape((1,) * first + x.shape[first:]))

    def _first_axis(self, x: Tensor) -> int:
        """The axis where normalisation starts: the last from which the blob holds affine_size values.

        Channels are never normalised together.
        """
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
class LayerNorm(_OverLastAxes):
    def load(self, weights: WeightReader) -> None:
        super().load(weights)
        if self.affine:
            self.offset = weights.raw(self.affine_size)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        y = self.normalized(x, centre=True)
        return y + self.along_last_axes(self.offset, x) if self.affine else y


@register()
class RMSNorm(_OverLastAxes):
    def lower(self, *inputs: Tensor) -> Tensor:
        return self.normalized(inputs[0], centre=False)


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
            self.gain, self.offset = read_affine(weights, self.channels)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        check_channels(x, self.channels)
        n = x.shape[0]

        def of_groups(rows: Tensor, kind: ir.Reduction) -> Tensor:
            # A group's channels keep an axis of their own, so that they are still read in quads.
            by_group = n, self.group, self.channels // self.group
            groups = ir.reduce(ir.reshape(rows, by_group + rows.shape[2:]), kind, range(2, x.rank + 1))
            channels = ir.broadcast(groups, by_group + groups.shape[3:])
            return ir.reshape(channels, (n, self.channels) + (1,) * (x.rank - 2))

        # Starting from each row's statistics leaves the blob packed by channels, and fills a GPU.
        along_rows = [-1] if x.rank > 2 else []
        means, variances = ir.reduce(x, "mean", along_rows), ir.reduce(x, "variance", along_rows)
        variance = of_groups(variances, "mean") + of_groups(means, "variance")
        y = (x - of_groups(means, "mean")) * ir.elementwise("rsqrt", variance + self.eps)
        return y * per_channel(self.gain, x) + per_channel(self.offset, x) if self.affine else y


@register()
class InstanceNorm(Layer):
    channels: int = param(0, 0)
    eps: float = param(1, 0.001)
    affine: bool = param(2, True)

    def load(self, weights: WeightReader) -> None:
        if self.affine:
            check_count("affine (key 2) is set and channels (key 0)", self.channels)
            self.gain, self.offset = read_affine(weights, self.channels)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        y = ir.normalize(x, _plane_axes(x), self.eps)
        return y * per_plane(self.gain, x) + per_plane(self.offset, x) if self.affine else y


@register()
class MVN(Layer):
    normalize_variance: bool = param(0, False)
    across_channels: bool = param(1, False)
    eps: float = param(2, 0.0001)

    def lower(self, *inputs: Tensor) -> Tensor:
        x = with_rank(inputs[0], 3)
        axes = range(1 if self.across_channels else 2, x.rank)
        centred = x - ir.reduce(x, "mean", axes)
        if not self.normalize_variance:
            return centred
        # Unlike in the other layers, eps lies outside the root.
        return centred / (ir.elementwise("sqrt", ir.reduce(centred * centred, "mean", axes)) + self.eps)


@register()
class Normalize(Layer):
    """Divides by the Euclidean length."""

    across_spatial: bool = param(0, False)
    channel_shared: bool = param(1, False)
    eps: float = param(2, 0.0001)
    scale_data_size: int = param(3, 0)
    across_channel: bool = param(4, True)
    eps_mode: int = param(9, 0)

    def load(self, weights: WeightReader) -> None:
        if self.eps_mode not in (0, 1, 2):
            raise LayerError(
                f"eps_mode (key 9) is {self.eps_mode}; it must be 0 (Caffe), 1 (PyTorch) or 2 (TensorFlow)"
            )
        check_count("scale_data_size (key 3)", self.scale_data_size)
        self.gain = weights.raw(self.scale_data_size, fill=NEAR_ONE)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if not (self.across_spatial or self.across_channel):
            return x  # ncnn leaves out the gains too
        spatial = _plane_axes(x)
        axes = [a for a in range(1, x.rank) if (self.across_spatial if a in spatial else self.across_channel)]
        gain = float(self.gain[0]) if self.channel_shared else per_plane(self.gain, x)
        return x / self._length(ir.reduce(x * x, "sum", axes)) * gain

    def _length(self, squares: Tensor) -> Tensor:
        if self.eps_mode == 1:
            return ir.elementwise("max", ir.elementwise("sqrt", squares), self.eps)
        guarded = squares + self.eps if self.eps_mode == 0 else ir.elementwise("max", squares, self.eps)
        return ir.elementwise("sqrt", guarded)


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
        size = self.local_size
        window = Window(size, before=size // 2, after=(size - 1) // 2)
        shape: tuple[int, ...]
        if self.region_type == 0:
            shape, count = (batch, 1, channels, height, width), size
            windows = [window, Window(), Window()]
        else:
            shape, count = (batch, channels, height, width), size * size
            windows = [window, window]
        # Scaled before they are summed: the plain squares of a picture's features overflow fp16.
        squares = ir.reshape(x * (self.alpha / count) * x, shape)
        sums = ir.reshape(ir.pool(squares, "sum", windows), x.shape)
        return x * ir.elementwise("pow", sums + self.bias, -self.beta)
