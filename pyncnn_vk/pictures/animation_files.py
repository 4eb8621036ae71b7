"""Joins still pictures into an animated GIF, WebP, PNG or AVIF.

Pillow's own writers merge frames that repeat, and make a still picture of an animation that only repeats.
"""

import itertools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

import numpy as np
from PIL import GifImagePlugin, Image

from ..ir import Array
from . import avif, gif, png
from .animation import Timing, paletted

Still = Callable[..., bytes]  # makes a file of one picture with the metadata; keywords go to Pillow
_Patch = tuple[int, int, Array]  # its left, its top and its pixels

_MOST_SHORT, _MOST_24_BITS, _MOST_31_BITS = 0xFFFF, 0xFFFFFF, 0x7FFFFFFF
_WEBP_ANIMATED, _WEBP_ALPHA, _WEBP_NO_BLENDING = 0x02, 0x10, b"\x02"
_WEBP_METADATA = {b"ICCP": 0x20, b"EXIF": 0x08, b"XMP ": 0x04}  # each chunk with its flag in the header


def _patches(frames: Sequence[Array]) -> Iterator[_Patch]:
    """Gives the region that each frame changes, which is at least a pixel. WebP takes only even positions."""
    yield 0, 0, frames[0]
    for before, frame in itertools.pairwise(frames):
        changed = (before != frame).any(2)
        rows, columns = (np.flatnonzero(changed.any(axis)).tolist() or [0] for axis in (1, 0))
        top, left = rows[0] // 2 * 2, columns[0] // 2 * 2
        yield left, top, frame[top : rows[-1] + 1, left : columns[-1] + 1]


def _ticks(timing: Timing, milliseconds: int, most: int) -> list[int]:
    """Frames end at the nearest tick, so that rounding does not add up."""
    ends = np.rint(np.cumsum([0, *timing.milliseconds]) / milliseconds)
    return [min(int(ticks), most) for ticks in np.diff(ends)]


def _gif(frames: Sequence[Array], timing: Timing, _still: Still) -> bytes:
    height, width, channels = frames[0].shape
    parts = [b"GIF89a", struct.pack("<HHBBB", width, height, 0xF0, 0, 0), bytes(6)]  # two unused colours
    if timing.plays != 1:  # a GIF counts the repeats
        parts += [
            b"!\xff\x0bNETSCAPE2.0",
            struct.pack("<BBHB", 3, 1, min(max(timing.plays - 1, 0), _MOST_SHORT), 0),
        ]
    # With transparency a frame is whole and is wiped, or it would show through the clear parts of the next.
    patches = ((0, 0, frame) for frame in frames) if channels == 4 else _patches(frames)
    for (left, top, pixels), ticks in zip(patches, _ticks(timing, gif.TICK, _MOST_SHORT), strict=True):
        image = paletted(Image.fromarray(pixels))
        options = {"duration": ticks * gif.TICK, "disposal": gif.WIPE if channels == 4 else gif.KEEP}
        if channels == 4:
            options["transparency"] = image.info["transparency"]
        parts += GifImagePlugin.getdata(image, (left, top), include_color_table=True, **options)
    return b"".join([*parts, b";"])


def _png(frames: Sequence[Array], timing: Timing, still: Still) -> bytes:
    chunks: list[png.Chunk] = []
    numbers = itertools.count()
    for (left, top, pixels), milliseconds in zip(_patches(frames), timing.milliseconds, strict=True):
        own, is_first = list(png.chunks_of(still(pixels))), not chunks
        if is_first:
            chunks += itertools.takewhile(lambda chunk: chunk[0] != b"IDAT", own)
            chunks.append((b"acTL", struct.pack(">II", len(frames), min(timing.plays, _MOST_31_BITS))))
        seconds = Fraction(min(milliseconds / 1000, _MOST_SHORT))
        delay = seconds.limit_denominator(_MOST_SHORT // max(math.ceil(seconds), 1)).as_integer_ratio()
        control = struct.pack(">5I2H2B", next(numbers), *pixels.shape[1::-1], left, top, *delay, 0, 0)
        chunks.append((b"fcTL", control))
        data = b"".join(body for kind, body in own if kind == b"IDAT")
        chunks.append((b"IDAT", data) if is_first else (b"fdAT", struct.pack(">I", next(numbers)) + data))
    return png.file_of(chunks)


def _avif(frames: Sequence[Array], timing: Timing, still: Still) -> bytes:
    """AV1 predicts a frame from the others, so Pillow gets them all at once."""
    others = [Image.fromarray(frame) for frame in frames[1:]]
    durations = [max(ticks, 1) for ticks in _ticks(timing, 1, _MOST_31_BITS)]
    endless = still(frames[0], save_all=True, append_images=others, duration=durations)
    return avif.with_plays(endless, timing.plays)


def _webp(frames: Sequence[Array], timing: Timing, still: Still) -> bytes:
    height, width, channels = frames[0].shape
    parts = [_riff(b"ANIM", struct.pack("<IH", 0, min(timing.plays, _MOST_SHORT)))]
    for (left, top, pixels), ticks in zip(_patches(frames), _ticks(timing, 1, _MOST_24_BITS), strict=True):
        chunks = dict(_webp_chunks(still(pixels)))
        place = _24_bits(left // 2, top // 2, pixels.shape[1] - 1, pixels.shape[0] - 1, ticks)
        data = [chunks[kind] for kind in (b"ALPH", b"VP8 ", b"VP8L") if kind in chunks]
        parts.append(_riff(b"ANMF", place, _WEBP_NO_BLENDING, *data))
    flags = _WEBP_ANIMATED + _WEBP_ALPHA * (channels == 4)
    flags += sum(flag for kind, flag in _WEBP_METADATA.items() if kind in chunks)
    head = _riff(b"VP8X", struct.pack("<I", flags), _24_bits(width - 1, height - 1))
    profile, *others = (chunks.get(kind, b"") for kind in _WEBP_METADATA)
    return _riff(b"RIFF", b"WEBP", head, profile, *parts, *others)


def _webp_chunks(webp: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Gives each chunk's type, and the chunk with its header and padding."""
    start = 12
    while start < len(webp):
        kind, length = struct.unpack_from("<4sI", webp, start)
        end = start + 8 + length + length % 2
        yield kind, webp[start:end]
        start = end


def _riff(kind: bytes, *parts: bytes) -> bytes:
    """Builds a chunk. Its data always has an even length here, and so needs no padding."""
    return b"".join([kind, struct.pack("<I", sum(map(len, parts))), *parts])


def _24_bits(*numbers: int) -> bytes:
    return b"".join(number.to_bytes(3, "little") for number in numbers)


WRITERS = {"GIF": _gif, "PNG": _png, "WEBP": _webp, "AVIF": _avif}  # each takes RGB or RGBA
