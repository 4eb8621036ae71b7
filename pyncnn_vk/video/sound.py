"""Converts a sound track that cannot be copied."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import numpy as np

from .sampling import decode
from .tracks import SoundFormat, Track

_BITS_A_CHANNEL = 96_000
_SHORTEST_GAP = 0.01  # seconds; a shorter one is closed, and a longer one filled with silence
_LONGEST_OVERLAP = 0.05  # sound that overlaps by more is cut
_SILENCE = 4096  # samples in one frame of it
_LOSSY = {"avi": ("ac3", "aac"), "webm": ("libopus",)}  # the other containers get AAC
_LOSSLESS = {"mov": ("alac", "pcm"), "avi": ("pcm",), "webm": (), "mpegts": ()}  # the others get FLAC
# Every codec takes these layouts, which are Vorbis's.
_USUAL_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
_NEAR_CHANNELS = {"BL": "SL", "BR": "SR"}


@dataclass(frozen=True)
class SoundCodec:
    name: str
    rate: int
    layout: str
    samples: str


def _is_lossless(found: SoundFormat) -> bool:
    """DTS and WavPack can be either. Their lossless kinds decode to whole numbers."""
    codec = av.Codec(found.codec, "r")
    return bool(codec.lossless and not (codec.lossy and found.samples.startswith("flt")))


def codecs_for(track: Track, muxer: str) -> Iterator[SoundCodec]:
    """The ways to encode a track, with those that lose least first."""
    if not track.formats:
        return
    is_deep = any(av.AudioFormat(found.samples).bits > 16 for found in track.formats)
    pcm = "pcm_s24le" if is_deep else "pcm_s16le"
    is_plain = track.codec.startswith(("pcm_s", "pcm_u", "pcm_f")) and len(track.formats) == 1
    names = [track.codec] if is_plain and muxer in ("matroska", "mov", "avi") else []
    if all(map(_is_lossless, track.formats)):
        names += [pcm if name == "pcm" else name for name in _LOSSLESS.get(muxer, ("flac", "pcm"))]
    names += _LOSSY.get(muxer, ("aac",))
    layouts = _layouts_for([av.AudioLayout(found.layout) for found in track.formats])
    most = max(found.rate for found in track.formats)
    for layout_names in layouts:
        for name in names:
            if name in av.codecs_available:
                codec = av.Codec(name, "w")
                rates = codec.audio_rates or [most]
                rate = min((rate for rate in rates if rate >= most), default=max(rates))
                formats = sorted(codec.audio_formats, key=lambda x: (x.bits > 16) != is_deep)
                samples = formats[0] if codec.lossless else max(formats, key=lambda x: x.bits)
                yield from (SoundCodec(name, rate, layout, samples.name) for layout in layout_names)


def _layouts_for(given: list[Any]) -> list[list[str]]:
    """Gives the layouts that have every channel of the track, and those that it could be mixed down to."""

    def places(layout: Any) -> set[str]:
        return {_NEAR_CHANNELS.get(x.name, x.name) for x in layout.channels}

    widest = max(given, key=lambda layout: layout.nb_channels)
    usual = [av.AudioLayout(name) for name in _USUAL_LAYOUTS]
    usual = [layout for layout in usual if layout.nb_channels >= widest.nb_channels]
    if not widest.name.endswith("channels"):  # FFmpeg names a layout so if it knows only the count
        usual = [widest, *(layout for layout in usual if places(layout) >= places(widest)), *usual]
    return [list(dict.fromkeys(layout.name for layout in [*usual, widest])), ["7.1", "5.1", "stereo"]]


class SoundEncoder:
    """Keeps sound at its times, whatever its format does: gaps become silence, and overlaps are cut."""

    def __init__(self, output: Any, codec: SoundCodec, length: float, starts_at_zero: bool) -> None:
        self._codec, self._end = codec, round(length * codec.rate) if length < float("inf") else None
        self._channels = av.AudioLayout(codec.layout).nb_channels
        self.stream = output.add_stream(codec.name, codec.rate, layout=codec.layout, format=codec.samples)
        if not self.stream.codec_context.codec.lossless:
            bits = _BITS_A_CHANNEL * self._channels
            self.stream.codec_context.bit_rate = min(bits, 6 * codec.rate * self._channels)
        self._format = av.AudioFormat(codec.samples).packed
        self._next = 0 if starts_at_zero else None  # the number of the sample that is to be written next
        self._resampler: Any = None
        self._resampled: tuple[object, ...] = ()

    def packets(self, packet: Any, time: float) -> Iterator[Any]:
        shift = None if packet.pts is None else time - float(packet.pts * packet.time_base)
        for frame in decode(packet.stream.codec_context, packet) or []:
            # A decoder may drop the first samples of a packet, and then moves the frame's time.
            time = time if shift is None or frame.pts is None else frame.time + shift
            yield from self._placed(frame, time)
            time += frame.samples / frame.rate

    def finish(self) -> Iterator[Any]:
        yield from self._drained()
        yield from self.stream.encode(None)

    def _placed(self, frame: Any, time: float) -> Iterator[Any]:
        rate = self._codec.rate
        if (found := (frame.format.name, frame.layout.name, frame.rate)) != self._resampled:
            yield from self._drained()
            self._resampler, self._resampled = (
                av.AudioResampler(self._format, self._codec.layout, rate),
                found,
            )
        start = round(time * rate)
        is_first = not self._next
        self._next = max(start, 0) if self._next is None else self._next
        if start - self._next > _SHORTEST_GAP * rate:
            while (count := min(start - self._next, _SILENCE)) > 0 and self._next != self._end:
                zero = 128 if self._format.name == "u8" else 0
                yield from self._written(np.full((count, self._channels), zero, _dtype(self._format)))
        surplus = self._next - start if is_first or self._next - start > _LONGEST_OVERLAP * rate else 0
        frame.pts = None
        for made in self._resampler.resample(frame):
            samples = made.to_ndarray().reshape(-1, self._channels)
            yield from self._written(samples[max(surplus, 0) :])
            surplus -= len(samples)

    def _drained(self) -> Iterator[Any]:
        for made in self._resampler.resample(None) if self._resampler else []:
            yield from self._written(made.to_ndarray().reshape(-1, self._channels))

    def _written(self, samples: Any) -> Iterator[Any]:
        assert self._next is not None
        samples = samples if self._end is None else samples[: max(self._end - self._next, 0)]
        if len(samples):
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), self._format.name, self._codec.layout)
            frame.rate, frame.pts, frame.time_base = (
                self._codec.rate,
                self._next,
                Fraction(1, self._codec.rate),
            )
            self._next += len(samples)
            yield from self.stream.encode(frame)


def _dtype(sample_format: Any) -> str:
    return {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}[sample_format.name]
