"""Records the formulas and the guards of one compilation, and turns them into a function of shapes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import polynomials
from .dims import Dim, Operation
from .polynomials import Polynomial

Shapes = tuple[tuple[int, ...], ...]
# From the inputs' shapes to what was asked of the trace; None if a guard fails.
Formulas = Callable[[Shapes], Any]

_REMEMBERED_CALLS = 4096
_SIGNS = {operator.floordiv: "//", operator.mod: "%"}


@dataclass
class _Bounds:
    low: float = -math.inf
    high: float = math.inf
    excluded: set[int] = field(default_factory=set)


class Trace:
    """`shapes` has a symbol for each extent of at least 2 at a position in `varying`, as (input, axis).

    Equal extents share one, so the caches of a language model cost one symbol and not one each.
    """

    def __init__(self, shapes: Shapes, varying: Container[tuple[int, int]]) -> None:
        self.is_open = True
        self.pinned = False  # some value was used as a plain number, so few other shapes will pass
        self._atoms: list[tuple[str, tuple[Any, ...]]] = []  # Python with a slot for each operand
        self._interned: dict[object, Any] = {}
        self._dims: list[Dim] = []
        self._functions: dict[str, Callable[..., Any]] = {}
        self._guards: dict[str, tuple[Dim, _Bounds]] = {}
        symbols: dict[int, Dim] = {}

        def symbol(number: int, axis: int, extent: int) -> Any:
            if extent < 2 or (number, axis) not in varying:
                return extent
            if extent not in symbols:
                symbols[extent] = self._atom(f"shapes[{number}][{axis}]", (), extent)
                self.compare(operator.ge, symbols[extent], 2)
            return symbols[extent]

        self.shapes: Shapes = tuple(
            tuple([symbol(number, *entry) for entry in enumerate(shape)])
            for number, shape in enumerate(shapes)
        )
        self.has_symbols = bool(symbols)

    def combine(self, operation: Operation, a: Any, b: Any) -> Any:
        left, right, value = _formula(a), _formula(b), operation(_value(a), _value(b))
        if operation is operator.mul:
            return self._dim(polynomials.multiplied(left, right), value)
        if operation not in _SIGNS:
            return self._dim(polynomials.added(left, right, 1 if operation is operator.add else -1), value)
        if type(b) is Dim:
            self.compare(operator.ne, b, 0)
        quotient, rest = polynomials.divided(left, right)
        if not rest or (type(b) is int and set(rest) == {()}):
            return self._dim(quotient, value) if operation is operator.floordiv else value
        whole = self._dim(quotient, self._value_of(quotient))
        operands = self._dim(rest, _value(a) - _value(whole) * _value(b)), b
        atom = self._atom(f"{{}} {_SIGNS[operation]} {{}}", operands, operation(*map(_value, operands)))
        return whole + atom if operation is operator.floordiv else atom

    def compare(self, operation: Operation, a: Any, b: Any) -> bool:
        difference = _value(a) - _value(b)
        formula = polynomials.added(_formula(a), _formula(b), -1)
        if any(formula):
            core_formula, scale, offset = polynomials.normalised(formula)
            core = self._dim(core_formula, (difference - offset) // scale)
            _, bounds = self._guards.setdefault(core.name, (core, _Bounds()))
            _narrow(bounds, operation, scale, offset, core.value)
        return bool(operation(difference, 0))

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], count: int | None) -> Any:
        operands = tuple([x for x in arguments if type(x) is Dim and x.trace is self])
        slots = [type(x) is Dim and x.trace is self for x in arguments]
        template = tuple([None if slot else _value(x) for slot, x in zip(slots, arguments, strict=True)])
        name = self._interned.setdefault((function, tuple(slots), template), f"f{len(self._functions)}")
        if name not in self._functions:
            self._functions[name] = _remembering(function, tuple(slots), template)
        value = self._functions[name](*[x.value for x in operands])
        result = self._atom(f"{name}({', '.join(['{}'] * len(operands))})", operands, value)
        if count is None:
            return result
        return tuple([self._atom(f"{{}}[{n}]", (result,), value[n]) for n in range(count)])

    def close(self, wanted: Sequence[Any]) -> Formulas:
        """The function that gives `wanted`, which holds ints and Dims in tuples, for other shapes."""
        self.is_open = False
        lines, known = [], set()

        def text(x: Any) -> str:
            if isinstance(x, tuple | list):
                return f"({''.join([text(item) + ', ' for item in x])})"
            if type(x) is not Dim:
                return repr(int(x))
            if x.name not in known:
                lines.append(f"{x.name} = {definition(x)}")
                known.add(x.name)
            return x.name

        def definition(x: Dim) -> str:
            (first, coefficient), *others = x.formula.items()
            if not others and coefficient == 1 and len(first) == 1:
                code, operands = self._atoms[first[0]]
                return code.format(*map(text, operands))
            return " + ".join(
                " * ".join([*[repr(c)] * (c != 1 or not m), *[text(self._of_atom(atom)) for atom in m]])
                for m, c in x.formula.items()
            )

        # In the order in which they were met, so that no formula is computed before what protected it.
        lines.append(f"if shapes != {text(self.shapes)}: return None")
        for core, bounds in self._guards.values():
            lines.append(f"if not ({_condition(text(core), bounds)}): return None")
        lines.append(f"return {text(wanted)}")
        # Other ranks end in an IndexError. Whatever else fails will do so with a message when it is compiled.
        body = "".join(f"\n        {line}" for line in lines)
        source = f"def formulas(shapes):\n    try:{body}\n    except DECLINED: return None"
        scope: dict[str, Any] = {**self._functions, "DECLINED": (IndexError, ValueError, ArithmeticError)}
        exec(source, scope)  # it holds only numbers and the names that are made here
        for dim in self._dims:
            dim.results.clear()
        self._atoms, self._interned, self._dims, self._guards, self.shapes = [], {}, [], {}, ()
        formulas: Formulas = scope.pop("formulas")
        formulas.__doc__ = source
        return formulas

    def _dim(self, formula: Polynomial, value: int) -> Any:
        if not any(formula):
            return value
        key = frozenset(formula.items())
        if key not in self._interned:
            self._interned[key] = Dim(self, f"d{len(self._dims)}", formula, value)
            self._dims.append(self._interned[key])
        return self._interned[key]

    def _atom(self, code: str, operands: tuple[Any, ...], value: int) -> Any:
        key = code, *[x.name if type(x) is Dim else x for x in operands]
        if key not in self._interned:
            self._interned[key] = self._dim({(len(self._atoms),): 1}, value)
            self._atoms.append((code, operands))
        return self._interned[key]

    def _of_atom(self, atom: int) -> Any:
        return self._interned[frozenset({((atom,), 1)})]

    def _value_of(self, formula: Polynomial) -> int:
        return sum(c * math.prod([self._of_atom(atom).value for atom in m]) for m, c in formula.items())


def _formula(x: Any) -> Polynomial:
    return x.formula if type(x) is Dim else polynomials.constant(x)


def _value(x: Any) -> Any:
    return x.value if type(x) is Dim else x


def _remembering(function: Callable[..., Any], slots: tuple[bool, ...], template: tuple[Any, ...]) -> Any:
    @functools.lru_cache(_REMEMBERED_CALLS)
    def call(*values: int) -> Any:
        given = iter(values)
        return function(*[next(given) if slot else x for slot, x in zip(slots, template, strict=True)])

    return call


def _narrow(bounds: _Bounds, operation: Operation, scale: int, offset: int, value: int) -> None:
    """To the values of a core for which `scale * core + offset` compares with 0 as it does at `value`."""
    below, rest = divmod(-offset, scale)  # the root is at `below`, or between it and the next
    if operation in (operator.eq, operator.ne):
        if not rest and value == below:
            bounds.low = bounds.high = value
        elif not rest:
            bounds.excluded.add(below)
        return
    outcome_below = operation(scale * (below - 1) + offset, 0)
    last = below if operation(scale * below + offset, 0) == outcome_below else below - 1
    if value <= last:
        bounds.high = min(bounds.high, last)
    else:
        bounds.low = max(bounds.low, last + 1)


def _condition(name: str, bounds: _Bounds) -> str:
    parts = [f"{name} != {x}" for x in sorted(bounds.excluded) if bounds.low <= x <= bounds.high]
    parts += [f"{name} >= {bounds.low}"] * (bounds.low > -math.inf)
    parts += [f"{name} <= {bounds.high}"] * (bounds.high < math.inf)
    return " and ".join(parts) or "True"
