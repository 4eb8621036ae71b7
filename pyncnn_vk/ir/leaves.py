"""The primitives without operands: inputs, constants and tables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .symbolic import dims_in, substituted
from .tensor import Array, DType, Op, Shape, Tensor


class Leaf(Op):
    """A primitive with no operands. Its builder gives the tensor its shape and its dtype."""

    def shape(self, *shapes: Shape) -> Shape:
        raise TypeError("a leaf has no operands")

    def dtype(self, *dtypes: DType) -> DType:
        raise TypeError("a leaf has no operands")

    def flops(self, t: Tensor) -> int:
        return 0


@dataclass(frozen=True)
class Input(Leaf):
    name: str

    def evaluate(self, *arrays: Array) -> Array:
        raise TypeError(f"{self.name!r} must be fed")


@dataclass(frozen=True, eq=False)
class Constant(Leaf):
    """Stored values. `array` may be float16 for a float32 tensor, and is never written."""

    array: Array

    def evaluate(self, *arrays: Array) -> Array:
        return self.array


@dataclass(frozen=True, eq=False)
class Table(Leaf):
    """A constant that follows from extents. The host computes it for each shape."""

    function: Callable[..., Array]
    arguments: tuple[Any, ...]

    def evaluate(self, *arrays: Array) -> Array:
        pinned = {dim.name: int(dim) for dim in dims_in(self.arguments)}
        return self.function(*substituted(self.arguments, pinned))
