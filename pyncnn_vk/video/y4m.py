"""Pipes of YUV4MPEG2, which ffmpeg, VapourSynth and mpv speak: a line of text, and then raw frames."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from typing import IO, Any

import av
import numpy as np

from ..errors import InputError, warn
from ..overlap import in_order
from .encoders import nearest_formats, stored_as
from .files import fraction, packets_of
from .looks import FULL, Look, planes_of, siting_of
from .reading import Timed
from .rendering import Order
from .sampling import Tags, decode

# The header's name for each pixel format.
_NAMES = {f"yuv{x}p": x for x in ("420", "411", "422", "444")} | {"gray": "mono", "yuva444p": "444alpha"}
_NAMES |= {f"yuv{x}p{bits}le": f"{x}p{bits}" for x in ("420", "422", "444") for bits in (10, 12, 16)}
_SITINGS = {"left": "420mpeg2", "center": "420jpeg", "topleft": "420paldv"}  # only 8-bit 4:2:0 can state one
_FRAMES_AHEAD = 2  # this many frames may wait for the program at the other end


class PipeReader:
    """Reads Y4M. It decodes the first frame at once, as that tells the format of all."""

    def __init__(self, pipe: IO[bytes]) -> None:
        try:
            self._container = av.open(pipe, "r", format="yuv4mpegpipe")
            stream = self._container.streams.video[0]
            self._decoded = (
                frame
                for _, packet in packets_of(self._container)
                for frame in decode(stream.codec_context, packet) or []
            )
            self._first = next(self._decoded)
        except (av.FFmpegError, StopIteration):
            raise InputError(
                "standard input holds no Y4M video; ffmpeg writes one with `-f yuv4mpegpipe -`"
            ) from None
        self.rate, self.tags = 1 / fraction(stream.time_base), Tags()
        self.look = Look.of(
            self._first, siting_of(self._first), fraction(stream.sample_aspect_ratio) or Fraction(1)
        )
        self.tags.note(self._first)

    def frames(self) -> Iterator[Timed]:
        with self._container:
            yield Timed(self._first, self.look, Fraction(0), 1 / self.rate)
            for number, frame in enumerate(self._decoded, 1):
                yield Timed(frame, self.look, number / self.rate, 1 / self.rate)


def look_for_a_pipe(looks: Sequence[Look], tags: Tags, result: Look) -> Look:
    formats = [av.VideoFormat(name) for name in _NAMES]
    look = stored_as(
        nearest_formats(formats, looks, tags.is_transparent, is_lossless=False)[0], looks, result
    )
    can_say = look.pixel_format == "yuv420p" and look.true_siting in _SITINGS
    return replace(look, siting=look.true_siting if can_say else "left")


def write_pipe(
    frames: Iterable[tuple[Order, Any]],
    look: Look,
    start: Fraction,
    rate: Fraction,
    pipe: IO[bytes],
    count_frame: Callable[[], None],
) -> None:
    """Y4M has no timestamps. Frames are repeated or dropped, so that they stay in step with the sound."""
    colours = _SITINGS[look.siting] if look.pixel_format == "yuv420p" else _NAMES[look.pixel_format]
    pipe.write(
        f"YUV4MPEG2 W{look.size[0]} H{look.size[1]} F{rate.numerator}:{rate.denominator} Ip "
        f"A{look.aspect.numerator}:{look.aspect.denominator} C{colours} "
        f"XCOLORRANGE={'FULL' if look.range == FULL else 'LIMITED'}\n".encode()
    )
    written = dropped = 0
    last: Any = None

    def put(frame: Any) -> None:
        nonlocal written
        pipe.write(b"FRAME\n")
        for plane in planes_of(frame):
            pipe.write(np.ascontiguousarray(plane).data)
        written += 1

    def write(item: tuple[Order, Any]) -> None:
        nonlocal last, dropped
        order, frame = item
        place = round((order.step.time - start) * rate)
        while written < place:
            put(last or frame)
        if written > place + 1:
            dropped += 1
        else:
            put(frame)
        last = frame

    with closing(in_order(write, frames, 1, _FRAMES_AHEAD)) as results:
        for _ in results:
            count_frame()
    pipe.flush()
    if dropped:
        warn(f"Y4M has an even rate, so {dropped} frames that came too soon were dropped; a .mkv keeps them")
