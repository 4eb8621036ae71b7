"""How the positions of a view map to those of its operand."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from .symbolic import is_symbolic
from .tensor import Shape

Box = tuple[tuple[int, int], ...]  # the first and the last position along each axis


def whole_box(shape: Shape) -> Box:
    return tuple((0, extent - 1) for extent in shape)


def with_span(box: Box, axis: int, span: tuple[int, int]) -> Box:
    return (*box[:axis], span, *box[axis + 1 :])


def clip_box(box: Box, shape: Shape) -> Box:
    return tuple(
        (min(max(lo, 0), n - 1), min(max(hi, 0), n - 1)) for (lo, hi), n in zip(box, shape, strict=True)
    )


class AxisRun(NamedTuple):
    """A run of the operand's axes and a run of the view's that hold the same elements.

    With each side flattened to one axis, element i of the view's is `start + i * step` of the operand's.
    """

    source: tuple[int, ...]
    result: tuple[int, ...]
    start: int = 0
    step: int = 1


@dataclass(frozen=True)
class IndexMap:
    """Pairs the axes of an operand (`source`) with those of its view (`result`), in runs.

    An axis that is in no run has the extent 1. A run with several axes on a side has no start or step.
    """

    source: Shape
    result: Shape
    runs: tuple[AxisRun, ...]

    @classmethod
    def of_reshape(cls, source: Shape, result: Shape) -> "IndexMap":
        """The map of a reshape, with runs that are as short as they can be."""
        runs: list[AxisRun] = []
        remaining = (a for a, extent in enumerate(result) if extent > 1)
        left: list[int] = []
        right: list[int] = []
        left_size = right_size = 1
        for axis, extent in enumerate(source):
            if extent == 1:
                continue
            left.append(axis)
            left_size *= extent
            while right_size < left_size:
                right.append(next(remaining))
                right_size *= result[right[-1]]
            if right_size == left_size:
                runs.append(AxisRun(tuple(left), tuple(right)))
                left, right = [], []
                left_size = right_size = 1
        return cls(source, result, tuple(runs))

    @property
    def is_invertible(self) -> bool:
        """Whether each element of the operand appears at most once in the view, at a shifted position."""
        return all(run.step == 1 for run in self.runs)

    def crops(self, run: AxisRun) -> bool:
        return len(run.source) == len(run.result) == 1 and (
            self.source[run.source[0]] != self.result[run.result[0]]
        )

    def result_axis(self, axis: int) -> int | None:
        """The view's axis on which the operand's quads along `axis` stay whole, if there is one."""
        return next((r.result[-1] for r in self.runs if r.source[-1] == axis and self._keeps_quads(r)), None)

    def source_axis(self, axis: int) -> int | None:
        """The inverse of `result_axis`."""
        return next((r.source[-1] for r in self.runs if r.result[-1] == axis and self._keeps_quads(r)), None)

    def _keeps_quads(self, run: AxisRun) -> bool:
        if len(run.source) == len(run.result) == 1:
            return run.step == 1 and run.start % 4 == 0
        # Test a fixed extent before a symbolic one: if it fails, the symbolic one needs no guard.
        extents = sorted((self.source[run.source[-1]], self.result[run.result[-1]]), key=is_symbolic)
        return all(extent % 4 == 0 for extent in extents)

    def source_box(self, box: Box) -> Box:
        """A box of the operand that holds every element of this box of the view."""
        spans = list(whole_box(self.source))
        for run in self.runs:
            ends = [run.start + end * run.step for end in _joined(box, self.result, run.result)]
            _spread(min(ends), max(ends), self.source, run.source, spans)
        return tuple(spans)

    def result_box(self, box: Box) -> Box:
        """A box of the view that holds its part of this box of the operand. The map must be invertible."""
        spans = list(whole_box(self.result))
        for run in self.runs:
            low, high = _joined(box, self.source, run.source)
            _spread(low - run.start, high - run.start, self.result, run.result, spans)
        return clip_box(tuple(spans), self.result)


def _joined(box: Box, shape: Shape, axes: tuple[int, ...]) -> tuple[int, int]:
    """The first and the last position of `box` once `axes` are flattened into one."""
    low = high = 0
    for a in axes:
        low, high = low * shape[a] + box[a][0], high * shape[a] + box[a][1]
    return low, high


def _spread(low: int, high: int, shape: Shape, axes: tuple[int, ...], spans: list[tuple[int, int]]) -> None:
    """Undoes `_joined`: sets `spans` along `axes`, up to the first axis on which the two ends differ."""
    for number, a in enumerate(axes):
        stride = math.prod(shape[later] for later in axes[number + 1 :])
        (first, low), (last, high) = divmod(low, stride), divmod(high, stride)
        spans[a] = first, last
        if first != last:
            break
