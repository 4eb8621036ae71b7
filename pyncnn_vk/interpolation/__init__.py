"""`interpolate`: the picture between two others, from a model such as RIFE or IFRNet."""

import numbers
from typing import TypeVar

import numpy as np
from PIL import Image

from ..errors import InputError, reporting_memory_errors
from ..ir import Array
from ..net import Net
from ..pictures.files import unpack
from ..upscaling import check_array
from .interpolator import Interpolator

_Picture = TypeVar("_Picture", Image.Image, Array)


def interpolate(net: Net, first: _Picture, second: _Picture, time: float = 0.5) -> _Picture:
    """The picture at `time`, which is 0 at `first` and 1 at `second`. It is of their kind and size.

    They are PIL images, or arrays of (h, w) or (h, w, c) that hold uint8, uint16, or floats in 0..1.
    """
    if not isinstance(net, Net):
        raise InputError(f"net must be a Net, from Net.load, not {net!r:.80}.")
    if not (isinstance(time, numbers.Real) and 0 <= float(time) <= 1):
        raise InputError(f"time must be a number from 0 to 1, not {time!r:.80}.")
    interpolator = Interpolator(net, time := float(time))
    with reporting_memory_errors("Interpolating"):
        if isinstance(first, Image.Image) and isinstance(second, Image.Image):
            a, b = unpack(first, "the first image"), unpack(second, "the second image")
            return a.enlarged(interpolator(*_with_like_channels(a.pixels, b.pixels), time)).to_image()
        if isinstance(first, Image.Image) or isinstance(second, Image.Image):
            raise InputError("first and second must both be PIL images, or both be arrays.")
        for array in first, second:
            check_array(array)
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise InputError("A picture has values that are not finite.")
        return interpolator(np.atleast_3d(first), np.atleast_3d(second), time).reshape(first.shape)


def _with_like_channels(first: Array, second: Array) -> tuple[Array, Array]:
    """Programs save a frame that happens to be grey or opaque without the channels that it does not need."""
    counts = first.shape[2], second.shape[2]
    if counts[0] == counts[1] or not first.dtype == second.dtype == np.uint8:
        return first, second
    mode = ("RGB" if max(counts) > 2 else "L") + "A" * any(count % 2 == 0 for count in counts)
    a, b = (Image.fromarray(x[..., 0] if x.shape[2] == 1 else x).convert(mode) for x in (first, second))
    return np.asarray(a), np.asarray(b)
