"""What a plan needs to know of its input shapes, as a list of integer operations."""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from ..array_types import Shapes
from ..integers import round_up, rounded
from . import plain_data

Values = tuple[int, ...]

_MOST_RESULTS = 4096  # so many results of each host function are remembered
_LEAST_COPY = 32 << 10  # a copy of this size takes no longer than one of a byte


class GuardFailed(ArithmeticError):
    """The shapes are outside the plan's range."""


def _require_between(value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise GuardFailed


def _require_unequal(value: int, other: int) -> None:
    if value == other:
        raise GuardFailed


def copy_size(nbytes: int, most: int) -> int:
    """A copy's size is recorded in a command, so near sizes are rounded to one."""
    return min(round_up(rounded(nbytes), _LEAST_COPY), most)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": max,
    "min": min,
    "gcd": math.gcd,
    "lshift": operator.lshift,
    "le": operator.le,
    "rounded": rounded,
    "copy_size": copy_size,
    "bit_length": int.bit_length,
    "item": operator.getitem,
    "require_between": _require_between,
    "require_unequal": _require_unequal,
}


class Step(NamedTuple):
    operation: str | int  # one of OPERATIONS, or the number of a host function
    result: int  # this and the operands are numbers of registers
    operands: tuple[int, ...]


class Formulas(NamedTuple):
    """A program without branches, on registers of integers. A position counts the extents of all shapes."""

    ranks: tuple[int, ...]
    registers: tuple[int, ...]  # their first values: the constants, and zeros
    symbols: tuple[tuple[int, int], ...]  # each register that takes an extent, with that extent's position
    extents: tuple[int, ...]  # for each position, the register that it must equal
    steps: tuple[Step, ...]
    results: tuple[int, ...]


class HostCall(NamedTuple):
    """A function with some of its arguments. The others are integers that follow from the shapes."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    holes: tuple[int, ...]  # where among `arguments` those integers go

    def __call__(self, *values: int) -> Any:
        arguments = list(self.arguments)
        for place, value in zip(self.holes, values, strict=True):
            arguments[place] = value
        return self.function(*arguments)


class HostFunctions:
    """What integer operations cannot say, such as a tile's predicted time or a table of positions.

    A stored plan carries the integer results that it has seen, so it seldom has to load these functions.
    """

    def __init__(self, stored: bytes | None = None, known: Sequence[dict[Values, Any]] = ()) -> None:
        self._stored, self._calls = stored, None if stored else list[HostCall]()
        self.known = list(known)
        self.has_learnt = False

    def add(self, call: HostCall) -> int:
        self.calls().append(call)
        self.known.append({})
        return len(self.known) - 1

    def calls(self) -> list[HostCall]:
        if self._calls is None:
            assert self._stored
            self._calls = list(plain_data.loads(self._stored))
        return self._calls

    def to_bytes(self) -> bytes:
        """Raises NotPlainError if a function is not marked with `host_function`."""
        return self._stored or plain_data.dumps(self._calls)

    def remembering(self, number: int) -> Callable[..., Any]:
        """One of the functions, which must give an integer or a tuple of them."""
        known = self.known[number]

        def call(*values: int) -> Any:
            result = known.get(values)
            if result is None:
                result = self.calls()[number](*values)
                if len(known) >= _MOST_RESULTS:
                    known.clear()
                result = known[values] = tuple(map(int, result)) if isinstance(result, tuple) else int(result)
                self.has_learnt = True
            return result

        return call


class Evaluator:
    """Gives the formulas' results for some shapes, or None if a guard fails."""

    def __init__(self, formulas: Formulas, functions: HostFunctions) -> None:
        self._formulas = formulas
        self._extents, self._results = getter(formulas.extents), getter(formulas.results)
        self._steps = [
            (
                OPERATIONS[name] if isinstance(name, str) else functions.remembering(name),
                result,
                getter(used),
            )
            for name, result, used in formulas.steps
        ]

    def __call__(self, shapes: Shapes) -> Values | None:
        formulas = self._formulas
        if tuple(map(len, shapes)) != formulas.ranks:
            return None
        extents, registers = tuple(chain.from_iterable(shapes)), list(formulas.registers)
        for register, position in formulas.symbols:
            registers[register] = extents[position]
        if tuple(self._extents(registers)) != extents:
            return None
        try:
            for function, result, operands in self._steps:
                registers[result] = function(*operands(registers))
        except (ArithmeticError, IndexError, ValueError):  # compiling for such shapes will say what is wrong
            return None
        return tuple(self._results(registers))


def getter(numbers: Sequence[int]) -> Callable[[Sequence[Any]], Any]:
    """`itemgetter`, which for fewer than two numbers would give no sequence."""
    if len(numbers) > 1:
        return operator.itemgetter(*numbers)
    return operator.itemgetter(slice(numbers[0], numbers[0] + 1) if numbers else slice(0))
