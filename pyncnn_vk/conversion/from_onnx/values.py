"""What an ONNX tensor becomes during translation: a constant array, a few sizes, or a blob."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from ...errors import Error
from ...ir import Array
from .extents import Extent, Shape, tidy

FLOAT, INTEGER, BOOLEAN = (np.dtype(kind) for kind in (np.float32, np.int64, np.bool_))
_DYADIC = 1024  # multiples of its inverse, such as a scale of 0.5, are exact in float32 and in formulas


class Unsupported(Exception):
    """The graph asks for something that the translation cannot express. The message says what."""


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Names the place in the graph. ONNX allows far more forms than we know, so any error counts as that."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Unsupported as error:
        raise Unsupported(f"{place}: {error}") from error
    except Exception as error:
        raise Unsupported(f"{place}: this form has no translation ({error!r:.200})") from error


@dataclass(frozen=True, eq=False)
class Sizes:
    """A small tensor that follows from extents alone, such as the result of Shape. It needs no layers."""

    formulas: Array  # an array of objects: ints and SymPy expressions
    dtype: np.dtype[Any]

    @property
    def shape(self) -> Shape:
        return self.formulas.shape


@dataclass(frozen=True, eq=False)
class Blob:
    """A tensor that layers compute.

    Its values lie in the blob `name`, whose shape `stored` may differ from the tensor's `shape`: a blob has
    no batch axis and at most four others. So an ONNX reshape is free until some layer needs another shape.
    """

    name: str
    stored: Shape
    shape: Shape
    dtype: np.dtype[Any]
    is_fed_ids: bool = False  # true for a model's integer input, even reshaped or sliced
    origin: Node | None = None  # what computed it, for finding patterns of several operators


Value = Any  # an array, Sizes or a Blob; a list of those for a sequence; None for an input that is left out


@dataclass(frozen=True, eq=False)
class Node:
    """One ONNX operator with its operands."""

    op: str
    inputs: list[Value]
    attributes: dict[str, Any]
    opset: int
    output_count: int = 1
    is_shared: bool = False  # several operators read its result

    def input(self, position: int) -> Value:
        return self.inputs[position] if position < len(self.inputs) else None

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def axis(self, default: int, rank: int | None = None) -> int:
        return int(self.get("axis", default)) % (rank or len(self.inputs[0].shape) or 1)

    def numbers(self, name: str, position: int) -> list[Extent]:
        """An argument that was an attribute in early opsets and is an input now; empty if it is left out."""
        value = self.input(position)
        if isinstance(value, Blob):
            raise Unsupported(f"its {name} would depend on the input's values, and may depend only on shapes")
        return list(formulas_of(np.asarray(self.get(name, [])) if value is None else value).ravel())

    def constant(self, position: int, role: str) -> Array:
        value = self.input(position)
        if not isinstance(value, np.ndarray):
            raise Unsupported(f"its {role} must be constant")
        return value


def usual_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Blobs hold float32, so the other floats count as that."""
    return dtype if dtype.kind in "iubOUS" else FLOAT


def usual_array(array: Any) -> Array:
    return np.asarray(array, usual_dtype(np.asarray(array).dtype))


def formulas_of(value: Array | Sizes) -> Array:
    """An array of ints and SymPy expressions."""
    return value.formulas if isinstance(value, Sizes) else mapped(_as_formula, value)


def _as_formula(number: Any) -> Extent:
    if isinstance(number, float) and not (number * _DYADIC).is_integer():
        return sympy.Float(number)
    return tidy(sympy.Rational(number + 0))


def mapped(function: Any, *arrays: Array) -> Array:
    """Applies a function to each element of arrays that broadcast, and gives an array of objects."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def sizes(formulas: Any, dtype: np.dtype[Any] = INTEGER) -> Array | Sizes:
    """A value from a formula or a list of them. It is a constant if none of them varies."""
    items = mapped(tidy, np.asarray(formulas, object))
    if any(getattr(item, "free_symbols", None) for item in items.flat):
        return Sizes(items, dtype)
    return mapped(float if dtype.kind == "f" else int, items).astype(dtype)


def scalar_of(value: Value) -> float | None:
    """The number in a constant that has only one."""
    return float(value.item()) if isinstance(value, np.ndarray) and value.size == 1 else None
