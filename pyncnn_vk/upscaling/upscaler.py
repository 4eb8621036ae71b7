"""Runs a model over a picture, whole or tile by tile."""

import itertools
import math
import numbers
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast, get_args

import numpy as np

from .. import limits
from ..errors import InputError, ModelError, OutOfMemoryError, warn
from ..ir import Array
from ..net import Net, planner_of
from ..options import check_choice
from ..overlap import tagged, with_fallback
from ..pictures.picture import Picture
from ..pictures.resize import Size
from .alpha import Alpha, has_varying_alpha, without_hidden_colours
from .correction import gives_a_correction
from .depth import FP16_BITS, as_type, store, white_of
from .geometry import Geometry, measure
from .output_size import OutputSize
from .resizing import BandResizer
from .sharing import SharedStatistics
from .tile_grid import TILES, PixelHandling, TileGrid, largest_tile, lay_out
from .yuv import YuvEnds

Progress = Callable[[int, int], object]  # gets the tiles that are done, and their count

_MOST_SHARING = 4  # shapes of tiles whose plans are kept, for a model that takes statistics
_TILES_MAY_SHOW = "This model looks at the whole of a tile, so tiles may show in spite of their overlap."
_HOST_BYTES = 512 << 20  # for NumPy and software drivers, which gain nothing from larger tiles


@dataclass(frozen=True)
class Settings:
    """The keywords of `upscale`; `values` relates pixels to the model's values."""

    scale: float | None = None
    tile: int | None = None
    values: Picture = field(default_factory=Picture)
    output: str | None = None
    tta: bool = False
    add_input: bool | None = None
    alpha: Alpha = "model"

    def __post_init__(self) -> None:
        scale, tile = self.scale, self.tile
        if scale is not None and not (isinstance(scale, numbers.Real) and 0 < float(scale) < math.inf):
            raise InputError(f"scale must be a number above 0, not {scale!r}.")
        if tile is not None and not (isinstance(tile, int | np.integer) and tile > 0):
            raise InputError(f"tile must be a whole number of pixels above 0, not {tile!r}.")
        if self.tta not in (False, True) or self.add_input not in (None, False, True):
            raise InputError("tta and add_input must be True or False.")
        check_choice("alpha", self.alpha, get_args(Alpha))


@dataclass
class _Findings:
    geometry: Geometry
    tile: int  # chosen once: later, the memory that the Net itself holds would count as taken
    resize: BandResizer
    corrections: dict[Picture, bool] = field(default_factory=dict)
    sharing: dict[object, SharedStatistics] = field(default_factory=dict)  # by the tiles' shape and `Ends`


def _find(net: Net, output: str | None, tile: int | None) -> _Findings:
    planner = planner_of(net)
    known: dict[object, _Findings] = planner.findings.setdefault("upscaling", {})
    if found := known.get(output) or known.get((output, tile)):
        return found
    key: object = output

    def measured(*tile: int) -> Geometry:
        return planner.remembered(
            lambda: measure(planner.model, output, *tile), "geometry", planner.lazy_model.source, output, tile
        )

    try:
        geometry = measured()
    except ModelError:
        if tile is None:
            raise
        geometry, key = measured(int(tile)), (output, tile)
    backend = planner.backend
    tile = largest_tile(geometry, backend.spare_bytes(_HOST_BYTES))
    return known.setdefault(key, _Findings(geometry, tile, BandResizer(backend)))


class Upscaler:
    """Pictures are (h, w, c) of uint8, uint16 or float32: grey or RGB, with or without alpha.

    A method's `output_size` overrules the scale in the settings. `bits` is the significant bits of a uint16.
    """

    def __init__(self, net: Net, settings: Settings) -> None:
        found, values = _find(net, settings.output, settings.tile), settings.values
        self._net, self._settings, self.geometry = net, settings, found.geometry
        self._findings = found if settings.tile is None else replace(found, tile=int(settings.tile))
        self._output_size = None if settings.scale is None else OutputSize(scale=settings.scale)
        if settings.add_input is None and values not in found.corrections:
            ends = (np.reshape([0, 255], (2, 1)) - np.asarray(values.mean)) * np.asarray(values.norm)
            white = float(np.abs(ends).max())
            ask = partial(gives_a_correction, net, self.geometry, white)
            found.corrections[values] = planner_of(net).remembered(ask, "correction", self.geometry, white)
        self.adds_input = found.corrections[values] if settings.add_input is None else settings.add_input

    def result_size(self, width: int, height: int, output_size: OutputSize | None = None) -> Size:
        if not width * height:
            raise InputError(f"The picture is empty: {width}x{height}.")
        natural, output_size = self.geometry.result_size(width, height), output_size or self._output_size
        size = output_size.of(width, height) if output_size else natural
        if max(math.prod(size), math.prod(natural)) > limits.PICTURE_PIXELS:
            raise InputError(f"The result would have more than {limits.PICTURE_PIXELS:,} pixels.")
        return size

    def __call__(
        self,
        pixels: Array,
        progress: Progress | None = None,
        output_size: OutputSize | None = None,
        bits: int = 16,
    ) -> Array:
        height, width, _ = pixels.shape
        size, handling, findings = (
            self.result_size(width, height, output_size),
            self._handling(pixels, bits),
            self._findings,
        )
        pixels = self._as_shown(pixels)
        while True:
            tile = findings.tile
            try:
                if self._settings.tta:
                    return self._enlarge_eight_ways(pixels, handling, size, progress)
                return self._enlarge(
                    pixels, self._tiling(pixels.shape, handling, output_size or self._output_size), progress
                )
            except OutOfMemoryError:
                smaller = [side for side in TILES if side <= 0.75 * min(tile, max(height, width))]
                if not smaller or self.geometry.rows.is_fixed:
                    raise
            findings.tile = smaller[0]
            warn(f"Memory ran out with tiles of {tile} pixels, so they are now {smaller[0]}.")

    def stream(
        self,
        pictures: Iterable[Array],
        progress: Progress | None = None,
        output_size: OutputSize | None = None,
        bits: int = 16,
    ) -> Generator[Array, None, None]:
        """Yields each picture's result, while the device works on the next ones."""
        alone = partial(self, progress=progress, output_size=output_size, bits=bits)
        if self._settings.tta:
            return (alone(pixels) for pixels in pictures)

        def tiling_of(pixels: Array) -> TileGrid:
            self.result_size(pixels.shape[1], pixels.shape[0], output_size)  # for its checks
            return self._tiling(pixels.shape, self._handling(pixels, bits), output_size or self._output_size)

        shown = map(self._as_shown, pictures)
        return with_fallback(partial(self._streamed, tiling_of, progress), alone, shown, OutOfMemoryError)

    def whole_stream(
        self, size: Size, yuv: YuvEnds | None, output_size: OutputSize | None, resident: bool
    ) -> Callable[[Iterable[Any]], Generator[Any, None, None]] | None:
        """Returns a function that enlarges opaque frames of 8 bits, or None if they would need tiles.

        The frames may be on the device, and with `resident` the results stay there.
        """
        self.result_size(*size, output_size)  # for its checks
        tiling = self._tiling((size[1], size[0], 3), PixelHandling(255, False, yuv), output_size)
        if self._settings.tta or not tiling.is_whole:
            return None
        return partial(self._run_all, ends=tiling.pictures, resident=resident)

    def _handling(self, pixels: Array, bits: int) -> PixelHandling:
        white = white_of(pixels.dtype)
        needs_fp32 = white != 255 and bits > FP16_BITS
        precision = planner_of(self._net).backend.asked_precision
        if needs_fp32 and precision not in ("auto", "fp32"):
            warn(f"precision {precision} keeps about {FP16_BITS} bits of a picture; auto keeps all.")
            needs_fp32 = False
        # A model that keeps the size, such as a denoiser, has nothing to add to alpha.
        geometry, by_model = self.geometry, self._settings.alpha == "model"
        by_model = (
            by_model and geometry.channels != 4 and max(geometry.rows.scale, geometry.columns.scale) > 1
        )
        return PixelHandling(white, needs_fp32, enlarges_alpha=by_model and has_varying_alpha(pixels))

    def _as_shown(self, pixels: Array) -> Array:
        return pixels if self._settings.alpha == "data" else without_hidden_colours(pixels)

    def _tiling(
        self, shape: tuple[int, ...], handling: PixelHandling, output_size: OutputSize | None
    ) -> TileGrid:
        tile, is_chosen = self._findings.tile, self._settings.tile is not None
        tiling = lay_out(
            self.geometry,
            self._settings.values,
            self.adds_input,
            tile,
            is_chosen,
            shape,
            handling,
            output_size,
        )
        if tiling.count > 1 and not self.geometry.is_local:
            warn(_TILES_MAY_SHOW)
        return tiling

    def _shares_statistics(self, tiling: TileGrid) -> bool:
        return tiling.count > 1 and self.geometry.has_statistics

    def _run_tiles(self, pixels: Array, tiling: TileGrid) -> Generator[Array, None, None]:
        if self._shares_statistics(tiling):
            known, key = self._findings.sharing, (tiling.tile_shape, *tiling.pictures.values())
            planner = planner_of(self._net)
            planner.check_is_open()
            sharing = known.pop(key, None) or SharedStatistics(
                planner.model, planner.backend, self.geometry, tiling
            )
            known[key] = sharing
            for oldest in list(known)[:-_MOST_SHARING]:
                known.pop(oldest, None)
            if sharing.is_found:
                return sharing.run(tiling, pixels)
            warn(_TILES_MAY_SHOW)
        return self._run_all(tiling.cut(pixels), tiling.pictures)

    def _enlarge(self, pixels: Array, tiling: TileGrid, progress: Progress | None) -> Array:
        if progress:
            progress(0, tiling.count)
        if tiling.count == 1:  # nothing to overlap, so a stream would only take more memory
            fed = {self.geometry.input: next(tiling.cut(pixels))}
            result = self._net.extract(self.geometry.output, fed, pictures=tiling.pictures)
            return self._assemble(pixels, tiling, iter([result]), progress)
        with closing(self._run_tiles(pixels, tiling)) as results:
            return self._assemble(pixels, tiling, results, progress)

    def _streamed(
        self, tiling_of: Callable[[Array], TileGrid], progress: Progress | None, pictures: Iterable[Array]
    ) -> Generator[Array, None, None]:
        """Consecutive pictures with the same `Ends` share a stream, whatever their sizes."""
        laid_out = ((pixels, tiling_of(pixels)) for pixels in pictures)
        kinds = itertools.groupby(laid_out, lambda pair: (pair[1].pictures, self._shares_statistics(pair[1])))
        for (ends, needs_passes), alike in kinds:
            if needs_passes:
                yield from (self._enlarge(pixels, tiling, progress) for pixels, tiling in alike)
                continue
            tiles = (((pixels, tiling), tile) for pixels, tiling in alike for tile in tiling.cut(pixels))
            with closing(tagged(partial(self._run_all, ends=ends), tiles)) as results:
                for (pixels, tiling), first in results:
                    if progress:
                        progress(0, tiling.count)
                    made = itertools.chain([first], (tile for _, tile in results))
                    yield self._assemble(pixels, tiling, cast(Iterator[Array], made), progress)

    def _run_all(
        self, tiles: Iterable[Array], ends: dict[str, Picture], resident: bool = False
    ) -> Generator[Array, None, None]:
        inputs, wanted = ({self.geometry.input: tile} for tile in tiles), self.geometry.output
        with closing(self._net.stream(inputs, [wanted], pictures=ends, resident=resident)) as stream:
            for results in stream:
                yield results[wanted]

    def _assemble(
        self, pixels: Array, tiling: TileGrid, tiles: Iterator[Array], progress: Progress | None
    ) -> Array:
        """Builds the result from the next `tiling.count` items of `tiles`."""
        if tiling.is_whole:
            result = as_type(next(tiles), pixels.dtype)
            if progress:
                progress(1, 1)
            return result
        natural = self.geometry.result_size(pixels.shape[1], pixels.shape[0])
        result = np.empty((natural[1], natural[0], pixels.shape[2]), pixels.dtype)
        for done, (row, column) in enumerate(itertools.product(tiling.rows, tiling.columns), 1):
            store(result[row.placed, column.placed, : tiling.channels], next(tiles)[row.kept, column.kept])
            if progress:
                progress(done, tiling.count)
        if tiling.channels < pixels.shape[2]:
            result[..., -1:] = self._findings.resize(pixels[..., -1:], natural, "bicubic")
        return self._findings.resize(result, tiling.size, "lanczos")

    def _enlarge_eight_ways(
        self, pixels: Array, handling: PixelHandling, size: Size, progress: Progress | None
    ) -> Array:
        """Averages over all flips and quarter turns, and rounds once. Unequal scales allow no turns."""
        rows, columns = self.geometry.rows, self.geometry.columns
        height, width, channels = pixels.shape
        # Flipping a result that lacks a fraction of a pixel would shift it.
        spare = [(0, -n % axis.scale.denominator) for n, axis in ((height, rows), (width, columns))]
        floats = np.pad(pixels, [*spare, (0, 0)], "edge") / np.float32(handling.white)
        total = np.zeros((*self.geometry.result_size(*floats.shape[1::-1])[::-1], channels), np.float32)
        turns = [(0, 1, 2), (1, 0, 2)][: 1 + (rows.scale == columns.scale)]
        ways = list(itertools.product(turns, [(), (0,), (1,), (0, 1)]))
        views = [[np.flip(x, flips).transpose(turn) for x in (floats, total)] for turn, flips in ways]
        tilings = [self._tiling(source.shape, replace(handling, white=1), None) for source, _ in views]
        counts = [tiling.count for tiling in tilings]

        for number, (source, summed) in enumerate(views):

            def report(done: int, _count: int, before: int = sum(counts[:number])) -> None:
                if progress and (done or not before):
                    progress(before + done, sum(counts))

            summed += self._enlarge(source, tilings[number], report)
        total *= handling.white / len(ways)
        natural = self.geometry.result_size(width, height)
        result = np.empty((natural[1], natural[0], channels), pixels.dtype)
        store(result, total[: natural[1], : natural[0]])
        return self._findings.resize(result, size, "lanczos")
