"""The primitives that only re-index their operand."""

import math
from dataclasses import dataclass

import numpy as np

from ..families import View
from ..index_map import AxisRun, IndexMap
from ..tensor import Array, Shape, ShapeError


@dataclass(frozen=True)
class Reshape(View):
    to: Shape

    def shape(self, *shapes: Shape) -> Shape:
        if any(extent < 0 for extent in self.to) or math.prod(self.to) != math.prod(shapes[0]):
            raise ShapeError(f"cannot reshape {shapes[0]} to {self.to}")
        return self.to

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].reshape(self.to)

    def index_map(self, source: Shape) -> IndexMap:
        return IndexMap.of_reshape(source, self.to)


@dataclass(frozen=True)
class Transpose(View):
    order: tuple[int, ...]

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        if sorted(self.order) != list(range(len(x))):
            raise ShapeError(f"{self.order} is no order of the axes of {x}")
        return tuple([x[axis] for axis in self.order])

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].transpose(self.order)

    def index_map(self, source: Shape) -> IndexMap:
        return IndexMap(
            source, self.shape(source), tuple(AxisRun((a,), (n,)) for n, a in enumerate(self.order))
        )


@dataclass(frozen=True)
class Slice(View):
    """out[i] = x[starts + i * steps], always in range. A step of -1 flips, a step of 0 repeats."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    sizes: Shape

    def shape(self, *shapes: Shape) -> Shape:
        for extent, start, step, size in zip(shapes[0], self.starts, self.steps, self.sizes, strict=True):
            last = start + (size - 1) * step
            if size < 0 or (size > 0 and not (0 <= start < extent and 0 <= last < extent)):
                raise ShapeError(f"cannot take {size} elements from position {start} of an axis of {extent}")
        return self.sizes

    def evaluate(self, *arrays: Array) -> Array:
        index = tuple(
            slice(start, None, step) if step else slice(start, start + 1)
            for start, step in zip(self.starts, self.steps, strict=True)
        )
        taken = arrays[0][index][tuple(slice(size) for size in self.sizes)]
        return np.broadcast_to(taken, self.sizes)

    def index_map(self, source: Shape) -> IndexMap:
        runs = (AxisRun((a,), (a,), self.starts[a], step) for a, step in enumerate(self.steps))
        return IndexMap(source, self.sizes, tuple(runs))
