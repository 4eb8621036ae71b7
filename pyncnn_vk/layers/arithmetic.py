"""Arithmetic on each value of one or more blobs."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import TYPE_CHECKING

from .. import ir
from ..ir import ShapeError, Tensor
from .base import Layer, LayerError, param, register

if TYPE_CHECKING:
    from ..model import WeightReader

_Binary = Callable[[Tensor, Tensor], Tensor]
_NATURAL_BASE = -1.0  # the value of `base` that means e


def scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


def _primitive(function: str) -> Callable[..., Tensor]:
    return partial(ir.elementwise, function)


def _swapped(function: _Binary) -> _Binary:
    return lambda a, b: function(b, a)


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    larger = ir.elementwise("max", a, b)
    return larger + ir.elementwise("log1p", ir.elementwise("exp", ir.elementwise("min", a, b) - larger))


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    quotient = ir.elementwise("floor", a / b)
    # A GPU's division may fall just short of a whole quotient.
    return quotient + ir.elementwise("equal", (quotient + 1.0) * b, a)


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    """IEEE's remainder: a less the nearest multiple of b, or the even one in a tie. No step rounds."""
    period = ir.elementwise("abs", b)
    half = period * 0.5
    rest = ir.elementwise("fmod", ir.elementwise("abs", a), period * 2.0)
    multiples = ir.elementwise("less", half, rest) + ir.elementwise("less_equal", half, rest - period)
    return (rest - multiples * period) * ir.elementwise("sign", a)


# Both tables are indexed by op_type.
_BINARY: tuple[_Binary, ...] = (
    *map(_primitive, ("add", "sub", "mul", "div", "max", "min", "pow")),
    *map(_swapped, map(_primitive, ("sub", "div", "pow"))),
    _primitive("atan2"),
    _swapped(_primitive("atan2")),
    _primitive("fmod"),
    _swapped(_primitive("fmod")),
    _log_add_exp,
    _floor_divide,
    _swapped(_floor_divide),
    _remainder,
    _swapped(_remainder),
)
_UNARY: tuple[Callable[[Tensor], Tensor], ...] = (
    *map(_primitive, ("abs", "neg", "floor", "ceil")),
    lambda x: x * x,
    *map(_primitive, ("sqrt", "rsqrt", "exp", "log", "sin", "cos", "tan", "asin", "acos", "atan")),
    lambda x: 1.0 / x,
    _primitive("tanh"),
    lambda x: ir.elementwise("log", x) * math.log10(math.e),
    *map(_primitive, ("round_even", "trunc", "sign", "expm1", "sinh", "asinh", "cosh", "acosh", "atanh")),
    _primitive("log1p"),
)


def _check_op_type(op_type: int, count: int) -> None:
    if not 0 <= op_type < count:
        raise LayerError(f"op_type (key 0) is {op_type}; it must be 0 to {count - 1}")


def _line_up(x: Tensor, other: Tensor) -> Tensor:
    """Gives `x` the rank of `other`. Unlike NumPy, ncnn matches the outer axes where it can."""
    if x.rank >= other.rank:
        return x
    ones = (1,) * (other.rank - x.rank)
    along_width = x.rank == 2 and x.shape[1] != other.shape[1]
    return ir.reshape(x, x.shape[:1] + ones + x.shape[1:] if along_width else x.shape + ones)


@register()
class BinaryOp(Layer):
    takes = (1, 2)

    op_type: int = param(0, 0)
    with_scalar: bool = param(1, False)
    b: float = param(2, 0.0)

    @property
    def inputs_read(self) -> int:
        return 1 if self.with_scalar else 2

    def load(self, weights: WeightReader) -> None:
        _check_op_type(self.op_type, len(_BINARY))
        if not self.with_scalar and self.input_count != 2:
            raise LayerError("there is one input and no scalar; add an input, or set with_scalar (1=1)")

    def lower(self, *inputs: Tensor) -> Tensor:
        if self.with_scalar:
            return _BINARY[self.op_type](inputs[0], ir.full((1,) * inputs[0].rank, self.b))
        first, second = inputs
        a, b = _line_up(first, second), _line_up(second, first)
        if any(m != n and 1 not in (m, n) for m, n in zip(a.shape[1:], b.shape[1:], strict=True)):
            raise ShapeError(
                f"expected blobs that broadcast, but got {first.shape[1:]} and {second.shape[1:]}"
            )
        return _BINARY[self.op_type](a, b)


@register()
class UnaryOp(Layer):
    op_type: int = param(0, 0)

    def load(self, weights: WeightReader) -> None:
        _check_op_type(self.op_type, len(_UNARY))

    def lower(self, *inputs: Tensor) -> Tensor:
        return _UNARY[self.op_type](inputs[0])


@register()
class Eltwise(Layer):
    takes = (1, None)
    _FUNCTIONS = ("mul", "add", "max")

    op_type: int = param(0, 0)
    coeffs: tuple[float, ...] = param(1, ())

    def load(self, weights: WeightReader) -> None:
        _check_op_type(self.op_type, len(self._FUNCTIONS))
        self.function = self._FUNCTIONS[self.op_type]
        # Only a sum has coefficients.
        self.factors = self.coeffs if self.function == "add" and self.coeffs else (1.0,) * self.input_count
        if len(self.factors) < self.input_count:
            raise LayerError(f"coeffs (key 1) has {len(self.coeffs)} value(s) for {self.input_count} inputs")

    def lower(self, *inputs: Tensor) -> Tensor:
        if any(x.shape[1:] != inputs[0].shape[1:] for x in inputs):
            shapes = ", ".join(dict.fromkeys(str(x.shape[1:]) for x in inputs))
            raise ShapeError(f"expected blobs of one shape, but got {shapes}")
        terms = [scaled(x, factor) for x, factor in zip(inputs, self.factors, strict=False)]
        return reduce(_primitive(self.function), terms)


@register()
class AbsVal(Layer):
    def lower(self, *inputs: Tensor) -> Tensor:
        return ir.elementwise("abs", inputs[0])


@register()
class Erf(Layer):
    def lower(self, *inputs: Tensor) -> Tensor:
        return ir.elementwise("erf", inputs[0])


@register()
class Dropout(Layer):
    scale: float = param(0, 1.0)

    def lower(self, *inputs: Tensor) -> Tensor:
        return scaled(inputs[0], self.scale)


class _OfScaledInput(Layer):
    """The base of the layers that apply a function to x * scale + shift."""

    scale: float = param(1, 1.0)
    shift: float = param(2, 0.0)

    def argument(self, x: Tensor) -> Tensor:
        x = scaled(x, self.scale)
        return x + self.shift if self.shift else x


@register()
class Exp(_OfScaledInput):
    base: float = param(0, _NATURAL_BASE)

    def lower(self, *inputs: Tensor) -> Tensor:
        x = self.argument(inputs[0])
        return ir.elementwise("exp", x) if self.base == _NATURAL_BASE else ir.elementwise("pow", self.base, x)


@register()
class Log(_OfScaledInput):
    base: float = param(0, _NATURAL_BASE)

    def load(self, weights: WeightReader) -> None:
        if self.base != _NATURAL_BASE and (self.base <= 0 or self.base == 1):
            raise LayerError(f"base (key 0) is {self.base}; it must be -1 (for e), or positive and not 1")

    def lower(self, *inputs: Tensor) -> Tensor:
        natural = ir.elementwise("log", self.argument(inputs[0]))
        return natural if self.base == _NATURAL_BASE else natural * (1 / math.log(self.base))


@register()
class Power(_OfScaledInput):
    power: float = param(0, 1.0)

    def lower(self, *inputs: Tensor) -> Tensor:
        x = self.argument(inputs[0])
        # Caffe models mostly scale or square with this layer, and a GPU's pow is slow and inexact.
        if self.power == 1:
            return x
        return x * x if self.power == 2 else ir.elementwise("pow", x, self.power)
