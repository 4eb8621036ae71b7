"""`upscale`: a picture of any size and kind through a super-resolution model."""

from typing import overload

import numpy as np
from PIL import Image

from ..errors import InputError, reporting_memory_errors, warn
from ..ir import Array
from ..net import Net
from ..pictures.files import unpack
from ..pictures.picture import Numbers, Picture
from .alpha import Alpha
from .upscaler import Progress, Settings, Upscaler

_ROUNDING = 1e-3  # by which floats may miss 0..1


@overload
def upscale(
    net: Net,
    picture: Image.Image,
    *,
    scale: float | None = None,
    tile: int | None = None,
    mean: Numbers | None = None,
    norm: Numbers | None = None,
    swap_rb: bool = False,
    output: str | None = None,
    tta: bool = False,
    add_input: bool | None = None,
    alpha: Alpha = "model",
    progress: Progress | None = None,
) -> Image.Image: ...


@overload
def upscale(
    net: Net,
    picture: Array,
    *,
    scale: float | None = None,
    tile: int | None = None,
    mean: Numbers | None = None,
    norm: Numbers | None = None,
    swap_rb: bool = False,
    output: str | None = None,
    tta: bool = False,
    add_input: bool | None = None,
    alpha: Alpha = "model",
    progress: Progress | None = None,
) -> Array: ...


def upscale(
    net: Net,
    picture: Image.Image | Array,
    *,
    scale: float | None = None,
    tile: int | None = None,
    mean: Numbers | None = None,
    norm: Numbers | None = None,
    swap_rb: bool = False,
    output: str | None = None,
    tta: bool = False,
    add_input: bool | None = None,
    alpha: Alpha = "model",
    progress: Progress | None = None,
) -> Image.Image | Array:
    """Enlarges a PIL image, or an array of (h, w) or (h, w, c), and returns the same kind.

    An array holds uint8, uint16, or floats in 0..1. The model's own scale comes from its graph; with `scale`,
    the result is then resized to so many times the picture. `tile` is the side of a tile in input pixels,
    without its overlap; by default it follows from free memory. `mean`, `norm` and `swap_rb` are as for
    `Picture`. `output` chooses among several blobs. `tta` takes the mean over eight flips and turns.
    `add_input` says whether the model gives only a correction; by default, flat pictures tell. `alpha` is
    "model" or "bicubic" for what enlarges transparency, or "data" for a last channel that hides nothing.
    `progress` is called with the tiles that are done and their count.
    """
    if not isinstance(net, Net):
        raise InputError(f"net must be a Net, from Net.load, not {net!r:.80}.")
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function of two numbers, not {progress!r:.80}.")
    values = Picture(mean=mean, norm=norm, swap_rb=swap_rb)
    upscaler = Upscaler(net, Settings(scale, tile, values, output, tta, add_input, alpha))
    with reporting_memory_errors("Upscaling"):
        if isinstance(picture, Image.Image):
            unpacked = unpack(picture, getattr(picture, "filename", "") or "the image")
            return unpacked.enlarged(upscaler(unpacked.pixels, progress)).to_image()
        check_array(picture)
        pixels = np.atleast_3d(picture)
        result = (
            _of_floats(upscaler, pixels, progress) if pixels.dtype.kind == "f" else upscaler(pixels, progress)
        )
    return result[..., 0] if picture.ndim == 2 else result


def _of_floats(upscaler: Upscaler, pixels: Array, progress: Progress | None) -> Array:
    """Enlarges floats. The result is clipped to 0..1 only if the picture lay within that range."""
    least, most = pixels.min(initial=0), pixels.max(initial=0)
    if not np.isfinite([least, most]).all():
        raise InputError("The picture has values that are not finite.")
    result = upscaler(pixels.astype(np.float32, copy=False), progress)
    if least < -_ROUNDING or most > 1 + _ROUNDING:
        warn(f"The picture has values from {least:g} to {most:g}, but 0 is taken for black and 1 for white.")
    else:
        np.clip(result, 0, 1, out=result)
    return result.astype(pixels.dtype, copy=False)


def check_array(picture: object) -> None:
    if not isinstance(picture, np.ndarray):
        raise InputError(f"picture must be a PIL image or an array, not {picture!r:.80}.")
    shape, dtype = picture.shape, picture.dtype
    if dtype.type not in (np.uint8, np.uint16) and dtype.kind != "f":
        raise InputError(f"picture must hold uint8, uint16 or floats, not {dtype}.")
    if len(shape) < 2 or shape[2:] not in ((), (1,), (2,), (3,), (4,)):
        raise InputError(f"picture must be (h, w), or (h, w, c) with 1 to 4 channels, not {shape}.")
