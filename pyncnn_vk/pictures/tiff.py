"""TIFF's pages, its alpha and its 16 bits a channel.

Pillow holds that depth only for grey, and misreads or refuses several layouts of alpha, so tifffile does
those. It is imported when needed, as that takes a while.
"""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from ..errors import InputError
from ..ir import Array
from .images import is_turned, upright, upright_pixels
from .metadata import Metadata, metadata_of

SUFFIXES = (".tif", ".tiff")
MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PLAIN_COMPRESSIONS = 1, 8, 32773, 32946, 34925  # none, ZIP, PackBits and LZMA, which need no imagecodecs
_Tag = ExifTags.Base
_NO_UNIT = 1


@contextmanager
def pages_of(file: IO[bytes]) -> Iterator[Iterator[Any]]:
    """The pages as tifffile gives them, without the thumbnails and masks that a scanner may add."""
    import logging

    import tifffile

    # Its log would reach standard error, with words that Upscayl takes for a failure.
    if not (log := logging.getLogger("tifffile")).handlers:
        log.addHandler(logging.NullHandler())
    with tifffile.TiffFile(file, name="picture") as tiff:
        yield _full_pages(tiff)


def _full_pages(tiff: Any) -> Iterator[Any]:
    if not tiff.pages:  # many programs write the list of pages last
        raise ValueError("it is damaged or cut short, and has no page")
    has_one = False
    for page in (page.aspage() for page in tiff.pages):
        if not (page.is_reduced or page.is_mask):
            has_one = True
            yield page
    if not has_one:
        if tiff.pages.first.subifds:
            raise ValueError("its only page is a preview, as in a camera's raw file; export it as a picture")
        yield tiff.pages.first


def lacks_pages(page: Any) -> bool:
    """Whether the last page of this one's file points to another, which tifffile could not find."""
    tiff = page.parent
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def has_several_pages(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        return False
    try:
        if not path.is_file():  # opening a pipe would wait
            return False
        with path.open("rb") as file, pages_of(file) as pages:
            return next(pages) is not None and next(pages, None) is not None
    except Exception:  # tifffile raises all kinds, and reading the picture will report the damage
        return False


def read_page(page: Any, name: object) -> tuple[Array, Metadata, int] | None:
    """Upright uint8 or uint16 (h, w, c), its metadata and its orientation. None leaves the page to Pillow."""
    import tifffile

    kinds = tifffile.PHOTOMETRIC
    if page.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP:
        raise InputError(
            f"{name} holds floats; save it with 16 bits, or pass its array, to upscale() or in a .npy file"
        )
    colours = {kinds.MINISWHITE: 1, kinds.MINISBLACK: 1, kinds.RGB: 3}.get(page.photometric)
    layout = page.bitspersample, page.dtype
    if layout not in ((8, np.uint8), (16, np.uint16)) or not colours or page.imagedepth > 1:
        return None
    extra = page.extrasamples[:1]
    has_codecs = find_spec("imagecodecs") is not None
    can_decode = page.compression in (tifffile.TIFF.DECOMPRESSORS if has_codecs else _PLAIN_COMPRESSIONS)
    states_alpha = extra in ((tifffile.EXTRASAMPLE.ASSOCALPHA,), (tifffile.EXTRASAMPLE.UNASSALPHA,))
    if page.bitspersample == 8:
        is_beyond_pillow = states_alpha or (page.parent.is_bigtiff and page.parent.byteorder == ">")
        if not (is_beyond_pillow and can_decode) or page.compression == tifffile.COMPRESSION.JPEG:
            return None
    elif not can_decode and not has_codecs:
        raise InputError(
            f"{name} has 16 bits a channel in a compression that needs the package imagecodecs; install "
            "that, or save the picture as a PNG, or as a TIFF with ZIP or no compression"
        )
    pixels = page.asarray()
    pixels = np.atleast_3d(np.moveaxis(pixels, 0, -1) if page.axes[0] == "S" else pixels)
    if page.photometric == kinds.MINISWHITE:
        pixels[..., 0] = ~pixels[..., 0]
    # An extra sample of no stated meaning is alpha, as most programs take it, unless there are more.
    pixels = pixels[..., : colours + (states_alpha or pixels.shape[2] == colours + 1)]
    if extra == (tifffile.EXTRASAMPLE.ASSOCALPHA,) and pixels.shape[2] > colours:
        white = np.float32(np.iinfo(pixels.dtype).max)
        straight = pixels[..., :colours] * (white / np.maximum(pixels[..., colours:], 1))
        pixels[..., :colours] = straight.round().clip(0, white)
    orientation = int(page.tags.valueof(_Tag.Orientation, 1))
    return upright_pixels(pixels, orientation), _metadata(page, is_turned(orientation)), orientation


def _metadata(page: Any, turned: bool) -> Metadata:
    """Reads the metadata by way of a blank picture, so that Pillow drops XMP's orientation."""
    blank = Image.new("L", (1, 1))
    blank.info = {"icc_profile": page.tags.valueof(_Tag.InterColorProfile)}
    if xmp := page.tags.valueof(_Tag.XMLPacket):
        blank.info["xmp"] = xmp.encode() if isinstance(xmp, str) else bytes(xmp)
    if _Tag.XResolution in page.tags and page.resolutionunit == _NO_UNIT:
        blank.info["aspect"] = page.get_resolution()
    elif _Tag.XResolution in page.tags:
        blank.info["dpi"] = page.get_resolution("inch")
    return metadata_of(blank, upright(blank), turned)


def encode_pages(pages: Sequence[tuple[Array, dict[str, Any]]]) -> bytes:
    """Each page is uint8 or uint16 (h, w, c), with Pillow's options for its metadata."""
    import tifffile

    contents, types = io.BytesIO(), tifffile.DATATYPE
    tags = {"icc_profile": (_Tag.InterColorProfile, types.UNDEFINED), "xmp": (_Tag.XMLPacket, types.BYTE)}
    with tifffile.TiffWriter(contents) as tiff:
        for pixels, options in pages:
            samples = np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            tiff.write(
                samples,
                photometric="minisblack" if pixels.shape[2] < 3 else "rgb",
                planarconfig="contig" if samples.ndim == 3 else None,
                extrasamples=["unassalpha"] if pixels.shape[2] in (2, 4) else None,
                resolution=options.get("dpi") or options.get("aspect"),
                resolutionunit="inch" if "dpi" in options else "none",
                extratags=[
                    (*tags[key], len(options[key]), options[key], True) for key in tags if key in options
                ],
                metadata=None,
                software=False,
            )
    return contents.getvalue()
