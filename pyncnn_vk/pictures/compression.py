"""Compresses a PNG no harder than pays, as that takes far longer than most models do."""

import io
import zlib
from typing import Any

import numpy as np
from PIL import Image

from ..ir import Array

_QUICKER = ({"compress_level": 2}, {"compress_level": 4})  # than Pillow's default; the quickest first
_MOST_GROWTH = 1.05
_BANDS, _BAND_BYTES = 3, 64 << 10  # twice zlib's window, so that half of a band has a full one
PNG_HEAD = 33  # the signature and the IHDR chunk


def encode_png(pixels: Array, metadata: dict[str, Any]) -> bytes:
    """In the quickest way that keeps bands from all over the picture near their size at Pillow's default."""
    if pixels.nbytes < 4 * _BANDS * _BAND_BYTES:
        return _by_pillow(pixels, metadata)
    rows = max(_BAND_BYTES // pixels[0].nbytes, 4)
    middles = ((np.arange(_BANDS) + 0.5) * len(pixels) / _BANDS).astype(int)
    sample = np.concatenate([pixels[max(middle - rows // 2, 0) :][:rows] for middle in middles])
    most = len(_by_pillow(sample, {})) * _MOST_GROWTH
    # With no search for matches, a photo is as small in a tenth of the time, but text many times larger.
    for strategy in (zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE):
        if len(by_libpng(sample, {}, strategy)) <= most:
            return by_libpng(pixels, metadata, strategy)
    options = next((options for options in _QUICKER if len(_by_pillow(sample, options)) <= most), {})
    return _by_pillow(pixels, metadata | options)


def _samples(pixels: Array) -> Array:
    return np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _by_pillow(pixels: Array, options: dict[str, Any]) -> bytes:
    contents = io.BytesIO()
    Image.fromarray(_samples(pixels)).save(contents, "PNG", **options)
    return contents.getvalue()


def by_libpng(pixels: Array, metadata: dict[str, Any], strategy: int | None = None) -> bytes:
    """It takes 16 bits too, but writes no metadata. That comes from Pillow's PNG of one pixel."""
    import imagecodecs

    options = {"level": 1, "strategy": strategy, "filter": imagecodecs.PNG.FILTER.PAETH} if strategy else {}
    large = bytes(imagecodecs.png_encode(_samples(pixels), **options))
    small, end = _by_pillow(np.zeros((1, 1, pixels.shape[2]), np.uint8), metadata), PNG_HEAD
    while small[end + 4 : end + 8] != b"IDAT":
        end += int.from_bytes(small[end : end + 4], "big") + 12
    return large[:PNG_HEAD] + small[PNG_HEAD:end] + large[PNG_HEAD:]
