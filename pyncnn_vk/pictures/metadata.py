"""What a picture file says beside its pixels, as far as it stays true of a resized picture."""

from typing import Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from ..errors import warn

Metadata = dict[str, Any]  # by the keys of `Image.info`, and PNG's texts under "text"

# The formats that store each key.
_FORMATS = {
    "icc_profile": ("PNG", "JPEG", "WEBP", "AVIF", "TIFF"),
    "exif": ("PNG", "JPEG", "WEBP", "AVIF"),
    "xmp": ("PNG", "JPEG", "WEBP", "AVIF", "TIFF"),
    "dpi": ("PNG", "JPEG", "TIFF", "BMP", "PCX", "PDF"),
    "text": ("PNG",),
    "gamma": ("PNG",),
    "chromaticity": ("PNG",),
    "srgb": ("PNG",),
}
_MISSED = {"icc_profile": "colour profile", "xmp": "XMP data", "text": "text"}  # whose loss is announced
_XMP_KEYWORD = "XML:com.adobe.xmp"
_OTHER_KEYWORDS = (_XMP_KEYWORD, "Raw profile type exif")  # PNG texts that Pillow reads as XMP and EXIF
_MOST_DPI = 65_535  # JPEG's
_MOST_JPEG_XMP = 65_504
_Tag = ExifTags.Base


def metadata_of(file: Image.Image, shown: Image.Image, is_turned: bool) -> Metadata:
    """`shown` is the file's picture made upright, which `is_turned` if that exchanged its axes."""
    found = {key: shown.info[key] for key in _FORMATS if key != "text" and shown.info.get(key) is not None}
    texts = {k: text for k, text in getattr(file, "text", {}).items() if k not in _OTHER_KEYWORDS}
    # Pillow puts a text into `info` too, whatever its keyword.
    found = {key: value for key, value in found.items() if key not in texts or not isinstance(value, str)}
    dpi = tuple(map(float, found.pop("dpi", ())))
    is_made_up = file.format == "TIFF" and _Tag.XResolution not in file.getexif()
    if len(dpi) == 2 and all(0 < n <= _MOST_DPI for n in dpi) and not is_made_up:
        found["dpi"] = dpi[::-1] if is_turned else dpi
    return found | ({"text": texts} if texts else {})


def scaled(metadata: Metadata, old: tuple[int, int], new: tuple[int, int]) -> Metadata:
    """For a picture of another (width, height). The resolution grows, so that the printed size stays."""
    factors, result = (new[0] / old[0], new[1] / old[1]), dict(metadata)
    if "dpi" in metadata:
        result["dpi"] = tuple(min(n * by, _MOST_DPI) for n, by in zip(metadata["dpi"], factors, strict=True))
    if "exif" in metadata:
        try:
            result["exif"] = _scaled_exif(metadata["exif"], factors, new)
        except Exception:  # Pillow raises all kinds on the tags that cameras get wrong
            warn("the picture's EXIF data cannot be rewritten, so it still gives the old size")
    return result


def _scaled_exif(contents: bytes, factors: tuple[float, float], size: tuple[int, int]) -> bytes:
    """It is rewritten only if it must be, as that may break a maker's notes."""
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
    """For `Image.save`. What the format cannot hold is announced; `name` is for that."""
    kept = {key: value for key, value in metadata.items() if file_format in _FORMATS[key]}
    if file_format == "WEBP" and is_grey:  # stored as RGB, which takes no grey profile
        kept.pop("icc_profile", None)
    if file_format == "JPEG" and len(kept.get("xmp", b"")) > _MOST_JPEG_XMP:
        del kept["xmp"]
    if lost := [what for key, what in _MISSED.items() if key in metadata.keys() - kept]:
        warn(f"{name} has lost the picture's {' and '.join(lost)}; a PNG would keep it")
    if file_format == "PNG":
        kept["pnginfo"] = _png_chunks(kept)
    elif file_format == "TIFF" and "xmp" in kept:
        kept["tiffinfo"] = {_Tag.XMLPacket: kept["xmp"]}
    return kept


def _png_chunks(metadata: Metadata) -> PngImagePlugin.PngInfo:
    """Those that Pillow reads, but writes only if it is given them."""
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
