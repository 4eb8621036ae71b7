"""Picture files to and from arrays of pixel values in 0..255."""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, PngImagePlugin

from ..errors import Error, InputError, RuntimeNotice

Pixels = NDArray[np.uint8]

MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by channel count
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}
# The keys of `Image.info` that stay true of a resized picture, and the formats that store each.
_METADATA = {
    "icc_profile": ("PNG", "JPEG", "WEBP", "AVIF", "TIFF"),
    "exif": ("PNG", "JPEG", "WEBP", "AVIF"),
    "gamma": ("PNG",),
    "chromaticity": ("PNG",),
    "srgb": ("PNG",),
}
_FORMATS_WITH_ALPHA = ("PNG", "WEBP", "AVIF", "TIFF", "TGA", "JPEG2000", "DDS", "QOI")


@dataclass(frozen=True)
class Unpacked:
    """A picture the right way up, as (h, w, c): grey or RGB, with or without alpha."""

    pixels: Pixels
    metadata: dict[str, Any]

    def to_image(self) -> Image.Image:
        image = Image.fromarray(self.pixels[..., 0] if self.pixels.shape[2] == 1 else self.pixels)
        image.info.update(self.metadata)
        return image

    def check_fits(self, file_format: str) -> None:
        """Pillow drops alpha silently for some formats."""
        has_alpha = self.pixels.shape[2] in (2, 4)
        if has_alpha and file_format not in _FORMATS_WITH_ALPHA and self.pixels[..., -1].min() < 255:
            raise InputError(f"{file_format} cannot hold the picture's transparency; write PNG or WebP")

    def encode(self, file_format: str, name: object) -> bytes:
        self.check_fits(file_format)
        image = self.to_image()
        if file_format not in _FORMATS_WITH_ALPHA and image.mode.endswith("A"):
            image = image.convert(image.mode[:-1])
        image.info.clear()  # some writers would fall back on it
        kept = {key: value for key, value in self.metadata.items() if file_format in _METADATA[key]}
        if file_format == "WEBP" and image.mode.startswith("L"):  # stored as RGB, which takes no grey profile
            kept.pop("icc_profile", None)
        if "icc_profile" in self.metadata.keys() - kept:
            _warn(f"{name} has lost the picture's colour profile; a PNG would keep it")
        return _save(image, file_format, **kept, pnginfo=_colour_chunks(kept))


def unpack(image: Image.Image, name: object) -> Unpacked:
    """What cannot be kept is announced. `name` is for messages."""
    with _reading(name):
        # A camera's JPEG may hold a preview as a second frame.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            _warn(f"{name} has several frames, and only one is used")
        upright = _upright_in_bytes(image, name)
        metadata = {key: upright.info[key] for key in _METADATA if upright.info.get(key) is not None}
        if upright.mode in ("CMYK", "LAB") and (profile := metadata.pop("icc_profile", None)):
            upright = _to_srgb(upright, profile, name)
        mode = "L" if upright.mode in ("1", "L", "LA", "La") else "RGB"
        pixels = np.asarray(upright.convert(mode + "A" * upright.has_transparency_data))
    return Unpacked(np.atleast_3d(pixels), metadata)


def read_unpacked(path: Path) -> Unpacked:
    with _reading(path), Image.open(path) as file:
        return unpack(file, path)


def read_picture(
    path: Path, channels: int = 3, size: tuple[int, int] | None = None, bgr: bool = False
) -> Pixels:
    """Read a picture the right way up as (c, h, w), resized to `size` (width, height) if that is given."""
    with _reading(path), Image.open(path) as file:
        picture = _convert(_upright_in_bytes(file, path), MODES[channels], path)
    if size is not None:
        picture = picture.resize(size, Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
    return pixels[_channel_order(channels, bgr)]


def readable_suffixes() -> set[str]:
    # Pillow opens an MPO file as a JPEG.
    return {suffix for suffix, name in Image.registered_extensions().items() if name in (*Image.OPEN, "MPO")}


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
    return _save(Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0)), file_format)


def _save(image: Image.Image, file_format: str, **options: Any) -> bytes:
    contents = io.BytesIO()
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


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError, Warning):
        raise
    except Exception as error:  # Pillow's decoders raise all kinds on a damaged file
        raise InputError(f"cannot read {name} as a picture: {error}") from error


def _upright_in_bytes(image: Image.Image, name: object) -> Image.Image:
    if image.mode == "F":  # Pillow would take 0..1 for the darkest two of 256 levels
        raise InputError(f"{name} holds floats, which a picture's 8 bits cannot; save them as a .npy file")
    if image.mode.startswith("I") or any(_is_deep(tile[0], tile[3]) for tile in getattr(image, "tile", ())):
        _warn(f"{name} has 16 bits a channel, and is read with 8; `run` keeps them all in a .npy file")
    upright = ImageOps.exif_transpose(image) or image
    if not upright.mode.startswith("I"):
        return upright
    # Pillow would clip 16-bit grey at 255 instead of scaling it.
    levels, info = np.asarray(upright), dict(upright.info)
    grey = Image.fromarray((levels / np.float32(257)).round().clip(0, 255).astype(np.uint8))
    if "transparency" in info:
        grey.putalpha(Image.fromarray(levels != info.pop("transparency")))
    grey.info = info
    return grey


def _is_deep(decoder: str, arguments: Any) -> bool:
    """Pillow has no 16-bit colour mode, so only the decoder's arguments tell."""
    if decoder.startswith("ppm") and isinstance(arguments[-1], int):
        return arguments[-1] > 255
    return re.search(r";16[BLN]", str(arguments)) is not None


def _to_srgb(image: Image.Image, profile: bytes, name: object) -> Image.Image:
    """For colours that a model cannot take, and whose profile would be wrong for the result."""
    from PIL import ImageCms  # some builds of Pillow lack it

    try:
        source, target = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, source, target, outputMode="RGB") or image
    except (OSError, ImageCms.PyCMSError):
        _warn(f"the colour profile of {name} does not fit its {image.mode} colours, and is ignored")
        return image


def _convert(picture: Image.Image, mode: str, path: Path) -> Image.Image:
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        if mode != "RGBA" and np.asarray(picture.getchannel("A")).min() < 255:
            _warn(f"the transparency of {path} is ignored")
    return picture.convert(mode)


def _channel_order(channels: int, bgr: bool) -> list[int]:
    return [2, 1, 0, 3][:channels] if bgr and channels > 1 else list(range(channels))


def _warn(notice: str) -> None:
    warnings.warn(notice, RuntimeNotice, stacklevel=3)
