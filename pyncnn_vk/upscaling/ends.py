"""All that `upscale` does to a picture before and after the model, as layers that fuse with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import ir
from ..catalogue import Border
from ..errors import ModelError
from ..ir import Array, Tensor
from ..ir.symbolic import computed_many
from ..pictures.picture import PictureLayer, as_bytes
from ..pictures.resize import Size, to_bytes
from ..plan.plain_data import host_function
from .depth import AnyDepthLayer, AnyDepthPicture
from .geometry import Geometry
from .output_size import OutputSize
from .resizing import resized
from .tiling import Axis
from .yuv import Yuv420, YuvEnds, mixed, planes_of

_LUMA = np.array([[0.299, 0.587, 0.114]])  # Pillow's


@dataclass(frozen=True, kw_only=True)
class Ends(AnyDepthPicture):
    """Describes the conversions of both the fed blob and the wanted one.

    It is part of a plan's key, so no field depends on a picture's size.
    """

    geometry: Geometry
    adds_input: bool = False  # the model gives only a correction, so the enlarged input is added to it
    enlarges_alpha: bool = False  # a model without a channel for alpha gets it as one more, grey, picture
    is_whole: bool = False  # true for a whole picture, which is padded and trimmed here; false for a tile
    output_size: OutputSize | None = None
    yuv: YuvEnds | None = None

    def _layer(self, is_fed: bool) -> PictureLayer:
        return _Entry(self, self.yuv.fed if self.yuv else None) if is_fed else _Exit(self)


class _End(AnyDepthLayer):
    """Between the two conversions, values are levels of 0..255 at any depth."""

    def __init__(self, ends: Ends, yuv: Yuv420 | None) -> None:
        super().__init__(ends, is_yuv=yuv is not None)
        self.ends = ends

    def levels(self, pixels: Tensor) -> Tensor:
        planes = ir.cast(ir.transpose(pixels, (0, 3, 1, 2)), "float32")
        return planes if self.is_bytes else planes * (255 / self.ends.white)

    def padded(self, x: Tensor) -> Tensor:
        """Extends a whole picture as far as the model needs. A tile comes padded."""
        if not self.ends.is_whole:
            return x
        pads = self.ends.geometry.rows.pads(x.shape[2]), self.ends.geometry.columns.pads(x.shape[3])
        for axis, sides in enumerate(pads, 2):
            x = _extended(x, axis, sides, self.ends.geometry.border)
        return x


def _extended(x: Tensor, axis: int, sides: tuple[int, int], border: Border) -> Tensor:
    """A reflection reaches only across the picture, so a tiny picture is reflected several times."""
    reach = x.shape[axis] - 1

    def padded(x: Tensor, lengths: Sequence[int], mode: Border) -> Tensor:
        before, after = (ir.with_extent((0,) * x.rank, axis, n) for n in lengths)
        return ir.pad(x, before, after, mode)

    if border == "edge" or reach == 0:
        return padded(x, sides, "edge")
    while True:
        steps = [n if n <= reach else reach for n in sides]
        x = padded(x, steps, "reflect")
        if all(n <= reach for n in sides):
            return x
        sides = sides[0] - steps[0], sides[1] - steps[1]


class _Entry(_End):
    def lower(self, *inputs: Tensor) -> Tensor:
        ends, (pixels,) = self.ends, inputs
        x = ends.yuv.to_rgb(pixels) if ends.yuv else self.levels(pixels)
        colours, size = ir.narrow(x, 1, 0, ends.colours), x.shape[2:]
        if ends.geometry.channels == 1:
            x = ir.reshape(x if ends.enlarges_alpha else colours, (-1, 1, *size))  # a batch
        elif ends.enlarges_alpha:
            pictures = colours, ir.narrow(x, 1, ends.colours, 1)
            x = ir.concat([ir.broadcast(picture, (1, 3, *size)) for picture in pictures], 0)
        elif ends.geometry.channels != ends.channels:
            parts = [ir.broadcast(colours, (1, 3, *size))]
            if ends.geometry.channels == 4:
                opaque = ir.broadcast(ir.full((1, 1, 1, 1), 255), (1, 1, *size))
                parts.append(ir.narrow(x, 1, ends.colours, 1) if ends.has_alpha else opaque)
            x = ir.concat(parts, 1)
        mean, norm = self.scaling(ends.geometry.channels)
        return (self.swapped(self.padded(x)) - mean) * norm


@host_function
def _centres(axis: Axis, _old: int, new: int) -> Array:
    """Where the centres of the result's pixels lie in the model's input."""
    return (np.arange(new) + axis.eaten // 2 + 0.5) / float(axis.scale)


class _Exit(_End):
    def __init__(self, ends: Ends) -> None:
        super().__init__(ends, ends.yuv.result if ends.yuv else None)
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
        mean, norm = self.scaling(ends.geometry.channels)
        levels = self.swapped(self._trimmed(y, height, width) / norm + mean)
        if ends.enlarges_alpha:
            bounds = (self._trimmed(self._nearest(x, y), height, width) for x in self._alpha_bounds(pixels))
            y = self._with_enlarged_alpha(levels, *bounds)
        else:
            y = self._with_own_channels(levels, pixels)
        if ends.output_size:
            width, height = computed_many(2, ends.output_size.of, width, height)
            y = self._resized(self._saturated(y), (width, height), "lanczos")
        if ends.yuv:
            return to_bytes(ends.yuv.from_rgb(self._saturated(y)))
        return ir.transpose(to_bytes(y) if self.is_bytes else y * (ends.white / 255), (0, 2, 3, 1))

    def _nearest(self, x: Tensor, like: Tensor) -> Tensor:
        for number, axis in ((2, self.ends.geometry.rows), (3, self.ends.geometry.columns)):
            x = ir.sample_by(x, number, like.shape[number], "nearest", partial(_centres, axis))
        return x

    def _trimmed(self, y: Tensor, height: int, width: int) -> Tensor:
        """Cuts off what the model made of a whole picture's padding."""
        geometry = self.ends.geometry
        if self.ends.is_whole:
            for number, axis, extent in ((2, geometry.rows, height), (3, geometry.columns, width)):
                y = ir.narrow(y, number, axis.surplus, axis.result_length(extent))
        return y

    def _alpha_bounds(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the greatest alpha among each pixel and its neighbours."""
        alpha = self.padded(ir.narrow(self.levels(pixels), 1, self.ends.colours, 1))
        alpha, around = ir.pad(alpha, (0, 0, 1, 1), (0, 0, 1, 1), "edge"), [ir.Window(3)] * 2
        return -ir.pool(-alpha, "max", around), ir.pool(alpha, "max", around)

    def _with_enlarged_alpha(self, y: Tensor, least: Tensor, most: Tensor) -> Tensor:
        """The bounds keep a model's ringing and grain out of what is wholly clear or opaque."""
        count = y.shape[0] - 1
        alpha = ir.narrow(y, 0, count, 1)
        alpha = mixed(planes_of(alpha), _LUMA) if alpha.shape[1] == 3 else alpha
        alpha = ir.elementwise("min", ir.elementwise("max", alpha, least), most)
        return ir.concat([self._colours(ir.narrow(y, 0, 0, count)), alpha], 1)

    def _colours(self, y: Tensor) -> Tensor:
        if self.ends.geometry.channels == 1:
            return ir.reshape(y, (1, self.ends.colours, *y.shape[2:]))
        colours = ir.narrow(y, 1, 0, 3)
        return colours if self.ends.colours == 3 else mixed(planes_of(self._saturated(colours)), _LUMA)

    def _with_own_channels(self, y: Tensor, pixels: Tensor) -> Tensor:
        ends, (height, width) = self.ends, y.shape[2:]
        if ends.geometry.channels == ends.channels:
            return y
        colours = self._colours(y)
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
