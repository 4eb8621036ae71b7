"""The kernels in which each invocation works alone: pointwise, depthwise and pooling."""

from .. import ir
from ..compiler.ops import Depthwise, windows_of
from .codegen.accessors import Accessors
from .codegen.builder import Launch, Source
from .codegen.functions import quad_type
from .codegen.index_space import BUSY_THREADS_PER_CORE, Space, bucket, column_rows, reaches

_THREADS = 128
_LONGEST_COLUMN = 7
_STACK = 4


def pointwise(source: Source, accessors: Accessors) -> Launch:
    group = source.piece.group
    layout = source.placements[group.root].layout
    # Neighbouring invocations write neighbouring addresses.
    lanes = group.root.shape[group.axis] if layout.order[-1] == group.axis else layout.lanes
    walk, count = Space(source, group.root.shape).walk(layout.order, group.axis, lanes)
    source.parameter(count, "invocations")
    return source.launch("pointwise.comp", _THREADS, -(-count // _THREADS), walk=walk)


def window(source: Source, accessors: Accessors) -> Launch:
    group = source.piece.group
    head = group.domain
    windows, x = windows_of(head.op), head.inputs[0]
    accessors.define_load("load", x, 1)
    if isinstance(head.op, Depthwise):
        accessors.define_load("weight", head.inputs[1], 1)
        template, kind = "depthwise.comp", "sum"
    else:
        assert isinstance(head.op, ir.Pool)
        accessors.define_number("scale", head.op.scale)
        template, kind = "pool.comp", head.op.kind

    row_axis = head.rank - 2
    column_axis = row_axis if 1 < windows[row_axis].kernel <= _LONGEST_COLUMN else None
    plenty = bucket(head.size) // 4 >= source.target.capabilities.cores * BUSY_THREADS_PER_CORE * _STACK
    stack = _STACK if plenty and column_axis is not None and head.shape[row_axis] >= _STACK else 1
    if column_axis is not None and (habits := source.habits()) is not None:
        habits.add(next(iter(habits), (stack,)))
        ((stack,),) = habits
    lanes = source.placements[group.root].layout.lanes
    walk, count = Space(source, head.shape).walk((1, 0, *range(2, head.rank)), 1, lanes, column_axis, stack)
    source.parameter(count, "invocations")
    return source.launch(
        template,
        _THREADS,
        -(-count // _THREADS),
        walk=walk,
        reaches=reaches(source, windows, x.shape, column_axis),
        rows=column_rows(None if column_axis is None else windows[column_axis], stack),
        kind=kind,
        T=quad_type(head.dtype),
    )
