"""Copies a track's packets into the result, at times that its container accepts."""

import io
import math
from collections.abc import Iterator
from typing import Any

import av

from .files import fraction
from .timeline import Window
from .tracks import Track

_WITHOUT_BLOCKS = ("ac3", "mp2", "mp3")  # their decoders need no block size from the header
_PRE_ROLL = 0.1  # seconds of sound that a decoder needs to settle
IN_STEP = 0.025  # sound that is off by fewer seconds is taken to be in step


class Copier:
    def __init__(self, output: Any, stream: Any, track: Track, window: Window) -> None:
        self._track, self._window, self._muxer = track, window, output.format.name
        context = stream.codec_context
        if _needs_a_new_header(track, self._muxer, window):
            settings = {"layout": context.layout, "format": context.format, "bit_rate": context.bit_rate or 0}
            self.stream = _stand_in(output, track.codec, context.rate, **settings)
            self.stream.codec_context.extradata = context.extradata
        elif context:
            self.stream = output.add_stream_from_template(stream, opaque=True)
        else:  # PyAV copies no stream that it has no decoder for, but a bitstream filter copies any
            self.stream = _stand_in(output, "libopus" if self._muxer == "webm" else "aac")
            self.stream.time_base = stream.time_base
            av.BitStreamFilterContext("null", stream, self.stream)
        self._tick = 0.0
        self._next = -math.inf  # the earliest time at which the next packet may be decoded

    def packets(self, packet: Any, time: float) -> Iterator[Any]:
        if not self._tick:  # the muxer chooses it when it writes the header
            self._tick = float(fraction(self.stream.time_base))
        unit, tick = float(packet.time_base), self._tick
        duration, kind = max(packet.duration or 0, 0) * unit, self._track.kind
        lead = 0 if None in (packet.pts, packet.dts) or kind != "video" else (packet.pts - packet.dts) * unit
        if self._track.is_cover:
            time = 0
        elif time >= self._window.length or self._is_too_early(packet, time, duration):
            return
        elif kind == "subtitle":
            time, duration = max(time, 0), min(time + duration, self._window.length) - max(time, 0)
        # Packets that have one time, or go back a little, are fitted in, and the later ones keep their times.
        decoded = max(time - lead, self._next)
        is_strict = self._muxer not in ("matroska", "webm")
        self._next = decoded + max(duration / 2 * (kind == "audio"), tick * is_strict)
        packet.time_base, packet.duration = self.stream.time_base, round(duration / tick)
        packet.dts, packet.pts = round(decoded / tick), round(max(time, decoded) / tick)
        yield packet

    def _is_too_early(self, packet: Any, time: float, duration: float) -> bool:
        if self._track.kind == "video":
            return self._next == -math.inf and (time < 0 or not packet.is_keyframe)
        if self._track.kind != "audio":
            return time < 0 and time + duration <= 0
        if self._muxer == "avi":
            return time + duration / 2 < 0
        # Sound from before the start lets the decoder settle. Only MP4 can hide a lot of it.
        if self._muxer in ("mp4", "mov"):
            return self._window.is_part and time + duration < -_PRE_ROLL
        is_cut = self._window.is_part or self._track.skipped > _PRE_ROLL
        return time + duration <= (0 if is_cut else -_PRE_ROLL)

    def finish(self) -> Iterator[Any]:
        yield from ()


def _needs_a_new_header(track: Track, muxer: str, window: Window) -> bool:
    """Whether the source's header has a field that would spoil the copy. PyAV cannot clear such a field."""
    if muxer == "avi":  # the block size from another AVI would give this one a wrong clock
        return track.codec in _WITHOUT_BLOCKS
    # Matroska tells players how much sound to skip at the start. A trimmed MP4 skips seconds, whose packets
    # are not copied, so players would skip the sound that follows them.
    return muxer in ("matroska", "webm") and track.skipped > (IN_STEP if window.is_part else _PRE_ROLL)


def _stand_in(output: Any, codec: str, *arguments: Any, **settings: Any) -> Any:
    """Adds a stream with an encoder's header, but without the encoder."""
    with av.open(io.BytesIO(), "w", format=output.format.name) as scratch:
        return output.add_stream_from_template(scratch.add_stream(codec, *arguments, **settings), opaque=True)
