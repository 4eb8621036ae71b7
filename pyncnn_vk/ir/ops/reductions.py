"""The primitives that combine all the elements along some axes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..tensor import Array, Op, Shape

Reduction = Literal["sum", "mean", "variance", "prod", "max", "min"]


@dataclass(frozen=True)
class Reduce(Op):
    """The reduced axes stay, with extent 1."""

    kind: Reduction
    axes: tuple[int, ...]

    def shape(self, *shapes: Shape) -> Shape:
        return tuple([1 if axis in self.axes else extent for axis, extent in enumerate(shapes[0])])

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        if x.size == 0:
            largest = np.finfo(np.float32).max if x.dtype.kind == "f" else np.iinfo(x.dtype).max
            neutral = {"sum": 0, "mean": 0, "variance": 0, "prod": 1, "max": -largest, "min": largest}
            return np.full(self.shape(x.shape), neutral[self.kind], x.dtype)
        # Along an outer axis NumPy adds one by one, which float32 does not survive on large maps.
        options = {"dtype": np.float64} if self.kind in ("sum", "mean", "variance") else {}
        result: Array = getattr(x, self.kind.replace("variance", "var"))(self.axes, keepdims=True, **options)
        return result.astype(x.dtype, copy=False)


@dataclass(frozen=True)
class Normalize(Op):
    """d / sqrt(mean(d * d) + eps) over `axes`, where d is x, less its mean if `centre`."""

    axes: tuple[int, ...]
    eps: float
    centre: bool = True

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        mean = Reduce("mean", self.axes).evaluate
        deviation = x - mean(x) if self.centre else x
        result: Array = deviation / np.sqrt(mean(deviation * deviation) + np.float32(self.eps))
        return result


@dataclass(frozen=True)
class Softmax(Op):
    axis: int

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        powers: Array = x - x.max(self.axis, keepdims=True)
        np.exp(powers, out=powers)
        powers /= powers.sum(self.axis, keepdims=True)
        return powers
