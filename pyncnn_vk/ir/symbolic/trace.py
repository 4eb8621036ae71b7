"""Records the formulas and the guards of one compilation, and turns them into integer operations."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from ...array_types import Shapes
from ...plan.formulas import OPERATIONS, Formulas, HostCall, HostFunctions, Step
from . import polynomials
from .dims import Dim, Operation
from .polynomials import Polynomial

_OPERATION_NAMES = {function: name for name, function in OPERATIONS.items()}
_EXTENT = "extent"  # stands in for an operation in the atom of a symbol, whose operand is its position
_UNBOUNDED = 1 << 256


@dataclass
class _Bounds:
    low: int = -_UNBOUNDED
    high: int = _UNBOUNDED
    excluded: set[int] = field(default_factory=set)


class Trace:
    """The symbols, formulas and guards of one compilation.

    `shapes` has a symbol for each extent of at least 2 at a position in `varying`, as (input, axis).
    Equal extents share one, so the caches of a language model cost one symbol and not one each.
    """

    def __init__(self, shapes: Shapes, varying: Collection[tuple[int, int]]) -> None:
        self.again = partial(Trace, shapes, frozenset(varying))  # makes a fresh trace, to compile again
        self.is_open = True
        self.pinned = False  # some value was used as a plain number, so few other shapes will pass
        self._atoms: list[tuple[str | int, tuple[Any, ...]]] = []  # each an operation and its operands
        self._interned: dict[object, Any] = {}
        self._dims: list[Dim] = []
        self.functions = HostFunctions()
        self._guards: dict[str, tuple[Dim, _Bounds]] = {}
        symbols: dict[int, Dim] = {}

        def symbol(number: int, axis: int, extent: int) -> Any:
            if extent < 2 or (number, axis) not in varying:
                return extent
            if extent not in symbols:
                symbols[extent] = self._atom(_EXTENT, (sum(map(len, shapes[:number])) + axis,), extent)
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
        if operation not in (operator.floordiv, operator.mod):
            return self._dim(polynomials.added(left, right, 1 if operation is operator.add else -1), value)
        if type(b) is Dim:
            self.compare(operator.ne, b, 0)
        quotient, rest = polynomials.divided(left, right)
        if not rest or (type(b) is int and set(rest) == {()}):
            return self._dim(quotient, value) if operation is operator.floordiv else value
        whole = self._dim(quotient, self._value_of(quotient))
        operands = self._dim(rest, _value(a) - _value(whole) * _value(b)), b
        atom = self._atom(_OPERATION_NAMES[operation], operands, operation(*map(_value, operands)))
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
        holes = tuple([n for n, x in enumerate(arguments) if type(x) is Dim and x.trace is self])
        if function in _OPERATION_NAMES:
            operands = tuple([x if n in holes else int(x) for n, x in enumerate(arguments)])
            return self._atom(_OPERATION_NAMES[function], operands, function(*map(_value, operands)))
        given = tuple([None if n in holes else _value(x) for n, x in enumerate(arguments)])
        call = HostCall(function, given, holes)
        if call not in self._interned:
            self._interned[call] = self.functions.add(call)
        number, operands = self._interned[call], tuple([arguments[n] for n in holes])
        value = self.functions.remembering(number)(*map(_value, operands))
        result = self._atom(number, operands, value)
        if count is None:
            return result
        return tuple([self._atom("item", (result, n), value[n]) for n in range(count)])

    def close(self, wanted: Sequence[Any]) -> Formulas:
        """Ends the trace. The formulas check its guards, and give the ints and Dims in `wanted`."""
        self.is_open = False
        writer = _FormulaWriter(self._atoms)
        extents = [writer.register(extent) for shape in self.shapes for extent in shape]
        # Guards keep the order in which they were met, so no formula is computed before what protected it.
        for core, bounds in self._guards.values():
            for excluded in sorted(x for x in bounds.excluded if bounds.low <= x <= bounds.high):
                writer.step("require_unequal", *map(writer.register, (core, excluded)))
            if (bounds.low, bounds.high) != (-_UNBOUNDED, _UNBOUNDED):
                writer.step("require_between", *map(writer.register, (core, bounds.low, bounds.high)))
        results = [writer.register(x) for x in wanted]
        parts = map(len, self.shapes), writer.registers, writer.symbols, extents, writer.steps, results
        formulas = Formulas._make(map(tuple, parts))
        for dim in self._dims:
            dim.results.clear()
        self._atoms, self._interned, self._dims, self._guards, self.shapes = [], {}, [], {}, ()
        return formulas

    def _dim(self, formula: Polynomial, value: int) -> Any:
        if not any(formula):
            return value
        key = frozenset(formula.items())
        if key not in self._interned:
            self._interned[key] = Dim(self, f"d{len(self._dims)}", formula, value)
            self._dims.append(self._interned[key])
        return self._interned[key]

    def _atom(self, operation: str | int, operands: tuple[Any, ...], value: int) -> Any:
        key = operation, *[x.name if type(x) is Dim else x for x in operands]
        if key not in self._interned:
            self._interned[key] = self._dim({(len(self._atoms),): 1}, value)
            self._atoms.append((operation, operands))
        return self._interned[key]

    def _of_atom(self, atom: int) -> Any:
        return self._interned[frozenset({((atom,), 1)})]

    def _value_of(self, formula: Polynomial) -> int:
        return sum(c * math.prod([self._of_atom(atom).value for atom in m]) for m, c in formula.items())


class _FormulaWriter:
    """Spells polynomials out as steps. Equal steps are written once."""

    def __init__(self, atoms: Sequence[tuple[str | int, tuple[Any, ...]]]) -> None:
        self._atoms = atoms
        self._written: dict[object, int] = {}
        self.registers: list[int] = []
        self.symbols: list[tuple[int, int]] = []
        self.steps: list[Step] = []

    def register(self, x: Any) -> int:
        """The register that holds an int or a Dim."""
        key = x.name if type(x) is Dim else int(x)
        if key not in self._written:
            self._written[key] = self._polynomial(x.formula) if type(x) is Dim else self._new(int(x))
        return self._written[key]

    def step(self, operation: str | int, *operands: int) -> int:
        if (operation, operands) not in self._written:
            result = self._written[operation, operands] = self._new(0)
            if operation == _EXTENT:
                self.symbols.append((result, operands[0]))
            else:
                self.steps.append(Step(operation, result, operands))
        return self._written[operation, operands]

    def _polynomial(self, formula: Polynomial) -> int:
        terms = []
        for monomial, coefficient in formula.items():
            factors = [self._atom(*self._atoms[atom]) for atom in monomial]
            if coefficient != 1 or not monomial:
                factors.append(self.register(coefficient))
            terms.append(reduce(partial(self.step, "mul"), factors))
        return reduce(partial(self.step, "add"), terms)

    def _atom(self, operation: str | int, operands: tuple[Any, ...]) -> int:
        return self.step(operation, *(operands if operation == _EXTENT else map(self.register, operands)))

    def _new(self, value: int) -> int:
        self.registers.append(value)
        return len(self.registers) - 1


def _formula(x: Any) -> Polynomial:
    return x.formula if type(x) is Dim else polynomials.constant(x)


def _value(x: Any) -> Any:
    return x.value if type(x) is Dim else x


def _narrow(bounds: _Bounds, operation: Operation, scale: int, offset: int, value: int) -> None:
    """Narrows the bounds to the cores for which `scale * core + offset` compares with 0 as at `value`."""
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
