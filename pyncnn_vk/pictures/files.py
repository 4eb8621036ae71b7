"""Picture files to and from arrays of pixel values."""

import io
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import InputError, warn
from ..ir import Array
from . import animation, deep
from .animation_files import WRITERS
from .compression import encode_png
from .images import (
    MODES,
    as_shown,
    check_pixel_count,
    is_deep_grey,
    is_turned,
    reading,
    upright,
    with_channels,
)
from .metadata import Metadata, as_info, metadata_of, save_options, scaled

PIPE = Path("-")  # standard input or output

_SAVE_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}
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
    """A picture the right way up. Frames are uint8 or uint16 (h, w, c): grey or RGB, then maybe alpha."""

    frames: list[Array]
    metadata: Metadata
    timing: animation.Timing | None = None  # of an animation

    @property
    def pixels(self) -> Array:
        return self.frames[0]

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes * len(self.frames)

    @property
    def is_transparent(self) -> bool:
        opaque = np.iinfo(self.pixels.dtype).max
        return self.pixels.shape[2] in (2, 4) and any(x[..., -1].min() < opaque for x in self.frames)

    def enlarged(self, *frames: Array) -> "Unpacked":
        metadata = scaled(self.metadata, self.size, (frames[0].shape[1], frames[0].shape[0]))
        return Unpacked(list(frames), metadata, self.timing)

    def to_image(self) -> Image.Image:
        image = _to_image(self.pixels)
        image.info.update(as_info(self.metadata))
        return image

    def check_fits(self, file_format: str, size: tuple[int, int]) -> None:
        """Whether the format holds this picture at that (width, height). Pillow may drop alpha silently."""
        channels = self.pixels.shape[2]
        check_pixel_count("the result", *size, len(self.frames))
        if channels in (2, 4) and file_format not in _FORMATS_WITH_ALPHA:
            # A GIF's pixels are clear or opaque.
            fits = file_format == "GIF" and all(np.isin(x[..., -1], (0, 255)).all() for x in self.frames)
            if self.is_transparent and not fits:
                raise InputError(f"{file_format} cannot hold the picture's transparency; write PNG or WebP")
            channels -= 1
        check_format_holds(file_format, size, channels, self.pixels.itemsize)

    def encode(self, file_format: str, name: object, **settings: Any) -> bytes:
        """`settings` are Pillow's for the format, over our own."""
        pixels = self.pixels
        options = save_options(self.metadata, file_format, pixels.shape[2] < 3, name)
        if pixels.dtype == np.uint16:
            if file_format in deep.FORMATS:
                return deep.encode_deep(pixels, file_format, options)
            warn(f"{name} has 8 of the picture's 16 bits a channel; a PNG or TIFF would keep them all")
            pixels = (pixels / np.float32(257)).round().astype(np.uint8)
        still = partial(_encode_still, file_format, options | settings)
        return WRITERS[file_format](self.frames, self.timing, still) if self.timing else still(pixels)


def _encode_still(file_format: str, options: dict[str, Any], pixels: Array) -> bytes:
    if file_format == "PNG":
        return encode_png(pixels, options)
    image = _to_image(pixels)
    if image.mode.endswith("A") and file_format not in _FORMATS_WITH_ALPHA:
        image = animation.paletted(image) if file_format == "GIF" else image.convert(image.mode[:-1])
    return _save(image, file_format, **options)


def _to_image(pixels: Array) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def unpack(image: Image.Image, name: object) -> Unpacked:
    """What cannot be kept is announced. `name` is for messages."""
    with reading(name):
        turned = image.format == "TIFF" and is_turned(image.getexif().get(ExifTags.Base.Orientation))
        if is_deep_grey(image):
            shown = upright(image)
            pixels = np.asarray(shown).astype(np.uint16)
        else:
            shown = as_shown(image, name)
            pixels = np.asarray(shown)
        turned = turned or is_turned(image.getexif().get(ExifTags.Base.Orientation))
        return Unpacked([np.atleast_3d(pixels)], metadata_of(image, shown, turned))


def read_unpacked(path: Path, written_as: str) -> Unpacked:
    """With all its frames, if the format that it will be written as is animated too."""
    with _opened(path) as (file, name):
        if found := deep.read_deep(file, name):
            return Unpacked([found[0]], found[1])
        with _identified(file, name) as image:
            if not (
                getattr(image, "is_animated", False) and {image.format, written_as} <= {*animation.FORMATS}
            ):
                return unpack(image, name)
            metadata = metadata_of(image, upright(image), is_turned=False)
            image.seek(0)
            frames, timing = animation.read_frames(image, name)
            return Unpacked(frames, metadata, timing)


def read_picture(path: Path, channels: int = 3) -> Image.Image:
    """The picture the right way up, in the mode that has so many channels."""
    with _opened(path) as (file, name), _identified(file, name) as image:
        return with_channels(as_shown(image, name), channels, name)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[bytes], object]]:
    """With its name for messages. Pillow's limit for the process, the command's, refuses a phone's photos."""
    Image.MAX_IMAGE_PIXELS = None
    name = "standard input" if path == PIPE else path
    with reading(name), io.BytesIO(sys.stdin.buffer.read()) if path == PIPE else path.open("rb") as file:
        yield file, name


def _identified(file: IO[bytes], name: object) -> Image.Image:
    try:
        image = Image.open(file)
    except UnidentifiedImageError:
        raise InputError(f"cannot read {name} as a picture: it is damaged, or of no known type") from None
    check_pixel_count(name, *image.size)
    return image


def readable_suffixes() -> set[str]:
    # Pillow opens an MPO file as a JPEG.
    return {suffix for suffix, name in Image.registered_extensions().items() if name in (*Image.OPEN, "MPO")}


def picture_format(suffix: str) -> str | None:
    """Pillow's name for the format that it writes under this file suffix, if there is one."""
    name = Image.registered_extensions().get(suffix.lower())
    return name if name in Image.SAVE else None


def check_format_holds(file_format: str, size: tuple[int, int], channels: int, sample_bytes: int = 1) -> None:
    """Refuses a result of that (width, height) before any time is spent on it."""
    width, height = size
    row_bytes = width * channels * (sample_bytes if file_format in deep.FORMATS else 1) + 3
    if max(size) > _LONGEST_SIDE.get(file_format, max(size)):
        most = f"at most {_LONGEST_SIDE[file_format]:,} pixels a side"
    elif file_format == "AVIF" and width * height > _MOST_AVIF_PIXELS:
        most = f"at most {_MOST_AVIF_PIXELS:,} pixels"
    elif file_format in ("BMP", "DIB", "TIFF") and row_bytes * height > _MOST_UNCOMPRESSED_BYTES:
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
    return _encode_still(file_format, {}, levels.transpose(1, 2, 0))


def _save(image: Image.Image, file_format: str, **options: Any) -> bytes:
    contents = io.BytesIO()
    if file_format == "ICO":
        options["sizes"] = [image.size]  # or Pillow shrinks it to the usual sizes of icons
    try:
        image.save(contents, file_format, **_SAVE_OPTIONS.get(file_format, {}) | options)
    except (OSError, ValueError, RuntimeError, struct.error) as error:
        raise InputError(f"cannot write the result as {file_format}: {error}") from error
    return contents.getvalue()


def _channel_order(channels: int, bgr: bool) -> list[int]:
    return [2, 1, 0, 3][:channels] if bgr and channels > 1 else list(range(channels))
