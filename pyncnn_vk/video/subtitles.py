"""Converts subtitles of text, and closed captions, to the kind that a container holds."""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import av

from .tracks import Track

TEXT_CODECS = {"matroska": "ass", "webm": "webvtt", "mp4": "mov_text", "mov": "mov_text"}
_TEXT = ("ass", "ssa", "subrip", "mov_text", "webvtt", "text", "microdvd", "sami", "subviewer")
_MILLISECOND = Fraction(1, 1000)
_MOST_TEXT_BYTES = 0xFFFF  # a sample gives its text's length in two bytes
_CLEAR_SCREEN = "fc942c"  # EIA-608's command, which ends a last caption


def is_text(track: Track) -> bool:
    """mkvmerge gives WebVTT a label that FFmpeg does not know, but its packets are plain lines."""
    return track.codec in _TEXT if track.codec else track.kind == "subtitle" and track.is_text


class _Line(NamedTuple):
    start: int  # in milliseconds, like the end
    end: int
    sample: bytes  # as MP4 stores it


class _Overlaps:
    """MP4 shows one sample of text at a time, so the lines that show together are joined into one."""

    def __init__(self) -> None:
        self._showing: list[_Line] = []
        self._time = 0

    def add(self, line: _Line) -> Iterator[_Line]:
        """Takes the next line, and gives the samples that end before it starts."""
        yield from self.until(line.start)
        self._time = max(self._time, line.start)
        self._showing += [line] * (line.end > self._time)

    def until(self, time: float) -> Iterator[_Line]:
        """Gives the samples that end by that time."""
        while self._showing and self._time < time:
            end = int(min(time, *(line.end for line in self._showing)))
            yield _Line(self._time, end, _joined([line.sample for line in self._showing]))
            self._time, self._showing = end, [line for line in self._showing if line.end > end]


def _joined(samples: list[bytes]) -> bytes:
    """Makes one sample of several, without their styles. A sample is a length, a text, and then styles."""
    if len(samples) == 1:
        return samples[0]
    texts = dict.fromkeys(x[2 : 2 + int.from_bytes(x[:2], "big")] for x in samples)
    text = b"\n".join(filter(None, texts))[:_MOST_TEXT_BYTES].decode(errors="ignore").encode()
    return len(text).to_bytes(2, "big") + text


class TextEncoder:
    def __init__(self, output: Any, decoder: Any, codec: str, length: float) -> None:
        self._decoder = decoder or av.CodecContext.create("webvtt", "r")
        self._decoder.open(strict=False)  # opening it makes the header
        self._length, self._last = length, -1
        self.stream = output.add_stream(codec, time_base=_MILLISECOND)
        self.stream.codec_context.subtitle_header = self._decoder.subtitle_header
        self._overlaps = _Overlaps() if codec == "mov_text" else None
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
            first, last = round(1000 * start), round(1000 * min(end, self._length))
            if self._overlaps:
                line = _Line(first, max(last, first + 1), bytes(packet))
                yield from self._packets_of(self._overlaps.add(line))
            else:
                yield self._stamped(packet, first, last)

    def finish(self) -> Iterator[Any]:
        if self._overlaps:
            yield from self._packets_of(self._overlaps.until(math.inf))

    def _packets_of(self, lines: Iterable[_Line]) -> Iterator[Any]:
        return (self._stamped(av.Packet(line.sample), line.start, line.end) for line in lines)

    def _stamped(self, packet: Any, start: int, end: int) -> Any:
        self._last = max(start, self._last + 1)
        packet.time_base, packet.pts, packet.dts = _MILLISECOND, self._last, self._last
        packet.duration = max(end - self._last, 1)
        return packet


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
