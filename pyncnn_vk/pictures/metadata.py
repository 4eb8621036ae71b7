"""What a picture file says beside its pixels, as far as it stays true of a resized picture."""

import struct
from fractions import Fraction
from typing import Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from ..errors import warn
from .images import EXIF_KEYS, is_turned

Metadata = dict[str, Any]  # by the keys of `Image.info`, and PNG's texts under "text"

# The formats that store each key.
_FORMATS = {
    "icc_profile": ("PNG", "JPEG", "WEBP", "AVIF", "TIFF"),
    "exif": ("PNG", "JPEG", "WEBP", "AVIF"),
    "xmp": ("PNG", "JPEG", "WEBP", "AVIF", "TIFF"),
    "dpi": ("PNG", "JPEG", "TIFF", "BMP", "PCX", "PDF"),
    "aspect": ("PNG", "JPEG", "TIFF", "GIF"),  # a resolution without a unit, which gives a pixel's shape
    "colour_space": ("PNG",),  # by its numbers in ITU-T H.273, as HDR and wide-gamut pictures state it
    "text": ("PNG",),
    "gamma": ("PNG",),
    "chromaticity": ("PNG",),
    "srgb": ("PNG",),
}
# A warning says so if one of these keys is lost.
_MISSED = {"icc_profile": "colour profile", "xmp": "XMP data", "text": "text", "aspect": "pixel aspect"}
_XMP_KEYWORD = "XML:com.adobe.xmp"
_OTHER_KEYWORDS = (_XMP_KEYWORD, EXIF_KEYS[1])  # PNG texts that Pillow reads as XMP and EXIF
_EXIF_MARK = b"Exif\0\0"
_PROFILE_KIND = slice(16, 20)  # of colours, in an ICC profile's header
_SQUARE_ENOUGH = 1.02  # rounding a small result's sides makes its pixels that much longer than wide
_MOST_DPI = 65_535  # JPEG stores no more
_MOST_JPEG_XMP = 65_504
_NO_UNIT = 1  # TIFF's ResolutionUnit for none
_JFIF_DENSITY = slice(13, 18)  # its unit and two numbers, in a JPEG that Pillow wrote
_Tag = ExifTags.Base


def metadata_of(file: Image.Image, shown: Image.Image, turned: bool) -> Metadata:
    """`shown` is the file's picture made upright, and `turned` says whether that exchanged its axes."""
    found = {key: shown.info[key] for key in _FORMATS if key != "text" and shown.info.get(key) is not None}
    texts = {k: text for k, text in getattr(file, "text", {}).items() if k not in _OTHER_KEYWORDS}
    # Pillow puts a text into `info` too, whatever its keyword.
    found = {key: value for key, value in found.items() if key not in texts or not isinstance(value, str)}
    found.pop("exif", None)
    if exif := _exif_of(shown):
        found["exif"] = exif
    dpi = tuple(map(float, found.pop("dpi", ())))
    is_made_up = file.format == "TIFF" and _Tag.XResolution not in file.getexif()
    if len(dpi) == 2 and all(0 < n <= _MOST_DPI for n in dpi) and not is_made_up:
        found["dpi"] = dpi
    found.pop("aspect", None)
    # Beside a JPEG's aspect, Pillow makes up a square resolution.
    if (aspect := _aspect_of(file)) and len(set(found.get("dpi", ()))) < 2:
        found.pop("dpi", None)
        found["aspect"] = aspect
    found |= {"text": texts} if texts else {}
    return _turned(found) if turned else found


def _exif_of(image: Image.Image) -> bytes | None:
    """The EXIF data behind the mark that a JPEG needs, and that a WebP's lacks."""
    contents, as_text = (image.info.get(key) for key in EXIF_KEYS)
    try:
        if not isinstance(contents, bytes):  # the text has three lines of heading, and then hex digits
            contents = bytes.fromhex("".join((as_text or "").split("\n")[3:]))
        if not (contents := contents.removeprefix(_EXIF_MARK)):
            return None
        Image.Exif().load(contents)
    except (SyntaxError, ValueError, struct.error):
        warn("the picture's EXIF data is damaged, and is left out")
        return None
    return _EXIF_MARK + contents


def _aspect_of(file: Image.Image) -> tuple[int, int] | None:
    """Returns the pixels across and down in some unit of length, or None if pixels are square."""
    info = file.info
    stated = info.get("jfif_density") if info.get("jfif_unit") == 0 else info.get("aspect")
    if file.format == "TIFF" and file.getexif().get(_Tag.ResolutionUnit) == _NO_UNIT:
        stated = info.get("resolution")
    if (
        not isinstance(stated, tuple)
        or not all(0 < float(n) < np.inf for n in stated)
        or stated[0] == stated[1]
    ):
        return None
    return _ratio(float(stated[0]), float(stated[1]))


def _ratio(across: float, down: float) -> tuple[int, int]:
    """Returns whole numbers in that ratio, which are small enough for any format."""
    small, large = (
        Fraction(min(across, down) / max(across, down)).limit_denominator(_MOST_DPI).as_integer_ratio()
    )
    return (large, max(small, 1)) if across > down else (max(small, 1), large)


def _turned(metadata: Metadata) -> Metadata:
    return metadata | {key: metadata[key][::-1] for key in ("dpi", "aspect") if key in metadata}


def with_orientation(metadata: Metadata, orientation: int, size: tuple[int, int]) -> Metadata:
    """Describes the pixels of an upright picture once they are stored in that orientation, at `size`."""
    exif = Image.Exif()
    exif.load(metadata.get("exif", b""))
    exif[_Tag.Orientation] = orientation
    result = scaled(metadata | {"exif": exif.tobytes()}, size, size)
    return _turned(result) if is_turned(orientation) else result


def scaled(metadata: Metadata, old: tuple[int, int], new: tuple[int, int]) -> Metadata:
    """Describes the picture at another (width, height). The resolution grows, so the printed size stays."""
    factors, result = (new[0] / old[0], new[1] / old[1]), dict(metadata)
    if "dpi" in metadata:
        dpi = np.multiply(metadata["dpi"], factors)
        result["dpi"] = tuple((dpi * min(_MOST_DPI / dpi.max(), 1)).tolist())  # a pixel keeps its shape
    if "aspect" in metadata:
        result["aspect"] = _ratio(*np.multiply(metadata["aspect"], factors).tolist())
    if "exif" in metadata:
        try:
            result["exif"] = _scaled_exif(metadata["exif"], factors, new)
        except Exception:  # Pillow raises all kinds on the tags that cameras get wrong
            warn("the picture's EXIF data cannot be rewritten, so it still gives the old size")
    return result


def _scaled_exif(contents: bytes, factors: tuple[float, float], size: tuple[int, int]) -> bytes:
    """Updates the EXIF data only where it must, as rewriting it may break a camera maker's notes."""
    exif = Image.Exif()
    exif.load(contents)
    details = exif.get_ifd(ExifTags.IFD.Exif)
    resolutions = zip((_Tag.XResolution, _Tag.YResolution), factors, strict=True)
    main = {tag: float(exif[tag]) * factor for tag, factor in resolutions if float(exif.get(tag, 0)) > 0}
    sides = zip((_Tag.ExifImageWidth, _Tag.ExifImageHeight), size, strict=True)
    inner = {tag: side for tag, side in sides if tag in details}
    if not main and not inner:
        return contents
    exif.update(main)  # type: ignore[arg-type]
    details.update(inner)  # type: ignore[arg-type]
    return exif.tobytes()


def as_info(metadata: Metadata) -> dict[str, Any]:
    return {**metadata.get("text", {}), **{key: value for key, value in metadata.items() if key != "text"}}


def save_options(metadata: Metadata, file_format: str, is_grey: bool, name: object) -> dict[str, Any]:
    """The keywords for `Image.save`. What the format cannot hold is announced, under `name`."""
    kept = {key: value for key, value in metadata.items() if file_format in _FORMATS[key]}
    # WebP stores grey as RGB, and so does every animation here. A grey profile is invalid for that.
    if kept.get("icc_profile", b"")[_PROFILE_KIND] == b"GRAY" and (file_format == "WEBP" or not is_grey):
        del kept["icc_profile"]
    if file_format == "JPEG" and len(kept.get("xmp", b"")) > _MOST_JPEG_XMP:
        del kept["xmp"]
    if lost := _losses(metadata, kept):
        advice = "" if file_format == "PNG" else "; a PNG would keep it"
        warn(f"{name} has lost the picture's {' and '.join(lost)}{advice}")
    if file_format == "PNG":
        kept["pnginfo"] = _png_chunks(kept)
    elif file_format == "TIFF":
        kept["tiffinfo"] = {_Tag.XMLPacket: kept["xmp"]} if "xmp" in kept else {}
        if "aspect" in kept:
            kept["x_resolution"], kept["y_resolution"] = kept["aspect"]
            kept["resolution_unit"] = _NO_UNIT
    return kept


def _losses(metadata: Metadata, kept: Metadata) -> list[str]:
    """Names what a user would miss of the keys that are not kept."""
    gone = metadata.keys() - kept
    if "dpi" in gone and max(metadata["dpi"]) > _SQUARE_ENOUGH * min(metadata["dpi"]):  # as in a fax
        gone.add("aspect")
    if "colour_space" in gone and "icc_profile" not in kept:
        gone.add("icc_profile")
    return [what for key, what in _MISSED.items() if key in gone]


def jpeg_with_aspect(jpeg: bytes, aspect: tuple[int, int]) -> bytes:
    """Writes a pixel aspect into a JPEG, since Pillow has no option for a density without a unit."""
    return jpeg[: _JFIF_DENSITY.start] + struct.pack(">BHH", 0, *aspect) + jpeg[_JFIF_DENSITY.stop :]


def _png_chunks(metadata: Metadata) -> PngImagePlugin.PngInfo:
    """The chunks that Pillow reads, but writes only if it is given them."""
    chunks = PngImagePlugin.PngInfo()
    for key, chunk in (("gamma", b"gAMA"), ("chromaticity", b"cHRM")):
        if key in metadata:
            chunks.add(chunk, (np.ravel(metadata[key]) * 100_000).round().astype(">u4").tobytes())
    if "srgb" in metadata:
        chunks.add(b"sRGB", bytes([metadata["srgb"]]))
    for keyword, text in metadata.get("text", {}).items():
        chunks.add_text(keyword, text)
    if "xmp" in metadata:
        chunks.add_itxt(_XMP_KEYWORD, metadata["xmp"])
    return chunks
