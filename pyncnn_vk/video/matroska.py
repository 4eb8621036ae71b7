"""States the pixel aspect in a finished Matroska or WebM file, as PyAV cannot tell the muxer of it.

Only H.264, HEVC and a few older codecs carry it themselves. The elements are those of RFC 9559.
"""

import io
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import IO

from ..pictures.resize import Size

_SEGMENT, _TRACKS, _VIDEO = b"\x18\x53\x80\x67", b"\x16\x54\xae\x6b", b"\xe0"
_DISPLAY_WIDTH, _DISPLAY_HEIGHT, _DISPLAY_UNIT = b"\x54\xb0", b"\x54\xba", b"\x54\xb2"
_NAME, _VOID, _CHECKSUM = b"\x53\x6e", b"\xec", b"\xbf"
_LARGEST_SIDE = 0xFFFF  # in two bytes
_ROOM = " " * 16


def make_room_for_aspect(tags: dict[str, str]) -> None:
    """Nothing after the tracks may move later, so the first one's name is padded for the time being."""
    tags["title"] = tags.get("title", "") + _ROOM


def state_pixel_aspect(path: Path, size: Size, aspect: Fraction) -> None:
    """Of the first track, in the room that was made for it."""
    with path.open("r+b") as file:
        kind, length = _header(file)
        while kind != _TRACKS:
            file.seek(0 if kind == _SEGMENT else length, io.SEEK_CUR)
            kind, length = _header(file)
        (track, fields), *others = _children(file.read(length))
        fields = b"".join(_restated(kind, body, size, aspect) for kind, body in _children(fields))
        rest = b"".join(_element(*other) for other in others)
        spare = length - len(_element(track, fields) + rest)
        if spare >= 0:  # a void has at least two bytes, so a single one goes into the track's length
            void = _void(spare) if spare > 1 else b""
            file.seek(-length, io.SEEK_CUR)
            file.write(_element(track, fields, 0 if void else spare) + rest + void)


def _restated(kind: bytes, body: bytes, size: Size, aspect: Fraction) -> bytes:
    if kind == _NAME:
        name = body.removesuffix(_ROOM.encode())
        return _element(kind, name) if name else b""
    return _element(kind, _with_display_size(body, size, aspect) if kind == _VIDEO else body)


def _with_display_size(video: bytes, size: Size, aspect: Fraction) -> bytes:
    """A size of exactly the right shape, about as high as the picture."""
    shape = (aspect * size[0] / size[1]).limit_denominator(size[1])
    times = max(min(round(size[1] / shape.denominator), _LARGEST_SIDE // shape.numerator), 1)
    sides = {_DISPLAY_WIDTH: shape.numerator * times, _DISPLAY_HEIGHT: shape.denominator * times}
    fields = {kind: body for kind, body in _children(video) if kind != _DISPLAY_UNIT}  # the default is pixels
    fields |= {kind: side.to_bytes((side.bit_length() + 7) // 8, "big") for kind, side in sides.items()}
    return b"".join(_element(*field) for field in fields.items())


def _header(file: IO[bytes]) -> tuple[bytes, int]:
    """An element's ID and length. The leading zeros of each say how many more bytes it has."""
    kind, length = ((first := file.read(1)) + file.read(8 - first[0].bit_length()) for _ in range(2))
    return kind, int.from_bytes(length, "big") - (1 << 7 * len(length))


def _children(body: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Without padding and the optional checksum."""
    file = io.BytesIO(body)
    while file.tell() < len(body):
        kind, length = _header(file)
        child = file.read(length)
        if kind not in (_VOID, _CHECKSUM):
            yield kind, child


def _void(length: int) -> bytes:
    width = min(length - 1, 8)
    return _VOID + (length - 1 - width + (1 << 7 * width)).to_bytes(width, "big") + bytes(length - 1 - width)


def _element(kind: bytes, body: bytes, padding: int = 0) -> bytes:
    width = ((len(body) + 1).bit_length() + 6) // 7 + padding  # of the length, which may not be all ones
    return kind + (len(body) + (1 << 7 * width)).to_bytes(width, "big") + body
