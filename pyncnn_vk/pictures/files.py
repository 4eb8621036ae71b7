"""Picture files to and from arrays of pixel values in 0..255."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from .. import limits
from ..errors import InputError, warn
from .images import MODES, Pixels, as_shown, reading, with_channels

_SAVE_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}
# The keys of `Image.info` that stay true of a resized picture, and the formats that store each.
_METADATA = {
    "icc_profile": ("PNG", "JPEG", "WEBP", "AVIF", "TIFF"),
    "exif": ("PNG", "JPEG", "WEBP", "AVIF"),
    "gamma": ("PNG",),
    "chromaticity": ("PNG",),
    "srgb": ("PNG",),
}
_FORMATS_WITH_ALPHA = ("PNG", "WEBP", "AVIF", "TIFF", "TGA", "JPEG2000", "DDS", "QOI", "ICO")
_LONGEST_SIDE = {
    "ICO": 256,
    "WEBP": 16_383,
    "AVIF": 32_768,
    **dict.fromkeys(("JPEG", "MPO", "PDF"), 65_500),
    **dict.fromkeys(("GIF", "PCX", "SGI", "TGA"), 65_535),
}
_MOST_AVIF_PIXELS = 16_384**2  # libavif reads no more, and no longer side
_MOST_UNCOMPRESSED_BYTES = (1 << 32) - (1 << 20)  # their offsets have 32 bits, and headers need some room
_ICNS_SIZE = 1024, 1024  # Pillow stretches any other picture to it


@dataclass(frozen=True)
class Unpacked:
    """A picture the right way up, as (h, w, c): grey or RGB, with or without alpha."""

    pixels: Pixels
    metadata: dict[str, Any]

    def to_image(self) -> Image.Image:
        image = Image.fromarray(self.pixels[..., 0] if self.pixels.shape[2] == 1 else self.pixels)
        image.info.update(self.metadata)
        return image

    def check_fits(self, file_format: str, size: tuple[int, int]) -> None:
        """Whether the format holds this picture at that (width, height). Pillow may drop alpha silently."""
        channels = self.pixels.shape[2]
        if channels in (2, 4) and file_format not in _FORMATS_WITH_ALPHA:
            if self.pixels[..., -1].min() < 255:
                raise InputError(f"{file_format} cannot hold the picture's transparency; write PNG or WebP")
            channels -= 1
        check_format_holds(file_format, size, channels)

    def encode(self, file_format: str, name: object) -> bytes:
        self.check_fits(file_format, (self.pixels.shape[1], self.pixels.shape[0]))
        image = self.to_image()
        if file_format not in _FORMATS_WITH_ALPHA and image.mode.endswith("A"):
            image = image.convert(image.mode[:-1])
        image.info.clear()  # some writers would fall back on it
        kept = {key: value for key, value in self.metadata.items() if file_format in _METADATA[key]}
        if file_format == "WEBP" and image.mode.startswith("L"):  # stored as RGB, which takes no grey profile
            kept.pop("icc_profile", None)
        if "icc_profile" in self.metadata.keys() - kept:
            warn(f"{name} has lost the picture's colour profile; a PNG would keep it")
        return _save(image, file_format, **kept, pnginfo=_colour_chunks(kept))


def unpack(image: Image.Image, name: object) -> Unpacked:
    """What cannot be kept is announced. `name` is for messages."""
    with reading(name):
        shown = as_shown(image, name)
        metadata = {key: shown.info[key] for key in _METADATA if shown.info.get(key) is not None}
        return Unpacked(np.atleast_3d(np.asarray(shown)), metadata)


def read_unpacked(path: Path) -> Unpacked:
    with _opened(path) as file:
        return unpack(file, path)


def read_picture(path: Path, channels: int = 3) -> Image.Image:
    """The picture the right way up, in the mode that has so many channels."""
    with _opened(path) as file:
        return with_channels(as_shown(file, path), channels, path)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Pillow's own limit refuses a phone's photos. It is one for the process, which is the command's."""
    Image.MAX_IMAGE_PIXELS = None
    with reading(path), Image.open(path) as file:
        if file.width * file.height > limits.PICTURE_PIXELS:
            raise InputError(
                f"{path} has {file.width}x{file.height} pixels, and the limit is {limits.PICTURE_PIXELS:,} "
                "in all; cut it into parts"
            )
        yield file


def readable_suffixes() -> set[str]:
    # Pillow opens an MPO file as a JPEG.
    return {suffix for suffix, name in Image.registered_extensions().items() if name in (*Image.OPEN, "MPO")}


def picture_format(suffix: str) -> str | None:
    """Pillow's name for the format that it writes under this file suffix, if there is one."""
    name = Image.registered_extensions().get(suffix.lower())
    return name if name in Image.SAVE else None


def check_format_holds(file_format: str, size: tuple[int, int], channels: int) -> None:
    """Refuses a result of that (width, height) before any time is spent on it."""
    width, height = size
    if max(size) > _LONGEST_SIDE.get(file_format, max(size)):
        most = f"at most {_LONGEST_SIDE[file_format]:,} pixels a side"
    elif file_format == "AVIF" and width * height > _MOST_AVIF_PIXELS:
        most = f"at most {_MOST_AVIF_PIXELS:,} pixels"
    elif file_format in ("BMP", "DIB", "TIFF") and (width * channels + 3) * height > _MOST_UNCOMPRESSED_BYTES:
        most = "at most 4 GiB"
    elif file_format == "ICNS" and size != _ICNS_SIZE:
        most = "only {}x{} pixels".format(*_ICNS_SIZE)
    else:
        _save(Image.new(MODES.get(channels, "LA"), (1, 1)), file_format)  # the writer may lack the mode
        return
    raise InputError(f"{file_format} holds {most}, and the result has {width}x{height} pixels; write PNG")


def encode_picture(pixels: NDArray[np.float32], file_format: str, bgr: bool = False) -> bytes:
    """Round and clip the pixel values, and return the contents of a picture file."""
    if pixels.ndim != 3 or len(pixels) not in MODES or pixels.size == 0:
        raise InputError(
            f"an array of shape {pixels.shape} is not a picture, which has 1, 3 or 4 channels first; "
            "write it to a .npy file"
        )
    check_format_holds(file_format, (pixels.shape[2], pixels.shape[1]), len(pixels))
    if not np.isfinite(pixels).all():
        raise InputError("the result has values that are not finite; write it to a .npy file to see them")
    levels = pixels[_channel_order(len(pixels), bgr)].round().clip(0, 255).astype(np.uint8)
    return _save(Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0)), file_format)


def _save(image: Image.Image, file_format: str, **options: Any) -> bytes:
    contents = io.BytesIO()
    if file_format == "ICO":
        options["sizes"] = [image.size]  # or Pillow shrinks it to the usual sizes of icons
    try:
        image.save(contents, file_format, **_SAVE_OPTIONS.get(file_format, {}), **options)
    except (OSError, ValueError, RuntimeError, struct.error) as error:
        raise InputError(f"cannot write the result as {file_format}: {error}") from error
    return contents.getvalue()


def _colour_chunks(metadata: dict[str, Any]) -> PngImagePlugin.PngInfo:
    """PNG's ways to describe colours without a profile, which Pillow reads but does not write."""
    chunks = PngImagePlugin.PngInfo()
    for key, chunk in (("gamma", b"gAMA"), ("chromaticity", b"cHRM")):
        if key in metadata:
            chunks.add(chunk, (np.ravel(metadata[key]) * 100_000).round().astype(">u4").tobytes())
    if "srgb" in metadata:
        chunks.add(b"sRGB", bytes([metadata["srgb"]]))
    return chunks


def _channel_order(channels: int, bgr: bool) -> list[int]:
    return [2, 1, 0, 3][:channels] if bgr and channels > 1 else list(range(channels))
