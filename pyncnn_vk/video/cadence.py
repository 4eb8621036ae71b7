"""Works out when each of a video's frames shows, and at what rate they come, from its packets alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from ..ir import Array
from . import timeline
from .timeline import Era, Stretch, VideoClock

MISSING = np.iinfo(np.int64).min  # stands for a frame's time where the file has none
_LEAST_TICKS = 1000  # a second has at least so many, so that frames with one time can be told apart
_SAME_TIME = 0.0015  # Matroska rounds times to milliseconds
_LATE_START = 1  # a file that starts so many seconds late has the clock of something that it was cut from
_SAME_RATE = 0.03  # a stated rate counts if it is within this share of the measured one
_AS_NEAR = 0.005  # if several stated rates are this close to it, the first one counts
_FASTEST_INTERLACED = 45  # frames a second; packets that come faster are single fields


@dataclass(frozen=True)
class Cadence:
    """Every time is a whole number of `tick`s on the timeline."""

    tick: Fraction
    times: Array  # this and the next have an item for each packet
    durations: Array
    shown: Array  # when frames are expected, in order; only decoding tells for certain
    rate: Fraction
    eras: list[Era]

    @property
    def start(self) -> Fraction:
        return int(self.shown[0]) * self.tick

    @property
    def end(self) -> Fraction:
        last = -1 if MISSING in self.times else np.argmax(self.times)
        return int(self.shown[-1] + self.durations[last]) * self.tick

    @property
    def is_even(self) -> bool:
        """Whether every frame falls on the grid of the rate, and none is missing."""
        known, span = self.times[self.times >= self.shown[0]], self.shown[-1] - self.shown[0]
        slots = (np.append(known - self.shown[0], span)) * float(self.tick * self.rate)
        is_on_grid = np.abs(slots - slots.round())[:-1].max(initial=0) < _SAME_TIME * self.rate
        return bool(is_on_grid and round(slots[-1]) + 1 == len(self.shown))

    def of_fields(self) -> "Cadence":
        """Interlaced H.264 may have a packet for each field, and then has only half as many frames."""
        if self.rate < _FASTEST_INTERLACED:
            return self
        return replace(self, durations=2 * self.durations, shown=self.shown[::2], rate=self.rate / 2)


def cadence_of(
    clock: VideoClock,
    are_hidden: Array,
    first_shown: int,
    sounds: Sequence[list[Stretch]],
    time_base: Fraction,
    stated_rates: Sequence[Fraction],
) -> Cadence:
    """Times the frames and places the sound. `first_shown` is the first packet that gives a frame."""
    tick = Fraction(1, time_base.denominator * math.ceil(_LEAST_TICKS / time_base.denominator))
    eras, seconds = timeline.eras_of(clock, sounds)
    timeline.place(eras, sounds, clock.may_leap, float(tick))
    numbers = np.searchsorted([era.first for era in eras], clock.serials, "right") - 1
    seconds += np.array([era.offset for era in eras])[numbers]

    is_timed = ~np.isnan(seconds)
    first = float(seconds[first_shown]) if is_timed[first_shown] else eras[0].start
    earliest = min([first, *(x[0].start + x[0].offset for x in sounds)])
    origin = earliest if clock.may_leap or earliest >= _LATE_START else min(first, 0)
    origin = math.floor(origin / tick + 1e-3) * float(tick)
    timeline.move(eras, sounds, -origin)

    def in_ticks(seconds: Any) -> Any:
        return np.rint(np.asarray(seconds) / float(tick)).astype(np.int64)

    times, durations = np.full(len(seconds), MISSING), np.maximum(in_ticks(clock.durations), 1)
    times[is_timed] = _with_repeats_spread(in_ticks(seconds[is_timed] - origin), int(in_ticks(clock.usual)))
    shown = _expected(times, durations, are_hidden, int(in_ticks(first - origin)))
    rate = _rate_of(np.diff(shown) * float(tick), stated_rates) if is_timed.mean() > 0.5 else stated_rates[0]
    return Cadence(tick, times, durations, shown, rate, eras)


def _with_repeats_spread(times: Array, usual: int) -> Array:
    """Frames with one and the same time share out the time until the next frame."""
    order = np.argsort(times, kind="stable")
    values, firsts, counts = np.unique(times[order], return_index=True, return_counts=True)
    room = np.minimum(np.diff(values, append=values[-1:] + counts[-1:] * usual), counts * usual)
    ranks = np.arange(len(times)) - firsts.repeat(counts)
    spread = np.empty_like(times)
    spread[order] = values.repeat(counts) + ranks * room.repeat(counts) // counts.repeat(counts)
    return spread


def _expected(times: Array, durations: Array, are_hidden: Array, start: int) -> Array:
    """Frames without a time are put into the gaps between those that have one, and then at the end."""
    known = np.unique(np.append(times[times >= start], start))
    count = int(((times == MISSING) & ~are_hidden).sum()) - int(start not in times)
    if count <= 0:
        return known
    usual = int(np.median(durations))
    room = np.maximum(np.rint(np.diff(known) / usual).astype(np.int64) - 1, 0)
    taken = np.diff(np.minimum(np.cumsum([0, *room, count]), count))
    ranks = np.arange(count) - np.repeat(np.cumsum(taken) - taken, taken) + 1
    return np.unique(np.concatenate([known, np.repeat(known, taken) + ranks * usual]))


def _rate_of(intervals: Array, stated: Sequence[Fraction]) -> Fraction:
    """The rate that the file states, unless most of its frames come at another."""
    if not len(intervals):
        return stated[0]
    median = np.sort(intervals)[len(intervals) // 2]
    # A few odd intervals, as at a join, do not count. Those of a film on DVD take turns at two lengths.
    usual = np.abs(intervals / median - 1) < 0.1
    usual = usual if usual.mean() > 0.7 else (intervals > 0.6 * median) & (intervals < 1.6 * median)
    measured = 1 / intervals[usual].mean()
    nearest = min(stated, key=lambda rate: round(abs(rate / measured - 1) / _AS_NEAR))
    if abs(nearest / measured - 1) < _SAME_RATE:
        return nearest
    return max(Fraction(measured).limit_denominator(1001), Fraction(1, 1000))
