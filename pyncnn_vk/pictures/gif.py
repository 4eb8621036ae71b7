"""Composes the frames of an animated GIF, and reads and writes the shape of a GIF's pixels.

Pillow loses transparency that begins after the first frame, and enlarges the picture midway for a frame that
juts out of it.
"""

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..ir import Array
from .images import check_pixel_count

TICK = 10  # milliseconds
KEEP, WIPE, RESTORE = 1, 2, 3  # what becomes of a frame's region once it has been shown
_FLAGS, _BACKGROUND, _ASPECT, _HEADER_BYTES = 10, 11, 12, 13  # offsets in the file
_ASPECT_BIAS, _ASPECT_UNIT = 15, 64  # a pixel's width is (byte + 15) / 64 of its height


class _Frame(NamedTuple):
    left: int
    top: int
    size: tuple[int, int]
    disposal: int
    ticks: int
    has_clear_colour: bool
    still: bytes  # a GIF of this frame alone


def composed_frames(contents: bytes, size: tuple[int, int], name: object) -> Iterator[tuple[Array, float]]:
    """Each whole frame as RGBA, with its milliseconds. What lies beyond (width, height) is cut off."""
    frames = list(_frames(contents))
    # The background colour shows only in a GIF without transparency. In any other, viewers leave it clear.
    palette = contents[_HEADER_BYTES : _HEADER_BYTES + _table_bytes(contents[_FLAGS])]
    colour = palette[3 * contents[_BACKGROUND] :][:3]
    is_opaque = len(colour) == 3 and not any(frame.has_clear_colour for frame in frames)
    background = np.array([*colour, 255] if is_opaque else [0] * 4, np.uint8)
    canvas = np.tile(background, (size[1], size[0], 1))
    for frame in frames:
        check_pixel_count(name, *frame.size)
        region = np.s_[frame.top : frame.top + frame.size[1], frame.left : frame.left + frame.size[0]]
        shown = canvas.copy()
        if shown[region].size:
            height, width, _ = shown[region].shape
            patch = np.asarray(Image.open(io.BytesIO(frame.still)).convert("RGBA"))[:height, :width]
            # A pixel is copied as one item, which is several times as fast as channel by channel.
            np.copyto(shown[region].view(np.uint32), patch.view(np.uint32), where=patch[..., 3:] > 0)
        yield shown, frame.ticks * TICK
        if frame.disposal != RESTORE:
            canvas[region] = background if frame.disposal == WIPE else shown[region]


def _frames(contents: bytes) -> Iterator[_Frame]:
    start = _HEADER_BYTES + _table_bytes(contents[_FLAGS])
    colours, control = contents[_FLAGS:start], b""
    while start < len(contents) and (kind := contents[start : start + 1]) != b";":
        end = start + 1  # viewers pass over stray bytes between blocks
        if kind == b"!":
            end = _end_of_data(contents, start + 2)
            control = contents[start:end] if contents[start + 1] == 0xF9 else control
        elif kind == b",":
            left, top, width, height, flags = struct.unpack_from("<4HB", contents, start + 1)
            end = _end_of_data(contents, start + 11 + _table_bytes(flags))
            image = contents[start + 5 : end]  # all that follows its position, beginning with its size
            still = b"".join([b"GIF89a", image[:4], colours, control, b",", bytes(4), image, b";"])
            ways, ticks = struct.unpack_from("<BH", control, 3) if control else (0, 0)
            yield _Frame(left, top, (width, height), ways >> 2 & 7, ticks, bool(ways & 1), still)
            control = b""
        start = end


def _table_bytes(flags: int) -> int:
    """The length of the colour table that follows these flags."""
    return 6 << (flags & 7) if flags & 0x80 else 0


def _end_of_data(contents: bytes, start: int) -> int:
    """Data comes in pieces that each begin with their length, and an empty piece ends it."""
    while start < len(contents) and contents[start]:
        start += contents[start] + 1
    return start + 1


def aspect_of(head: bytes) -> tuple[int, int] | None:
    """The pixels across and down in some unit of length, if a GIF that starts so states them."""
    return (_ASPECT_UNIT, head[_ASPECT] + _ASPECT_BIAS) if head[_ASPECT:] and head[_ASPECT] else None


def with_aspect(contents: bytes, aspect: tuple[int, int]) -> bytes:
    stated = min(max(round(_ASPECT_UNIT * aspect[1] / aspect[0]) - _ASPECT_BIAS, 1), 255)
    return b"".join([b"GIF89a", contents[6:_ASPECT], bytes([stated]), contents[_HEADER_BYTES:]])
