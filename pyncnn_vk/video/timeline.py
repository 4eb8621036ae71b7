"""Puts a file's tracks on one clock that starts at zero and never runs backwards.

A file's own clock may restart, where clips were joined, or leap. The video's packets between two such breaks
are an era. Each era is moved to follow the one before, and the other tracks move with the era that they lie
in, so that they stay in step. Times are in seconds, and a serial is a packet's number in the whole file.
"""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..ir import Array

LEAP = 10  # where the format lets the clock leap, as a broadcast's does, ffmpeg takes a longer gap for that
SOUND_BREAK = 0.1  # sound that is further than this from where the last packet ended begins a new stretch
_MOST_REORDERED = 17  # H.264 and HEVC show a frame at most so many places from where they store it
_USUALLY_REORDERED = 4
_LONGEST_GLITCH = 8  # packets
_LONGEST_OVERLAP = 0.5  # a track that overlaps itself by more may have a clock of its own that restarted
_WRAP = 2**33 / 90_000  # MPEG's clock starts again after so many seconds
_LEAD = 50  # where clips were joined, so many packets of sound may come before the new clip's first frame


@dataclass(frozen=True)
class Window:
    """The part of the timeline that the result holds, in seconds."""

    origin: float = 0
    length: float = math.inf

    @property
    def is_part(self) -> bool:
        return self != Window()


@dataclass
class Stretch:
    """Packets of sound that follow on one another."""

    stream: int
    first: int  # the serials of the first and the last packet
    last: int
    start: float
    end: float
    correction: float = 0  # what its packets' own times lack, if they are wrong
    offset: float = 0  # what is added to `start`, `end` and the corrected times
    not_before: float = -math.inf  # sound that is placed before this time would overlap the stretch before

    def correct(self, seconds: float) -> None:
        self.start, self.end, self.correction = (
            self.start + seconds,
            self.end + seconds,
            self.correction + seconds,
        )


@dataclass
class Era:
    first: int  # the serial of its first packet
    start: float
    end: float
    offset: float = 0

    def distance(self, time: float) -> float:
        return max(self.start - time, time - self.end, 0)


@dataclass(frozen=True)
class VideoClock:
    """The video's packets in the order of the file. A time that is missing is NaN."""

    serials: Array
    times: Array
    durations: Array
    are_keys: Array
    usual: float  # the duration of most frames
    reorders: bool
    may_leap: bool


def eras_of(video: VideoClock, sounds: Sequence[Sequence[Stretch]]) -> tuple[list[Era], Array]:
    """Cuts the video into eras. It also returns the packets' times, with NaN for each glitch."""
    times, usual = video.times.copy(), video.usual
    known = np.flatnonzero(~np.isnan(times))
    stamps, durations, are_keys = (x[known].tolist() for x in (times, video.durations, video.are_keys))
    eras: list[Era] = []
    highest, begun, skipped = -math.inf, 0, 0
    for n, time in enumerate(stamps):
        if n < skipped:
            continue
        if n and (untimed := int(known[n] - known[n - 1]) - 1) and not (skipped and n == skipped):
            highest = max(highest, stamps[n - 1] + (untimed - _USUALLY_REORDERED * video.reorders) * usual)
        if are_keys[n] or not video.reorders:
            goes_back = time < highest - 1.5 * usual  # two neighbours that changed places are no break
        else:
            goes_back = time < highest and time < min(stamps[max(begun, n - _MOST_REORDERED) : n]) - 0.5
        leaps = time > highest + usual * (_MOST_REORDERED if video.reorders else 2)
        count = _glitch(stamps, n, highest, video) if eras and (goes_back or leaps) else 0
        if count and known[n + count] - known[n] <= count + _USUALLY_REORDERED:  # sparse times prove nothing
            times[known[n : n + count]], skipped = np.nan, n + count
            highest += count * usual
            continue
        serial = int(video.serials[known[n]])
        is_gap = video.may_leap and time > highest + LEAP
        # Where the sound goes on, the clock is whole: the picture stands still, or a few frames overlap.
        if eras and (is_gap or (goes_back and highest - time < _LONGEST_OVERLAP)):
            goes_back = is_gap = not _sound_goes_on(sounds, serial, highest, time)
        if not eras or goes_back or is_gap:
            eras.append(Era(serial if eras else 0, time, time))
            highest, begun = time, n
        highest = max(highest, time)
        eras[-1].start, eras[-1].end = min(eras[-1].start, time), max(eras[-1].end, time + durations[n])
    # Packets without times, which MPEG's program streams have, may last beyond all those with one.
    bounds = np.searchsorted(video.serials, [*(era.first for era in eras), math.inf])
    for era, first, last in zip(eras, bounds, bounds[1:], strict=False):
        if np.isnan(times[first:last]).any():
            era.end = max(era.end, era.start + float(video.durations[first:last].sum()))
    return eras or [Era(0, 0, float(video.durations.sum()))], times


def _glitch(stamps: list[float], n: int, highest: float, video: VideoClock) -> int:
    """How many packets from the nth have wrong times, after which the clock goes on as if they had not."""
    for count in range(1, _LONGEST_GLITCH + 1):
        later = stamps[n + count : n + count + (_MOST_REORDERED if video.reorders else 1)]
        if not later or (stamps[n] > highest and video.reorders and len(later) < _MOST_REORDERED):
            break
        frames_on = (max(later[:4]) - highest) / video.usual
        resumes = count + 0.5 <= frames_on <= count + (_MOST_REORDERED if video.reorders else 1.5)
        wrong = stamps[n : n + count]
        if resumes and (min(wrong) > max(later) or max(wrong) < min(highest, min(later) - 1.5 * video.usual)):
            return count
    return 0


def _sound_goes_on(sounds: Sequence[Sequence[Stretch]], serial: int, before: float, after: float) -> bool:
    """Whether one stretch of sound spans a step in the video's times, and has packets on both sides of it."""
    if after > before:
        start, end, lead = before + 1, after - 1, _LEAD
    else:  # neither the clip before a restart nor the one after it has sound that reaches this far
        start, end, lead = after - SOUND_BREAK, before + _LONGEST_OVERLAP, 0
    return any(
        x.first < serial <= x.last + lead and x.start < start and x.end > end
        for x in itertools.chain(*sounds)
    )


def era_at(eras: Sequence[Era], serial: int, time: float) -> int:
    """The number of the era that a packet belongs to. Near a break, its time tells more than its place."""
    here = max(bisect.bisect(eras, serial, key=lambda era: era.first) - 1, 0)
    near = range(max(here - 1, 0), min(here + 2, len(eras)))
    return here if eras[here].distance(time) < 1 else min(near, key=lambda n: eras[n].distance(time))


def place(eras: list[Era], sounds: Sequence[list[Stretch]], may_leap: bool, tick: float) -> None:
    """Sets the offsets of the eras and the stretches. The first era stays where it is."""
    members: list[list[tuple[Stretch | None, list[Stretch]]]] = [[] for _ in eras]
    for stretches in sounds:
        if may_leap:
            _unwrap(stretches, eras)
        _mend_glitches(stretches, eras)
        before = None
        for number, pairs in itertools.groupby(
            zip(_eras_of_sound(eras, stretches), stretches, strict=True), lambda pair: pair[0]
        ):
            own = [stretch for _, stretch in pairs]
            _close_up(own, eras[number], may_leap)
            members[number].append((before, own))
            before = own[-1]
    for number, (era, tracks) in enumerate(zip(eras, members, strict=True)):
        if number:  # it follows as soon as no track overlaps itself
            offsets = [eras[number - 1].end + eras[number - 1].offset - era.start]
            offsets += [a.end + a.offset - own[0].start - own[0].offset for a, own in tracks if a]
            era.offset = round(max(offsets) / tick) * tick
        for _, own in tracks:
            for stretch in own:
                stretch.offset += era.offset
    for stretches in sounds:
        for a, b in itertools.pairwise(stretches):
            b.not_before = max(a.end + a.offset, a.not_before)


def unwrapped(time: float, before: float) -> float:
    """FFmpeg undoes the clock's wrap for only some packets of a stream that appears midway."""
    turns = round((time - before) / _WRAP)
    return time - turns * _WRAP if abs(time - turns * _WRAP - before) < LEAP else time


def _unwrap(stretches: list[Stretch], eras: Sequence[Era]) -> None:
    """FFmpeg undoes the clock's wrap for the tracks that it finds at the start, but not for later ones."""
    for stretch in stretches:
        for turn in (0, -_WRAP, _WRAP):
            if any(era.distance(stretch.start + turn) < LEAP for era in eras):
                stretch.correct(turn)
                break


def _mend_glitches(stretches: list[Stretch], eras: Sequence[Era]) -> None:
    """If the clock goes on as if a stretch had the right times, it gets them, unless the video breaks."""
    for before, odd, after in zip(stretches, stretches[1:], stretches[2:], strict=False):
        resumes = abs(before.end + odd.end - odd.start - after.start) < SOUND_BREAK / 2
        if resumes and not any(before.last - _LEAD <= era.first <= after.first + _LEAD for era in eras[1:]):
            odd.correct(before.end - odd.start)


def _eras_of_sound(eras: Sequence[Era], stretches: Sequence[Stretch]) -> list[int]:
    """Sound that breaks as often as the video does so at the same places. Otherwise its place tells."""
    breaks = (not -SOUND_BREAK <= b.start - a.end <= LEAP for a, b in itertools.pairwise(stretches))
    numbers = list(itertools.accumulate(breaks, initial=0))
    if numbers[-1] != len(eras) - 1:
        numbers = [era_at(eras, x.first + min((x.last - x.first) // 4, _LEAD), x.start) for x in stretches]
    return list(itertools.accumulate(numbers, max))


def _close_up(stretches: list[Stretch], era: Era, may_leap: bool) -> None:
    """Where only the sound's clock breaks, the sound goes straight on, if it then ends with the video."""
    shift = 0.0
    if may_leap and min(era.distance(stretches[0].start), era.distance(stretches[0].end)) > LEAP:
        shift = era.start - stretches[0].start
    shifts = [shift]
    for before, stretch in itertools.pairwise(stretches):
        overlap, late = before.end - stretch.start, stretches[-1].end + shift - era.end
        is_break = overlap > _LONGEST_OVERLAP or (may_leap and overlap < -LEAP)
        shift += overlap if is_break and abs(late + overlap) < abs(late) else 0
        shifts.append(shift)
    for stretch, shift in zip(stretches, shifts, strict=True):
        stretch.offset = shift


def move(eras: Sequence[Era], sounds: Sequence[Sequence[Stretch]], seconds: float) -> None:
    for era in eras:
        era.offset += seconds
    for stretch in itertools.chain(*sounds):
        stretch.offset += seconds
        stretch.not_before += seconds
