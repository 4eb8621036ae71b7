"""The extents of tensors: ints where they are fixed, and SymPy formulas where they follow the inputs."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import sympy

Extent = Any  # an int, or a SymPy expression
Shape = tuple[Extent, ...]


def tidy(value: Any) -> Extent:
    """Gives equal formulas one form, and makes a whole number an int."""
    value = sympy.expand(value) if isinstance(value, sympy.Basic) else value
    return int(value) if isinstance(value, sympy.Integer) else value


def is_fixed(*extents: Extent) -> bool:
    return all(isinstance(extent, int) for extent in extents)


def product(extents: Iterable[Extent]) -> Extent:
    return tidy(sympy.Mul(*extents))


def quotient(a: Extent, b: Extent) -> Extent:
    """Divides two extents, and rounds down."""
    return tidy(sympy.floor(sympy.cancel(sympy.sympify(a) / b)))


def whole_steps(length: Extent, step: Extent) -> Extent:
    """How many steps start within `length`."""
    return quotient(length + step - 1, step)


class Extents:
    """The symbols of one model. Each stands for an axis of some blob, and has a value in the sample input."""

    def __init__(self) -> None:
        self._in_sample: dict[Any, Any] = {}
        self._definitions: dict[Any, Extent] = {}
        self._symbols: dict[Extent, Any] = {}
        self._equals: dict[Any, Extent] = {}

    def new(self, in_sample: int) -> Extent:
        kind = {"positive": True} if in_sample > 0 else {"nonnegative": True}
        symbol = sympy.Symbol(f"n{len(self._in_sample)}", integer=True, **kind)
        self._in_sample[symbol] = sympy.Integer(in_sample)
        return symbol

    def named(self, formula: Extent) -> Extent:
        """Gives a formula with rounding or clamping a symbol of its own, so that later ones stay short."""
        formula = self.resolved(tidy(formula))
        if is_fixed(formula) or _is_whole_polynomial(formula):
            return formula
        if formula not in self._symbols:
            symbol = self._symbols[formula] = self.new(int(self.in_sample(formula)))
            self._definitions[symbol] = formula
        return self.resolved(self._symbols[formula])

    def in_sample(self, formula: Extent) -> Any:
        return formula.xreplace(self._in_sample) if isinstance(formula, sympy.Basic) else formula

    def resolved(self, formula: Extent) -> Extent:
        """Applies the equalities that `common` has found."""
        while isinstance(formula, sympy.Basic) and not formula.free_symbols.isdisjoint(self._equals):
            formula = tidy(formula.xreplace(self._equals))
        return formula

    def common(self, a: Extent, b: Extent) -> Extent:
        """Merges two extents that an operator needs to be equal, and returns the one that remains."""
        a, b = self.resolved(a), self.resolved(b)
        if a != b and self.in_sample(a) == self.in_sample(b):
            older, newer = sorted((a, b), key=self._age)
            for symbol, other in (newer, older), (older, newer):
                if isinstance(symbol, sympy.Symbol) and symbol not in sympy.sympify(other).free_symbols:
                    self._equals[symbol] = sympy.sympify(other)
                    return other
        return b if is_fixed(b) else a

    def broadcast(self, *shapes: Shape) -> Shape:
        def joined(a: Extent, b: Extent) -> Extent:
            if a == 1 or b == 1 or a == b:
                return b if a == 1 else a
            if 1 not in (self.in_sample(a), self.in_sample(b)):
                return self.common(a, b)
            # A free extent is 1 in the sample, so the model may mean to broadcast it.
            return a if is_fixed(a) else b if is_fixed(b) else self.named(sympy.Max(a, b))

        rank = max(map(len, shapes))
        return tuple(reduce(joined, axis) for axis in zip(*(padded(s, rank) for s in shapes), strict=True))

    def remainder(self, total: Extent, part: Extent) -> Extent:
        """The extent that a -1 in a Reshape stands for."""
        ratio = sympy.cancel(sympy.sympify(total) / part)
        if not _is_whole_polynomial(ratio):
            # In x.reshape(h // 7, 7, -1), the model relies on h being a multiple of 7.
            unrounded = sympy.cancel(ratio.xreplace(self._definitions).replace(sympy.floor, lambda x: x))
            if unrounded.is_Integer and unrounded == self.in_sample(ratio):
                return int(unrounded)
        return self.named(sympy.floor(ratio))

    def spelled(self, formula: Extent, axis_with: Callable[[Extent], str | None]) -> str:
        """The formula as an ncnn expression. `axis_with` names a blob's axis that has an extent, if any."""

        def spell(term: Any) -> str:
            term = sympy.sympify(term)
            if term.is_Integer or term.is_Float:
                return str(term) if term.is_Integer else f"{float(term):.9g}"
            if not term.is_Number and (axis := axis_with(term)):
                return axis
            if term.is_Symbol and term not in self._definitions:
                raise ValueError(
                    "an input has more than four axes beside its batch, and the first ones are free"
                )
            if term.is_Symbol:
                return spell(self.resolved(self._definitions[term]))
            if term.func in (sympy.floor, sympy.ceiling):
                over, under = sympy.together(term.args[0]).as_numer_denom()
                over = sympy.expand(over)
                is_whole = over.is_integer and under.is_integer and over.is_nonnegative and under.is_positive
                if is_whole and term.func is sympy.floor:  # ncnn's // rounds towards zero
                    return _call("//", [spell(over), spell(under)])
            over, under = term.as_numer_denom()
            if under != 1:
                return _call("/", [spell(sympy.expand(over)), spell(under)])
            if term.is_Pow and term.exp.is_Integer:
                return _call("*", [spell(term.base)] * int(term.exp))
            return _call(_FUNCTIONS[term.func], list(map(spell, term.args)))

        return spell(self.resolved(formula))

    def _age(self, formula: Extent) -> int:
        symbols = sympy.sympify(formula).free_symbols
        return max((int(symbol.name[1:]) for symbol in symbols), default=-1)


_FUNCTIONS = {
    sympy.Add: "+",
    sympy.Mul: "*",
    sympy.Pow: "pow",
    sympy.Min: "min",
    sympy.Max: "max",
    sympy.Abs: "abs",
    sympy.sign: "sign",
    sympy.floor: "floor",
    sympy.ceiling: "ceil",
}


def _call(function: str, operands: Sequence[str]) -> str:
    if len(operands) == 1:
        return f"{function}({operands[0]})"
    return reduce(lambda a, b: f"{function}({a},{b})", operands)


def _is_whole_polynomial(formula: Any) -> bool:
    return bool(
        formula.is_integer
        and formula.is_polynomial()
        and not formula.atoms(sympy.Function, sympy.Min, sympy.Max)
    )


def padded(shape: Shape, rank: int) -> Shape:
    """Adds leading axes of 1 to a shape, as broadcasting does."""
    return (1,) * (rank - len(shape)) + tuple(shape)


def replaced(shape: Shape, axis: int, *extents: Extent) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])
