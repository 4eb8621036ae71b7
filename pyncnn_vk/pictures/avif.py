"""What Pillow does not tell of an AVIF: its depth, its colour space, and how often it plays.

A track repeats if its edit list says so, and then does so until the duration in its header has passed.
"""

import struct
from collections.abc import Iterator

from ..integers import ceil_div

_REPEATS = 1  # the flag of an edit list
_MOST_PLAYS = 0xFFFF  # FFmpeg writes a huge duration to mean for ever
_PROPERTIES = b"meta", b"iprp", b"ipco"
_DEEP, _TWELVE_BITS = 0x40, 0x20  # flags in the third byte of AV1's configuration


def _boxes(contents: bytes, path: tuple[bytes, ...], start: int = 0, end: int | None = None) -> Iterator[int]:
    """The offset of the data of each box that lies on this path of box types."""
    end = len(contents) if end is None else end
    while start + 8 <= end:
        size, kind = struct.unpack_from(">I4s", contents, start)
        data = start + 8
        if size == 1:  # a 64-bit size follows
            (size,), data = struct.unpack_from(">Q", contents, data), data + 8
        data += 4 * (kind == b"meta")  # its version and flags precede its boxes
        stop = start + max(size, 8) if size else end
        if kind == path[0]:
            yield from _boxes(contents, path[1:], data, stop) if path[1:] else [data]
        start = stop


def bits_of(contents: bytes) -> int:
    for box in _boxes(contents, (*_PROPERTIES, b"av1C")):
        return 12 if contents[box + 2] & _TWELVE_BITS else 10 if contents[box + 2] & _DEEP else 8
    return 8


def colour_space_of(contents: bytes) -> tuple[int, int] | None:
    """The numbers that ITU-T H.273 gives its primaries and its transfer function, if it states them."""
    for box in _boxes(contents, (*_PROPERTIES, b"colr")):
        kind, primaries, transfer = struct.unpack_from(">4sHH", contents, box)
        if kind == b"nclx":
            return primaries, transfer
    return None


def _duration_field(contents: bytes, box: int, offsets: tuple[int, int]) -> slice:
    """A box of version 1 has fields of 8 bytes, and one of version 0 has fields of 4."""
    is_wide = contents[box] == 1
    return slice(box + offsets[is_wide], box + offsets[is_wide] + (8 if is_wide else 4))


def _tracks(contents: bytes) -> Iterator[tuple[int, int, slice]]:
    """For each track, the offset of its repeat flag, the duration of one play, and the total's field."""
    headers = _boxes(contents, (b"moov", b"trak", b"tkhd"))
    for header, edits in zip(headers, _boxes(contents, (b"moov", b"trak", b"edts", b"elst")), strict=False):
        once = int.from_bytes(contents[_duration_field(contents, edits, (8, 8))], "big")
        yield edits + 3, once, _duration_field(contents, header, (20, 28))


def plays_of(contents: bytes) -> int:
    """Returns how often the animation plays. 0 means for ever, as for a file that does not say."""
    for flag, once, total in _tracks(contents):
        if not contents[flag] & _REPEATS:
            return 1
        if once and set(contents[total]) != {0xFF}:
            plays = ceil_div(int.from_bytes(contents[total], "big"), once)
            return plays if plays <= _MOST_PLAYS else 0
    return 0


def with_plays(endless: bytes, plays: int) -> bytes:
    """Sets the count of plays in a file that Pillow wrote, which would play for ever."""
    if not plays:
        return endless
    result, totals = bytearray(endless), []
    for flag, once, total in _tracks(endless):
        result[flag] = _REPEATS * (plays > 1)
        totals.append((total, once))
    totals += [
        (_duration_field(endless, box, (16, 24)), totals[0][1])
        for box in _boxes(endless, (b"moov", b"mvhd"))
        if totals
    ]
    for total, once in totals:
        result[total] = (once * plays).to_bytes(total.stop - total.start, "big")
    return bytes(result)
