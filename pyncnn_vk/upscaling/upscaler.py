"""Runs a model over a picture, whole or tile by tile."""

import itertools
import math
import numbers
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, get_args

import numpy as np

from .. import limits
from ..errors import InputError, ModelError, OutOfMemoryError, warn
from ..ir import Array
from ..net import Net, planner_of
from ..options import check_choice
from ..overlap import with_fallback
from ..pictures.picture import Picture
from ..pictures.resize import Size
from .alpha import Alpha, has_varying_alpha, without_hidden_colours
from .correction import gives_a_correction
from .geometry import Geometry, measure
from .layout import TILES, Kind, Layout, largest_tile, lay_out
from .resizing import BandResizer, store
from .sharing import SharedStatistics
from .target import Target
from .yuv import YuvEnds

Progress = Callable[[int, int], object]  # gets the tiles that are done, and their count

_WHITES = {np.uint8: 255, np.uint16: 65535}  # floats have 1
_MOST_SHARING = 4  # shapes of tiles whose plans are kept, for a model that takes statistics
_FP16_BITS = 10  # fp16 does justice to a picture of so many bits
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
    sharing: dict[object, SharedStatistics] = field(
        default_factory=dict
    )  # by the kind and shape of the tiles


_findings: weakref.WeakKeyDictionary[Net, dict[object, _Findings]] = weakref.WeakKeyDictionary()


def _find(net: Net, output: str | None, tile: int | None) -> _Findings:
    known = _findings.setdefault(net, {})
    if found := known.get(output) or known.get((output, tile)):
        return found
    planner = planner_of(net)
    model = planner.model
    key: object = output

    def measured(*tile: int) -> Geometry:
        return planner.remembered(
            partial(measure, model, output, *tile), "geometry", model.graph.source, output, tile
        )

    try:
        geometry = measured()
    except ModelError:
        if tile is None:
            raise
        geometry, key = measured(int(tile)), (output, tile)
    backend = planner_of(net).backend
    tile = largest_tile(geometry, backend.spare_bytes(_HOST_BYTES))
    return known.setdefault(key, _Findings(geometry, tile, BandResizer(backend)))


class Upscaler:
    """Pictures are (h, w, c) of uint8, uint16 or float32: grey or RGB, with or without alpha.

    A method's `target` overrules the scale in the settings. `bits` is the significant bits of a uint16.
    """

    def __init__(self, net: Net, settings: Settings) -> None:
        found, values = _find(net, settings.output, settings.tile), settings.values
        self._net, self._settings, self.geometry = net, settings, found.geometry
        self._findings = found if settings.tile is None else replace(found, tile=int(settings.tile))
        self._target = None if settings.scale is None else Target(scale=settings.scale)
        if settings.add_input is None and values not in found.corrections:
            ends = (np.reshape([0, 255], (2, 1)) - np.asarray(values.mean)) * np.asarray(values.norm)
            white = float(np.abs(ends).max())
            ask = partial(gives_a_correction, net, self.geometry, white)
            found.corrections[values] = planner_of(net).remembered(ask, "correction", self.geometry, white)
        self.adds_input = found.corrections[values] if settings.add_input is None else settings.add_input

    def result_size(self, width: int, height: int, target: Target | None = None) -> Size:
        if not width * height:
            raise InputError(f"The picture is empty: {width}x{height}.")
        natural, target = self.geometry.result_size(width, height), target or self._target
        size = target.of(width, height) if target else natural
        if max(math.prod(size), math.prod(natural)) > limits.PICTURE_PIXELS:
            raise InputError(f"The result would have more than {limits.PICTURE_PIXELS:,} pixels.")
        return size

    def __call__(
        self, pixels: Array, progress: Progress | None = None, target: Target | None = None, bits: int = 16
    ) -> Array:
        height, width, _ = pixels.shape
        size, kind, findings = (
            self.result_size(width, height, target),
            self._kind(pixels, bits),
            self._findings,
        )
        pixels = self._as_shown(pixels)
        while True:
            tile = findings.tile
            try:
                if self._settings.tta:
                    return self._enlarge_eight_ways(pixels, kind, size, progress)
                return self._enlarge(
                    pixels, self._layout(pixels.shape, kind, target or self._target), progress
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
        target: Target | None = None,
        bits: int = 16,
    ) -> Generator[Array, None, None]:
        """What a call gives for each picture, while the device works on the next ones."""
        alone = partial(self, progress=progress, target=target, bits=bits)
        if self._settings.tta:
            return (alone(pixels) for pixels in pictures)

        def layout_of(pixels: Array) -> Layout:
            self.result_size(pixels.shape[1], pixels.shape[0], target)  # for its checks
            return self._layout(pixels.shape, self._kind(pixels, bits), target or self._target)

        shown = map(self._as_shown, pictures)
        return with_fallback(partial(self._streamed, layout_of, progress), alone, shown, OutOfMemoryError)

    def whole_stream(
        self, size: Size, yuv: YuvEnds | None, target: Target | None, resident: bool
    ) -> Callable[[Iterable[Any]], Generator[Any, None, None]] | None:
        """A function that enlarges opaque frames of 8 bits, or None unless the device can take them whole.

        The frames may be on the device, and with `resident` the results stay there.
        """
        self.result_size(*size, target)  # for its checks
        layout = self._layout((size[1], size[0], 3), Kind(255, False, yuv), target)
        if self._settings.tta or not layout.is_whole:
            return None
        return partial(self._run_all, ends=layout.pictures, resident=resident)

    def _kind(self, pixels: Array, bits: int) -> Kind:
        white = _WHITES.get(pixels.dtype.type, 1)
        needs_fp32 = white != 255 and bits > _FP16_BITS
        precision = planner_of(self._net).backend.asked_precision
        if needs_fp32 and precision not in ("auto", "fp32"):
            warn(f"precision {precision} keeps about {_FP16_BITS} bits of a picture; auto keeps all.")
            needs_fp32 = False
        # A model that keeps the size, such as a denoiser, has nothing to add to alpha.
        geometry, by_model = self.geometry, self._settings.alpha == "model"
        by_model = (
            by_model and geometry.channels != 4 and max(geometry.rows.scale, geometry.columns.scale) > 1
        )
        return Kind(white, needs_fp32, enlarges_alpha=by_model and has_varying_alpha(pixels))

    def _as_shown(self, pixels: Array) -> Array:
        return pixels if self._settings.alpha == "data" else without_hidden_colours(pixels)

    def _layout(self, shape: tuple[int, ...], kind: Kind, target: Target | None) -> Layout:
        tile, is_chosen = self._findings.tile, self._settings.tile is not None
        layout = lay_out(
            self.geometry, self._settings.values, self.adds_input, tile, is_chosen, shape, kind, target
        )
        if layout.count > 1 and not self.geometry.is_local:
            warn(_TILES_MAY_SHOW)
        return layout

    def _shares_statistics(self, layout: Layout) -> bool:
        return layout.count > 1 and self.geometry.has_statistics

    def _run_tiles(self, pixels: Array, layout: Layout) -> Generator[Array, None, None]:
        if self._shares_statistics(layout):
            known, key = self._findings.sharing, (layout.tile_shape, *layout.pictures.values())
            planner = planner_of(self._net)
            planner.check_is_open()
            sharing = known.pop(key, None) or SharedStatistics(
                planner.model, planner.backend, self.geometry, layout
            )
            known[key] = sharing
            for oldest in list(known)[:-_MOST_SHARING]:
                known.pop(oldest, None)
            if sharing.is_found:
                return sharing.run(layout, pixels)
            warn(_TILES_MAY_SHOW)
        return self._run_all(layout.cut(pixels), layout.pictures)

    def _enlarge(self, pixels: Array, layout: Layout, progress: Progress | None) -> Array:
        if progress:
            progress(0, layout.count)
        if layout.count == 1:  # nothing to overlap, so a stream would only take more memory
            fed = {self.geometry.input: next(layout.cut(pixels))}
            result = self._net.extract(self.geometry.output, fed, pictures=layout.pictures)
            return self._assemble(pixels, layout, iter([result]), progress)
        with closing(self._run_tiles(pixels, layout)) as results:
            return self._assemble(pixels, layout, results, progress)

    def _streamed(
        self, layout_of: Callable[[Array], Layout], progress: Progress | None, pictures: Iterable[Array]
    ) -> Generator[Array, None, None]:
        """Neighbours of one kind share a stream, whatever their sizes."""
        begun: deque[tuple[Array, Layout]] = deque()

        def tiles(alike: Iterable[tuple[Array, Layout]]) -> Iterator[Array]:
            for pixels, layout in alike:
                begun.append((pixels, layout))
                yield from layout.cut(pixels)

        laid_out = ((pixels, layout_of(pixels)) for pixels in pictures)
        kinds = itertools.groupby(laid_out, lambda pair: (pair[1].pictures, self._shares_statistics(pair[1])))
        for (ends, needs_passes), alike in kinds:
            if needs_passes:
                yield from (self._enlarge(pixels, layout, progress) for pixels, layout in alike)
                continue
            with closing(self._run_all(tiles(alike), ends)) as results:
                for first in results:
                    if progress:
                        progress(0, begun[0][1].count)
                    yield self._assemble(*begun.popleft(), itertools.chain([first], results), progress)

    def _run_all(
        self, tiles: Iterable[Array], ends: dict[str, Picture], resident: bool = False
    ) -> Generator[Array, None, None]:
        inputs, wanted = ({self.geometry.input: tile} for tile in tiles), self.geometry.output
        with closing(self._net.stream(inputs, [wanted], pictures=ends, resident=resident)) as stream:
            for results in stream:
                yield results[wanted]

    def _assemble(
        self, pixels: Array, layout: Layout, tiles: Iterator[Array], progress: Progress | None
    ) -> Array:
        """Takes as many tiles as the picture has."""
        if layout.is_whole:
            whole = next(tiles)
            result = whole if whole.dtype == pixels.dtype else np.empty(whole.shape, pixels.dtype)
            if result is not whole:
                store(result, whole)
            if progress:
                progress(1, 1)
            return result
        natural = self.geometry.result_size(pixels.shape[1], pixels.shape[0])
        result = np.empty((natural[1], natural[0], pixels.shape[2]), pixels.dtype)
        for done, (row, column) in enumerate(itertools.product(layout.rows, layout.columns), 1):
            store(result[row.target, column.target, : layout.channels], next(tiles)[row.kept, column.kept])
            if progress:
                progress(done, layout.count)
        if layout.channels < pixels.shape[2]:
            result[..., -1:] = self._findings.resize(pixels[..., -1:], natural, "bicubic")
        return self._findings.resize(result, layout.size, "lanczos")

    def _enlarge_eight_ways(self, pixels: Array, kind: Kind, size: Size, progress: Progress | None) -> Array:
        """The mean over all flips and quarter turns, rounded once. Unequal scales allow no turns."""
        rows, columns = self.geometry.rows, self.geometry.columns
        height, width, channels = pixels.shape
        # Flipping a result that lacks a fraction of a pixel would shift it.
        spare = [(0, -n % axis.scale.denominator) for n, axis in ((height, rows), (width, columns))]
        floats = np.pad(pixels, [*spare, (0, 0)], "edge") / np.float32(kind.white)
        total = np.zeros((*self.geometry.result_size(*floats.shape[1::-1])[::-1], channels), np.float32)
        turns = [(0, 1, 2), (1, 0, 2)][: 1 + (rows.scale == columns.scale)]
        ways = list(itertools.product(turns, [(), (0,), (1,), (0, 1)]))
        views = [[np.flip(x, flips).transpose(turn) for x in (floats, total)] for turn, flips in ways]
        layouts = [self._layout(source.shape, replace(kind, white=1), None) for source, _ in views]
        counts = [layout.count for layout in layouts]

        for number, (source, target) in enumerate(views):

            def report(done: int, _count: int, before: int = sum(counts[:number])) -> None:
                if progress and (done or not before):
                    progress(before + done, sum(counts))

            target += self._enlarge(source, layouts[number], report)
        total *= kind.white / len(ways)
        natural = self.geometry.result_size(width, height)
        result = np.empty((natural[1], natural[0], channels), pixels.dtype)
        store(result, total[: natural[1], : natural[0]])
        return self._findings.resize(result, size, "lanczos")
