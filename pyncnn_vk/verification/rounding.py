"""Tells a fault from rounding.

No fixed tolerance can: cancellation, a softmax or an int8 step turns a last bit into a visible difference.
So a difference beyond the tolerance is held against how far NumPy's own result moves when every value in
the computation is moved by a rounding error.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, product

import numpy as np

from .. import ir
from ..compiler.precision import Precision
from ..ir.tensor import Array, DType, Shape, Tensor
from ..tolerances import TOLERANCES, relative_errors
from .subgraphs import Subgraph

_MARGIN = 4  # an error may be so many times the movement
MOST_EXPLAINED = 0.1  # beyond this error, a fault could hide behind rounding
_NEGLIGIBLE = 1e-6  # errors in a blob that is smaller are measured against this


@dataclass(frozen=True)
class Rounding:
    step: float  # the most that one operation errs by, relative to its result
    smallest: float  # below this the error shrinks no further


_SINGLE = Rounding(2**-18, 2**-126)  # the step allows for long sums and inexact functions
_HALF = Rounding(2**-11, 2**-14)
_HALF_PRODUCTS = Rounding(2**-9, 2**-14)


@dataclass(frozen=True)
class Verdict:
    error: float
    allowed: float
    amplified: bool = False  # the error is beyond the tolerance, so `allowed` was measured

    @property
    def agrees(self) -> bool:
        return self.error <= min(self.allowed, MOST_EXPLAINED)

    @property
    def differs(self) -> bool:
        """If it neither agrees nor differs, the model amplifies rounding so much that nothing can be said."""
        return self.error > self.allowed


def judge(
    subgraph: Subgraph, actual: Sequence[Array], expected: Sequence[Array], precision: Precision
) -> list[Verdict]:
    """For each output, whether rounding explains the difference."""
    tolerance = TOLERANCES[precision.name].model  # a smaller error needs no explanation
    errors = np.array([relative_errors(*pair, _NEGLIGIBLE) for pair in zip(actual, expected, strict=True)])
    allowed = np.full_like(errors, tolerance)
    if (errors > allowed).any():
        allowed += explained_errors(subgraph, expected, precision, _NEGLIGIBLE)
    verdicts = []
    for error, limit in zip(errors, allowed, strict=True):
        by_measure = [
            Verdict(*pair, bool(error.max() > tolerance))
            for pair in zip(error.tolist(), limit.tolist(), strict=True)
        ]
        verdicts.append(max(by_measure, key=lambda v: (v.differs, not v.agrees, v.error / v.allowed)))
    return verdicts


def explained_errors(
    subgraph: Subgraph, expected: Sequence[Array], precision: Precision, negligible: float, rounds: int = 1
) -> Array:
    """For each output, the `relative_errors` that rounding can cause.

    Each value goes up in one run and down in the other, so one on the edge of a step is sure to tip.
    Among only a few values the moves may cancel, which further `rounds` make up for.
    """
    rounding = _HALF_PRODUCTS if precision.half_sums else _HALF if precision.half_quads else _SINGLE
    runs = []
    for number, direction in product(range(rounds), (1, -1)):
        moved = _nudged(subgraph, direction * rounding.step, rounding.smallest, number).run()
        # A value pushed out of a function's domain must not excuse every error.
        runs.append(
            [
                relative_errors(np.where(np.isfinite(x) & np.isfinite(right), x, right), right, negligible)
                for x, right in zip(moved, expected, strict=True)
            ]
        )
    return np.asarray(_MARGIN * np.max(runs, 0))


def _nudged(subgraph: Subgraph, step: float, smallest: float, number: int) -> Subgraph:
    seeds = count(number << 32)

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
