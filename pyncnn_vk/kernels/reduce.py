"""The kernels in which a team of invocations shares a row: reductions, normalisation and softmax."""

import math

from .. import ir
from ..compiler.ops import row_axes
from .codegen.accessors import Accessors
from .codegen.builder import Launch, Source
from .codegen.functions import quad_type
from .codegen.index_space import BUSY_THREADS_PER_CORE, Space, bucket

_THREADS = 256
_LONG_ROW_THREADS = 1024
_LONG_ROW = 4096
_MOST_STEPS = 256  # of one invocation along its row


def team_size(source: Source, rows: int, length: int, threads: int) -> int:
    """As many invocations for each row as it takes to keep the device busy."""
    busy = source.target.capabilities.cores * BUSY_THREADS_PER_CORE
    wanted = max(bucket(busy) // bucket(rows), bucket(length) // _MOST_STEPS, 1)
    return min(wanted, max(bucket(length) // 2, 1), threads)


def rows(source: Source, accessors: Accessors) -> Launch:
    group, capabilities = source.piece.group, source.target.capabilities
    head = group.domain
    op, (x,), axis = head.op, head.inputs, group.axis
    along = row_axes(op)
    accessors.define_load("load", x, axis)
    space = Space(source, x.shape, along)
    order = (axis, *(a for a in range(x.rank) if a != axis))
    lanes = source.target.elempack
    across, row_count = space.walk([a for a in order if a not in along], axis, lanes)
    within, length = space.walk([a for a in order if a in along], axis, lanes)

    threads = _LONG_ROW_THREADS if length >= _LONG_ROW else _THREADS
    threads = min(threads, 1 << capabilities.workgroup_threads.bit_length() - 1)
    team = team_size(source, row_count, length, threads)
    source.parameter(team, "team")
    source.parameter(row_count, "rows")
    source.parameter(length, "row_steps")
    source.parameter(math.prod(x.shape[a] for a in along), "row_elements")
    source.parameter(x.shape[axis], "quad_extent")
    if isinstance(op, ir.Normalize):
        accessors.define_number("eps", op.eps)
        template, kind = "normalize.comp", "centred" if op.centre else "plain"
    elif isinstance(op, ir.Softmax):
        template, kind = "softmax.comp", ""
    else:
        assert isinstance(op, ir.Reduce)
        template, kind = "reduce.comp", op.kind
    return source.launch(
        template,
        threads,
        -(-row_count * team // threads),
        across=across,
        within=within,
        quad_axis=axis if axis in along else None,
        kind=kind,
        T=quad_type(x.dtype),
    )
