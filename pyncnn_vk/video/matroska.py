"""States the pixel aspect and HDR's metadata in a finished Matroska or WebM file.

PyAV cannot tell the muxer of them, and only some codecs carry them themselves.
The elements are those of RFC 9559.
"""

import io
import struct
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import IO

from ..pictures.resize import Size
from .hdr import Hdr

_SEGMENT, _TRACKS, _VIDEO = b"\x18\x53\x80\x67", b"\x16\x54\xae\x6b", b"\xe0"
_DISPLAY_WIDTH, _DISPLAY_HEIGHT, _DISPLAY_UNIT = b"\x54\xb0", b"\x54\xba", b"\x54\xb2"
_COLOUR, _MASTERING, _LIGHT = b"\x55\xb0", b"\x55\xd0", (b"\x55\xbc", b"\x55\xbd")
_NAME, _VOID, _CHECKSUM, _STEREO_MODE = b"\x53\x6e", b"\xec", b"\xbf", b"\x53\xb8"
# The display size of a stereo video is that of one view. These modes have two, across or down.
_VIEWS = {**dict.fromkeys((1, 8, 9, 11), Fraction(2)), **dict.fromkeys((2, 3, 6, 7), Fraction(1, 2))}
_ROOM = " " * 192  # more than all that is added, so that some is always left for a void


def make_room(tags: dict[str, str]) -> None:
    """Nothing after the tracks may move later, so the first one's name is padded for the time being."""
    tags["title"] = tags.get("title", "") + _ROOM


def state(path: Path, size: Size, aspect: Fraction, hdr: Hdr) -> None:
    """Rewrites the first track's header in the room that was made for it."""

    def restated(kind: bytes, body: bytes) -> bytes:
        if kind == _NAME:
            name = body.removesuffix(_ROOM.encode())
            return _element(kind, name) if name else b""
        if kind == _VIDEO:
            fields = dict(_children(body))
            fields = _with_hdr(_with_aspect(fields, size, aspect) if aspect != 1 else fields, hdr)
            body = _joined(fields)
        return _element(kind, body)

    with path.open("r+b") as file:
        kind, length = _header(file)
        while kind != _TRACKS:
            file.seek(0 if kind == _SEGMENT else length, io.SEEK_CUR)
            kind, length = _header(file)
        (track, fields), *others = _children(file.read(length))
        fields = b"".join(restated(*field) for field in _children(fields))
        tracks = b"".join(_element(*each) for each in [(track, fields), *others])
        file.seek(-length, io.SEEK_CUR)
        file.write(tracks + _void(length - len(tracks)))


def _with_aspect(video: dict[bytes, bytes], size: Size, aspect: Fraction) -> dict[bytes, bytes]:
    """Gives a display size of exactly the right shape, about as high as the picture."""
    views = _VIEWS.get(int.from_bytes(video.get(_STEREO_MODE, b""), "big"), 1)
    shape = (aspect * size[0] / size[1] / views).limit_denominator(10_000)
    times = max(round(size[1] / shape.denominator), 1)
    video = {kind: body for kind, body in video.items() if kind != _DISPLAY_UNIT}  # the default is pixels
    sides = {_DISPLAY_WIDTH: shape.numerator * times, _DISPLAY_HEIGHT: shape.denominator * times}
    return video | {kind: side.to_bytes(4, "big") for kind, side in sides.items()}


def _with_hdr(video: dict[bytes, bytes], hdr: Hdr) -> dict[bytes, bytes]:
    colour = dict(_children(video.get(_COLOUR, b"")))
    colour |= {kind: level.to_bytes(4, "big") for kind, level in zip(_LIGHT, hdr.light, strict=False)}
    if hdr.display:  # its ten numbers have the IDs that follow its own
        numbers = {bytes([0x55, 0xD1 + n]): struct.pack(">d", x) for n, x in enumerate(hdr.display)}
        colour[_MASTERING] = _joined(numbers)
    return video | {_COLOUR: _joined(colour)} if hdr else video


def _joined(elements: dict[bytes, bytes]) -> bytes:
    return b"".join(_element(*each) for each in elements.items())


def _header(file: IO[bytes]) -> tuple[bytes, int]:
    """Reads an element's ID and length. The leading zeros of each say how many more bytes it has."""
    kind, length = ((first := file.read(1)) + file.read(8 - first[0].bit_length()) for _ in range(2))
    return kind, int.from_bytes(length, "big") - (1 << 7 * len(length))


def _children(body: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Gives an element's children, without padding and the optional checksum."""
    file = io.BytesIO(body)
    while file.tell() < len(body):
        kind, length = _header(file)
        child = file.read(length)
        if kind not in (_VOID, _CHECKSUM):
            yield kind, child


def _void(length: int) -> bytes:
    width = min(length - 1, 8)
    return _VOID + (length - 1 - width + (1 << 7 * width)).to_bytes(width, "big") + bytes(length - 1 - width)


def _element(kind: bytes, body: bytes) -> bytes:
    width = ((len(body) + 1).bit_length() + 6) // 7  # the length may not be all ones
    return kind + (len(body) + (1 << 7 * width)).to_bytes(width, "big") + body
