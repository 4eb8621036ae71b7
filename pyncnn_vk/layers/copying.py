"""Layers that copy values to other places: repeated, mirrored, pasted or along a diagonal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import ir
from ..ir import ShapeError, Tensor
from .base import Layer, LayerError, param, register
from .common.blob_axes import MAX_BLOB_RANK, UNSET, axis_names, tensor_axis_or_width, with_rank

if TYPE_CHECKING:
    from ..model import WeightReader


@register()
class DeepCopy(Layer):
    """Returns its input. No layer writes to its input here, so a copy would protect nothing."""

    def lower(self, *inputs: Tensor) -> Tensor:
        return inputs[0]


@register()
class Tile(Layer):
    axis: int = param(0, 0)
    tiles: int = param(1, 1)
    repeats: tuple[int, ...] = param(2, ())

    def load(self, weights: WeightReader) -> None:
        if len(self.repeats) > MAX_BLOB_RANK or min(self.repeats, default=1) < 1:
            raise LayerError(f"repeats (key 2) must be at most {MAX_BLOB_RANK} counts, each at least 1")
        if not self.repeats and (self.tiles < 1 or self.axis < 0):
            raise LayerError(
                f"axis (key 0) is {self.axis} and tiles (key 1) is {self.tiles}; "
                "they must be at least 0 and at least 1"
            )

    def lower(self, *inputs: Tensor) -> Tensor:
        x = with_rank(inputs[0], len(self.repeats))
        if self.repeats:
            counts = (1,) * (x.rank - len(self.repeats)) + self.repeats
        else:  # ncnn ignores an axis that does not exist, but tiles a vector whatever the axis
            chosen = 1 if x.rank == 2 else self.axis + 1
            counts = tuple(self.tiles if axis == chosen else 1 for axis in range(x.rank))
        for axis, count in enumerate(counts):
            outer, rest = x.shape[:axis], x.shape[axis:]
            copies = ir.broadcast(ir.reshape(x, (*outer, 1, *rest)), (*outer, count, *rest))
            x = ir.reshape(copies, ir.with_extent(x.shape, axis, count * x.shape[axis]))
        return x


@register()
class Flip(Layer):
    axes: tuple[int, ...] = param(0, ())

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return ir.flip(x, [tensor_axis_or_width(axis, x) for axis in self.axes])


def _paste(target: Tensor, patch: Tensor, starts: Sequence[int], axis: int = 1) -> Tensor:
    """Writes `patch` over `target` at `starts`. Their extents agree on the blob axes before `axis`."""
    if axis == target.rank:
        return patch
    start, size = starts[axis], patch.shape[axis]
    before = ir.narrow(target, axis, 0, start)
    middle = _paste(ir.narrow(target, axis, start, size), patch, starts, axis + 1)
    after = ir.narrow(target, axis, start + size, target.shape[axis] - start - size)
    return ir.concat([before, middle, after], axis)


@register()
class CopyTo(Layer):
    """The first input, with the second written over a part of it."""

    takes = (2, 2)

    woffset: int = param(0, 0)
    hoffset: int = param(1, 0)
    doffset: int = param(13, 0)
    coffset: int = param(2, 0)
    starts: tuple[int, ...] = param(9, ())
    axes: tuple[int, ...] = param(11, ())

    def load(self, weights: WeightReader) -> None:
        if 0 < len(self.starts) < len(self.axes):
            raise LayerError(f"starts (key 9) has {len(self.starts)} value(s) for {len(self.axes)} axes")

    def lower(self, *inputs: Tensor) -> Tensor:
        target, patch = inputs[0], with_rank(inputs[1], inputs[0].rank - 1)
        if patch.shape[1:] == target.shape[1:]:  # ncnn then ignores the offsets
            return patch
        starts = self._starts(target)
        if patch.rank != target.rank or not all(
            0 <= starts[axis] <= target.shape[axis] - patch.shape[axis] for axis in range(1, target.rank)
        ):
            raise ShapeError(f"{patch.shape[1:]} does not fit into {target.shape[1:]} at {tuple(starts[1:])}")
        return _paste(target, patch, starts)

    def _starts(self, x: Tensor) -> list[int]:
        """Where the patch begins along each axis of `x`, the batch axis included."""
        if not self.starts:
            return [0, *[getattr(self, f"{name}offset") for name in axis_names(x.rank - 1)]]
        starts = [0] * x.rank
        for blob_axis, start in zip(self.axes or range(x.rank - 1), self.starts, strict=False):
            axis = tensor_axis_or_width(blob_axis, x)
            starts[axis] = 0 if start == UNSET else start + x.shape[axis] if start < 0 else start
        return starts


@register()
class Diag(Layer):
    """Takes a diagonal from a matrix, or puts a vector on one. Diagonals above the main one are positive."""

    diagonal: int = param(0, 0)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if x.rank > 3:
            raise ShapeError(f"expected a vector or a matrix, got shape {x.shape[1:]}")
        row, column = max(-self.diagonal, 0), max(self.diagonal, 0)
        if x.rank == 3:
            batch, height, width = x.shape
            length = max(min(height - row, width - column), 0)
            return ir.narrow(
                ir.reshape(x, (batch, height * width)), 1, row * width + column, length, width + 1
            )
        batch, length = x.shape
        # In a flattened square, `length` zeros lie between neighbours on the diagonal.
        spaced = ir.pad(ir.reshape(x, (batch, length, 1)), (0, 0, 0), (0, 0, length))
        flat = ir.narrow(ir.reshape(spaced, (batch, length * (length + 1))), 1, 0, length * length)
        return ir.pad(ir.reshape(flat, (batch, length, length)), (0, row, column), (0, column, row))
