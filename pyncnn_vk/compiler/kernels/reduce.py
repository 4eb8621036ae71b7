"""The kernels in which several invocations share a row: reductions, normalisation and softmax."""

import math

from ... import ir
from ...integers import ceil_div
from ...ir import Tensor
from ...ir.symbolic import computed
from ...plan.plain_data import host_function
from ..codegen.accessors import Accessors
from ..codegen.builder import Launch, ShaderBuilder
from ..codegen.functions import quad_type
from ..codegen.index_space import BUSY_THREADS_PER_CORE, Space, bucket
from ..target import Target
from .chooser import candidate, general
from .launching import launcher

_THREADS = 256
_LONG_ROW_THREADS = 1024
_LONG_ROW = 4096
_MOST_STEPS = 256  # the most loads that one invocation makes along its row


def define_rows(shader: ShaderBuilder, rows: int, length: int, threads: int) -> int:
    """Sets the parameters of shaders/include/row_threads.glsl, and returns the number of workgroups."""
    busy = shader.target.capabilities.cores * BUSY_THREADS_PER_CORE
    row_threads = computed(_row_threads, busy, rows, length, threads)
    shader.parameter(row_threads, "row_threads")
    shader.parameter(rows, "rows")
    return ceil_div(rows * row_threads, threads)


@host_function
def _row_threads(busy: int, rows: int, length: int, threads: int) -> int:
    """Returns how many invocations share a row: as many as it takes to keep the device busy."""
    wanted = max(bucket(busy) // bucket(rows), bucket(length) // _MOST_STEPS, 1)
    return min(wanted, max(bucket(length) // 2, 1), threads)


@candidate("rows", ir.Reduce, ir.Normalize, ir.Softmax, cost=general, optional=False)
def in_one_kernel(t: Tensor, target: Target) -> Tensor:
    return t


@launcher(ir.Reduce, ir.Normalize, ir.Softmax)
def rows(shader: ShaderBuilder, accessors: Accessors) -> Launch:
    group, capabilities = shader.piece.group, shader.target.capabilities
    anchor = group.domain
    op, (x,), axis = anchor.op, anchor.inputs, group.axis
    assert isinstance(op, ir.AlongRows)
    along = op.row_axes
    accessors.define_precise_load("load", x, axis)
    space = Space(shader, x.shape, along)
    order = (axis, *(a for a in range(x.rank) if a != axis))
    elempack = shader.target.elempack
    across, row_count = space.walk([a for a in order if a not in along], axis, elempack)
    within, length = space.walk([a for a in order if a in along], axis, elempack)

    threads = _LONG_ROW_THREADS if length >= _LONG_ROW else _THREADS
    threads = min(threads, 1 << capabilities.workgroup_threads.bit_length() - 1)
    workgroups = define_rows(shader, row_count, length, threads)
    shader.parameter(length, "row_steps")
    shader.parameter(math.prod(x.shape[a] for a in along), "row_elements")
    shader.parameter(x.shape[axis], "quad_extent")
    if isinstance(op, ir.Normalize):
        accessors.define_number("eps", op.eps)
        template, kind = "normalize.comp", "centred" if op.centre else "plain"
    elif isinstance(op, ir.Softmax):
        template, kind = "softmax.comp", ""
    else:
        assert isinstance(op, ir.Reduce)
        template, kind = "reduce.comp", op.kind
    return shader.launch(
        template,
        threads,
        workgroups,
        across=across,
        within=within,
        quad_axis=axis if axis in along else None,
        kind=kind,
        T=quad_type(x.dtype),
    )
