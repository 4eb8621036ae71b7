"""Runs a model over a picture, whole or tile by tile."""

import itertools
import math
import numbers
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from .. import limits
from ..errors import InputError, ModelError, OutOfMemoryError, warn
from ..ir import Array
from ..net import Net, planner_of
from ..pictures.picture import Picture
from ..pictures.resize import Size
from .correction import gives_a_correction
from .geometry import Geometry, measure
from .layout import TILES, Kind, Layout, largest_tile, lay_out
from .resizing import BandResizer, store
from .yuv import Yuv420

Progress = Callable[[int, int], object]  # gets the tiles that are done, and their count

_WHITES = {np.uint8: 255, np.uint16: 65535}  # floats have 1
_FP16_BITS = 10  # of a picture that fp16 does justice to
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

    def __post_init__(self) -> None:
        scale, tile = self.scale, self.tile
        if scale is not None and not (isinstance(scale, numbers.Real) and 0 < float(scale) < math.inf):
            raise InputError(f"scale must be a number above 0, not {scale!r}.")
        if tile is not None and not (isinstance(tile, int | np.integer) and tile > 0):
            raise InputError(f"tile must be a whole number of pixels above 0, not {tile!r}.")
        if self.tta not in (False, True) or self.add_input not in (None, False, True):
            raise InputError("tta and add_input must be True or False.")


@dataclass
class _Findings:
    geometry: Geometry
    tile: int  # chosen once: later, the memory that the Net itself holds would count as taken
    corrections: dict[Picture, bool] = field(default_factory=dict)


_findings: weakref.WeakKeyDictionary[Net, dict[object, _Findings]] = weakref.WeakKeyDictionary()


def _find(net: Net, output: str | None, tile: int | None) -> _Findings:
    known = _findings.setdefault(net, {})
    if found := known.get(output) or known.get((output, tile)):
        return found
    model = planner_of(net).model
    key: object = output
    try:
        geometry = measure(model, output)
    except ModelError:
        if tile is None:
            raise
        geometry, key = measure(model, output, int(tile)), (output, tile)
    return known.setdefault(key, _Findings(geometry, largest_tile(geometry, _spare_bytes(net))))


def _spare_bytes(net: Net) -> int:
    """Half of what is free: the rest is for weights, other programs and a rerun in fp32."""
    device = getattr(planner_of(net).backend, "device", None)
    if device is None:
        return _HOST_BYTES
    spare: int = device.available_bytes() // 2
    return min(spare, _HOST_BYTES) if device.info.kind == "software" else spare


class Upscaler:
    """Pictures are (h, w, c) of uint8, uint16 or float32: grey or RGB, with or without alpha."""

    def __init__(self, net: Net, settings: Settings) -> None:
        found, values = _find(net, settings.output, settings.tile), settings.values
        self._net, self._settings, self.geometry = net, settings, found.geometry
        self._findings = found if settings.tile is None else replace(found, tile=int(settings.tile))
        self._band_resizer: BandResizer | None = None
        if settings.add_input is None and values not in found.corrections:
            ends = (np.reshape([0, 255], (2, 1)) - np.asarray(values.mean)) * np.asarray(values.norm)
            found.corrections[values] = gives_a_correction(net, self.geometry, np.abs(ends).max())
        self.adds_input = found.corrections[values] if settings.add_input is None else settings.add_input

    def result_size(self, width: int, height: int, size: Size | None = None) -> Size:
        """`size` overrules the scale, and is only checked."""
        natural = self.geometry.result_size(width, height)
        if size is None and self._settings.scale is not None:
            scale = min(self._settings.scale, limits.PICTURE_PIXELS)
            size = max(round(width * scale), 1), max(round(height * scale), 1)
        size = size or natural
        if max(math.prod(size), math.prod(natural)) > limits.PICTURE_PIXELS:
            raise InputError(f"The result would have more than {limits.PICTURE_PIXELS:,} pixels.")
        return size

    def __call__(
        self, pixels: Array, progress: Progress | None = None, size: Size | None = None, bits: int = 16
    ) -> Array:
        """`bits` are those that count, if the pixels are not bytes."""
        height, width, _ = pixels.shape
        if pixels.size == 0:
            raise InputError(f"The picture is empty: {width}x{height}.")
        size, kind, findings = self.result_size(width, height, size), self._kind(pixels, bits), self._findings
        while True:
            tile = findings.tile
            try:
                enlarge = self._enlarge_eight_ways if self._settings.tta else self._enlarge
                return enlarge(pixels, kind, size, progress)
            except OutOfMemoryError:
                smaller = [side for side in TILES if side <= 0.75 * min(tile, max(height, width))]
                if not smaller or self.geometry.rows.is_fixed:
                    raise
            findings.tile = smaller[0]
            warn(f"Memory ran out with tiles of {tile} pixels, so they are now {smaller[0]}.")

    def stream(self, frames: Iterable[Array], size: Size, bits: int) -> Generator[Array, None, None]:
        """For frames of one shape and dtype. Copies overlap the device's work."""
        frames = iter(frames)
        for first in frames:
            yield self(first, None, size, bits)  # settles the size of the tiles
            if not self._settings.tta:
                yield from self._streamed(frames, self._layout(first.shape, self._kind(first, bits), size))

    def yuv_stream(
        self, first: Array, yuv: Yuv420, size: Size
    ) -> Callable[[Iterable[Array]], Generator[Array, None, None]] | None:
        """What enlarges frames like the first, or None unless the device can take them whole."""
        layout = self._layout((len(first) * 2 // 3, first.shape[1], 3), Kind(255, False, yuv), size)
        if self._settings.tta or not layout.is_whole:
            return None
        try:
            self._run(first, layout)
        except OutOfMemoryError:
            return None
        return lambda frames: self._streamed(frames, layout)

    def _kind(self, pixels: Array, bits: int) -> Kind:
        white = _WHITES.get(pixels.dtype.type, 1)
        needs_fp32 = white != 255 and bits > _FP16_BITS
        options = getattr(planner_of(self._net).backend, "options", None)
        if needs_fp32 and options and options.precision not in ("auto", "fp32"):
            warn(f"precision {options.precision} keeps about {_FP16_BITS} bits of a picture; auto keeps all.")
            needs_fp32 = False
        return Kind(white, needs_fp32)

    def _layout(self, shape: tuple[int, ...], kind: Kind, size: Size | None) -> Layout:
        tile, is_chosen = self._findings.tile, self._settings.tile is not None
        return lay_out(
            self.geometry, self._settings.values, self.adds_input, tile, is_chosen, shape, kind, size
        )

    def _enlarge(self, pixels: Array, kind: Kind, size: Size | None, progress: Progress | None) -> Array:
        layout = self._layout(pixels.shape, kind, size)
        if layout.count > 1 and not self.geometry.is_local:
            warn("This model looks at the whole of a tile, so tiles may show in spite of their overlap.")
        if progress:
            progress(0, layout.count)
        if layout.count == 1:
            return self._assemble(
                pixels, layout, (self._run(t, layout) for t in layout.cut(pixels)), progress
            )
        with closing(self._run_all(layout.cut(pixels), layout)) as results:
            return self._assemble(pixels, layout, results, progress)

    def _streamed(self, frames: Iterable[Array], layout: Layout) -> Generator[Array, None, None]:
        begun: deque[Array] = deque()

        def tiles() -> Iterator[Array]:
            for frame in frames:
                begun.append(frame)
                yield from layout.cut(frame)

        with closing(self._run_all(tiles(), layout)) as results:
            for first in results:
                yield self._assemble(begun.popleft(), layout, itertools.chain([first], results), None)

    def _run(self, tile: Array, layout: Layout) -> Array:
        fed = {self.geometry.input: tile}
        return np.asarray(self._net.extract(self.geometry.output, fed, pictures=layout.pictures))

    def _run_all(self, tiles: Iterable[Array], layout: Layout) -> Generator[Array, None, None]:
        fed, wanted = self.geometry.input, self.geometry.output
        for results in (self._net.run({fed: tile}, [wanted], pictures=layout.pictures) for tile in tiles):
            yield np.asarray(results[wanted])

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
            result[..., -1:] = self._resized(pixels[..., -1:], natural, "bicubic")
        return self._resized(result, layout.size, "lanczos")

    def _resized(self, pixels: Array, size: Size, filter_name: str) -> Array:
        if pixels.shape[1::-1] == size:
            return pixels
        self._band_resizer = self._band_resizer or BandResizer(planner_of(self._net).backend)
        return self._band_resizer(pixels, size, filter_name)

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
        as_floats = replace(kind, white=1)
        counts = [self._layout(source.shape, as_floats, None).count for source, _ in views]

        for number, (source, target) in enumerate(views):

            def report(done: int, _count: int, before: int = sum(counts[:number])) -> None:
                if progress and (done or not before):
                    progress(before + done, sum(counts))

            target += self._enlarge(source, as_floats, None, report)
        total *= kind.white / len(ways)
        natural = self.geometry.result_size(width, height)
        result = np.empty((natural[1], natural[0], channels), pixels.dtype)
        store(result, total[: natural[1], : natural[0]])
        return self._resized(result, size, "lanczos")
