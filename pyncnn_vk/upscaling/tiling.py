"""Cuts one axis of a picture into overlapping tiles of one length."""

import math
from dataclasses import dataclass
from fractions import Fraction

_ROUND_LENGTH = 32  # tiles grow in such steps, so that pictures of many sizes share few plans


def _round_up(number: Fraction | int, multiple: int) -> int:
    return (-number // multiple) * -multiple


@dataclass(frozen=True)
class TileRange:
    """A tile along one axis."""

    source: range  # the picture's pixels that go in; it may reach beyond the picture's ends
    kept: slice  # the part of the model's result that is used
    placed: slice  # where that part goes in the finished picture


@dataclass(frozen=True)
class Axis:
    """What a model does along one axis: n pixels become `scale * n - eaten`.

    Only `spans` needs a plain int: the other methods take a Dim without pinning it.
    """

    scale: Fraction
    eaten: int  # half at each end; it is negative if the model adds a fringe
    smallest: int  # the model takes this length, and those a whole number of periods longer
    period: int  # only a shift by a multiple of this shifts the result and changes nothing else
    overlap: int  # input pixels at each end whose results show that the tile ends there
    is_fixed: bool = False  # the model takes no length but the smallest

    def result_length(self, extent: int) -> int:
        return extent * self.scale.numerator // self.scale.denominator

    def made_of(self, length: int) -> int:
        """The length of the model's result for a tile."""
        return self.result_length(length) - self.eaten

    def pads(self, extent: int) -> tuple[int, int]:
        """How far each end is repeated for one run on the whole axis."""
        before, least_after = self._before, math.ceil(max(self.eaten - self.eaten // 2, 0) / self.scale)
        return before, self._fitted(before + extent + least_after) - before - extent

    @property
    def surplus(self) -> int:
        """What the result of that run has before the picture's own."""
        return self.result_length(self._before) - self.eaten // 2

    @property
    def _before(self) -> int:
        return _round_up(max(self.eaten // 2, 0) / self.scale, self.scale.denominator)

    def spans(self, extent: int, tile: int) -> list[TileRange]:
        """Tiles that each add at most about `tile` pixels, and together act as one run on the whole axis."""
        first, whole = -self._before, extent + sum(self.pads(extent))
        length = self.smallest if self.is_fixed else self._even_length(whole, tile)
        starts = [*range(0, whole - length, max(self._step(length), 1)), whole - length]

        spans, done, total = [], 0, self.result_length(extent)
        for start in starts:
            source = range(first + start, first + start + length)
            origin = self.result_length(start) - self.surplus
            clean_end = origin + self.made_of(length) - int(self.overlap * self.scale)
            end = total if start == starts[-1] else min(clean_end, total)
            if end > done:
                spans.append(TileRange(source, slice(done - origin, end - origin), slice(done, end)))
                done = end
        return spans

    @property
    def margin(self) -> int:
        """The input pixels that neighbouring tiles share."""
        return math.ceil(max(self.eaten, 0) / self.scale) + 2 * self.overlap

    def _fitted(self, length: int) -> int:
        return self.smallest + _round_up(max(length - self.smallest, 0), self.period)

    def _step(self, length: int) -> int:
        return (length - self.margin) // self.period * self.period

    def _even_length(self, whole: int, tile: int) -> int:
        """Returns the shortest length that needs no further tile, so that the last repeats little work."""
        longest = self._fitted(_round_up(tile, self.period) + self.margin)
        if longest >= whole:
            return whole
        count = math.ceil(Fraction(whole - longest, self._step(longest))) + 1
        step = _round_up(Fraction(whole - self.margin, count), math.lcm(self.period, _ROUND_LENGTH))
        return min(longest, self._fitted(step + self.margin))
