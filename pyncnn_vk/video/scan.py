"""Reads every packet of a file once, to find its tracks, its changes of format, its clock and any damage."""

import bisect
import hashlib
import math
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import numpy as np

from ..errors import InputError
from ..ir import Array
from .cadence import MISSING, Cadence, cadence_of
from .damage import (
    Damage,
    check_codec_after,
    is_complaint,
    promised_end,
    seconds_cut_off_an_avi,
    seconds_in_holes,
)
from .files import Source, codec_of, fraction, has_no_header, is_cover, logged, may_leap, packets_of
from .looks import Look
from .sampling import Sampler, Tags
from .timeline import VideoClock, unwrapped
from .tracks import Track, joined_tracks

_USUAL_RATE = Fraction(25)  # FFmpeg's, for a stream that has none
# No packet of these codecs begins with zeros, as the parts of a file that were never downloaded do.
_COMPRESSED = (
    "h264",
    "hevc",
    "vvc",
    "av1",
    "vp8",
    "vp9",
    "mpeg1video",
    "mpeg2video",
    "mpeg4",
    "prores",
    "mjpeg",
)
_BLANK = bytes(8)
_HELD_BACK = 3  # a parser keeps up to so many of a video's last packets until the whole file ends
_JOIN = 1  # seconds; where the video's clock jumps further, two clips may have been joined
# Decoding these can begin at any key frame. FFmpeg marks frames of other codecs that are no such thing.
_TRUE_KEYS = (*_COMPRESSED, "ffv1", "vc1", "wmv3", "theora", "dnxhd", "dvvideo", "png", "utvideo", "huffyuv")


@dataclass(frozen=True)
class Scan:
    """The video's packets are numbered from 0, through all its streams."""

    source: Source
    streams: list[int]  # the video's streams; there are several where one takes over from another
    tracks: list[Track]  # all other tracks
    tags: Tags
    looks: list[tuple[int, Look]]  # each with the packet from which it holds
    cadence: Cadence
    entries: Array  # the packets at which decoding can begin
    ends: Array  # the packet after the last one of each clip that was joined, in rising order
    damage: Damage
    digest: str  # a hash of the video's packets

    def look_at(self, packet: int) -> Look:
        return self.looks[max(bisect.bisect(self.looks, packet, key=lambda pair: pair[0]) - 1, 0)][1]


class _Video:
    """Gathers a few numbers for each packet of a video stream. Times are in seconds."""

    def __init__(self, stream: Any, tags: Tags, is_avi: bool) -> None:
        self.stream, self.sampler, self.digest = stream, Sampler(stream, tags), hashlib.sha256()
        self.serials, self.times, self.durations = array("q"), array("d"), array("d")
        self.are_keys, self.are_blank = bytearray(), bytearray()
        self.are_hidden = bytearray()  # a trimmed MP4 keeps some frames only to decode others
        self.last = 0, 0  # the timestamp of the last packet, and where in the file it ends
        self.joins = array("q")  # the places in the file at which the clock jumps
        self._time = 0.0  # the last time that a packet had, in seconds
        self._is_avi, self._is_compressed = is_avi, codec_of(stream) in _COMPRESSED

    def add(self, serial: int, packet: Any, unit: float) -> None:
        # AVI stores only the order of decoding, from which FFmpeg guesses the order of showing badly.
        stamp = packet.dts if self._is_avi else packet.pts
        if stamp is not None:
            before, self._time = (
                self._time,
                unwrapped(stamp * unit, self._time) if self.times else stamp * unit,
            )
            if self.times and abs(self._time - before) > _JOIN and packet.pos:
                self.joins.append(packet.pos)
        self.times.append(math.nan if stamp is None or packet.is_discard else self._time)
        self.durations.append(max(packet.duration or 0, 0) * unit)
        self.are_keys.append(packet.is_keyframe)
        self.are_hidden.append(packet.is_discard)
        self.are_blank.append(self._is_compressed and memoryview(packet)[: len(_BLANK)] == _BLANK)
        self.digest.update(packet)
        self.last = stamp or 0, (packet.pos or 0) + packet.size
        self.sampler.add(packet, len(self.serials))
        self.serials.append(serial)


def scan(source: Source) -> Scan:
    with logged(av.logging.ERROR) as messages, source.open() as container:
        tags, moving = Tags(), [x for x in container.streams.video if not is_cover(x)]
        if not moving:
            raise InputError(f"{source.name} holds no video")
        # A broadcast may list programmes that were not recorded.
        moving = [x for x in moving if x.codec_context and x.codec_context.width]
        if not moving:
            raise InputError(f"{source.name} is damaged, or PyAV has no decoder for its video")
        is_avi = container.format.name == "avi"
        videos = {
            x.index: _Video(x, tags, is_avi) for x in (moving if has_no_header(container) else moving[:1])
        }
        tracks = [Track.of(stream) for stream in container.streams]
        faults = _read(container, messages, tracks, videos)
        parts = _in_succession([video for video in videos.values() if video.sampler.looks])
        if not parts:
            raise InputError(f"{source.name} is damaged: no frame can be decoded")
        for part in parts if container.format.name == "mpeg" else ():
            check_codec_after(source, part.stream, part.joins)
        streams = [part.stream.index for part in parts]
        cut_off = promised_end(container, bool(faults)) - max(track.end for track in tracks)
        if is_avi:
            cut_off = seconds_cut_off_an_avi(
                source.path, parts[0].stream, len(parts[0].serials), parts[0].last
            )
        tracks = joined_tracks([x for x in tracks if x.streams[0] not in streams], has_no_header(container))

        def of_all(name: str) -> Array:
            return np.concatenate([np.asarray(getattr(part, name)) for part in parts])

        # The packets that a parser held back are counted as if they had come in their turn.
        limits = [*(part.serials[0] - 1 for part in parts[1:]), parts[-1].serials[-1]]
        serials = np.concatenate([np.minimum(x.serials, most) for x, most in zip(parts, limits, strict=True)])
        keys = np.flatnonzero(of_all("are_keys"))
        cadence = _cadence(container, parts, serials, of_all, tracks)
        if tags.is_interlaced and codec_of(parts[0].stream) == "h264":
            cadence = cadence.of_fields()
        firsts = list(zip(np.cumsum([0, *(len(x.serials) for x in parts)]).tolist(), parts, strict=False))
        spoilt = np.array([n + at for n, part in firsts for at in part.sampler.spoilt], np.int64)
        blank, after_faults = np.flatnonzero(of_all("are_blank")), np.searchsorted(serials, faults)
        # A broadcast promises nothing, and bad reception spoils some of most.
        holes = 0 if may_leap(container) else seconds_in_holes(cadence, keys, spoilt, blank, after_faults)
        entries = np.setdiff1d(keys[cadence.times[keys] != MISSING], spoilt)
        era_starts = np.searchsorted(serials, [era.first for era in cadence.eras])
        return Scan(
            source=source,
            streams=streams,
            tracks=tracks,
            tags=tags,
            looks=[(n + at, look) for n, part in firsts for at, look in part.sampler.looks],
            cadence=cadence,
            entries=entries if all(codec_of(part.stream) in _TRUE_KEYS for part in parts) else entries[:0],
            ends=np.union1d([*(n for n, _ in firsts), len(serials)], era_starts),
            damage=Damage(max(cut_off, 0), holes),
            digest="".join(part.digest.hexdigest() for part in parts),
        )


def _read(
    container: Any, messages: list[tuple[int, str, str]], tracks: list[Track], videos: dict[int, _Video]
) -> list[int]:
    """Hands out every packet, and returns the serials of those before which the demuxer met damage."""
    units, demuxer = [float(fraction(x.time_base)) for x in container.streams], container.format.name
    errors, faults, serial = list[str](), list[int](), 0

    def has_complained() -> bool:
        said, messages[:] = list(messages), []
        return any(origin == demuxer and is_complaint(demuxer, text) for _, origin, text in said)

    for serial, packet in packets_of(container, errors):
        if (messages and has_complained()) or packet.is_corrupt:
            faults.append(serial)
        index = packet.stream.index
        tracks[index].add(serial, packet, units[index])
        if index in videos:
            videos[index].add(serial, packet, units[index])
    faults += [serial + 1] * (has_complained() or bool(errors))
    for video in videos.values():
        video.sampler.finish()
    return faults


def _in_succession(videos: list[_Video]) -> list[_Video]:
    """The first video stream, and those that take over from it, as in recordings that were joined."""
    parts = videos[:1]
    for video in sorted(videos[1:], key=lambda video: video.serials[0]):
        if video.serials[0] > parts[-1].serials[-_HELD_BACK:][0]:
            parts.append(video)
    return parts


def _cadence(
    container: Any, parts: list[_Video], serials: Array, of_all: Callable[[str], Array], tracks: list[Track]
) -> Cadence:
    stream, times, durations = parts[0].stream, of_all("times"), of_all("durations")
    stated = [rate for x in (stream.guessed_rate, stream.average_rate) if (rate := fraction(x))] or [
        _USUAL_RATE
    ]
    usual = float(np.median(durations[durations > 0])) if durations.any() else float(1 / stated[0])
    if container.format.name == "avi":  # ffmpeg shows a frame when the decoder gives it out
        times += stream.codec_context.reorder_depth / float(stated[0])
    reorders = any(part.stream.codec_context.has_b_frames for part in parts)
    durations = np.where(durations > 0, durations, usual)
    clock = VideoClock(serials, times, durations, of_all("are_keys"), usual, reorders, may_leap(container))
    sounds = [track.stretches for track in tracks if track.stretches]
    are_hidden, first_shown = of_all("are_hidden").astype(bool), parts[0].sampler.first_shown
    return cadence_of(clock, are_hidden, first_shown, sounds, fraction(stream.time_base), stated)
