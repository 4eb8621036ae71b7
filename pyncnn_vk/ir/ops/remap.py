"""The primitives that move elements about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np

from ..evaluation import evaluate
from ..families import Aligned, Remap, largest_operands_axis
from ..index_map import Box, clip_box, whole_box, with_span
from ..symbolic import larger
from ..tensor import Array, DType, Shape, ShapeError, Tensor, broadcast_shapes, common_dtype, with_extent


@dataclass(frozen=True)
class Pad(Remap, Aligned):
    """Pads each axis. No pad is negative, and in reflect mode each is smaller than its axis."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    mode: Literal["constant", "edge", "reflect"] = "constant"
    value: float = 0.0

    def shape(self, *shapes: Shape) -> Shape:
        padded = []
        for extent, before, after in zip(shapes[0], self.before, self.after, strict=True):
            if before < 0 or after < 0:
                raise ShapeError(f"pads cannot be negative, but are {before} and {after}")
            needed = larger(before, after) + 1 if self.mode == "reflect" else int(self.mode == "edge")
            if extent < needed and (before or after):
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

    def values(self, t: Tensor) -> Sequence[Tensor]:
        return t.inputs

    def keeps_quads(self, t: Tensor, axis: int) -> bool:
        return self.before[axis] == 0 and self.after[axis] == 0

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        shifted = [(lo - pad, hi - pad) for (lo, hi), pad in zip(box, self.before, strict=True)]
        if self.mode != "reflect":
            return [tuple(shifted)]
        spans = zip(shifted, t.inputs[0].shape, strict=True)
        return [tuple((min(lo, 2 * n - 2 - hi), max(hi, -lo)) for (lo, hi), n in spans)]


@dataclass(frozen=True)
class Concat(Remap, Aligned):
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

    def values(self, t: Tensor) -> Sequence[Tensor]:
        return t.inputs

    def starts(self, t: Tensor) -> list[int]:
        return [0, *accumulate(x.shape[self.axis] for x in t.inputs[:-1])]

    def keeps_quads(self, t: Tensor, axis: int) -> bool:
        return axis != self.axis or all(x.shape[axis] % 4 == 0 for x in t.inputs[:-1])

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int | None:
        # Storing a concatenation repacks its parts, so their sizes need not be multiples of 4.
        return largest_operands_axis(t, known)

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        axis, (low, high) = self.axis, box[self.axis]
        return [
            with_span(box, axis, (low - s, high - s)) if s <= high and low < s + part.shape[axis] else None
            for part, s in zip(t.inputs, self.starts(t), strict=True)
        ]


@dataclass(frozen=True)
class Append(Concat):
    """Joins a key/value cache, if there is one yet, and new tokens. A device may extend it in place."""


@dataclass(frozen=True)
class Gather(Remap, Aligned):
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

    def values(self, t: Tensor) -> Sequence[Tensor]:
        return t.inputs[:1]

    def keeps_quads(self, t: Tensor, axis: int) -> bool:
        return axis != self.axis and t.inputs[1].shape[axis] == 1

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        rows = clip_box(box, t.inputs[1].shape)
        return [with_span(box, self.axis, _looked_up(t, self.axis, rows)), rows]


@dataclass(frozen=True)
class Resample(Aligned):
    """(x, taps): out[.., i, ..] = sum over t of taps[i, t, 1] * x[.., taps[i, t, 0], ..].

    `taps` is a float constant of shape (extent, count, 2) whose positions are in range.
    """

    axis: int

    def shape(self, *shapes: Shape) -> Shape:
        x, taps = shapes
        if len(taps) != 3 or taps[2] != 2:
            raise ShapeError(f"taps must have the shape (extent, count, 2), not {taps}")
        return with_extent(x, self.axis, taps[0])

    def dtype(self, *dtypes: DType) -> DType:
        return common_dtype(dtypes)

    def evaluate(self, *arrays: Array) -> Array:
        x, taps = arrays
        total = np.zeros(self.shape(x.shape, taps.shape), np.float32)
        along_axis = with_extent((1,) * x.ndim, self.axis, len(taps))
        for positions, weights in taps.transpose(1, 2, 0):
            term = x.take(positions.astype(np.intp), self.axis)
            term *= weights.reshape(along_axis)
            total += term
        return total

    def flops(self, t: Tensor) -> int:
        return 2 * t.size * self.loads(t)

    def values(self, t: Tensor) -> Sequence[Tensor]:
        return t.inputs[:1]

    def loads(self, t: Tensor) -> int:
        return t.inputs[1].shape[1]

    def keeps_quads(self, t: Tensor, axis: int) -> bool:
        return axis != self.axis

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        rows = (box[self.axis], *whole_box(t.inputs[1].shape)[1:])
        return [with_span(box, self.axis, _looked_up(t, self.axis, with_span(rows, 2, (0, 0)))), rows]

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return t.inputs if is_exact else ()


def _looked_up(t: Tensor, axis: int, rows: Box) -> tuple[int, int]:
    """The least and the greatest position along `axis` that the box `rows` of the index table can hold."""
    x, table = t.inputs
    if not table.is_constant:
        return 0, x.shape[axis] - 1
    positions = evaluate([table], {})[0][tuple(slice(lo, hi + 1) for lo, hi in rows)]
    return int(positions.min()), int(positions.max())
