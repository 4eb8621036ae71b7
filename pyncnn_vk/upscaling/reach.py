"""How far the edge of a tile shows in a model's result.

The model is lowered twice, the second time with one axis of the picture longer. The axes of a tensor that
grow with it are that axis of the picture, and their growth gives their pitch: input pixels to an element.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from .. import ir
from ..ir import Tensor

LONGEST_PERIOD = 64
Pitches = dict[int, Fraction]  # by axis


@dataclass(frozen=True)
class EdgeEffect:
    period: int  # input pixels to an element of the coarsest grid
    depth: int | None  # in input pixels; None if a pixel depends on the whole picture, or on its place in it


def computed(result: Tensor) -> list[Tensor]:
    return ir.topological([result], lambda tensor: not tensor.is_constant)


def is_same_graph(tensors: Sequence[Tensor], twins: Sequence[Tensor]) -> bool:
    return [(type(t.op), t.rank) for t in tensors] == [(type(t.op), t.rank) for t in twins]


def pitches_of(tensor: Tensor, twin: Tensor, growth: int) -> Pitches:
    extents = enumerate(zip(tensor.shape, twin.shape, strict=True))
    return {axis: Fraction(growth, b - a) for axis, (a, b) in extents if b > a}


def find_edge_effect(short: Tensor, long: Tensor, growth: int, shared: Container[Tensor]) -> EdgeEffect:
    """`long` is the result for an input of `growth` more pixels along one axis.

    The `shared` tensors are statistics that every tile gets from the whole picture, so no edge shows in them.
    """
    tensors, twins = computed(short), computed(long)
    if not is_same_graph(tensors, twins):
        return EdgeEffect(LONGEST_PERIOD, None)
    pitches: dict[Tensor, Pitches] = {}
    depths: dict[Tensor, Fraction] = {}
    is_local = True
    for tensor, twin in zip(tensors, twins, strict=True):
        pitches[tensor] = pitches_of(tensor, twin, growth)
        operands = [x for x in tensor.inputs if not x.is_constant]
        depth = max((depths[x] for x in operands), default=Fraction(0))
        if operands and tensor not in shared:
            if any(pitches[x] for x in operands):
                is_local = is_local and bool(pitches[tensor])
            else:  # a statistic may only be repeated along the axis
                is_local = is_local and all(_is_repeated(tensor, axis) for axis in pitches[tensor])
            for axis, pitch in pitches[operands[0]].items():
                is_local = is_local and _is_local(tensor, twin, axis)
                depth += _made_up(tensor, axis) * pitch
        coarsest = max(pitches[tensor].values(), default=Fraction(1))
        depths[tensor] = math.ceil(depth / coarsest) * coarsest
    period = math.lcm(*{pitch.numerator for found in pitches.values() for pitch in found.values()})
    return EdgeEffect(period, math.ceil(depths[short]) if is_local else None)


def _is_repeated(tensor: Tensor, axis: int) -> bool:
    return isinstance(tensor.op, ir.Slice | ir.Resample | ir.Gather) and tensor.inputs[0].shape[axis] == 1


def _made_up(tensor: Tensor, axis: int) -> int:
    """Counts the elements that the primitive pads its operand with, which a next tile really has."""
    op = tensor.op
    if isinstance(op, ir.Conv | ir.Pool) and axis >= 2:
        return max(op.windows[axis - 2].before, op.windows[axis - 2].after, 0)
    if isinstance(op, ir.Pad):
        return max(op.before[axis], op.after[axis])
    if isinstance(op, ir.Resample) and op.axis == axis:
        return tensor.inputs[1].shape[1] // 2
    return 0


def _is_local(tensor: Tensor, twin: Tensor, axis: int) -> bool:
    """Whether the primitive treats all places along an axis of its operand alike, each by its neighbours."""
    op = tensor.op
    if isinstance(op, ir.Resample | ir.Gather):
        return op.axis != axis or _start_alike(tensor.inputs[1], twin.inputs[1])
    if any(a.is_constant and a.shape != b.shape for a, b in zip(tensor.inputs, twin.inputs, strict=True)):
        return False
    if isinstance(op, ir.Conv | ir.Pool):
        return op == twin.op and all(weights.is_constant for weights in tensor.inputs[1:])
    if isinstance(op, ir.Slice):
        return op.steps[axis] > 0 and isinstance(twin.op, ir.Slice) and op.starts == twin.op.starts
    if isinstance(op, ir.Reduce | ir.Normalize):
        return axis not in op.axes
    if isinstance(op, ir.Concat | ir.Softmax):
        return axis != op.axis
    if isinstance(op, ir.MatMul):
        return any(x.is_constant for x in tensor.inputs)
    return isinstance(op, ir.Remap | ir.Elementwise | ir.Cast)


def _start_alike(table: Tensor, longer: Tensor) -> bool:
    """Whether two tables of source positions begin alike. With aligned corners they do not."""
    if not table.is_constant:
        return False
    first, second = (values.ravel()[: table.size // 2] for values in ir.evaluate([table, longer], {}))
    return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=1e-3)
