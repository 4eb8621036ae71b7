"""Layers that sample their first input at places that the second gives."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..ir import Array, Shape, ShapeError, Tensor, Window
from ..plan.plain_data import host_function
from .base import Layer, LayerError, param, register
from .common.sampling import Kernel, sample
from .common.windows import as_maps
from .convolution import Filter2D

if TYPE_CHECKING:
    from ..model import WeightReader

_KERNELS: dict[int, Kernel] = {1: "linear", 2: "nearest", 3: "cubic"}
_ZEROS, _BORDER, _REFLECTION = _PADDING_MODES = range(1, 4)


@register()
class GridSample(Layer):
    takes = (2, 2)

    sample_type: int = param(0, 1)
    padding_mode: int = param(1, _ZEROS)
    align_corner: bool = param(2, False)
    permute_fusion: bool = param(3, False)  # the grid's components are its channels, not its last axis

    def load(self, weights: WeightReader) -> None:
        if self.sample_type not in _KERNELS:
            raise LayerError(
                f"sample_type (key 0) is {self.sample_type}; "
                "it must be 1 (bilinear), 2 (nearest) or 3 (bicubic)"
            )
        if self.padding_mode not in _PADDING_MODES:
            raise LayerError(
                f"padding_mode (key 1) is {self.padding_mode}; "
                "it must be 1 (zeros), 2 (border) or 3 (reflection)"
            )

    def lower(self, *inputs: Tensor) -> Tensor:
        x, grid = inputs
        axes, kernel = x.rank - 2, _KERNELS[self.sample_type]
        if axes not in (2, 3):
            raise ShapeError(f"expected a 3-D or 4-D blob to sample, got {x.shape[1:]}")
        if axes == 3 and kernel == "cubic":
            raise ShapeError("bicubic sampling needs a 3-D blob; for a 4-D one, set sample_type (key 0) to 1")
        if grid.rank != x.rank or grid.shape[1 if self.permute_fusion else -1] != axes:
            place = "first" if self.permute_fusion else "last"
            raise ShapeError(f"expected a {axes + 1}-D grid whose {place} axis has {axes} components")
        if not self.permute_fusion:
            grid = ir.transpose(grid, (0, -1, *range(1, grid.rank - 1)))
        coordinates = [
            self._in_elements(ir.narrow(grid, 1, axes - 1 - axis, 1), extent)  # the components run x, y, z
            for axis, extent in enumerate(x.shape[2:])
        ]
        if self.padding_mode == _REFLECTION:
            return sample(x, coordinates, kernel, self._mirror)
        return sample(x, coordinates, kernel, "zero" if self.padding_mode == _ZEROS else "edge")

    def _in_elements(self, unit: Tensor, extent: int) -> Tensor:
        """-1 and 1 are the centres of the outermost elements with align_corner, and else their edges."""
        share = (unit + 1) * 0.5
        return share * (extent - 1) if self.align_corner else share * extent - 0.5

    def _mirror(self, coordinate: Tensor, extent: int) -> Tensor:
        """Reflects as often as it takes. ncnn does so only once, and is wrong beyond that."""
        if extent == 1:
            return coordinate
        if self.align_corner:
            return _distance_to_multiple(coordinate, 2 * (extent - 1))
        return _distance_to_multiple(coordinate + 0.5, 2 * extent) - 0.5


def _distance_to_multiple(x: Tensor, period: int) -> Tensor:
    return ir.elementwise("abs", x - ir.elementwise("round_even", x / period) * period)


@register("rife.Warp")
class Warp(Layer):
    """The custom layer of rife-ncnn-vulkan: each pixel is read from where the flow (x, then y) points."""

    takes = (2, 2)

    # Most published files have 0=6, which is left over from the layer that stood here during conversion.
    unused: int = param(0, 0)

    def lower(self, *inputs: Tensor) -> Tensor:
        x, flow = (as_maps(blob, 2) for blob in inputs)
        height, width = x.shape[2:]
        if flow.shape[1] < 2 or flow.shape[2:] != x.shape[2:]:
            raise ShapeError(f"expected a flow of shape {(2, height, width)}")
        rows = ir.table((1, 1, height, 1), "float32", np.arange, height)
        columns = ir.table((1, 1, 1, width), "float32", np.arange, width)
        coordinates = rows + ir.narrow(flow, 1, 1, 1), columns + ir.narrow(flow, 1, 0, 1)
        return sample(x, coordinates, "linear", "edge")


@register("ifrnet.Warp")
class FlowFirstWarp(Warp):
    """The custom layer of ifrnet-ncnn-vulkan, which takes the flow before the picture."""

    def lower(self, *inputs: Tensor) -> Tensor:
        return super().lower(*reversed(inputs))


@register()
class DeformableConv2D(Filter2D):
    """The inputs: the data, an offset (y, then x) for each tap of each output, and optionally its factor."""

    takes = (2, 3)

    @property
    def inputs_read(self) -> None:
        return None

    def _check_input_count(self) -> None:
        """No parameter has a say in it."""

    def lower(self, *inputs: Tensor) -> Tensor:
        x, offsets, *masks = (as_maps(blob, 2) for blob in inputs)
        windows, weights = self.declared_windows(), ir.constant(self.weight)
        sizes = ir.Conv(tuple(windows)).shape(x.shape, weights.shape)[2:]
        taps = math.prod(weights.shape[3:])
        offsets = _per_tap(offsets, "offsets", (2 * taps, *sizes))
        coordinates = [
            ir.table(
                ir.with_extent((1, 1, taps, 1, 1), 3 + axis, size),
                "float32",
                _resting_places,
                tuple(self.declared_windows()),
                axis,
                size,
            )
            + ir.narrow(offsets, 2, axis, taps, step=2)
            for axis, size in enumerate(sizes)
        ]
        samples = sample(x, coordinates, "linear", "zero")
        for mask in masks:
            samples = samples * _per_tap(mask, "a mask", (taps, *sizes))
        weights = ir.reshape(weights, (*weights.shape[:3], taps, 1, 1))
        sums = ir.conv(samples, weights, [Window(taps), Window(), Window()])
        return self.finish(ir.reshape(sums, (*sums.shape[:2], *sizes)), self.stored_bias())


@host_function
def _resting_places(windows: tuple[Window, ...], axis: int, size: int) -> Array:
    """Along one axis, where each tap of each output lies without its offset."""
    window = windows[axis]
    taps = np.indices([each.kernel for each in windows])[axis].ravel()
    places: Array = taps[:, None] * window.dilation + np.arange(size) * window.stride - window.before
    return places


def _per_tap(x: Tensor, name: str, shape: Shape) -> Tensor:
    """Makes room for the data's channels in front of a blob's own."""
    if x.shape[1:] != shape:
        raise ShapeError(f"expected {name} of shape {shape}, got {x.shape[1:]}")
    return ir.reshape(x, (x.shape[0], 1, *shape))
