"""Products of blobs: MatMul and Einsum."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .. import ir
from ..ir import ShapeError, Tensor
from .base import Layer, LayerError, param, register
from .common.blob_axes import MAX_BLOB_RANK

if TYPE_CHECKING:
    from ..model import WeightReader

_LETTERS = f"[A-Za-z]{{1,{MAX_BLOB_RANK}}}"
_EQUATION = re.compile(f"({_LETTERS}(?:,{_LETTERS})*)->((?:{_LETTERS})?)")
_TRACE = "ii"  # the one equation that ncnn takes without an arrow


@register()
class MatMul(Layer):
    """NumPy's matmul, except that the product of two vectors has the shape (1,)."""

    takes = (2, 2)

    trans_b: bool = param(0, False)

    def lower(self, *inputs: Tensor) -> Tensor:
        first, second = inputs
        rank = max(first.rank, second.rank, 3)
        a, b = (ir.reshape(x, x.shape[:1] + (1,) * (rank - x.rank) + x.shape[1:]) for x in inputs)
        if self.trans_b or second.rank == 2:
            b = ir.transpose(b, (*range(rank - 2), rank - 1, rank - 2))
        stacks = zip(a.shape[1:-2], b.shape[1:-2], strict=True)
        if a.shape[-1] != b.shape[-2] or any(m != n and 1 not in (m, n) for m, n in stacks):
            transposed = "the transpose of " if self.trans_b else ""
            raise ShapeError(f"cannot multiply {first.shape[1:]} by {transposed}{second.shape[1:]}")
        y = ir.matmul(a, b)
        *stack, rows, columns = y.shape[1:]
        shape = stack + [rows] * (first.rank > 2) + [columns] * (second.rank > 2)
        return ir.reshape(y, (y.shape[0], *(shape or [1])))


@dataclass(frozen=True)
class _Term:
    """A tensor with a letter for each axis but the batch."""

    tensor: Tensor
    letters: str

    @staticmethod
    def of(x: Tensor, letters: str, extents: dict[str, int]) -> _Term:
        """`x`, reshaped to the axes that the letters name."""
        return _Term(ir.reshape(x, (x.shape[0], *[extents[letter] for letter in letters])), letters)

    @property
    def extents(self) -> dict[str, int]:
        return dict(zip(self.letters, self.tensor.shape[1:], strict=True))

    def grouped(self, *groups: str) -> Tensor:
        """The tensor with one axis for each group of letters. A letter that the term lacks has extent 1."""
        order = [self.letters.index(letter) + 1 for letter in "".join(groups) if letter in self.letters]
        shape = [math.prod(self.extents.get(letter, 1) for letter in group) for group in groups]
        return ir.reshape(ir.transpose(self.tensor, (0, *order)), (self.tensor.shape[0], *shape))

    def summed_to(self, kept: Collection[str]) -> _Term:
        axes = [axis for axis, letter in enumerate(self.letters, 1) if letter not in kept]
        return _Term.of(ir.reduce(self.tensor, "sum", axes), _among(self.letters, kept), self.extents)


def _among(letters: str, chosen: Collection[str]) -> str:
    return "".join(letter for letter in letters if letter in chosen)


def _operand(x: Tensor, letters: str) -> _Term:
    """Drops the axes of extent 1, so that they broadcast, and takes the diagonal where a letter repeats."""
    long_axes = [axis for axis in range(1, x.rank) if x.shape[axis] != 1]
    extents = {letters[axis - 1]: x.shape[axis] for axis in long_axes}
    runs = [[axis for axis in long_axes if letters[axis - 1] == letter] for letter in extents]
    ones = [axis for axis in range(1, x.rank) if axis not in long_axes]
    x = ir.transpose(x, (0, *[axis for run in runs for axis in run], *ones))
    repeats = [(extent, len(run)) for extent, run in zip(extents.values(), runs, strict=True)]
    x = ir.reshape(x, (x.shape[0], *[math.prod([extent] * count) for extent, count in repeats]))
    for axis, (extent, count) in enumerate(repeats, 1):
        x = ir.narrow(x, axis, 0, extent, sum(math.prod([extent] * power) for power in range(count)))
    return _Term(x, "".join(extents))


def _product(a: _Term, b: _Term, needed: set[str]) -> _Term:
    """Multiplies two terms, and sums over the letters that are not needed afterwards."""
    a, b = a.summed_to(needed | set(b.letters)), b.summed_to(needed | set(a.letters))
    extents = a.extents | b.extents
    shared = _among(a.letters, b.letters)
    stack, depth = _among(shared, needed), _among(shared, set(shared) - needed)
    rows, columns = (_among(term.letters, set(term.letters) - set(shared)) for term in (a, b))
    if depth and (rows or columns):
        y = ir.matmul(a.grouped(*stack, rows, depth), b.grouped(*stack, depth, columns))
        return _Term.of(y, stack + rows + columns, extents)
    letters = a.letters + columns
    return _Term(a.grouped(*letters) * b.grouped(*letters), letters).summed_to(needed)


@register()
class Einsum(Layer):
    takes = (1, None)

    equation: tuple[int, ...] = param(0, ())

    def load(self, weights: WeightReader) -> None:
        text = "".join(chr(code) if 32 <= code < 127 else "?" for code in self.equation)
        match = _EQUATION.fullmatch(f"{text}->" if text == _TRACE else text)
        if not match:
            raise LayerError(
                f"the equation (key 0) is {text[:80]!r}; it must be like 'ik,kj->ij', as character codes, "
                f"with at most {MAX_BLOB_RANK} letters for a blob"
            )
        self.operands, self.result = match[1].split(","), match[2]
        if len(self.operands) != self.input_count:
            raise LayerError(
                f"the equation has {len(self.operands)} operand(s) for {self.input_count} input(s)"
            )
        if len(set(self.result) & set(match[1])) != len(self.result):
            raise LayerError(f"the result {self.result!r} must have distinct letters, all from the operands")

    def lower(self, *inputs: Tensor) -> Tensor:
        self._check_shapes(inputs)
        terms = [_operand(x, letters) for x, letters in zip(inputs, self.operands, strict=True)]
        last_use = {letter: number for number, term in enumerate(terms) for letter in term.letters}
        total = terms[0]
        for number, term in enumerate(terms[1:], 1):
            needed = {letter for letter, last in last_use.items() if last > number}
            total = _product(total, term, needed.union(self.result))
        return total.summed_to(self.result).grouped(*(self.result or [""]))

    def _check_shapes(self, inputs: tuple[Tensor, ...]) -> None:
        extents: dict[str, int] = {}
        for x, letters in zip(inputs, self.operands, strict=True):
            if len(letters) != x.rank - 1:
                raise ShapeError(f"expected {len(letters)} axes for {letters!r}, got shape {x.shape[1:]}")
            for letter, extent in zip(letters, x.shape[1:], strict=True):
                if extent != 1 and extents.setdefault(letter, extent) != extent:
                    raise ShapeError(
                        f"the axes named {letter!r} have the extents {extents[letter]} and {extent}"
                    )
