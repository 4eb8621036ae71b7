"""Converts subtitles of text, and closed captions, to the kind that a container holds."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av

from .tracks import Track

TEXT_CODECS = {"matroska": "ass", "webm": "webvtt", "mp4": "mov_text", "mov": "mov_text"}
_TEXT = ("ass", "ssa", "subrip", "mov_text", "webvtt", "text", "microdvd", "sami", "subviewer")
_MILLISECOND = Fraction(1, 1000)
_CLEAR_SCREEN = "fc942c"  # EIA-608's command, which ends a last caption


def is_text(track: Track) -> bool:
    """mkvmerge gives WebVTT a label that FFmpeg does not know, but its packets are plain lines."""
    return track.codec in _TEXT if track.codec else track.kind == "subtitle" and track.is_text


class TextEncoder:
    def __init__(self, output: Any, decoder: Any, codec: str, length: float) -> None:
        self._decoder = decoder or av.CodecContext.create("webvtt", "r")
        self._decoder.open(strict=False)  # opening it makes the header
        self._length, self._last = length, -1
        self.stream = output.add_stream(codec, time_base=_MILLISECOND)
        self.stream.codec_context.subtitle_header = self._decoder.subtitle_header
        self.lost = 0  # lines that could not be decoded

    def packets(self, packet: Any, time: float) -> Iterator[Any]:
        try:
            lines = self._decoder.decode2(packet)
        except av.FFmpegError:
            lines, self.lost = None, self.lost + 1
        yield from self.encoded(lines, time, time + float((packet.duration or 0) * packet.time_base))

    def encoded(self, lines: Any, start: float, end: float) -> Iterator[Any]:
        if lines and end >= 0 and start < self._length:
            packet = self.stream.codec_context.encode_subtitle(lines)
            self._last = max(round(1000 * start), self._last + 1)
            packet.time_base, packet.pts, packet.dts = _MILLISECOND, self._last, self._last
            packet.duration = max(round(1000 * min(end, self._length)) - self._last, 1)
            yield packet

    def finish(self) -> Iterator[Any]:
        yield from ()


def caption_decoder() -> Any:
    decoder = av.CodecContext.create("cc_dec", "r")
    decoder.options = {"pkt_timebase": str(_MILLISECOND)}
    return decoder


def caption_lines(
    decoder: Any, captions: Iterable[tuple[float, str]], length: float
) -> Iterator[tuple[Any, float, float]]:
    """Gives each caption with its start and its end. The decoder gives one out when it leaves the screen."""
    for time, data in itertools.chain(captions, [(length, _CLEAR_SCREEN)]):
        packet = av.Packet(len(data) // 2)
        packet.update(bytes.fromhex(data))
        packet.pts = round(1000 * time)
        with suppress(av.FFmpegError):
            if lines := decoder.decode2(packet):
                start = lines.pts / av.time_base
                yield lines, start, start + lines.end_display_time / 1000
