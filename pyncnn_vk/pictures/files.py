"""Picture files to and from arrays of pixel values."""

import io
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from .. import limits
from ..errors import InputError, warn
from ..ir import Array
from . import animation, avif, gif, png, tiff
from .animation_files import WRITERS, Still
from .images import (
    MODES,
    as_shown,
    check_pixel_count,
    in_bytes,
    is_deep_grey,
    is_turned,
    orientation_of,
    reading,
    stored_pixels,
    upright,
    upright_pixels,
    warn_of_lost_bits,
    warn_of_lost_frames,
    with_channels,
)
from .metadata import Metadata, as_info, jpeg_with_aspect, metadata_of, save_options, scaled, with_orientation

PIPE = Path("-")  # standard input or output
Size = tuple[int, int]  # width and height

_HEAD_BYTES = 32  # enough to tell a file's type and depth
_DEEP_FORMATS = ("PNG", "TIFF")
# Asking Pillow about a suffix makes it import all its plugins, which takes longer than most models.
_USUAL_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}

_SAVE_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}
_ASPECT_WRITERS = {"JPEG": jpeg_with_aspect, "GIF": gif.with_aspect}
# In ITU-T H.273's numbers, these primaries and transfer functions are sRGB's, close to them, or unspecified.
_USUAL_PRIMARIES, _USUAL_TRANSFERS = (1, 2), (1, 2, 6, 13)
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
    timing: animation.Timing | None = None  # only an animation has one
    # A document's frames are its pages. Each has a size, a kind and metadata of its own.
    later_pages: tuple[Metadata, ...] = ()
    orientation: int = 1  # EXIF's, in which the file stored the pixels

    @property
    def pixels(self) -> Array:
        return self.frames[0]

    @property
    def size(self) -> Size:
        return _size_of(self.pixels)

    @property
    def nbytes(self) -> int:
        return sum(frame.nbytes for frame in self.frames)

    @property
    def is_transparent(self) -> bool:
        return any(x.shape[2] in (2, 4) and x[..., -1].min() < np.iinfo(x.dtype).max for x in self.frames)

    def enlarged(self, *frames: Array) -> "Unpacked":
        described = zip((self.metadata, *self.later_pages), self.frames, frames, strict=False)
        first, *later = (scaled(metadata, _size_of(old), _size_of(new)) for metadata, old, new in described)
        return replace(self, frames=list(frames), metadata=first, later_pages=tuple(later))

    def as_stored(self) -> "Unpacked":
        """The picture turned back as its file had it, with the tag that makes a viewer turn it upright."""
        if self.orientation not in range(2, 9):
            return self
        frames = [stored_pixels(frame, self.orientation) for frame in self.frames]
        metadata = with_orientation(self.metadata, self.orientation, _size_of(frames[0]))
        return replace(self, frames=frames, metadata=metadata, orientation=1)

    def to_image(self) -> Image.Image:
        image = _to_image(self.pixels)
        image.info.update(as_info(self.metadata))
        return image

    def check_fits(self, file_format: str, size: Size) -> None:
        """Refuses a format that cannot hold this picture at that size. Pillow may drop alpha silently."""
        channels = self.pixels.shape[2]
        growth = size[0] * size[1] / self.pixels[..., 0].size
        check_pixel_count("the result", *size, 1 if self.later_pages else len(self.frames))
        if self.later_pages and self.nbytes * growth > _MOST_UNCOMPRESSED_BYTES:
            raise InputError(
                f"TIFF holds at most 4 GiB, and the {len(self.frames)} pages need more; split them"
            )
        if channels in (2, 4) and file_format not in _FORMATS_WITH_ALPHA:
            # A GIF's pixels are clear or opaque.
            levels = 0, np.iinfo(self.pixels.dtype).max
            fits = file_format == "GIF" and all(np.isin(x[..., -1], levels).all() for x in self.frames)
            if self.is_transparent and not fits:
                raise InputError(f"{file_format} cannot hold the picture's transparency; write PNG or WebP")
            channels -= 1
        check_format_holds(file_format, size, channels, self.pixels.itemsize)

    def encode(self, file_format: str, name: object, **settings: Any) -> bytes:
        """`settings` are Pillow's options for the format, and overrule our defaults."""
        frames, is_deep = self.frames, self.pixels.dtype == np.uint16
        pages = [
            (pixels, save_options(metadata, file_format, pixels.shape[2] < 3, name))
            for pixels, metadata in zip(frames, (self.metadata, *self.later_pages), strict=False)
        ]
        if file_format == "TIFF" and (is_deep or self.later_pages):
            return tiff.encode_pages(pages)
        if is_deep and file_format not in _DEEP_FORMATS:
            warn(f"{name} has 8 of the picture's 16 bits a channel; a PNG or TIFF would keep them all")
            frames = [in_bytes(frame) for frame in frames]
        still: Still = partial(_encode_still, file_format, **pages[0][1] | settings)
        contents = WRITERS[file_format](frames, self.timing, still) if self.timing else still(frames[0])
        if file_format in _ASPECT_WRITERS and "aspect" in self.metadata:
            return _ASPECT_WRITERS[file_format](contents, self.metadata["aspect"])
        return contents


def _size_of(pixels: Array) -> Size:
    return pixels.shape[1], pixels.shape[0]


def _encode_still(file_format: str, pixels: Array, **options: Any) -> bytes:
    if file_format == "PNG":
        return png.encode_png(pixels, options)
    image = _to_image(pixels)
    if image.mode.endswith("A") and file_format not in _FORMATS_WITH_ALPHA:
        image = animation.paletted(image) if file_format == "GIF" else _on_white(image)
    return _save(image, file_format, **options)


def _on_white(image: Image.Image) -> Image.Image:
    page = Image.new(image.mode[:-1], image.size, "white")
    page.paste(image.convert(page.mode), mask=image.getchannel("A"))
    return page


def _to_image(pixels: Array) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def unpack(image: Image.Image, name: object, is_page: bool = False) -> Unpacked:
    """Decodes an image, and warns of what is lost. `name` and `is_page` are as for `as_shown`."""
    with reading(name):
        # A TIFF loses the tag as it loads, and other files may have theirs behind the pixels.
        early = orientation_of(image) if image.format == "TIFF" else None
        if is_deep_grey(image):
            shown = upright(image)
            pixels = np.asarray(shown).astype(np.uint16)
        else:
            shown = as_shown(image, name, is_page)
            pixels = np.asarray(shown)
        orientation = early or orientation_of(image)
        metadata = metadata_of(image, shown, is_turned(orientation))
        return Unpacked([np.atleast_3d(pixels)], metadata, orientation=orientation)


def read_unpacked(path: Path, written_as: str) -> Unpacked:
    """Reads a picture, with all its frames or pages if the output's format can hold them."""
    with _opened(path) as (file, name):
        head = _head_of(file)
        if head.startswith(tiff.MARKS):
            return _read_tiff(file, name, all_pages=written_as == "TIFF")
        with _identified(file, name) as image:
            _complete_info(image, file, name)
            is_animated = getattr(image, "is_animated", False)
            keeps_frames = is_animated and {image.format, written_as} <= {*animation.FORMATS}
            if not keeps_frames and not png.is_deep(head):
                return unpack(image, name)
            shown, orientation = upright(image), orientation_of(image)
            metadata = metadata_of(image, shown, is_turned(orientation))
            file.seek(0)
            contents = file.read()
        if keeps_frames:
            with _identified(io.BytesIO(contents), name) as image:
                frames, timing = animation.read_frames(image, contents, name)
            return Unpacked(frames, metadata, timing, orientation=orientation)
        if is_animated:
            warn_of_lost_frames(name)
        return Unpacked(
            [upright_pixels(png.decode_deep(contents), orientation)], metadata, orientation=orientation
        )


def _complete_info(image: Image.Image, file: IO[bytes], name: object) -> None:
    """Adds what the file states and Pillow passes over."""
    position, space = file.tell(), None
    file.seek(0)
    if image.format == "GIF":
        image.info["aspect"] = gif.aspect_of(file.read(_HEAD_BYTES))
    elif image.format == "PNG":
        space = png.colour_space_of(file)
    elif image.format == "AVIF":
        space = avif.colour_space_of(contents := file.read())
        if (bits := avif.bits_of(contents)) > 8:
            warn(f"{name} has {bits} bits a channel, and is read with 8; a PNG or TIFF of 16 keeps all")
    if space and max(space) < 256 and not (space[0] in _USUAL_PRIMARIES and space[1] in _USUAL_TRANSFERS):
        image.info["colour_space"] = space
    file.seek(position)


def _read_tiff(file: IO[bytes], name: object, all_pages: bool) -> Unpacked:
    pages: list[Unpacked] = []
    image, pixel_count = None, 0
    with tiff.pages_of(file) as found:
        for page in found:
            if pages and not all_pages:
                warn_of_lost_frames(name)
                break
            check_pixel_count(name, page.imagewidth, page.imagelength)
            pixel_count += page.imagewidth * page.imagelength
            if pixel_count > limits.PICTURE_PIXELS:
                raise InputError(
                    f"the pages of {name} have over {limits.PICTURE_PIXELS:,} pixels; split them"
                )
            if own := tiff.read_page(page, name):
                pages.append(Unpacked([own[0]], own[1], orientation=own[2]))
            else:
                image = image or _identified(file, name)
                if page.index != image.tell():
                    image.info.clear()  # or Pillow gives this page an earlier one's profile and resolution
                    image.seek(page.index)
                pages.append(unpack(image, name, is_page=True))
        else:
            if tiff.lacks_pages(page):
                warn(
                    f"{name} is damaged or cut short after page {len(pages)}, so any later pages are missing"
                )
    later = tuple(page.metadata for page in pages[1:])
    return replace(pages[0], frames=[page.pixels for page in pages], later_pages=later)


def read_picture(path: Path, channels: int = 3) -> Image.Image:
    """The picture the right way up, in the mode that has so many channels."""
    with _opened(path) as (file, name):
        if not _head_of(file).startswith(tiff.MARKS):
            with _identified(file, name) as image:
                return with_channels(as_shown(image, name), channels, name)
        pixels = _read_tiff(file, name, all_pages=False).pixels
        if pixels.dtype == np.uint16:
            warn_of_lost_bits(name, 16)
        return with_channels(_to_image(in_bytes(pixels)), channels, name)


def _head_of(file: IO[bytes]) -> bytes:
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return head


@contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[bytes], object]]:
    """Gives the file, and its name for messages."""
    Image.MAX_IMAGE_PIXELS = None  # Pillow's limit refuses a phone's photos, and the process is our command's
    name = "standard input" if path == PIPE else path
    with reading(name), io.BytesIO(sys.stdin.buffer.read()) if path == PIPE else path.open("rb") as file:
        yield file if file.seekable() else io.BytesIO(file.read()), name  # it may be a named pipe


def _identified(file: IO[bytes], name: object) -> Image.Image:
    try:
        image = Image.open(file)
    except UnidentifiedImageError:
        cause = "it is damaged, or of no known type"
        if _head_of(file).startswith(tiff.MARKS):
            cause = "it is damaged, or a rare kind of TIFF, such as CMYK with alpha; save it as RGB or grey"
        raise InputError(f"cannot read {name} as a picture: {cause}") from None
    check_pixel_count(name, *image.size)
    return image


def readable_suffixes() -> set[str]:
    # Pillow opens an MPO file as a JPEG.
    return {suffix for suffix, name in Image.registered_extensions().items() if name in (*Image.OPEN, "MPO")}


def picture_format(suffix: str) -> str | None:
    """Pillow's name for the format that it writes under this file suffix, if there is one."""
    if suffix.lower() in _USUAL_FORMATS:
        return _USUAL_FORMATS[suffix.lower()]
    name = Image.registered_extensions().get(suffix.lower())
    return name if name in Image.SAVE else None


def check_format_holds(file_format: str, size: Size, channels: int, sample_bytes: int = 1) -> None:
    """Refuses a result of that (width, height) before any time is spent on it."""
    width, height = size
    row_bytes = width * channels * (sample_bytes if file_format in _DEEP_FORMATS else 1) + 3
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
    return _encode_still(file_format, levels.transpose(1, 2, 0))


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
