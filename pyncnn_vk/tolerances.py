"""How errors are measured, and how large they may be: for `verify`, the tests and the tools alike."""

from typing import NamedTuple

import numpy as np

from .ir import Array

TINY = 1e-30  # magnitudes not far below this are subnormal, and a device may flush them to zero


class Tolerance(NamedTuple):
    layers: float  # for a few layers on small blobs, as in the tests
    model: float


TOLERANCES = {
    "fp32": Tolerance(1e-5, 1e-4),
    **dict.fromkeys(("auto", "fp16", "fp16-packed"), Tolerance(3e-3, 1e-2)),
    "fp16-arithmetic": Tolerance(1e-2, 2e-2),
}


class Errors(NamedTuple):
    l2: float  # the root mean square, which shows many small errors
    peak: float  # the maximum, which shows a single large error


def relative_errors(actual: Array, expected: Array, negligible: float = TINY) -> Errors:
    """The errors relative to the magnitude of all of `expected`, or to `negligible` if that is larger.

    Where NaN is expected any value will do, as Vulkan leaves open what becomes of one.
    """
    finite, infinite = np.isfinite(expected), np.isinf(expected)
    if not finite.all():
        if (actual[infinite] != expected[infinite]).any():
            return Errors(np.inf, np.inf)
        actual, expected = actual[finite], expected[finite]
    if not np.isfinite(actual).all():
        return Errors(np.inf, np.inf)
    if expected.size == 0:
        return Errors(0.0, 0.0)
    expected = expected.astype(np.float64)
    difference = np.abs(actual - expected)
    return Errors(
        _root_mean_square(difference) / max(_root_mean_square(expected), negligible),
        float(difference.max() / max(np.abs(expected).max(), negligible)),
    )


def _root_mean_square(x: Array) -> float:
    """Avoids np.linalg.norm, whose BLAS threads keep spinning and would slow a benchmark's next timing."""
    return float(np.sqrt(np.square(x).mean()))
