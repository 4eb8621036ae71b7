"""Runs a model over a picture, tile by tile."""

import itertools
import math
import numbers
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from .. import limits
from ..errors import InputError, ModelError, OutOfMemoryError, warn
from ..net import Net, planner_of
from ..pictures.images import Pixels
from ..pictures.picture import Picture
from .geometry import Geometry, measure

Progress = Callable[[int, int], None]  # gets the tiles that are done, and their count

# Few sizes, so that a little more or less free memory does not change the tiles.
_TILES = (2048, 1536, 1024, 768, 512, 384, 256, 192, 128, 96, 64, 48, 32, 16)
_HOST_BYTES = 512 << 20  # for NumPy and software drivers, which gain nothing from larger tiles


@dataclass
class _Findings:
    geometry: Geometry
    tile: int  # chosen once: later, the memory that the Net itself holds would count as taken


_findings: weakref.WeakKeyDictionary[Net, dict[str | None, _Findings]] = weakref.WeakKeyDictionary()


class Upscaler:
    """The arguments are those of `upscale`; `values` relates pixels to the model's values."""

    def __init__(
        self, net: Net, scale: float | None, tile: int | None, values: Picture, output: str | None
    ) -> None:
        if scale is not None and not (isinstance(scale, numbers.Real) and 0 < float(scale) < math.inf):
            raise InputError(f"scale must be a number above 0, not {scale!r}.")
        if tile is not None and not (isinstance(tile, int | np.integer) and tile > 0):
            raise InputError(f"tile must be a whole number of pixels above 0, not {tile!r}.")
        known = _findings.setdefault(net, {})
        if output not in known:
            geometry = measure(planner_of(net).model, output)
            known[output] = _Findings(geometry, _largest_tile(geometry, _spare_bytes(net)))
        self._net, self._scale, self._values = net, scale, values
        self.geometry = known[output].geometry
        self._findings = known[output] if tile is None else _Findings(self.geometry, int(tile))

    def result_size(self, width: int, height: int) -> tuple[int, int]:
        size = natural = self._natural_size(width, height)
        if self._scale is not None:
            scale = min(self._scale, limits.PICTURE_PIXELS)
            size = max(round(width * scale), 1), max(round(height * scale), 1)
        if max(math.prod(size), math.prod(natural)) > limits.PICTURE_PIXELS:
            raise InputError(f"The result would have more than {limits.PICTURE_PIXELS:,} pixels.")
        return size

    def _natural_size(self, width: int, height: int) -> tuple[int, int]:
        return self.geometry.columns.result_length(width), self.geometry.rows.result_length(height)

    def __call__(self, pixels: Pixels, progress: Progress | None = None) -> Pixels:
        """Takes and gives (h, w, c): grey or RGB, with or without alpha."""
        height, width, channels = pixels.shape
        geometry, findings = self.geometry, self._findings
        if pixels.size == 0:
            raise InputError(f"The picture is empty: {width}x{height}.")
        size, natural = self.result_size(width, height), self._natural_size(width, height)
        result = np.empty((natural[1], natural[0], channels), np.uint8)
        while True:
            tile = findings.tile
            try:
                count = self._fill(result, pixels, tile, progress)
                break
            except OutOfMemoryError:
                smaller = [side for side in _TILES if side <= 0.75 * min(tile, max(height, width))]
                if not smaller or geometry.rows.is_fixed:
                    raise
            findings.tile = smaller[0]
            warn(f"Memory ran out with tiles of {tile} pixels, so they are now {smaller[0]}.")
        if count > 1 and not geometry.is_local:
            warn("This model looks at the whole of a tile, so tiles may show in spite of their overlap.")
        if channels in (2, 4) and geometry.channels != 4:
            result[..., -1] = _resized(pixels[..., -1], natural, Image.Resampling.BICUBIC)
        if size == natural:
            return result
        return np.dstack([_resized(result[..., c], size, Image.Resampling.LANCZOS) for c in range(channels)])

    def _fill(self, result: Pixels, pixels: Pixels, tile: int, progress: Progress | None) -> int:
        """Returns the count of tiles."""
        rows = self.geometry.rows.spans(pixels.shape[0], tile)
        columns = self.geometry.columns.spans(pixels.shape[1], tile)
        count = len(rows) * len(columns)
        for done, (row, column) in enumerate(itertools.product(rows, columns), 1):
            enlarged = self._enlarge(_cut(pixels, row.source, column.source))
            result[row.target, column.target, : enlarged.shape[2]] = enlarged[row.kept, column.kept]
            if progress:
                progress(done, count)
        return count

    def _enlarge(self, tile: Pixels) -> Pixels:
        """Alpha is left out, unless the model takes it."""
        is_grey, has_alpha = tile.shape[2] < 3, tile.shape[2] in (2, 4)
        if self.geometry.channels == 1:
            return np.dstack([self._run(tile[..., c, None]) for c in range(1 if is_grey else 3)])
        fed = tile[..., [0, 0, 0]] if is_grey else tile[..., :3]
        if self.geometry.channels == 4:
            fed = np.dstack([fed, tile[..., -1] if has_alpha else np.full_like(tile[..., 0], 255)])
        result = self._run(fed)[..., : 4 if has_alpha else 3]
        if is_grey:
            return np.dstack([np.asarray(Image.fromarray(result[..., :3]).convert("L")), result[..., 3:]])
        return result

    def _run(self, tile: Pixels) -> Pixels:
        fed, wanted = self.geometry.input, self.geometry.output
        result = self._net.extract(wanted, {fed: tile}, pictures={fed: self._values, wanted: self._values})
        expected = self.geometry.rows.made_of(tile.shape[0]), self.geometry.columns.made_of(tile.shape[1])
        if result.shape[:2] != expected:
            source = planner_of(self._net).model.graph.source
            raise ModelError(
                f"{source} has no steady scale: it turns {tile.shape[:2]} pixels into "
                f"{result.shape[:2]}, and other sizes suggest {expected}. `run` takes any model."
            )
        return result


def _spare_bytes(net: Net) -> int:
    """Half of what is free: the rest is for weights, other programs and a rerun in fp32."""
    device = getattr(planner_of(net).backend, "device", None)
    if device is None:
        return _HOST_BYTES
    spare: int = device.available_bytes() // 2
    return min(spare, _HOST_BYTES) if device.info.kind == "software" else spare


def _largest_tile(geometry: Geometry, spare_bytes: int) -> int:
    def fits(tile: int) -> bool:
        needed = (tile + geometry.rows.margin) * (tile + geometry.columns.margin) * geometry.bytes_per_pixel
        return needed <= min(spare_bytes, 4 * limits.TENSOR_VALUES)

    return next(filter(fits, _TILES), _TILES[-1])


def _cut(pixels: Pixels, rows: range, columns: range) -> Pixels:
    """Beyond the picture, its edge repeats."""
    inside = pixels[max(rows.start, 0) : rows.stop, max(columns.start, 0) : columns.stop]
    pads = [
        (max(-span.start, 0), max(span.stop - extent, 0))
        for span, extent in zip((rows, columns), pixels.shape, strict=False)
    ]
    return np.pad(inside, [*pads, (0, 0)], "edge") if np.any(pads) else inside


def _resized(plane: Pixels, size: tuple[int, int], method: Image.Resampling) -> Pixels:
    return np.asarray(Image.fromarray(np.ascontiguousarray(plane)).resize(size, method))
