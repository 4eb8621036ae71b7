"""`upscale`: a picture of any size and kind through a super-resolution model."""

from typing import overload

import numpy as np
from PIL import Image

from .. import ir
from ..errors import InputError
from ..net import Net
from ..pictures.files import Unpacked, unpack
from ..pictures.images import Pixels
from ..pictures.picture import Numbers, Picture
from .upscaler import Upscaler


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
) -> Image.Image: ...


@overload
def upscale(
    net: Net,
    picture: Pixels,
    *,
    scale: float | None = None,
    tile: int | None = None,
    mean: Numbers | None = None,
    norm: Numbers | None = None,
    swap_rb: bool = False,
    output: str | None = None,
) -> Pixels: ...


def upscale(
    net: Net,
    picture: Image.Image | Pixels,
    *,
    scale: float | None = None,
    tile: int | None = None,
    mean: Numbers | None = None,
    norm: Numbers | None = None,
    swap_rb: bool = False,
    output: str | None = None,
) -> Image.Image | Pixels:
    """Enlarges a PIL image, or a uint8 array of (h, w) or (h, w, c), and returns the same kind.

    The model's own scale comes from its graph; with `scale`, the result is then resized to so many times the
    picture. `tile` is the side of a tile in input pixels, without its overlap; by default it follows from
    free memory. `mean`, `norm` and `swap_rb` are as for `Picture`. `output` chooses among several blobs.
    """
    if not isinstance(net, Net):
        raise InputError(f"net must be a Net, from Net.load, not {net!r:.80}.")
    upscaler = Upscaler(net, scale, tile, Picture(mean=mean, norm=norm, swap_rb=swap_rb), output)
    with ir.reporting_memory_errors("Upscaling"):
        if isinstance(picture, Image.Image):
            unpacked = unpack(picture, getattr(picture, "filename", "") or "the image")
            return Unpacked(upscaler(unpacked.pixels), unpacked.metadata).to_image()
        _check_array(picture)
        result = upscaler(np.atleast_3d(picture))
    return result[..., 0] if picture.ndim == 2 else result


def _check_array(picture: object) -> None:
    if not isinstance(picture, np.ndarray):
        raise InputError(f"picture must be a PIL image or a uint8 array, not {picture!r:.80}.")
    shape = picture.shape
    if picture.dtype != np.uint8 or len(shape) < 2 or shape[2:] not in ((), (1,), (2,), (3,), (4,)):
        raise InputError(
            f"picture must be uint8 (h, w), or (h, w, c) with 1 to 4 channels, not {picture.dtype} {shape}."
        )
