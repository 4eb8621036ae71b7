"""Measures how much of a video is missing, so that a file that lacks much is refused before the work."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

from ..errors import InputError, warn
from ..ir import Array
from .cadence import MISSING, Cadence
from .files import Source, codec_of, fraction, may_leap, open_file

# A file is refused if it lacks this share of its length, or so many seconds, but never for a frame or two.
_MUCH_SHARE, _MUCH_SECONDS, _FEW_FRAMES = 0.1, 60, 2.5
_EMPTY_CHUNK = re.compile(rb"\d\dd[bc]\0{4}(?=\d\d|ix|idx1|JUNK|LIST|RIFF|\Z)")
_MOST_TAIL_BYTES = 64 << 20
_MOST_JOINS_CHECKED = 100


@dataclass(frozen=True)
class Damage:
    cut_off: float  # seconds that the header promises beyond the end
    holes: float  # seconds that are lost within

    def check(self, name: str, cadence: Cadence, is_accepted: bool) -> None:
        lacking = self.cut_off + self.holes
        if lacking * cadence.rate < _FEW_FRAMES:
            return
        promised = float(cadence.end - cadence.start) + self.cut_off
        problem = f"{name} is damaged: it lacks {lacking:.1f} s of its {promised:.1f} s"
        if lacking > min(_MUCH_SHARE * promised, _MUCH_SECONDS) and not is_accepted:
            raise InputError(f"{problem}. Repair it, or take what there is with --end {-(-cadence.end // 1)}")
        warn(problem)


def is_complaint(demuxer: str, message: str) -> bool:
    """Two demuxers go on past a hole or an early end, and only log it. MP4's logs trifles too."""
    return demuxer.startswith("matroska") or "partial file" in message


def promised_end(container: Any, has_faults: bool) -> float:
    """When the header says that the file ends. Headers err too, so it counts only beside other evidence."""
    return (container.duration or 0) / av.time_base if has_faults and not may_leap(container) else 0


def seconds_cut_off_an_avi(path: Path, stream: Any, packets: int, last: tuple[int, int]) -> float:
    """AVI's timestamps count its frames, and so does its header. `last` is a timestamp and a place."""
    missing = stream.frames - last[0] - 1
    if missing > 0 and packets >= len(stream.index_entries):
        # A frame that repeats the one before is an empty chunk, which FFmpeg passes over.
        with path.open("rb") as file:
            file.seek(last[1])
            missing -= len(_EMPTY_CHUNK.findall(file.read(_MOST_TAIL_BYTES)))
    return float(missing * fraction(stream.time_base))


def check_codec_after(source: Source, stream: Any, places: Sequence[int]) -> None:
    """Refuses a program stream whose video has another codec after one of these places in the file.

    Unlike a transport stream, it has no table that announces the change, so FFmpeg would skip that part.
    """
    for place in places[:_MOST_JOINS_CHECKED]:
        with suppress(av.FFmpegError), open_file(source.path, "mpeg", skip_initial_bytes=str(place)) as part:
            for other in part.streams.video:
                # One decoder reads both MPEG-1 and MPEG-2. A codec without a pixel format is only a guess.
                old, new = (codec_of(x).replace("mpeg1", "mpeg2") for x in (stream, other))
                if other.id == stream.id and old != new and getattr(other.codec_context, "format", None):
                    raise InputError(
                        f"{source.name} changes its video codec from {old} to {new} near byte "
                        f"{place:,}, which this container does not announce; convert its parts one by one"
                    )


def seconds_in_holes(
    cadence: Cadence, keys: Array, spoilt: Array, blank: Array, after_faults: Array
) -> float:
    """The arrays hold packets' numbers. With a `spoilt` key frame, all up to the next one are lost."""
    count, is_lost = len(cadence.times), np.zeros(len(cadence.times), bool)
    is_lost[blank] = True
    for first, end in zip(
        spoilt, np.append(keys, count)[np.searchsorted(keys, spoilt, "right")], strict=True
    ):
        is_lost[first:end] = True
    times = np.where(cadence.times == MISSING, np.nan, cadence.times)
    reached, resumed = np.fmax.accumulate(times + cadence.durations), np.fmin.accumulate(times[::-1])[::-1]
    at = np.unique(after_faults[(after_faults > 0) & (after_faults < count)])
    gaps = np.nansum(np.maximum(resumed[at] - reached[at - 1], 0))
    return float(cadence.durations[is_lost].sum() + gaps) * float(cadence.tick)
