"""Pillow's resizing on the device, for a result of another size and for alpha."""

from functools import partial

import numpy as np
from PIL import Image

from .. import ir
from ..ir import Array, Tensor
from ..ir.symbolic import Shapes
from ..pictures.resize import Resizer, Size, to_bytes
from ..runtime.interface import Backend, Delivery, Extents
from ..runtime.runner_cache import RunnerCache
from .depth import store

_BAND_VALUES = 4 << 20
resized = Resizer().filtered


class BandResizer:
    """Resizes a picture band by band, so that the device need not hold it whole."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._runners = backend, RunnerCache()

    def __call__(self, pixels: Array, size: Size, filter_name: str) -> Array:
        """Takes and gives (h, w, c)."""
        if pixels.shape[1::-1] == size:
            return pixels
        if pixels.dtype == np.uint8 and self._backend.is_numpy:  # Pillow outruns NumPy
            method = Image.Resampling[filter_name.upper()]
            planes = [np.ascontiguousarray(plane) for plane in pixels.transpose(2, 0, 1)]
            return np.dstack([np.asarray(Image.fromarray(plane).resize(size, method)) for plane in planes])
        for axis, new in ((1, size[0]), (0, size[1])):
            if new != pixels.shape[axis]:
                pixels = self._along(pixels, axis, new, filter_name)
        return pixels

    def _along(self, pixels: Array, axis: int, new: int, filter_name: str) -> Array:
        result = np.empty(ir.with_extent(pixels.shape, axis, new), pixels.dtype)
        extent = pixels.shape[1 - axis]
        band = min(max(_BAND_VALUES * extent // max(pixels.size, result.size), 1), extent)
        key = axis, filter_name, pixels.dtype == np.uint8
        runner = self._runners.find_or_build(
            key, lambda: self._backend.runner(partial(_build, *key), Delivery(False))
        )
        for start in [*range(0, extent - band, band), extent - band]:
            part = (*[slice(None)] * (1 - axis), slice(start, start + band))
            store(result[part], np.asarray(runner.run([pixels[part], Extents((new,))])[0]))
        return result


def _build(axis: int, filter_name: str, is_bytes: bool, shapes: Shapes) -> tuple[list[Tensor], list[Tensor]]:
    shape, (new,) = shapes
    x = ir.placeholder("band", (1, *shape), "uint8" if is_bytes else "float32")
    y = resized(ir.cast(x, "float32"), axis + 1, new, filter_name, is_bytes=False)
    y = to_bytes(y) if is_bytes else y
    ir.stamp([y], ir.Origin(-1, "resizing", precise=True))
    return [x], [y]
