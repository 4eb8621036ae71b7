"""Composes the frames of an animated PNG.

Pillow blends alpha like a colour, restores the wrong picture after a stand-in, and holds no 16-bit colour.
"""

import io
import struct
from collections.abc import Iterator

import numpy as np
from PIL import Image

from ..ir import Array
from . import png
from .images import as_shown

_CLEAR, _RESTORE = 1, 2  # what becomes of a frame's region once it has been shown
_OVER = 1
_USUAL_DENOMINATOR = 100  # a delay's denominator of 0 stands for this


def composed_frames(contents: bytes, name: object) -> Iterator[tuple[Array, float]]:
    """Yields each whole frame as RGBA, with its milliseconds."""
    chunks = list(png.chunks_of(contents))
    header, palette = chunks[0][1], [chunk for chunk in chunks if chunk[0] in (b"PLTE", b"tRNS")]
    full_width, full_height = struct.unpack_from(">II", header)
    canvas = np.zeros((full_height, full_width, 4), np.uint16 if png.is_deep(contents) else np.uint8)
    for control, data in _frames(chunks):
        width, height, left, top, ticks, per_second, disposal, blend = struct.unpack(">4x4I2H2B", control)
        if not (0 < width <= full_width - left and 0 < height <= full_height - top):
            raise ValueError("a frame lies outside the picture")
        still = png.file_of([(b"IHDR", control[4:12] + header[8:]), *palette, *data])
        patch, region = _as_rgba(still, name), np.s_[top : top + height, left : left + width]
        frame = canvas.copy()
        frame[region] = _over(patch, canvas[region]) if blend == _OVER else patch
        yield frame, 1000 * ticks / (per_second or _USUAL_DENOMINATOR)
        if disposal != _RESTORE:
            canvas[region] = 0 if disposal == _CLEAR else frame[region]


def _frames(chunks: list[png.Chunk]) -> list[tuple[bytes, list[png.Chunk]]]:
    """Gives each frame's control data and pixel chunks. Pixels before the first frame are a still."""
    frames: list[tuple[bytes, list[png.Chunk]]] = []
    for kind, data in chunks:
        if kind == b"fcTL":
            frames.append((data, []))
        elif kind in (b"IDAT", b"fdAT") and frames:
            frames[-1][1].append((b"IDAT", data if kind == b"IDAT" else data[4:]))
    (count,) = struct.unpack_from(">I", dict(chunks)[b"acTL"])
    if len(frames) != count:
        raise ValueError(f"it announces {count} frames, and has {len(frames)}")
    return frames


def _as_rgba(still: bytes, name: object) -> Array:
    if not png.is_deep(still):
        return np.asarray(as_shown(Image.open(io.BytesIO(still)), name).convert("RGBA"))
    pixels = png.decode_deep(still)
    if pixels.shape[2] in (1, 3):
        pixels = np.dstack([pixels, np.full_like(pixels[..., 0], 0xFFFF)])
    return pixels if pixels.shape[2] == 4 else pixels[..., [0, 0, 0, 1]]


def _over(upper: Array, lower: Array) -> Array:
    """Porter and Duff's "over", for colours that are not multiplied by their alpha."""
    opaque = np.iinfo(upper.dtype).max
    result = np.where(upper[..., 3:] == 0, lower, upper)
    is_mixed = (upper[..., 3] > 0) & (upper[..., 3] < opaque)
    above, below = upper[is_mixed].astype(np.float64), lower[is_mixed]
    share = below[:, 3:] * (1 - above[:, 3:] / opaque)
    alpha = above[:, 3:] + share
    colours = (above[:, :3] * above[:, 3:] + below[:, :3] * share) / alpha
    result[is_mixed] = np.hstack([colours, alpha]).round()
    return result
