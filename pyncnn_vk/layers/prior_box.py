"""PriorBox: SSD's anchors. They depend on shapes alone, so they are a constant, and stay in float32."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import ir
from ..integers import ceil_div
from ..ir import Array, ShapeError, Tensor
from ..plan.plain_data import host_function
from .base import Layer, LayerError, param, register
from .common.blob_axes import UNSET, named_extents

if TYPE_CHECKING:
    from ..model import WeightReader

BoxSize = tuple[float, float]  # width, height


@register()
class PriorBox(Layer):
    """The inputs are a feature map and, unless the parameters give its size, the picture."""

    takes = (1, 2)

    min_sizes: tuple[float, ...] = param(0, ())
    max_sizes: tuple[float, ...] = param(1, ())
    aspect_ratios: tuple[float, ...] = param(2, ())
    variance_x: float = param(3, 0.1)
    variance_y: float = param(4, 0.1)
    variance_w: float = param(5, 0.2)
    variance_h: float = param(6, 0.2)
    flip: bool = param(7, True)
    clip: bool = param(8, False)
    image_width: int = param(9, 0)
    image_height: int = param(10, 0)
    step_width: float = param(11, float(UNSET))
    step_height: float = param(12, float(UNSET))
    offset: float = param(13, 0.0)
    step_mmdetection: bool = param(14, False)
    center_mmdetection: bool = param(15, False)

    def load(self, weights: WeightReader) -> None:
        if not self.min_sizes or not all(size > 0 for size in self.min_sizes + self.max_sizes):
            raise LayerError("it needs min_sizes (key 0), and all sizes must be above 0")
        if self.max_sizes and len(self.max_sizes) != len(self.min_sizes):
            raise LayerError("max_sizes (key 1) must be empty, or as long as min_sizes (key 0)")
        if not all(ratio > 0 for ratio in self.aspect_ratios):
            raise LayerError("aspect_ratios (key 2) must be above 0")
        picture = self.image_width, self.image_height
        if any(extent < 1 and extent != UNSET for extent in picture):
            raise LayerError(
                f"the picture's size (keys 9 and 10) is {picture}; give it, or {UNSET} for the second input's"
            )
        self.is_mxnet = self.input_count == 1 and picture == (UNSET, UNSET) and not self.max_sizes
        if UNSET in picture and self.input_count == 1 and not self.is_mxnet:
            raise LayerError("it needs the picture as a second input, or its size in keys 9 and 10")

    def lower(self, *inputs: Tensor) -> Tensor:
        if any(x.size == 0 for x in inputs):
            raise ShapeError("an empty map or picture has no prior boxes")
        cells, picture = named_extents(inputs[0]), named_extents(inputs[-1])
        if self.is_mxnet:
            count = len(self.min_sizes) + len(self.aspect_ratios[1:])
        else:
            count = len(self.min_sizes) * (
                1 + bool(self.max_sizes) + len(self.aspect_ratios) * (1 + self.flip)
            )
        ir.check_size((2, cells["h"], cells["w"], count, 4))
        length = cells["h"] * cells["w"] * count * 4
        boxes = _Priors._make(getattr(self, name) for name in _Priors._fields).boxes
        if self.is_mxnet:
            return ir.table((1, length), "float32", boxes, cells["h"], cells["w"], (1, 1))
        width = picture["w"] if self.image_width == UNSET else self.image_width
        height = picture["h"] if self.image_height == UNSET else self.image_height
        return ir.table((1, 2, length), "float32", boxes, cells["h"], cells["w"], (width, height))


class _Priors(NamedTuple):
    """The layer's parameters as plain data, from which a stored plan computes the boxes of a new shape."""

    min_sizes: tuple[float, ...]
    max_sizes: tuple[float, ...]
    aspect_ratios: tuple[float, ...]
    variance_x: float
    variance_y: float
    variance_w: float
    variance_h: float
    flip: bool
    clip: bool
    step_width: float
    step_height: float
    offset: float
    step_mmdetection: bool
    center_mmdetection: bool
    is_mxnet: bool

    @host_function
    def boxes(self, down: int, across: int, units: tuple[int, int]) -> Array:
        """The corners of all boxes and, except in MXNet's variant, a second row with their variances."""
        sizes = self._mxnet_sizes(down / across) if self.is_mxnet else self._caffe_sizes()
        columns = self._centres(across, units[0], self.step_width)
        rows = self._centres(down, units[1], self.step_height)
        centres = np.stack(np.meshgrid(columns, rows), -1)[:, :, None]
        halves = np.array(sizes) / 2
        with np.errstate(all="ignore"):
            boxes = np.concatenate([(centres - halves) / units, (centres + halves) / units], -1)
            values: Array = (boxes.clip(0, 1) if self.clip else boxes).astype(np.float32).reshape(-1)
        if self.is_mxnet:
            return values
        variances = np.array([self.variance_x, self.variance_y, self.variance_w, self.variance_h], np.float32)
        return np.stack([values, np.tile(variances, len(values) // 4)])

    def _centres(self, cells: int, extent: int, step: float) -> Array:
        in_pixels = not self.is_mxnet
        if step == UNSET:
            step = ceil_div(extent, cells) if self.step_mmdetection and in_pixels else extent / cells
        first = self.offset * (step - 1 if self.center_mmdetection and in_pixels else step)
        return first + np.arange(cells) * step

    def _caffe_sizes(self) -> list[BoxSize]:
        sizes: list[BoxSize] = []
        for number, side in enumerate(self.min_sizes):
            sizes.append((side, side))
            if self.max_sizes:
                mean = math.sqrt(side * self.max_sizes[number])
                sizes.append((mean, mean))
            for root in map(math.sqrt, self.aspect_ratios):
                sizes.append((side * root, side / root))
                if self.flip:
                    sizes.append((side / root, side * root))
        return sizes

    def _mxnet_sizes(self, height_per_width: float) -> list[BoxSize]:
        """Every size as a square, then the first size in every ratio but the first."""
        first = self.min_sizes[0]
        sizes = [(side, side) for side in self.min_sizes]
        sizes += [(first * root, first / root) for root in map(math.sqrt, self.aspect_ratios[1:])]
        return [(width * height_per_width, height) for width, height in sizes]
