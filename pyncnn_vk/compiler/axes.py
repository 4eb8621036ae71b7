"""Follows the packed axis through a graph. Kernels move quads: four neighbours along that axis."""

from functools import lru_cache

from .. import ir
from ..ir import Shape, Tensor
from .ops import Contract, Convert, Depthwise, PackedWeights, is_head

AxisGroup = tuple[tuple[int, ...], tuple[int, ...]]


@lru_cache(maxsize=4096)
def reshape_groups(source: Shape, result: Shape) -> tuple[AxisGroup, ...]:
    """The smallest runs of source and result axes that hold the same elements. Extents of 1 are left out."""
    groups: list[AxisGroup] = []
    remaining = (a for a, extent in enumerate(result) if extent > 1)
    left: list[int] = []
    right: list[int] = []
    left_size = right_size = 1
    for axis, extent in enumerate(source):
        if extent == 1:
            continue
        left.append(axis)
        left_size *= extent
        while right_size < left_size:
            right.append(next(remaining))
            right_size *= result[right[-1]]
        if right_size == left_size:
            groups.append((tuple(left), tuple(right)))
            left, right = [], []
    return tuple(groups)


def _reshaped_axis(source: Shape, result: Shape, axis: int) -> int | None:
    for left, right in reshape_groups(source, result):
        if left[-1] == axis:
            unchanged = len(left) == len(right) == 1
            return right[-1] if unchanged or source[axis] % 4 == result[right[-1]] % 4 == 0 else None
    return None


def result_axis(t: Tensor, axis: int) -> int | None:
    """The axis on which quads along `axis` of a pointwise node's operands come out whole, if any."""
    op = t.op
    if isinstance(op, ir.Reshape):
        return _reshaped_axis(t.inputs[0].shape, t.shape, axis)
    if isinstance(op, ir.Transpose):
        return op.order.index(axis)
    if isinstance(op, ir.Slice):
        whole = op.steps[axis] == 1 and op.starts[axis] % 4 == 0
    elif isinstance(op, ir.Pad):
        whole = op.before[axis] == op.after[axis] == 0
    elif isinstance(op, ir.Concat):
        whole = op.axis != axis or all(x.shape[axis] % 4 == 0 for x in t.inputs[:-1])
    elif isinstance(op, ir.Gather):
        whole = op.axis != axis and t.inputs[1].shape[axis] == 1
    else:
        whole = not (isinstance(op, ir.Resample) and op.axis == axis)
    return axis if whole else None


def operand_axis(t: Tensor, axis: int) -> int | None:
    """The inverse of `result_axis`."""
    if isinstance(t.op, ir.Reshape):
        return _reshaped_axis(t.shape, t.inputs[0].shape, axis)
    if isinstance(t.op, ir.Transpose):
        return t.op.order[axis]
    return result_axis(t, axis)


def default_axis(shape: Shape) -> int:
    """A blob's outermost axis, as in ncnn, unless it is too short to fill a quad."""
    return next((a for a in range(1, len(shape)) if shape[a] >= 3), len(shape) - 1)


def natural_axes(order: list[Tensor]) -> dict[Tensor, int]:
    """For each tensor whose values arrive in whole quads, the axis that they lie along."""
    natural: dict[Tensor, int] = {}
    for t in order:
        op = t.op
        axis: int | None = None
        if isinstance(op, (Contract, Convert)):
            axis = op.axis
        elif isinstance(op, (Depthwise, ir.Pool)):
            axis = 1
        elif isinstance(op, (PackedWeights, ir.Recurrent)):
            axis = t.rank - 1
        elif is_head(t):
            axis = natural.get(t.inputs[0], default_axis(t.inputs[0].shape))
        elif packed := [x for x in t.inputs if x in natural]:
            largest = max(packed, key=lambda x: x.size)
            # A concatenation that is stored repacks its parts, whatever their sizes.
            axis = natural[largest] if isinstance(op, ir.Concat) else result_axis(t, natural[largest])
        if axis is not None:
            natural[t] = axis
    return natural
