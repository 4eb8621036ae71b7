"""What the scan finds out about each track other than the moving picture."""

import math
import struct
from dataclasses import dataclass, field
from typing import Any

from .files import codec_of, is_cover
from .sampling import decode
from .timeline import SOUND_BREAK, Stretch

_SAMPLED = 8  # one packet of sound in so many is decoded, to see whether the format has changed
_JITTER = 0.003  # seconds by which a packet's time may be off through rounding alone


@dataclass(frozen=True)
class SoundFormat:
    codec: str
    rate: int
    layout: str
    samples: str  # FFmpeg's name for their format


class Stamps:
    """Reads the timestamps of one stream's packets, in their order."""

    def __init__(self) -> None:
        self._last: int | None = None

    def of(self, packet: Any) -> int | None:
        """Gives None if the packet has no timestamp, or if it is sound that repeats the last one."""
        stamp: int | None = packet.dts if packet.pts is None else packet.pts
        if stamp is None or (stamp == self._last and packet.stream.type == "audio"):
            return None
        self._last = stamp
        return stamp


@dataclass
class Track:
    streams: list[int]  # there are several where one takes over from another
    kind: str
    codec: str  # empty if there is no decoder
    is_cover: bool
    packets: int = 0
    # Its first and last packets lie at these places in the file. Serials would not tell when it ends, as
    # FFmpeg holds a stream's last packets back until the whole file ends.
    first_place: float = math.inf
    last_place: int = 0
    end: float = 0  # when it ends, in seconds of the file's own clock
    # The next five are for sound.
    stretches: list[Stretch] = field(default_factory=list)
    formats: list[SoundFormat] = field(default_factory=list)
    has_gaps: bool = False  # overlaps count too, however short
    longest_packet: float = 0  # in seconds of decoded sound
    skipped: float = 0  # seconds at its start that a decoder is told to drop
    is_text: bool = True  # each of its packets is a line of UTF-8
    cover: bytes = b""
    _stamps: Stamps = field(default_factory=Stamps)

    @classmethod
    def of(cls, stream: Any) -> "Track":
        return cls([stream.index], stream.type, codec_of(stream), is_cover(stream))

    def add(self, serial: int, packet: Any, unit: float) -> None:
        """`unit` is the stream's time base in seconds."""
        stamp = self._stamps.of(packet)
        duration = max(packet.duration or 0, 0) * unit
        if stamp is not None:
            self.end = max(self.end, stamp * unit + duration)
        if self.kind == "audio":
            self._add_sound(serial, packet, None if stamp is None else stamp * unit, duration)
        elif self.is_cover:
            self.cover = bytes(packet)
        elif self.kind == "subtitle" and self.is_text and not self.codec:
            text = bytes(packet).decode(errors="surrogateescape")
            self.is_text = "".join(text.split()).isprintable()
        if (place := packet.pos) is not None:
            self.first_place, self.last_place = min(self.first_place, place), max(self.last_place, place)
        self.packets += 1

    def _add_sound(self, serial: int, packet: Any, time: float | None, duration: float) -> None:
        expected = self.stretches[-1].end if self.stretches else None
        time = (expected or 0) if time is None else time
        error = math.inf if expected is None else abs(time - expected)
        is_long = duration > self.longest_packet + _JITTER or not self.longest_packet
        if self.codec and (error > _JITTER or is_long or self.packets % _SAMPLED == 0):
            self._sample(packet)
        # MP4 cannot have a gap, so it gives the packet before one a long duration.
        if self.longest_packet and duration > self.longest_packet + _JITTER:
            duration = self.longest_packet
        if error > SOUND_BREAK:
            self.stretches.append(Stretch(self.streams[0], serial, serial, time, time))
        self.has_gaps |= expected is not None and error > _JITTER
        self.stretches[-1].last, self.stretches[-1].end = serial, time + (duration or self.longest_packet)

    def _sample(self, packet: Any) -> None:
        """Decodes a packet of sound, to learn its format and its true length."""
        decoder = packet.stream.codec_context
        frames = decode(decoder, packet) or []
        for frame in frames:
            found = SoundFormat(self.codec, frame.rate, frame.layout.name, frame.format.name)
            self.formats += [found] * (found not in self.formats)
        # Where the decoder is told to skip samples, its frames do not show the packet's length.
        if not packet.has_sidedata("skip_samples"):
            self.longest_packet = max(self.longest_packet, sum(x.samples / x.rate for x in frames))
        elif not self.packets and decoder.rate:
            (samples,) = struct.unpack_from("<I", packet.get_sidedata("skip_samples"))
            self.skipped = samples / decoder.rate

    def goes_on_in(self, other: "Track") -> None:
        self.streams, self.last_place = self.streams + other.streams, other.last_place
        self.stretches, self.has_gaps = self.stretches + other.stretches, True
        self.formats += [found for found in other.formats if found not in self.formats]
        self.packets += other.packets


def joined_tracks(tracks: list[Track], may_take_over: bool) -> list[Track]:
    """In recordings that were joined, sound that begins once other sound has ended is the same track."""
    joined: list[Track] = []
    for track in tracks:
        ended = (x for x in joined if x.formats and x.last_place < track.first_place)
        if before := next(ended, None) if may_take_over and track.formats else None:
            before.goes_on_in(track)
        else:
            joined.append(track)
    return joined
