"""All of a video file but its moving picture: sound, subtitles, fonts, covers, chapters and tags."""

import io
import re
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

import av

from ..errors import warn

Recoder = Callable[[Any], Iterable[Any]]  # from a packet that was read to those to write
_Adder = Callable[[Any, Any, str], tuple[Any, Recoder]]  # adds to an output a stream like one, in a codec

# For a track that the container cannot hold as it is: the first of these that it can.
_SOUND_CODECS = ("aac", "libopus")
_SUBTITLE_CODECS = ("mov_text", "ass", "webvtt")
_TEXT_SUBTITLES = ("ass", "ssa", "srt", "subrip", "mov_text", "webvtt", "text")
_BROADCAST_SOUND = ("aac", "aac_latm", "ac3", "eac3", "dts", "mp2", "mp3", "opus", "truehd")
_BITS_A_CHANNEL = 96_000
_PRE_ROLL = Fraction(1, 10)  # seconds of sound that a decoder needs to settle
# Tags that describe the old encoding or container.
_STALE = re.compile(
    r"(encoder|alpha_mode|duration|bps|number_of_\w+|_statistics_\w+|\w+_brands?|minor_version)(-\w+)?", re.I
)


def lasting_tags(tags: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if not _STALE.fullmatch(key)}


class Tracks:
    """Reads the file by itself, so that no packet waits in memory for the frames around it."""

    def __init__(self, source: Any, video_index: int, output: Any, name: object) -> None:
        self._output, self._name = output, name
        self._routes: dict[int, tuple[Any, Recoder]] = {}
        output.metadata.update(lasting_tags(source.metadata))
        output.set_chapters(source.chapters())
        for stream in source.streams:
            if stream.index != video_index:
                self._add(stream)
        streams = [source.streams[index] for index in self._routes]
        self._packets = source.demux(streams) if streams else iter(())
        self._next: Any = None

    def _add(self, stream: Any) -> None:
        if stream.type == "data" and stream.name == "bin_data":
            return  # MP4's chapters, which the muxer makes again
        what = f"{stream.type} track {stream.index} ({stream.name or 'of an unknown kind'})"
        ways: list[tuple[_Adder, str]] = [(_copy, "")]
        if stream.codec_context and stream.type == "audio":
            ways += [(_recode_sound, codec) for codec in _SOUND_CODECS]
        elif stream.codec_context and stream.name in _TEXT_SUBTITLES:
            ways += [(_recode_subtitles, codec) for codec in _SUBTITLE_CODECS]
        for add, codec in ways:
            if self._holds(stream, add, codec):
                added, recode = add(self._output, stream, codec)
                added.metadata.update(lasting_tags(stream.metadata))
                added.disposition = stream.disposition
                if stream.type != "attachment":
                    self._routes[stream.index] = added, recode
                if codec:
                    warn(f"{self._name} cannot hold {what} as it is, so it was converted to {codec}")
                return
        warn(f"{self._name} cannot hold {what}, which is left out")

    def _holds(self, stream: Any, add: _Adder, codec: str) -> bool:
        """Only writing a header tells. Those that take anything would store it where no player finds it."""
        muxer = self._output.format.name
        if stream.type == "attachment":
            return bool(muxer == "matroska")
        if stream.type == "data" or (stream.type == "video" and muxer not in ("mp4", "matroska")):
            return False
        if muxer in ("mpegts", "avi") and stream.type == "subtitle":
            return muxer == "mpegts" and stream.name in ("dvbsub", "dvb_teletext")
        if muxer == "mpegts" and (codec or stream.codec_context.codec.canonical_name) not in _BROADCAST_SOUND:
            return False
        try:
            with av.open(io.BytesIO(), "w", format=muxer) as trial:
                add(trial, stream, codec)
                trial.start_encoding()
        except (av.FFmpegError, ValueError):
            return False
        return True

    def copy_until(self, seconds: Fraction | float) -> None:
        while (packet := self._next or next(self._packets, None)) is not None:
            self._next = None
            if packet.size and packet.dts is not None and packet.dts * packet.time_base > seconds:
                self._next = packet
                return
            if self._is_cut_off(packet):
                continue
            stream, recode = self._routes[packet.stream.index]
            for made in recode(packet):
                made.stream = stream
                self._output.mux(made)

    def _is_cut_off(self, packet: Any) -> bool:
        """A trimmed MP4 keeps sound from before its start, which other containers would play."""
        if not packet.is_discard or self._output.format.name in ("mp4", "mov"):
            return False
        return bool((packet.pts + packet.duration) * packet.time_base < -_PRE_ROLL)


def _copy(output: Any, stream: Any, _codec: str) -> tuple[Any, Recoder]:
    # The demuxer ends each stream with an empty packet.
    return output.add_stream_from_template(
        stream, opaque=True
    ), lambda packet: [packet] if packet.size else []


def _recode_sound(output: Any, stream: Any, codec: str) -> tuple[Any, Recoder]:
    rates = av.Codec(codec, "w").audio_rates
    rate = stream.rate if not rates or stream.rate in rates else 48_000
    layout = av.AudioLayout(f"{stream.channels}c")  # the usual one for that count
    added = output.add_stream(codec, rate, layout=layout, bit_rate=_BITS_A_CHANNEL * stream.channels)

    def recode(packet: Any) -> Iterable[Any]:
        frames = [*packet.decode(), *[None] * (packet.size == 0)]
        return [made for frame in frames for made in added.encode(frame)]

    return added, recode


def _recode_subtitles(output: Any, stream: Any, codec: str) -> tuple[Any, Recoder]:
    stream.codec_context.open(strict=False)  # which makes the header
    added = output.add_stream(codec, time_base=Fraction(1, 1000))
    added.codec_context.subtitle_header = stream.codec_context.subtitle_header

    def recode(packet: Any) -> Iterable[Any]:
        subtitles = stream.codec_context.decode2(packet) if packet.size else None
        if not subtitles:
            return []
        made = added.codec_context.encode_subtitle(subtitles)
        made.time_base, made.pts, made.dts, made.duration = (
            packet.time_base,
            packet.pts,
            packet.pts,
            packet.duration,
        )
        return [made]

    return added, recode
