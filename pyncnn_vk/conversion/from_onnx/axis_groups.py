"""Fits tensors of any rank into blobs, which have no batch axis and one to four others."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

from ...layers.common.blob_axes import MAX_BLOB_RANK
from .extents import Shape, product
from .values import Unsupported


@dataclass(frozen=True)
class AxisGroups:
    groups: list[list[int]]  # for each axis of the blob, the tensor's axes that it holds

    def of(self, shape: Shape) -> Shape:
        return tuple(product(shape[axis] for axis in group) for group in self.groups) or (1,)

    def axis(self, axis: int) -> int:
        return self.groups.index([axis])


def group_axes(shapes: Sequence[Shape], kept: Collection[int] = ()) -> AxisGroups:
    """Gives one grouping for tensors of equal rank that broadcast. A `kept` axis stays by itself."""
    rank = len(shapes[0])
    idle = [axis for axis in range(rank) if axis not in kept and all(shape[axis] == 1 for shape in shapes)]
    axes = [axis for axis in range(rank) if axis != 0 or axis not in idle]
    if len(axes) > MAX_BLOB_RANK:
        axes = [axis for axis in axes if axis not in idle]
    if len(axes) <= MAX_BLOB_RANK:
        return AxisGroups([[axis] for axis in axes])
    runs = groupby(axes, lambda axis: axis if axis in kept else [shape[axis] == 1 for shape in shapes])
    groups = [list(run) for _, run in runs]
    if len(groups) > MAX_BLOB_RANK:
        raise Unsupported(f"it needs {len(groups)} axes at once, and a blob has at most {MAX_BLOB_RANK}")
    return AxisGroups(groups)


def plain_shape(shape: Shape) -> Shape:
    """The shape of a model's input or output: without the batch axis, and with any excess axes joined."""
    shape = shape[1:] if shape[:1] == (1,) else shape
    excess = len(shape) - MAX_BLOB_RANK
    return (product(shape[: excess + 1]), *shape[excess + 1 :]) if excess > 0 else shape or (1,)


def around(shape: Shape, first: int, last: int) -> Shape:
    """Joins a shape into three axes: those before `first`, those up to `last`, and those after it."""
    return product(shape[:first]), product(shape[first : last + 1]), product(shape[last + 1 :])
