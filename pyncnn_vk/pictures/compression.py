"""Chooses how hard to compress a PNG, which takes far longer than most models do."""

import io
import zlib

import numpy as np
from PIL import Image

from ..ir import Array

# The quickest first. Run lengths alone do as well as zlib's default on a photo, in a fifth of the time,
# but make text and patterns many times larger.
_QUICKER = ({"compress_type": zlib.Z_RLE}, {"compress_level": 2}, {"compress_level": 4})
_MOST_GROWTH = 1.05
_BANDS, _BAND_BYTES = 3, 64 << 10  # twice zlib's window, so that half of a band has a full one


def png_options(pixels: Array) -> dict[str, int]:
    """The quickest setting that keeps bands from all over the picture near their size at the default."""
    if pixels.nbytes < 4 * _BANDS * _BAND_BYTES:
        return {}
    rows = max(_BAND_BYTES // pixels[0].nbytes, 4)
    middles = ((np.arange(_BANDS) + 0.5) * len(pixels) / _BANDS).astype(int)
    sample = np.concatenate([pixels[max(middle - rows // 2, 0) :][:rows] for middle in middles])
    image = Image.fromarray(sample[..., 0] if sample.shape[2] == 1 else sample)

    def length(options: dict[str, int]) -> int:
        contents = io.BytesIO()
        image.save(contents, "PNG", **options)
        return contents.tell()

    most = length({}) * _MOST_GROWTH
    return next((options for options in _QUICKER if length(options) <= most), {})
