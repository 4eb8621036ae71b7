"""Dim: an integer that knows how it follows from the inputs' extents.

Code takes it for an int. Arithmetic extends the formula, and a comparison records a guard: the outcome that a
later shape must repeat. Any other use, as a float, an index, a key or text, pins it to its present value.
So unprepared code stays right, and only makes its plan serve fewer shapes.
"""

from __future__ import annotations

import dataclasses
import numbers
import operator
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

import numpy as np

from .polynomials import Polynomial

_Value = TypeVar("_Value")
Operation = Callable[[Any, Any], Any]


class Recorder(Protocol):
    """What a Dim asks of its trace."""

    is_open: bool
    pinned: bool

    def combine(self, operation: Operation, a: Any, b: Any) -> Any: ...

    def compare(self, operation: Operation, a: Any, b: Any) -> bool: ...

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], count: int | None) -> Any: ...


class _Observer(threading.local):
    absent = False


_observer = _Observer()


@contextmanager
def unobserved() -> Iterator[None]:
    """Lets Dims be read without pinning them, for text that decides nothing, such as a dump."""
    was, _observer.absent = _observer.absent, True
    try:
        yield
    finally:
        _observer.absent = was


def _traced(operation: Operation, compares: bool = False, swapped: bool = False) -> Operation:
    name = operation.__name__, swapped

    def method(self: Dim, other: Any) -> Any:
        key: object
        if type(other) is Dim and other.trace is self.trace:
            key = name, other.name
        elif type(other) is Dim or isinstance(other, int | np.integer):
            key = name, (other := int(other))
        else:
            return _pinning(operation, swapped)(self, other)
        known = self.results.get(key)
        if known is None:
            pair = (other, self) if swapped else (self, other)
            if not self.trace.is_open:
                return operation(*map(hint, pair))
            record = self.trace.compare if compares else self.trace.combine
            known = self.results[key] = record(operation, *pair)
        return known

    return method


def _pinning(operation: Operation, swapped: bool = False) -> Operation:
    def method(self: Dim, other: Any) -> Any:
        if not isinstance(other, Dim | numbers.Number):
            return NotImplemented
        return operation(other, int(self)) if swapped else operation(int(self), other)

    return method


@dataclasses.dataclass(frozen=True)
class Symbol:
    """Takes a Dim's place in stored data."""

    name: str


class Dim:
    """A symbolic extent. A trace makes one for each formula. Once the trace is closed, it is just a value."""

    __slots__ = ("formula", "name", "results", "trace", "value")

    def __init__(self, trace: Recorder, name: str, formula: Polynomial, value: int) -> None:
        self.trace, self.name, self.formula, self.value = trace, name, formula, value
        self.results: dict[object, Any] = {}  # a cache of operations on it, which layers repeat

    __add__ = __radd__ = _traced(operator.add)
    __mul__ = __rmul__ = _traced(operator.mul)
    __sub__, __rsub__ = _traced(operator.sub), _traced(operator.sub, swapped=True)
    __floordiv__, __rfloordiv__ = _traced(operator.floordiv), _traced(operator.floordiv, swapped=True)
    __mod__, __rmod__ = _traced(operator.mod), _traced(operator.mod, swapped=True)
    __lt__, __le__ = _traced(operator.lt, compares=True), _traced(operator.le, compares=True)
    __gt__, __ge__ = _traced(operator.gt, compares=True), _traced(operator.ge, compares=True)
    __eq__, __ne__ = _traced(operator.eq, compares=True), _traced(operator.ne, compares=True)
    __truediv__, __rtruediv__ = _pinning(operator.truediv), _pinning(operator.truediv, swapped=True)
    __pow__, __rpow__ = _pinning(operator.pow), _pinning(operator.pow, swapped=True)
    __lshift__, __rlshift__ = _pinning(operator.lshift), _pinning(operator.lshift, swapped=True)
    __rshift__, __rrshift__ = _pinning(operator.rshift), _pinning(operator.rshift, swapped=True)
    __and__ = __rand__ = _pinning(operator.and_)
    __or__ = __ror__ = _pinning(operator.or_)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        if self.trace.is_open and not _observer.absent:
            self.trace.pinned = True
            return fixed(self)  # type: ignore[arg-type]
        return self.value

    __int__ = __trunc__ = __floor__ = __ceil__ = __index__

    def __round__(self, digits: int | None = None) -> int:
        return round(int(self), digits or 0)

    def __float__(self) -> float:
        return float(int(self))

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return repr(int(self))

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)

    def as_plain_data(self) -> Symbol:
        return Symbol(self.name)

    def bit_length(self) -> int:
        return computed(int.bit_length, self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        """NumPy gets a Python int, which unlike an int64 array does not widen float32."""
        return getattr(ufunc, method)(*[int(x) if type(x) is Dim else x for x in inputs], **keywords)


def is_symbolic(*values: object) -> bool:
    return any(type(value) is Dim and value.trace.is_open for value in values)


def hint(value: Any) -> int:
    """The present value, with no guard: for a choice that is right for any value and changes no bit."""
    return value.value if type(value) is Dim else value


def require(condition: bool) -> None:
    """Later shapes must repeat the outcome of the comparisons in `condition`, or get another plan.

    Comparing Dims records that by itself. This call shows the reader that the comparison is not dead code.
    """


def pin(*values: int) -> None:
    """The plan will serve only shapes that give these their present values."""
    for value in values:
        int(value)


def fixed(value: int) -> int:
    """The present value, which later shapes must repeat. It suits what rarely varies, as a kernel's size."""
    require(value == hint(value))
    return hint(value)


def room(value: int, growth: float, most: int) -> int:
    """A plain capacity that later shapes must stay within. It passes `most` only if the value does."""
    if not is_symbolic(value):
        return hint(value)
    capacity = max(min(int(hint(value) * growth), most), hint(value))
    require(value <= capacity)
    return capacity


def computed(function: Callable[..., int], *arguments: Any) -> int:
    """`function(*arguments)`, made again for each later shape, and remembered. It gets plain ints for Dims.

    So it may branch and use floats without a guard. It must depend on nothing but its hashable arguments.
    The plan can be kept on disk only if it is marked with `host_function` and they are plain data.
    """
    return _call(function, arguments, None)  # type: ignore[no-any-return]


def computed_many(count: int, function: Callable[..., tuple[int, ...]], *arguments: Any) -> tuple[int, ...]:
    """Does what `computed` does, for a function that gives `count` ints."""
    return _call(function, arguments, count)  # type: ignore[no-any-return]


def _call(function: Callable[..., Any], arguments: tuple[Any, ...], count: int | None) -> Any:
    for argument in arguments:
        if type(argument) is Dim and argument.trace.is_open:
            return argument.trace.call(function, arguments, count)
    return function(*map(hint, arguments))


def larger(a: int, b: int) -> int:
    """`max`, with no guard on which it is."""
    return computed(max, a, b)


def smaller(a: int, b: int) -> int:
    return computed(min, a, b)


def dims_in(value: object) -> list[Any]:
    """The Dims that a value is or holds, in tuples and dataclasses at any depth."""
    if type(value) in (Dim, Symbol):
        return [value]
    if hasattr(value, "__dataclass_fields__"):
        value = tuple(vars(value).values())
    if not isinstance(value, tuple):
        return []
    return [dim for item in value if type(item) is not int for dim in dims_in(item)]


def substituted(value: _Value, values: Mapping[str, int]) -> _Value:
    """A copy of `value` in which each Dim is replaced by the int that `values` has under its name."""
    part: Any = value
    if type(part) in (Dim, Symbol):
        part = values[part.name]
    elif type(part) is tuple:
        part = tuple([item if type(item) is int else substituted(item, values) for item in part])
    elif hasattr(part, "__dataclass_fields__") and dims_in(part):
        fields = dataclasses.fields(part)
        part = type(part)(*[substituted(getattr(part, field.name), values) for field in fields])
    return part  # type: ignore[no-any-return]
