"""The primitives that move elements about."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..tensor import Array, DType, Op, Shape, ShapeError, broadcast_shapes, with_extent


class Remap(Op):
    """A primitive that only copies values, and so can work on float16 as it is."""


@dataclass(frozen=True)
class Reshape(Remap):
    to: Shape

    def shape(self, *shapes: Shape) -> Shape:
        if min(self.to, default=0) < 0 or math.prod(self.to) != math.prod(shapes[0]):
            raise ShapeError(f"cannot reshape {shapes[0]} to {self.to}")
        return self.to

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].reshape(self.to)


@dataclass(frozen=True)
class Transpose(Remap):
    order: tuple[int, ...]

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        if sorted(self.order) != list(range(len(x))):
            raise ShapeError(f"{self.order} is no order of the axes of {x}")
        return tuple([x[axis] for axis in self.order])

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].transpose(self.order)


@dataclass(frozen=True)
class Slice(Remap):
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


@dataclass(frozen=True)
class Pad(Remap):
    """Pads are not negative; a reflected one is smaller than the extent."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    mode: Literal["constant", "edge", "reflect"] = "constant"
    value: float = 0.0

    def shape(self, *shapes: Shape) -> Shape:
        padded = []
        for extent, before, after in zip(shapes[0], self.before, self.after, strict=True):
            if min(before, after) < 0:
                raise ShapeError(f"pads cannot be negative, but are {before} and {after}")
            needed = {"constant": 0, "edge": 1, "reflect": max(before, after) + 1}[self.mode]
            if (before or after) and extent < needed:
                raise ShapeError(
                    f"{self.mode} padding by {before} and {after} needs an axis of at least {needed}, "
                    f"not {extent}"
                )
            padded.append(before + extent + after)
        return tuple(padded)

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        if self.mode != "constant":
            return np.pad(x, list(zip(self.before, self.after, strict=True)), self.mode)
        if x.dtype == np.float16 and float(np.float16(self.value)) != self.value:
            x = x.astype(np.float32)
        padded = np.full(self.shape(x.shape), self.value, x.dtype)
        inside = [slice(start, start + size) for start, size in zip(self.before, x.shape, strict=True)]
        padded[tuple(inside)] = x
        return padded


@dataclass(frozen=True)
class Concat(Remap):
    axis: int

    def shape(self, *shapes: Shape) -> Shape:
        first = shapes[0]
        others = with_extent(first, self.axis, 0)
        for shape in shapes[1:]:
            if len(shape) != len(first) or with_extent(shape, self.axis, 0) != others:
                raise ShapeError(f"cannot join {first} and {shape} along axis {self.axis}")
        return with_extent(first, self.axis, sum([shape[self.axis] for shape in shapes]))

    def evaluate(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axis)


@dataclass(frozen=True)
class Gather(Remap):
    """(x, int32 indices): take_along_axis, with indices clamped into range. The other axes broadcast."""

    axis: int

    def shape(self, *shapes: Shape) -> Shape:
        x, indices = shapes
        shape = broadcast_shapes(with_extent(x, self.axis, 1), indices)
        if x[self.axis] == 0 and 0 not in shape:
            raise ShapeError("cannot pick elements from an empty axis")
        return shape

    def dtype(self, *dtypes: DType) -> DType:
        if dtypes[1] != "int32":
            raise ShapeError(f"indices must be int32, not {dtypes[1]}")
        return dtypes[0]

    def evaluate(self, *arrays: Array) -> Array:
        x, indices = arrays
        indices = indices.clip(0, x.shape[self.axis] - 1)
        if indices.size == indices.shape[self.axis]:
            return x.take(indices.ravel(), self.axis)
        return np.take_along_axis(x, indices, self.axis)


@dataclass(frozen=True)
class Resample(Op):
    """(x, taps): out[.., i, ..] = sum over t of taps[i, t, 1] * x[.., taps[i, t, 0], ..].

    `taps` is a float constant of shape (extent, count, 2) whose positions are in range.
    """

    axis: int

    def shape(self, *shapes: Shape) -> Shape:
        x, taps = shapes
        if len(taps) != 3 or taps[2] != 2:
            raise ShapeError(f"taps must have the shape (extent, count, 2), not {taps}")
        return with_extent(x, self.axis, taps[0])

    def evaluate(self, *arrays: Array) -> Array:
        x, taps = arrays
        total = np.zeros(self.shape(x.shape, taps.shape), np.float32)
        along_axis = with_extent((1,) * x.ndim, self.axis, len(taps))
        for positions, weights in taps.transpose(1, 2, 0):
            term = x.take(positions.astype(np.intp), self.axis)
            term *= weights.reshape(along_axis)
            total += term
        return total
