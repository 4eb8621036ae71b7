"""How a picture of one shape goes through a model: whole, or in which tiles."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .. import limits
from ..catalogue import Border
from ..ir import Array, Shape
from ..pictures.picture import Picture
from ..pictures.resize import Size
from .ends import Ends
from .geometry import Geometry
from .output_size import OutputSize
from .tiling import TileRange
from .yuv import YuvEnds

# Few sizes, so that a little more or less free memory does not change the tiles.
TILES = (3072, 2048, 1536, 1024, 768, 512, 384, 256, 192, 128, 96, 64, 48, 32, 16)


@dataclass(frozen=True)
class PixelHandling:
    """How a picture's values are treated. `Ends` explains the fields."""

    white: int
    needs_fp32: bool
    yuv: YuvEnds | None = None
    enlarges_alpha: bool = False


@dataclass(frozen=True)
class TileGrid:
    rows: list[TileRange]
    columns: list[TileRange]
    is_whole: bool  # one run gives the finished picture, which the host need not touch
    channels: int  # how many are fed to the model; alpha is left out if it is resized by itself
    size: Size  # of the finished picture
    pictures: dict[str, Picture]  # for `Net.run`
    border: Border

    @property
    def count(self) -> int:
        return len(self.rows) * len(self.columns)

    @property
    def tile_shape(self) -> Shape:
        return len(self.rows[0].source), len(self.columns[0].source), self.channels

    def cut(self, pixels: Array) -> Iterator[Array]:
        """Yields the tiles row by row. Beyond the picture, its edge is repeated or reflected."""
        if self.is_whole:
            yield pixels
            return
        for row, column in itertools.product(self.rows, self.columns):
            inside = pixels[(*(slice(max(s.source.start, 0), s.source.stop) for s in (row, column)),)]
            pads = _beyond(row, pixels.shape[0]), _beyond(column, pixels.shape[1])
            inside = inside[..., : self.channels]
            yield np.pad(inside, [*pads, (0, 0)], self.border) if np.any(pads) else inside


def _beyond(span: TileRange, extent: int) -> tuple[int, int]:
    return max(-span.source.start, 0), max(span.source.stop - extent, 0)


def _padded_area(geometry: Geometry, height: int, width: int) -> int:
    return (height + geometry.rows.margin) * (width + geometry.columns.margin)


def largest_tile(geometry: Geometry, spare_bytes: int) -> int:
    most = min(spare_bytes / geometry.bytes_per_pixel, limits.TENSOR_VALUES / geometry.values_per_pixel)
    return next((tile for tile in TILES if _padded_area(geometry, tile, tile) <= most), TILES[-1])


@lru_cache(maxsize=64)
def lay_out(
    geometry: Geometry,
    values: Picture,
    adds_input: bool,
    tile: int,
    is_tile_chosen: bool,
    shape: Shape,
    handling: PixelHandling,
    output_size: OutputSize | None,
) -> TileGrid:
    """Unless the user chose the tile, an oblong picture that needs no more memory than one goes whole."""
    height, width, channels = shape
    if handling.enlarges_alpha and not is_tile_chosen:  # the model then runs on two pictures at once
        tile = next((side for side in TILES if 2 * side**2 <= tile**2), TILES[-1])
    if not is_tile_chosen and _padded_area(geometry, height, width) <= _padded_area(geometry, tile, tile):
        tile = max(height, width)
    rows, columns = geometry.rows.spans(height, tile), geometry.columns.spans(width, tile)
    # A model of one size needs just one plan if the host does the padding.
    is_whole = len(rows) == len(columns) == 1 and not geometry.rows.is_fixed
    if not is_whole and channels in (2, 4) and geometry.channels != 4 and not handling.enlarges_alpha:
        channels -= 1
    natural = geometry.result_size(width, height)
    size = output_size.of(width, height) if output_size else natural
    ends = Ends(
        mean=values.mean,
        norm=values.norm,
        swap_rb=values.swap_rb,
        channels=channels,
        geometry=geometry,
        adds_input=adds_input,
        white=handling.white,
        needs_fp32=handling.needs_fp32,
        enlarges_alpha=handling.enlarges_alpha,
        is_whole=is_whole,
        output_size=output_size if is_whole and size != natural else None,
        yuv=handling.yuv,
    )
    pictures: dict[str, Picture] = dict.fromkeys((geometry.input, geometry.output), ends)
    return TileGrid(rows, columns, is_whole, channels, size, pictures, geometry.border)
