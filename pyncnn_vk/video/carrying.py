"""Carries the other tracks into the result. They are copied where that works, and converted otherwise."""

import bisect
import heapq
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from operator import itemgetter
from typing import Any, Protocol

import av

from .copying import IN_STEP, Copier
from .files import fraction, packets_of
from .sampling import decode
from .scan import Scan
from .sound import SoundCodec, SoundEncoder, codecs_for
from .subtitles import TEXT_CODECS, TextEncoder, is_text
from .timeline import Window, era_at
from .tracks import Stamps, Track

COPY = "copy"
Way = str | SoundCodec  # a copy, the name of a subtitle codec, or a way to encode sound

_BROADCAST_SOUND = ("aac", "aac_latm", "ac3", "eac3", "dts", "mp2", "mp3", "opus", "truehd")
_SELF_DESCRIBING = ("ac3", "eac3", "dts", "mp2", "mp3")  # each of their packets says which channels it has
_TRIED_PACKETS = 256  # a trial copy has this many, which is enough for a wrong pace to show
_MOST_SKEW = 30  # seconds by which one track may lag behind another in a file
# Tags that describe the old encoding or container.
_STALE = re.compile(
    r"(encoder|alpha_mode|duration|bps|number_of_\w+|_statistics_\w+|\w+_brands?|minor_version)(-\w+)?", re.I
)


def lasting_tags(tags: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if not _STALE.fullmatch(key)}


class Carrier(Protocol):
    stream: Any

    def packets(self, packet: Any, time: float) -> Iterator[Any]:
        """Gives what is to be written for a packet that was read, and that falls at `time` in the result."""

    def finish(self) -> Iterator[Any]: ...


def needs_encoding(track: Track, muxer: str, window: Window) -> bool:
    """Whether a copy of a sound track would be out of step or would not play in such a container."""
    if not track.formats:
        return False
    is_pcm, first = track.codec.startswith("pcm"), track.stretches[0]
    codecs, rates = {x.codec for x in track.formats}, {x.rate for x in track.formats}
    may_change = muxer == "mpegts" or (
        muxer == "matroska" and track.codec in _SELF_DESCRIBING and len(rates) == 1
    )
    if len(codecs) > 1 or (len(track.formats) > 1 and not may_change):
        return True
    # AVI has no timestamps, and MP4 has none for plain samples: both play one packet after another.
    if muxer == "avi" and (track.has_gaps or first.start + first.offset - window.origin > IN_STEP):
        return True
    return is_pcm and (window.is_part or (track.has_gaps and muxer in ("mp4", "mov")))


def ways_for(track: Track, muxer: str, window: Window) -> list[Way]:
    """The ways to try, the best first. Some containers would store a track where no player looks."""
    if track.kind == "audio":
        may_copy = muxer != "mpegts" or track.codec in _BROADCAST_SOUND
        # Few players know plain samples in MP4, and some play them as noise. The same goes for Vorbis.
        may_copy &= not (muxer == "mp4" and track.codec.startswith("pcm"))
        may_copy &= not (muxer in ("mp4", "avi") and track.codec == "vorbis")
        # AVI cannot start within a packet, so a cut copy may be out of step by half a packet.
        may_copy &= not (muxer == "avi" and window.is_part and track.longest_packet / 2 > IN_STEP)
        copy: list[Way] = [COPY] * (may_copy and not needs_encoding(track, muxer, window))
        return [*copy, *codecs_for(track, muxer)]
    if track.kind == "subtitle":
        if muxer in ("mpegts", "avi"):
            return [COPY] * (
                muxer == "mpegts" and (track.codec == "dvb_subtitle" or not (track.codec or is_text(track)))
            )
        return [COPY, *[TEXT_CODECS[muxer]] * is_text(track)]
    holders = {"attachment": ("matroska",), "video": ("matroska", "mp4")}.get(track.kind, ())
    return [COPY] * (muxer in holders)


def add_carrier(output: Any, source: Any, track: Track, way: Way, window: Window) -> Carrier | None:
    """Adds a stream to the output. None is returned for one that has no packets, such as a font."""
    stream, muxer = source.streams[track.streams[0]], output.format.name
    carrier: Carrier
    if track.kind == "attachment":
        output.add_stream_from_template(stream)
        return None
    if track.is_cover and muxer == "matroska":  # whose covers are attachments
        kind = "png" if track.codec == "png" else "jpeg"
        name, mimetype = (
            stream.metadata.get(*x) for x in (("filename", f"cover.{kind}"), ("mimetype", f"image/{kind}"))
        )
        output.add_attachment(name, mimetype, track.cover)
        return None
    if isinstance(way, SoundCodec):
        carrier = SoundEncoder(output, way, window.length, starts_at_zero=muxer == "avi")
    elif way == COPY:
        carrier = Copier(output, stream, track, window)
    else:
        carrier = TextEncoder(output, stream.codec_context, way, window.length)
    carrier.stream.metadata.update(lasting_tags(stream.metadata))
    carrier.stream.disposition = stream.disposition
    return carrier


def header_takes(source: Any, track: Track, way: Way, muxer: str, window: Window) -> bool:
    try:
        with av.open(io.BytesIO(), "w", format=muxer) as trial:
            add_carrier(trial, source, track, way, window)
            trial.start_encoding()
    except (av.FFmpegError, ValueError):
        # Matroska takes attachments, but not in a file that has no track beside them.
        return track.kind == "attachment" or (track.is_cover and muxer == "matroska")
    return True


def copy_keeps_time(scan: Scan, track: Track, muxer: str) -> bool:
    """Whether a copy of the track's first packets is read back at the pace of its samples.

    An AVI has no timestamps. Players count them from its header, which FFmpeg gets wrong for many codecs.
    """
    if muxer != "avi" or not track.formats:
        return True
    file = io.BytesIO()
    try:
        with scan.source.open() as source, av.open(file, "w", format=muxer) as trial:
            copier = Copier(trial, source.streams[track.streams[0]], track, Window())
            trial.start_encoding()
            packets = _read(scan, source, {track.streams[0]: (track, copier)}, Window())
            for _, _, packet, time in itertools.islice(packets, _TRIED_PACKETS):
                trial.mux([_for(copier, made) for made in copier.packets(packet, time)])
        with av.open(io.BytesIO(file.getvalue()), "r", format=muxer) as copy:
            frames = [x for _, packet in packets_of(copy) for x in decode(packet.stream, packet) or []]
    except (av.FFmpegError, ValueError):
        return False
    starts = itertools.accumulate((frame.samples / frame.rate for frame in frames), initial=0)
    drifts = [x.time - start for x, start in zip(frames, starts, strict=False) if x.time is not None]
    return bool(drifts) and max(drifts) - min(drifts) < IN_STEP


def carried(
    scan: Scan,
    carriers: Sequence[tuple[Track, Carrier]],
    window: Window,
    most_converted: float,
    stack: ExitStack,
) -> Iterator[tuple[float, Any]]:
    """Gives the packets that are to be written, each with the time at which it is due.

    A rehearsal converts only the first `most_converted` packets of a track. `stack` closes the files.
    """
    # A parser keeps a stream's last packets until the file ends. So streams that take turns are read apart.
    groups = [{track.streams[0]: (track, x) for track, x in carriers if len(track.streams) == 1}]
    groups += [
        {index: (track, x)} for track, x in carriers if len(track.streams) > 1 for index in track.streams
    ]
    passes = (_read(scan, stack.enter_context(scan.source.open()), x, window) for x in groups if x)
    counts = dict.fromkeys((id(carrier) for _, carrier in carriers), 0)
    due = 0.0
    for due, carrier, packet, time in heapq.merge(*passes, key=itemgetter(0)):
        counts[id(carrier)] += 1
        if isinstance(carrier, Copier) or counts[id(carrier)] <= most_converted:
            yield from ((due, _for(carrier, made)) for made in carrier.packets(packet, time))
    for _, carrier in carriers:
        yield from ((due, _for(carrier, made)) for made in carrier.finish())


def _for(carrier: Carrier, packet: Any) -> Any:
    packet.stream = carrier.stream
    return packet


def _read(
    scan: Scan, container: Any, wanted: dict[int, tuple[Track, Carrier]], window: Window
) -> Iterator[tuple[float, Carrier, Any, float]]:
    """Gives some streams' packets, each with when it is due and its time in the result."""
    stretches = {
        index: [x for x in track.stretches if x.stream == index] for index, (track, _) in wanted.items()
    }
    units = {index: float(fraction(container.streams[index].time_base)) for index in wanted}
    expected, eras = dict.fromkeys(wanted, 0.0), scan.cadence.eras
    stamps = {index: Stamps() for index in wanted}
    heard = -math.inf if any(stretches.values()) else math.inf  # how far the sound has come
    for serial, packet in packets_of(container):
        if (index := packet.stream.index) not in wanted:
            continue
        stamp = stamps[index].of(packet)
        time = expected[index] if stamp is None else stamp * units[index]
        duration = max(packet.duration or 0, 0) * units[index]
        expected[index] = time + (duration or wanted[index][0].longest_packet)
        if own := stretches[index]:
            stretch = own[max(bisect.bisect(own, serial, key=lambda x: x.first) - 1, 0)]
            time += stretch.correction + stretch.offset
            if time + duration / 2 < stretch.not_before:
                continue
            heard = time = time - window.origin
            if time > window.length + _MOST_SKEW:
                return
            if time < -_MOST_SKEW:
                continue
        else:
            time += eras[era_at(eras, serial, time)].offset - window.origin
        yield min(time, heard), wanted[index][1], packet, time
