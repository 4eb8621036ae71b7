"""All that `upscale` does to a picture before and after the model, as layers that fuse with it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import ir
from ..errors import ModelError
from ..ir import Array, Tensor
from ..ir.symbolic import computed_many
from ..pictures.picture import Picture, PictureLayer, as_bytes
from ..pictures.resize import Size, to_bytes
from ..plan.plain_data import host_function
from .geometry import Geometry
from .resizing import resized
from .target import Target
from .tiling import Axis
from .yuv import YuvEnds, mixed, planes_of

_LUMA = np.array([[0.299, 0.587, 0.114]])  # Pillow's


@dataclass(frozen=True, kw_only=True)
class Ends(Picture):
    """Serves both the fed blob and the wanted one. Pictures are (h, w, c): grey or RGB, then maybe alpha.

    It is part of a plan's key, so no field depends on a picture's size.
    """

    geometry: Geometry
    channels: int
    white: int  # 255 is for bytes. Any other pictures travel as floats, which come back unrounded.
    needs_fp32: bool = False
    adds_input: bool = False  # enlarged by nearest neighbour, as the model gives only a correction
    is_whole: bool = False  # a picture, which is padded and trimmed here, and not a tile
    target: Target | None = None
    yuv: YuvEnds | None = None

    @property
    def has_alpha(self) -> bool:
        return self.channels in (2, 4)

    @property
    def colours(self) -> int:
        return self.channels - self.has_alpha

    def _layer(self, is_fed: bool) -> PictureLayer:
        return _Entry(self) if is_fed else _Exit(self)


class _End(PictureLayer):
    """Between the two conversions, values are levels of 0..255 at any depth."""

    def __init__(self, ends: Ends) -> None:
        super().__init__(ends)
        self.ends, self.is_bytes, self.needs_fp32 = ends, ends.white == 255, ends.needs_fp32

    def levels(self, pixels: Tensor) -> Tensor:
        planes = ir.cast(ir.transpose(pixels, (0, 3, 1, 2)), "float32")
        return planes if self.is_bytes else planes * (255 / self.ends.white)


class _Entry(_End):
    def lower(self, *inputs: Tensor) -> Tensor:
        ends, (pixels,) = self.ends, inputs
        x = ends.yuv.to_rgb(pixels) if ends.yuv else self.levels(pixels)
        colours, size = ir.narrow(x, 1, 0, ends.colours), x.shape[2:]
        if ends.geometry.channels == 1:
            x = ir.reshape(colours, (ends.colours, 1, *size))  # a batch
        elif ends.geometry.channels != ends.channels:
            parts = [ir.broadcast(colours, (1, 3, *size))]
            if ends.geometry.channels == 4:
                opaque = ir.broadcast(ir.full((1, 1, 1, 1), 255), (1, 1, *size))
                parts.append(ir.narrow(x, 1, ends.colours, 1) if ends.has_alpha else opaque)
            x = ir.concat(parts, 1)
        if ends.is_whole:
            pads = ends.geometry.rows.pads(size[0]), ends.geometry.columns.pads(size[1])
            before, after = ((0, 0, *side) for side in zip(*pads, strict=True))
            x = ir.pad(x, before, after, "edge")
        mean, norm = self.scaling(ends.geometry.channels)
        return (self.swapped(x) - mean) * norm


@host_function
def _centres(axis: Axis, _old: int, new: int) -> Array:
    """Of the pixels of the model's result, in those of its input."""
    return (np.arange(new) + axis.eaten // 2 + 0.5) / float(axis.scale)


class _Exit(_End):
    def __init__(self, ends: Ends) -> None:
        super().__init__(ends)
        self.also_reads = ends.geometry.input, as_bytes(ends.geometry.input)

    def lower(self, *inputs: Tensor) -> Tensor:
        ends, (y, x, pixels) = self.ends, inputs
        expected = ends.geometry.rows.made_of(x.shape[2]), ends.geometry.columns.made_of(x.shape[3])
        if y.shape[2:] != expected:
            raise ModelError(
                f"{ends.geometry.source} has no steady scale: it turns {x.shape[2:]} pixels into "
                f"{y.shape[2:]}, and other sizes suggest {expected}. `run` takes any model."
            )
        if ends.adds_input:
            y = y + self._nearest(x, y)
        height, width = ends.yuv.extents(pixels.shape[1:]) if ends.yuv else pixels.shape[1:3]
        if ends.is_whole:
            for number, axis, extent in ((2, ends.geometry.rows, height), (3, ends.geometry.columns, width)):
                y = ir.narrow(y, number, axis.surplus, axis.result_length(extent))
        mean, norm = self.scaling(ends.geometry.channels)
        y = self._with_own_channels(self.swapped(y / norm + mean), pixels)
        if ends.target:
            width, height = computed_many(2, ends.target.of, width, height)
            y = self._resized(self._saturated(y), (width, height), "lanczos")
        if ends.yuv:
            return to_bytes(ends.yuv.from_rgb(self._saturated(y)))
        return ir.transpose(to_bytes(y) if self.is_bytes else y * (ends.white / 255), (0, 2, 3, 1))

    def _nearest(self, x: Tensor, like: Tensor) -> Tensor:
        for number, axis in ((2, self.ends.geometry.rows), (3, self.ends.geometry.columns)):
            x = ir.sample_by(x, number, like.shape[number], "nearest", partial(_centres, axis))
        return x

    def _with_own_channels(self, y: Tensor, pixels: Tensor) -> Tensor:
        ends, (height, width) = self.ends, y.shape[2:]
        if ends.geometry.channels == ends.channels:
            return y
        if ends.geometry.channels == 1:
            colours = ir.reshape(y, (1, ends.colours, height, width))
        else:
            colours = ir.narrow(y, 1, 0, 3)
            colours = colours if ends.colours == 3 else mixed(planes_of(self._saturated(colours)), _LUMA)
        if not ends.has_alpha:
            return colours
        if ends.geometry.channels == 4:
            return ir.concat([colours, ir.narrow(y, 1, 3, 1)], 1)
        alpha = ir.narrow(self.levels(pixels), 1, ends.colours, 1)
        return ir.concat([colours, self._resized(alpha, (width, height), "bicubic")], 1)

    def _resized(self, x: Tensor, size: Size, filter_name: str) -> Tensor:
        wide = resized(x, 3, size[0], filter_name, self.is_bytes)
        return resized(wide, 2, size[1], filter_name, self.is_bytes)

    def _saturated(self, x: Tensor) -> Tensor:
        """A picture of floats may go beyond white."""
        return x if self.ends.white == 1 else ir.elementwise("clip", x, 0, 255)
