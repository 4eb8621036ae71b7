"""Pooling and depthwise convolution: each invocation slides a window over one quad of channels."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ... import ir
from ...integers import ceil_div
from ...ir import Array, Box, DType, Shape, Tensor, Window
from ...ir.symbolic import hint
from ..codegen.accessors import Accessors
from ..codegen.builder import Launch, ShaderBuilder
from ..codegen.functions import quad_type
from ..codegen.index_space import BUSY_THREADS_PER_CORE, Space, axis_windows, bucket, column_rows
from ..ops import Convert
from ..target import Target
from .bounds import LONGEST_LOOP, PORTABLE_THREADS
from .chooser import NECESSARY, candidate, general
from .launching import launcher

_LARGEST_WINDOW = 64
# The inputs of a stack's column of taps are all in registers. Without stride or dilation, they are fewer.
_LONGEST_COLUMN, _LONGEST_DENSE_COLUMN = 7, 13
_STACK = 4
_DEPTHWISE_COST = 0.05  # a GEMM would pad each channel to a whole fragment


@dataclass(frozen=True)
class Depthwise(ir.Windowed):
    """Convolves each channel of x with a kernel of its own. The weights are (1 or n, channels, *kernel)."""

    windows: tuple[Window, ...]  # one for each axis of x
    stores_wide = False

    @property
    def axis_windows(self) -> tuple[Window, ...]:
        return self.windows

    def shape(self, *shapes: Shape) -> Shape:
        return self.windowed(shapes[0])

    def dtype(self, *dtypes: DType) -> DType:
        return "int32" if dtypes[0] == "int8" else "float32"

    def evaluate(self, *arrays: Array) -> Array:
        x, weights = arrays
        return ir.Conv(self.windows[2:], x.shape[1]).evaluate(x, weights[:, :, None])

    def flops(self, t: Tensor) -> int:
        return 2 * t.size * self.taps

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return 1

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        return [self.footprint(box), (*box[:2], *ir.whole_box(t.inputs[1].shape)[2:])]

    def grains(self, t: Tensor) -> Sequence[int | None]:
        return [1] * t.rank

    def rereads(self, t: Tensor, cores: int) -> int:
        return ir.OFTEN if self.overlaps else 1

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return ()


def _one_channel_a_group(conv: Tensor, target: Target) -> float | None:
    assert isinstance(conv.op, ir.Conv)
    return _DEPTHWISE_COST if conv.inputs[1].shape[2] == 1 and conv.op.groups > 1 else None


@candidate("depthwise", ir.Conv, cost=_one_channel_a_group, optional=True)
def as_depthwise(conv: Tensor, target: Target) -> Tensor:
    op, (x, weights) = conv.op, conv.inputs
    assert isinstance(op, ir.Conv)
    n, spatial = conv.shape[0], x.shape[2:]
    copies, outputs, _, *kernel = weights.shape
    x = ir.reshape(ir.broadcast(x, (n, *x.shape[1:])), (n, op.groups, 1, *spatial))
    x = ir.reshape(ir.broadcast(x, (n, op.groups, outputs // op.groups, *spatial)), (n, outputs, *spatial))
    weights = ir.reshape(weights, (copies, outputs, *kernel))
    return ir.apply(Depthwise((Window(), Window(), *op.windows)), ir.apply(Convert(1), x), weights)


@candidate("pool", ir.Pool, cost=general, optional=False)
def in_one_pass(pool: Tensor, target: Target) -> Tensor:
    return ir.apply(pool.op, ir.apply(Convert(1), pool.inputs[0]))


def _too_many_taps(pool: Tensor, target: Target) -> float | None:
    assert isinstance(pool.op, ir.Pool)
    return NECESSARY if pool.op.taps > _LARGEST_WINDOW else None


@candidate("pool-by-axes", ir.Pool, cost=_too_many_taps, optional=False)
def by_axes(pool: Tensor, target: Target) -> Tensor:
    """Pools along one axis at a time, and cuts a very long window into parts."""
    op, (x,) = pool.op, pool.inputs
    assert isinstance(op, ir.Pool)
    passes = [windows for windows in op.passes(x.shape) if any(w != Window() for w in windows)]
    combine = functools.partial(ir.elementwise, "max" if op.kind == "max" else "add")
    for windows in passes:
        axis, window = next((a, w) for a, w in enumerate(windows) if w != Window())
        # Each pass takes its share of the scale, so that no sum outgrows fp16.
        scale = (op.scale * op.taps if windows is passes[-1] else 1) / window.kernel
        packed, parts = ir.apply(Convert(1), x), []
        for first in range(0, window.kernel, LONGEST_LOOP):
            part = window.part(first, min(LONGEST_LOOP, window.kernel - first))
            parts.append(
                ir.apply(ir.Pool(op.kind, (*windows[:axis], part, *windows[axis + 1 :]), scale), packed)
            )
        x = functools.reduce(combine, parts)
    return x


def define_window(accessors: Accessors, anchor: Tensor) -> tuple[str, str]:
    """Gives the template its operands. Returns the template's name, and how it combines taps."""
    accessors.define_load("load", anchor.inputs[0], 1)
    if isinstance(anchor.op, Depthwise):
        accessors.define_load("weight", anchor.inputs[1], 1)
        return "depthwise.comp", "sum"
    assert isinstance(anchor.op, ir.Pool)
    accessors.define_number("scale", anchor.op.scale)
    return "pool.comp", anchor.op.kind


def column_axis_of(op: ir.Windowed) -> int | None:
    """The axis along which an invocation may take a stack of results."""
    row_axis = len(op.axis_windows) - 2
    window = op.axis_windows[row_axis]
    longest = _LONGEST_DENSE_COLUMN if window.dilation == window.stride == 1 else _LONGEST_COLUMN
    return row_axis if 1 < window.kernel <= longest else None


@launcher(Depthwise, ir.Pool)
def window(shader: ShaderBuilder, accessors: Accessors) -> Launch:
    group = shader.piece.group
    anchor = group.domain
    assert isinstance(anchor.op, ir.Windowed)
    windows, x = anchor.op.axis_windows, anchor.inputs[0]
    template, kind = define_window(accessors, anchor)
    row_axis, column_axis = anchor.rank - 2, column_axis_of(anchor.op)
    plenty = (
        bucket(hint(anchor.size)) // 4 >= shader.target.capabilities.cores * BUSY_THREADS_PER_CORE * _STACK
    )
    stack = _STACK if plenty and column_axis is not None and hint(anchor.shape[row_axis]) >= _STACK else 1
    if column_axis is not None and not shader.specialise and (variants := shader.variants()) is not None:
        variants.add(next(iter(variants), (stack,)))
        ((stack,),) = variants
    elempack = shader.placements[group.root].layout.elempack
    walk, count = Space(shader, anchor.shape).walk(
        (1, 0, *range(2, anchor.rank)), 1, elempack, column_axis, stack
    )
    shader.parameter(count, "invocations")
    return shader.launch(
        template,
        PORTABLE_THREADS,
        ceil_div(count, PORTABLE_THREADS),
        walk=walk,
        windows=axis_windows(shader, windows, x.shape, column_axis),
        rows=column_rows(None if column_axis is None else windows[column_axis], stack),
        kind=kind,
        T=quad_type(anchor.dtype),
    )
