"""Shape expressions: comma lists of prefix terms over the extents of inputs, such as "-1,*(0h,2)"."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ... import limits
from ...ir import ShapeError, Tensor
from ...ir.symbolic import computed, larger, smaller
from ...plan.plain_data import host_function
from ..base import LayerError
from .blob_axes import named_extents

_MOST_QUOTED = 255
_INT_LIMIT = 1 << 31
_EXTENT = re.compile(r"[0-9][whdcn]")
_WHOLE = re.compile(rf"{_EXTENT.pattern}|-?[0-9]{{1,9}}")
_LITERAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")

_Number = int | np.float32
_Function = Callable[..., Any]


def _in_float(function: _Function) -> _Function:
    return lambda *operands: np.float32(function(*map(np.float32, operands)))


def _in_double(function: _Function) -> _Function:
    """C's float functions round once. NumPy's own may be an ulp off, which truncation would show."""
    return _in_float(lambda *operands: function(*map(np.float64, operands)))


def _keeping_ints(function: _Function, for_floats: _Function | None = None) -> _Function:
    def apply(*operands: _Number) -> Any:
        if all(isinstance(operand, int) for operand in operands):
            return int(function(*operands))
        return _in_float(for_floats or function)(*operands)

    return apply


def _on_ints(function: _Function) -> _Function:
    return lambda *operands: function(*map(int, operands))


def _shift(function: _Function) -> _Function:
    def apply(value: int, bits: int) -> Any:
        if not 0 <= bits < 32:
            raise ValueError(f"a shift by {bits} bits")
        return function(value, bits)

    return _on_ints(apply)


def _remainder(a: np.float32, b: np.float32) -> Any:
    # ncnn adds the divisor whenever the signs differ, even to a remainder of 0.
    return np.fmod(a, b) + (b if a * b < 0 else np.float32(0))


_UNARY: dict[str, _Function] = {
    "abs": _keeping_ints(abs),
    "neg": _keeping_ints(operator.neg),
    "sign": _keeping_ints(np.sign),
    "square": _keeping_ints(lambda a: a * a),
    "trunc": int,
    "ceil": math.ceil,
    "floor": math.floor,
    "round": lambda a: int(float(a) + math.copysign(0.5, a)),
    "reciprocal": _in_float(np.reciprocal),
    "sqrt": _in_float(np.sqrt),
    "rsqrt": _in_float(lambda a: np.reciprocal(np.sqrt(a))),
    "erf": _in_double(math.erf),
    **{name: _in_double(getattr(np, name)) for name in ("exp", "log", "log10")},
    **{name: _in_double(getattr(np, name)) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{
        f"a{name}": _in_double(getattr(np, f"arc{name}"))
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
}
_BINARY: dict[str, _Function] = {
    "+": _keeping_ints(operator.add),
    "-": _keeping_ints(operator.sub),
    "*": _keeping_ints(operator.mul),
    "//": _keeping_ints(operator.truediv, for_floats=lambda a, b: np.floor(a / b)),
    "max": _keeping_ints(max),
    "min": _keeping_ints(min),
    "/": _in_float(operator.truediv),
    "pow": _in_double(np.power),
    "fmod": _in_float(np.fmod),
    "remainder": _in_float(_remainder),
    "atan2": _in_double(np.arctan2),
    "logaddexp": _in_double(np.logaddexp),
    "and": _on_ints(operator.and_),
    "or": _on_ints(operator.or_),
    "xor": _on_ints(operator.xor),
    "lshift": _shift(operator.lshift),
    "rshift": _shift(operator.rshift),
}


def _truncated_quotient(a: int, b: int) -> int:
    return a // b if (a >= 0) == (b > 0) else -(-a // b)


# A plan for a range of shapes can store these as they are. It must call the host for the others.
_ON_EXTENTS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": _truncated_quotient,
    "max": larger,
    "min": smaller,
}


class Expression:
    """A checked expression. `length` is the count of its results, 0 for an empty text."""

    def __init__(self, text: str, input_count: int) -> None:
        self.text = text[:_MOST_QUOTED]  # for messages
        # Operators have fixed arities, so brackets carry no meaning; read backwards, this is postfix.
        terms = re.findall(r"[^(),\s]+", text)[::-1]
        if len(terms) > limits.EXPRESSION_TERMS:
            raise LayerError(f"an expression has {len(terms)} terms; the most is {limits.EXPRESSION_TERMS}")
        starts: list[int] = []  # of the terms of each value on the stack
        for position, term in enumerate(terms):
            arity = self._arity(term, input_count)
            if arity > len(starts):
                raise LayerError(f"in the expression {self.text!r}, {term!r} needs {arity} operand(s)")
            if arity == 0:
                starts.append(position)
            elif arity == 2:
                starts.pop()
        self._formulas = [tuple(terms[a:b]) for a, b in pairwise([*starts, len(terms)])][::-1]
        self.length = len(self._formulas)

    def _arity(self, term: str, input_count: int) -> int:
        if term in _BINARY:
            return 2
        if term in _UNARY:
            return 1
        if _EXTENT.fullmatch(term):
            if int(term[0]) >= input_count:
                raise LayerError(
                    f"the expression {self.text!r} reads input {term[0]}, "
                    f"but the layer has {input_count} input(s), counted from 0"
                )
        elif not _LITERAL.fullmatch(term):
            raise LayerError(
                f"in the expression {self.text!r}, {term[:40]!r} is no number, extent or operator"
            )
        return 0

    def evaluate(self, inputs: Sequence[Tensor], *, sees_batch: bool = False) -> list[int]:
        """The results, truncated. A layer that runs once per item finds a batch count of 1."""
        extents = [named_extents(x) | {"n": x.shape[0] if sees_batch else 1} for x in inputs]

        def result(formula: tuple[str, ...]) -> int:
            read = [extents[int(term[0])][term[1]] for term in formula if _EXTENT.fullmatch(term)]
            if all(term in _ON_EXTENTS or _WHOLE.fullmatch(term) for term in formula):
                return _whole_value(formula, read)
            return computed(_value, formula, *read)

        try:
            return list(map(result, self._formulas))
        except (ArithmeticError, ValueError) as error:
            shapes = ", ".join(str(x.shape[1:]) for x in inputs)
            raise ShapeError(f"the expression {self.text!r} has no value for {shapes}: {error}") from None


def _whole_value(formula: tuple[str, ...], extents: Sequence[int]) -> int:
    """`_value` for a formula of whole numbers and the operators in _ON_EXTENTS."""
    stack: list[int] = []
    given = iter(extents)
    for term in formula:
        if term in _ON_EXTENTS:
            stack.append(_within_int32(_ON_EXTENTS[term](stack.pop(), stack.pop())))
        else:
            stack.append(next(given) if _EXTENT.fullmatch(term) else int(term))
    return stack.pop()


@host_function
@np.errstate(all="ignore")
def _value(formula: tuple[str, ...], *extents: int) -> int:
    """Computes one result from its terms in postfix order, given the extents that they name."""
    stack: list[_Number] = []
    given = iter(extents)
    for term in formula:
        if term in _BINARY:
            value = _BINARY[term](stack.pop(), stack.pop())
        elif term in _UNARY:
            value = _UNARY[term](stack.pop())
        else:
            value = next(given) if _EXTENT.fullmatch(term) else _literal(term)
        stack.append(_within_int32(value) if isinstance(value, int) else value)
    return _within_int32(int(stack.pop()))


def _literal(term: str) -> _Number:
    """As in ncnn, a whole number is an int even when written as "2.0"."""
    value = float(term)
    whole = value.is_integer() and -_INT_LIMIT <= value < _INT_LIMIT
    return int(value) if whole else np.float32(value)


def _within_int32(value: int) -> int:
    if not -_INT_LIMIT <= value < _INT_LIMIT:
        raise OverflowError(f"{value} does not fit 32 bits")
    return value
