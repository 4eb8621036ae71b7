"""Decides when the frames of a result fall, and which source frames each is made of."""

import math
import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Generic, TypeVar

from ..errors import InputError

_Picture = TypeVar("_Picture")

_MOST_TIMES = 1024
_MOST_FPS = 1000  # Matroska and WebP count in milliseconds
_SAME_TIME = Fraction(1, 1000)  # so a timestamp may be off by this much


@dataclass(frozen=True)
class Pace:
    """So many frames for each one of the source, or else frames at an even rate from the time `origin` on."""

    times: int = 1
    fps: Fraction | None = None
    origin: Fraction = Fraction(0)

    @property
    def step(self) -> float | None:
        """Every share of an interval that `moments` gives is a multiple of this, unless it is None."""
        return None if self.fps else 1 / self.times

    def moments(self, start: Fraction, end: Fraction) -> Iterator[tuple[Fraction, float]]:
        """The result's times while one source frame shows, each with its share of the way to the next."""
        if self.fps is None:
            return ((start + (end - start) * n / self.times, n / self.times) for n in range(self.times))
        first, last = (math.ceil((time - _SAME_TIME - self.origin) * self.fps) for time in (start, end))
        times = (self.origin + n / self.fps for n in range(first, last))
        return ((t, 0 if t - start <= _SAME_TIME else float((t - start) / (end - start))) for t in times)

    def suited_to(self, rate: Fraction | None, origin: Fraction) -> "Pace":
        """A whole multiple of an even source's `rate` becomes a count, which keeps every source frame."""
        if self.fps and rate and (self.fps / rate).denominator == 1:
            return Pace(int(self.fps / rate))
        return Pace(self.times, self.fps, origin)


def pace_of(times: int | None, fps: float | Fraction | str | None) -> Pace:
    """Checks what the user asked for."""
    if fps is None:
        times = 2 if times is None else times
        if not (isinstance(times, numbers.Integral) and 2 <= times <= _MOST_TIMES):
            raise InputError(f"times must be a whole number from 2 to {_MOST_TIMES}, not {times!r}.")
        return Pace(int(times))
    if times is not None:
        raise InputError("Give either times or fps, not both.")
    try:
        # Fraction would work out any power of ten that a string has.
        rate = Fraction(str(fps)) if "/" in str(fps) else Fraction(float(fps)).limit_denominator(10_000)
    except (TypeError, ValueError, ArithmeticError):
        rate = Fraction(0)
    if not 0 < rate <= _MOST_FPS:
        raise InputError(
            f"fps must be a rate such as 60, 59.94 or 60000/1001, up to {_MOST_FPS}, not {fps!r}."
        )
    # 23.976, 29.97 and 59.94 are the usual names of rates that are 1000/1001 of a whole number.
    television = Fraction(round(rate * Fraction(1001, 1000)) * 1000, 1001)
    return Pace(fps=television if rate.denominator > 1 and abs(rate - television) < 0.005 else rate)


@dataclass(frozen=True)
class Shown(Generic[_Picture]):
    """A frame of the source. One that repeats the frame before has the very same `picture` object."""

    time: Fraction
    duration: Fraction  # this counts only for the last frame, as the others last until the next
    picture: _Picture
    is_cut: bool = False  # it begins a scene, so nothing lies between it and the frame before
    tag: Any = None  # whatever else the caller wants back with each step


@dataclass(frozen=True)
class Step(Generic[_Picture]):
    """A frame of the result: the source's picture, or one that lies `share` of the way to `following`."""

    time: Fraction
    source: Shown[_Picture]
    following: _Picture | None = None
    share: float = 0

    def repeats(self, other: "Step[_Picture] | None") -> bool:
        return (
            other is not None
            and other.source.picture is self.source.picture
            and self.share == other.share == 0
        )


def steps_of(frames: Iterable[Shown[_Picture]], pace: Pace) -> Iterator[Step[_Picture]]:
    """Before a cut, and at the end, the last picture is repeated, so that the rate and the length hold."""
    frames = iter(frames)
    shown = next(frames, None)
    while shown:
        later = next(frames, None)
        moves = later and not later.is_cut and later.picture is not shown.picture
        for time, share in pace.moments(shown.time, later.time if later else shown.time + shown.duration):
            yield Step(time, shown, later.picture, share) if later and moves and share else Step(time, shown)
        shown = later
