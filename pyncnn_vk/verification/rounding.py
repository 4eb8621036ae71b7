"""Tells a fault from rounding.

No fixed tolerance can: cancellation, a softmax or an int8 step turns a last bit into a visible difference.
So a difference beyond the tolerance is held against how far NumPy's own result moves when every value in
the computation is moved by a rounding error.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from .. import ir
from ..compiler import Precision
from ..ir.tensor import Array, DType, Shape, Tensor
from .subgraphs import Subgraph

_MARGIN = 4  # an error may be so many times the movement
_NEGLIGIBLE = 1e-6  # errors in a blob that is smaller are measured against this


@dataclass(frozen=True)
class Rounding:
    tolerance: float  # a smaller error needs no explanation
    step: float  # the most that one operation errs by, relative to its result
    smallest: float  # below this the error shrinks no further


_SINGLE = Rounding(1e-4, 2**-18, 2**-126)  # the step allows for long sums and inexact functions
_HALF = Rounding(1e-2, 2**-11, 2**-14)
_HALF_PRODUCTS = Rounding(2e-2, 2**-9, 2**-14)


@dataclass(frozen=True)
class Verdict:
    error: float
    allowed: float
    amplified: bool = False  # the error is beyond the tolerance, so `allowed` was measured

    @property
    def agrees(self) -> bool:
        return self.error <= self.allowed


def judge(
    subgraph: Subgraph, actual: Sequence[Array], expected: Sequence[Array], precision: Precision
) -> list[Verdict]:
    """For each output, whether rounding explains the difference."""
    rounding = _HALF_PRODUCTS if precision.half_arithmetic else _HALF if precision.half_quads else _SINGLE
    errors = np.array([_errors(*pair) for pair in zip(actual, expected, strict=True)])
    allowed = np.full_like(errors, rounding.tolerance)
    if (errors > allowed).any():
        allowed += _MARGIN * _movements(subgraph, expected, rounding)
    return [
        Verdict(float(error[worst]), float(limit[worst]), bool(error.max() > rounding.tolerance))
        for error, limit, worst in zip(errors, allowed, (errors / allowed).argmax(1), strict=True)
    ]


def _errors(actual: Array, expected: Array) -> tuple[float, float]:
    """Relative to the whole blob: in L2, which sees many small errors, and at the peak, which sees one.

    Where NumPy gives NaN any value will do, as Vulkan leaves open what becomes of one.
    """
    finite, infinite = np.isfinite(expected), np.isinf(expected)
    if not finite.all():
        if (actual[infinite] != expected[infinite]).any():
            return np.inf, np.inf
        actual, expected = actual[finite], expected[finite]
    if not np.isfinite(actual).all():
        return np.inf, np.inf
    if expected.size == 0:
        return 0.0, 0.0
    peak = max(float(np.abs(expected).max()), _NEGLIGIBLE)
    with np.errstate(all="ignore"):
        difference = np.abs(actual - expected) / peak
        scale = max(_root_mean_square(expected / peak), _NEGLIGIBLE / peak)
        return _root_mean_square(difference) / scale, float(difference.max())


def _root_mean_square(x: Array) -> float:
    return float(np.sqrt(np.square(x).mean(dtype=np.float64)))


def _movements(subgraph: Subgraph, expected: Sequence[Array], rounding: Rounding) -> Array:
    """Each value goes up in one run and down in the other, so one on the edge of a step is sure to tip."""
    runs = []
    for direction in (1, -1):
        moved = _nudged(subgraph, direction * rounding.step, rounding.smallest).run()
        # A value pushed out of a function's domain must not excuse every error.
        runs.append(
            [
                _errors(np.where(np.isfinite(x) & np.isfinite(right), x, right), right)
                for x, right in zip(moved, expected, strict=True)
            ]
        )
    return np.asarray(np.max(runs, 0))


def _nudged(subgraph: Subgraph, step: float, smallest: float) -> Subgraph:
    seeds = count()

    def nudge(t: Tensor) -> Tensor:
        is_exact = t.dtype != "float32" or isinstance(t.op, ir.Remap) or (t.is_constant and t.size == 1)
        return t if is_exact else ir.apply(_Nudge(step, smallest, next(seeds)), t)

    return subgraph.wrapped(nudge)


@dataclass(frozen=True)
class _Nudge(ir.Op):
    """Moves each value up or down. Whole numbers stay: they may be indices."""

    step: float
    smallest: float
    seed: int

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def dtype(self, *dtypes: DType) -> DType:
        return dtypes[0]

    def flops(self, t: Tensor) -> int:
        return t.size

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        signs = np.random.default_rng(self.seed).integers(0, 2, x.shape, np.int8) * 2 - 1
        return np.where(x == np.rint(x), x, x + np.maximum(np.abs(x), self.smallest) * self.step * signs)
