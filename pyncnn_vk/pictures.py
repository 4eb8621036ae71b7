"""Picture files to and from `(channels, height, width)` arrays of pixel values in 0..255."""

import io
import re
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps

from pyncnn_vk.errors import InputError, RuntimeNotice

MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by channel count
_SAVE_OPTIONS: dict[str, dict[str, object]] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}


def read_picture(
    path: Path, channels: int = 3, size: tuple[int, int] | None = None, bgr: bool = False
) -> NDArray[np.uint8]:
    """Read a picture the right way up, resized to `size` (width, height) if that is given."""
    try:
        with Image.open(path) as file:
            _check_depth(file, path)
            picture = ImageOps.exif_transpose(file) or file
            picture = _convert(picture, MODES[channels], path)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path} as a picture: {error}") from error
    if size is not None:
        picture = picture.resize(size, Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
    return pixels[_channel_order(channels, bgr)]


def picture_format(suffix: str) -> str | None:
    """Pillow's name for the format that it writes under this file suffix, if there is one."""
    name = Image.registered_extensions().get(suffix.lower())
    return name if name in Image.SAVE else None


def encode_picture(pixels: NDArray[np.float32], file_format: str, bgr: bool = False) -> bytes:
    """Round and clip the pixel values, and return the contents of a picture file."""
    if pixels.ndim != 3 or len(pixels) not in MODES or pixels.size == 0:
        raise InputError(
            f"an array of shape {pixels.shape} is not a picture, which has 1, 3 or 4 channels first; "
            "write it to a .npy file"
        )
    if not np.isfinite(pixels).all():
        raise InputError("the result has values that are not finite; write it to a .npy file to see them")
    levels = pixels[_channel_order(len(pixels), bgr)].round().clip(0, 255).astype(np.uint8)
    picture = Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0))
    contents = io.BytesIO()
    try:
        picture.save(contents, file_format, **_SAVE_OPTIONS.get(file_format, {}))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write the result as {file_format}: {error}") from error
    return contents.getvalue()


def _check_depth(file: ImageFile.ImageFile, path: Path) -> None:
    if file.mode == "F":  # Pillow would take 0..1 for the darkest two of 256 levels
        raise InputError(f"{path} holds floats, which a picture's 8 bits cannot; save them as a .npy file")
    # Pillow has no 16-bit colour mode, so only the decoder's arguments tell.
    if file.mode.startswith("I") or any(re.search(r";16[BLN]", str(tile[3])) for tile in file.tile):
        notice = f"{path} has 16 bits a channel, and is read with 8; a .npy file keeps them all"
        warnings.warn(notice, RuntimeNotice, stacklevel=3)


def _convert(picture: Image.Image, mode: str, path: Path) -> Image.Image:
    if picture.mode.startswith("I"):
        # Pillow would clip 16-bit grey at 255 instead of scaling it.
        picture = Image.fromarray((np.asarray(picture) / 257).round().clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        if mode != "RGBA" and np.asarray(picture.getchannel("A")).min() < 255:
            warnings.warn(f"the transparency of {path} is ignored", RuntimeNotice, stacklevel=3)
    return picture.convert(mode)


def _channel_order(channels: int, bgr: bool) -> list[int]:
    return [2, 1, 0, 3][:channels] if bgr and channels > 1 else list(range(channels))
