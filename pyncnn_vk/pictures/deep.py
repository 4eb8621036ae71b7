"""PNG and TIFF with 16 bits a channel. Pillow holds that depth only for grey, so other codecs do the pixels.

They are imported when needed, as that takes a while.
"""

import io
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from ..errors import InputError, warn
from ..ir import Array
from .compression import PNG_HEAD, by_libpng
from .images import check_pixel_count, is_turned, upright
from .metadata import Metadata, metadata_of

FORMATS = ("PNG", "TIFF")
_PNG_DEPTH = 24  # its offset
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_Tag = ExifTags.Base
# The axes to flip for each EXIF orientation, after any exchange of them.
_FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}


def read_deep(file: IO[bytes], name: object) -> tuple[Array, Metadata] | None:
    """Upright uint16 (h, w, c). None for any other file, which is left to Pillow."""
    head = file.read(PNG_HEAD)
    file.seek(0)
    if head.startswith(b"\x89PNG") and head[_PNG_DEPTH : _PNG_DEPTH + 1] == b"\x10":
        return _read_png(file, name)
    return _read_tiff(file, name) if head.startswith(_TIFF_MARKS) else None


def _upright(pixels: Array, orientation: int) -> Array:
    pixels = np.atleast_3d(pixels)
    return np.flip(pixels.swapaxes(0, 1) if is_turned(orientation) else pixels, _FLIPS.get(orientation, ()))


def _read_png(file: IO[bytes], name: object) -> tuple[Array, Metadata] | None:
    import imagecodecs

    with Image.open(file) as image:
        check_pixel_count(name, *image.size)
        if getattr(image, "is_animated", False):
            return None
        shown, orientation = upright(image), image.getexif().get(_Tag.Orientation, 1)
        metadata = metadata_of(image, shown, is_turned(orientation))
    file.seek(0)
    return _upright(imagecodecs.png_decode(file.read()), orientation), metadata


def _read_tiff(file: IO[bytes], name: object) -> tuple[Array, Metadata] | None:
    import tifffile

    kinds = tifffile.PHOTOMETRIC
    with tifffile.TiffFile(file, name="picture") as tiff:
        page = tiff.pages.first
        if page.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP:
            raise InputError(f"{name} holds floats; save it with 16 bits, or give its array to upscale()")
        colours = {kinds.MINISWHITE: 1, kinds.MINISBLACK: 1, kinds.RGB: 3}.get(page.photometric)
        if page.bitspersample != 16 or page.dtype != np.uint16 or not colours or page.imagedepth > 1:
            return None
        check_pixel_count(name, page.imagewidth, page.imagelength)
        if sum(not other.is_reduced for other in tiff.pages[:8]) > 1:  # a scanner may add a thumbnail
            warn(f"{name} has several frames, and only one is used")
        pixels = page.asarray()
        pixels = np.atleast_3d(np.moveaxis(pixels, 0, -1) if page.axes[0] == "S" else pixels)
        orientation = int(page.tags.valueof(_Tag.Orientation, 1))
        metadata = _tiff_metadata(page, is_turned(orientation))
    if page.photometric == kinds.MINISWHITE:
        pixels[..., 0] = ~pixels[..., 0]
    # An extra sample of no stated meaning is alpha, as most programs take it, unless there are more.
    pixels = pixels if pixels.shape[2] == colours + 1 else pixels[..., :colours]
    if page.extrasamples[:1] == (tifffile.EXTRASAMPLE.ASSOCALPHA,) and pixels.shape[2] > colours:
        straight = pixels[..., :colours] * (np.float32(65535) / np.maximum(pixels[..., colours:], 1))
        pixels[..., :colours] = straight.round().clip(0, 65535)
    return _upright(pixels, orientation), metadata


def _tiff_metadata(page: Any, turned: bool) -> Metadata:
    """Through a blank picture, so that Pillow takes the orientation out of the XMP data as for any other."""
    blank = Image.new("L", (1, 1))
    blank.info = {"icc_profile": page.tags.valueof(_Tag.InterColorProfile)}
    if xmp := page.tags.valueof(_Tag.XMLPacket):
        blank.info["xmp"] = xmp.encode() if isinstance(xmp, str) else bytes(xmp)
    if _Tag.XResolution in page.tags and page.resolutionunit != 1:  # 1 is no unit
        blank.info["dpi"] = page.get_resolution("inch")
    return metadata_of(blank, upright(blank), turned)


def encode_deep(pixels: Array, file_format: str, options: dict[str, Any]) -> bytes:
    """`options` are Pillow's for the metadata."""
    if file_format == "PNG":
        return by_libpng(pixels, options)
    import tifffile

    contents, is_grey = io.BytesIO(), pixels.shape[2] < 3
    samples = np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    types = tifffile.DATATYPE
    tags = {"icc_profile": (_Tag.InterColorProfile, types.UNDEFINED), "xmp": (_Tag.XMLPacket, types.BYTE)}
    tifffile.imwrite(
        contents,
        samples,
        photometric="minisblack" if is_grey else "rgb",
        planarconfig="contig" if samples.ndim == 3 else None,
        extrasamples=["unassalpha"] if pixels.shape[2] in (2, 4) else None,
        resolution=options.get("dpi"),
        resolutionunit="inch" if "dpi" in options else None,
        extratags=[(*tags[key], len(options[key]), options[key], True) for key in tags if key in options],
        metadata=None,
        software=False,
    )
    return contents.getvalue()
