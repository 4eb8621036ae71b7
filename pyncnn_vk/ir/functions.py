"""The elementwise functions, in NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .tensor import Array

# The classic Chebyshev fit of log(erfc(z) / t) + z * z in t = 1 / (1 + z / 2), highest power first.
# Its relative error is 1.2e-7 everywhere.
_ERFC_FIT = (
    0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807,
    -0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223,
)  # fmt: skip


def _erfc(x: Array) -> Array:
    t = 1 / (1 + 0.5 * np.abs(x))
    fit = np.zeros_like(t)
    for coefficient in _ERFC_FIT:
        fit *= t
        fit += coefficient
    tail = t * np.exp(fit - x * x)
    return np.asarray(np.where(x < 0, 2 - tail, tail))


def _erf(x: Array) -> Array:
    # Near zero, 1 - erfc loses its digits to cancellation, so Taylor's series is used there.
    square = x * x
    series = (2 / math.sqrt(math.pi)) * x * (1 - square * (1 / 3 - square * (1 / 10 - square / 42)))
    return np.where(square < 1 / 16, series, 1 - _erfc(x))


def _round_away(x: Array) -> Array:
    # Adding a half first would round the float just below 0.5 up.
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition != 0, a, b)


@dataclass(frozen=True)
class Function:
    arity: int
    compute: Callable[..., Array]
    on_integers: bool = False


FUNCTIONS: dict[str, Function] = {
    "copy": Function(1, np.asarray, on_integers=True),
    "neg": Function(1, np.negative),
    "abs": Function(1, np.abs),
    "sign": Function(1, np.sign),
    "floor": Function(1, np.floor),
    "ceil": Function(1, np.ceil),
    "trunc": Function(1, np.trunc),
    "round_even": Function(1, np.rint),
    "round_away": Function(1, _round_away),
    "sqrt": Function(1, np.sqrt),
    "rsqrt": Function(1, lambda x: 1 / np.sqrt(x)),
    "exp": Function(1, np.exp),
    "expm1": Function(1, np.expm1),
    "log": Function(1, np.log),
    "log1p": Function(1, np.log1p),
    "sin": Function(1, np.sin),
    "cos": Function(1, np.cos),
    "tan": Function(1, np.tan),
    "asin": Function(1, np.arcsin),
    "acos": Function(1, np.arccos),
    "atan": Function(1, np.arctan),
    "sinh": Function(1, np.sinh),
    "cosh": Function(1, np.cosh),
    "tanh": Function(1, np.tanh),
    "asinh": Function(1, np.arcsinh),
    "acosh": Function(1, np.arccosh),
    "atanh": Function(1, np.arctanh),
    "erf": Function(1, _erf),
    "erfc": Function(1, _erfc),
    "sigmoid": Function(1, lambda x: 1 / (1 + np.exp(-x))),
    "add": Function(2, np.add, on_integers=True),
    "sub": Function(2, np.subtract, on_integers=True),
    "mul": Function(2, np.multiply, on_integers=True),
    "div": Function(2, np.divide),
    "min": Function(2, np.minimum, on_integers=True),
    "max": Function(2, np.maximum, on_integers=True),
    "pow": Function(2, np.power),
    "atan2": Function(2, np.arctan2),
    "fmod": Function(2, np.fmod),
    "less": Function(2, np.less, on_integers=True),
    "less_equal": Function(2, np.less_equal, on_integers=True),
    "equal": Function(2, np.equal, on_integers=True),
    "fma": Function(3, lambda a, b, c: a.astype(np.float64) * b + c),
    "where": Function(3, _where, on_integers=True),
    "clip": Function(3, lambda x, low, high: np.minimum(np.maximum(x, low), high), on_integers=True),
}
