"""Rewrites a graph into the forms that kernels exist for, and that fill a GPU."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from .. import ir
from ..ir import Tensor, Window
from .ops import Convert
from .products import MOST_TURNS, legalize_conv, legalize_matmul
from .sequences import in_parts
from .target import Target, TooLargeError

_LONGEST_ROW = 1 << 16  # a longer reduction is spread over workgroups, in stages
_SHARED_ROW = 1 << 13  # and so is one of this length, if it would leave cores idle
_STAGE_LENGTH = 1024
_LARGEST_WINDOW = 64
_WIDEST_CONCAT = 16
_IDENTITY = {"sum": 0.0, "mean": 0.0, "prod": 1.0}


def legalize(outputs: Sequence[Tensor], target: Target) -> list[Tensor]:
    """Each result is a node of its own, even if it is an input, a constant or asked for twice."""
    return [_result(x, target) for x in _rewrite_all(outputs, {}, target)]


def _rewrite_all(outputs: Sequence[Tensor], legal: dict[Tensor, Tensor], target: Target) -> list[Tensor]:
    """Rewrites what lies between `outputs` and the tensors that are `legal` already."""
    for old in ir.topological(outputs, lambda t: not t.is_constant and t not in legal):
        inputs = tuple([legal.get(x, x) for x in old.inputs])
        new = old
        if inputs != old.inputs:
            new = Tensor(old.op, inputs, old.shape, old.dtype, False)
            new.origin = old.origin
        try:
            legal[old] = _rewrite(new, target)
        except ir.ShapeError as error:  # a tensor that only the device's form has is too large
            raise TooLargeError(f"in layer {old.origin.name if old.origin else ''!r}, {error}") from None
        if legal[old] is not new:
            ir.stamp([legal[old]], old.origin)
    return [legal.get(output, output) for output in outputs]


def _result(x: Tensor, target: Target) -> Tensor:
    if x.dtype == "uint8":  # see `host_layout`
        origin, x = x.origin, ir.reshape(x, (1, x.size))
        ir.stamp([x], origin)
    op = Convert(x.rank - 1, always=True) if _exceeds_binding(x, target) else ir.Elementwise("copy")
    result = Tensor(op, (x,), x.shape, x.dtype, x.is_constant)
    result.origin = x.origin
    return result


def _exceeds_binding(x: Tensor, target: Target) -> bool:
    """Such an array is converted row by row, as four of its planes may not fit one binding."""
    return x.size * 4 > target.capabilities.binding_bytes


def _rewrite(t: Tensor, target: Target) -> Tensor:
    op = t.op
    if isinstance(op, ir.Input) and t.dtype == "uint8":  # see `host_layout`
        return ir.reshape(ir.placeholder(op.name, (1, t.size), "uint8"), t.shape)
    if isinstance(op, ir.Input) and _exceeds_binding(t, target):
        return ir.apply(Convert(t.rank - 1, always=True), t)
    if isinstance(op, ir.Conv):
        return legalize_conv(t, target)
    if isinstance(op, ir.MatMul):
        return legalize_matmul(t, target)
    if isinstance(op, ir.Pool):
        return _staged_pool(t.inputs[0], op)
    if isinstance(op, ir.Concat):
        return _narrow_concat(t, op.axis, min(target.read_budget, _WIDEST_CONCAT))
    if isinstance(op, ir.Reduce):
        return _staged_reduce(t.inputs[0], op, target)
    if isinstance(op, ir.Normalize) and _is_long(t.inputs[0], op.axes, target):
        return _staged_normalize(t.inputs[0], op, target)
    if isinstance(op, ir.Softmax) and _is_long(t.inputs[0], (op.axis,), target):
        x = t.inputs[0]
        powers = ir.elementwise("exp", x - _staged_reduce(x, ir.Reduce("max", (op.axis,)), target))
        return powers / _staged_reduce(powers, ir.Reduce("sum", (op.axis,)), target)
    if isinstance(op, ir.Attention):
        return _attention_by_products(t, op, target)
    if isinstance(op, ir.Recurrent):
        if (parts := in_parts(t, op, target)) is None:
            return ir.apply(op, ir.apply(Convert(3), t.inputs[0]), *t.inputs[1:])
        ir.stamp([parts], t.origin)
        return _rewrite_all([parts], {x: x for x in t.inputs}, target)[0]
    return t


def _staged_pool(x: Tensor, op: ir.Pool) -> Tensor:
    """A window with many taps goes axis by axis, and along a long axis in parts."""
    taps = math.prod(window.kernel for window in op.windows)
    if taps <= _LARGEST_WINDOW:
        return ir.apply(op, ir.apply(Convert(1), x))
    passes = [windows for windows in op.passes(x.shape) if set(windows) != {Window()}]
    combine = functools.partial(ir.elementwise, "max" if op.kind == "max" else "add")
    for windows in passes:
        axis, window = next((a, w) for a, w in enumerate(windows) if w != Window())
        # Each pass takes its share of the scale, so that no sum outgrows fp16.
        scale = (op.scale * taps if windows is passes[-1] else 1) / window.kernel
        packed, parts = ir.apply(Convert(1), x), []
        for first in range(0, window.kernel, MOST_TURNS):
            part = window.part(first, min(MOST_TURNS, window.kernel - first))
            parts.append(
                ir.apply(ir.Pool(op.kind, (*windows[:axis], part, *windows[axis + 1 :]), scale), packed)
            )
        x = functools.reduce(combine, parts)
    return x


def _narrow_concat(concat: Tensor, axis: int, width: int) -> Tensor:
    parts = list(concat.inputs)
    if len(parts) <= width:
        return concat
    while len(parts) > 1:
        parts = [ir.concat(parts[i : i + width], axis) for i in range(0, len(parts), width)]
    return parts[0]


def _is_long(x: Tensor, axes: tuple[int, ...], target: Target) -> bool:
    length = math.prod(x.shape[a] for a in axes)
    few_rows = length >= _SHARED_ROW and x.size // length < 4 * target.capabilities.cores
    if few_rows and _first_stage_axes(x, axes):
        return True
    return length > _LONGEST_ROW or (length > _STAGE_LENGTH // 16 and _exceeds_binding(x, target))


def _first_stage_axes(x: Tensor, axes: tuple[int, ...]) -> tuple[int, ...]:
    """All of `axes` but a picture's rows, so that each row is one workgroup's; () if that leaves none."""
    wide = [a for a in axes if x.shape[a] > 1]
    return tuple(a for a in wide if a != wide[-2]) if len(wide) > 1 else ()


def _staged_reduce(x: Tensor, op: ir.Reduce, target: Target) -> Tensor:
    if not _is_long(x, op.axes, target):
        return ir.apply(op, x)
    if op.kind == "variance":
        return _moments(x, op.axes, target)[1]
    if first := _first_stage_axes(x, op.axes):
        return _staged_reduce(_staged_reduce(x, replace(op, axes=first), target), op, target)
    axis = max(op.axes, key=lambda a: x.shape[a])
    length = x.shape[axis]
    if length <= _LONGEST_ROW:
        return ir.apply(op, x)
    parts = -(-length // _STAGE_LENGTH)
    after = tuple(parts * _STAGE_LENGTH - length if a == axis else 0 for a in range(x.rank))
    identity = _IDENTITY.get(op.kind)
    padded = ir.pad(x, (0,) * x.rank, after, "edge" if identity is None else "constant", identity or 0.0)
    rows = ir.reshape(padded, (*x.shape[:axis], parts, _STAGE_LENGTH, *x.shape[axis + 1 :]))
    partial = ir.apply(replace(op, axes=(axis + 1,)), rows)
    if op.kind == "mean":
        partial = partial * (parts * _STAGE_LENGTH / length)
    return _staged_reduce(ir.reshape(partial, (*x.shape[:axis], parts, *x.shape[axis + 1 :])), op, target)


def _moments(x: Tensor, axes: tuple[int, ...], target: Target) -> tuple[Tensor, Tensor]:
    """The mean and the variance of long rows."""

    def staged(values: Tensor, kind: ir.Reduction, along: tuple[int, ...] = axes) -> Tensor:
        return _staged_reduce(values, ir.Reduce(kind, along), target)

    if first := _first_stage_axes(x, axes):
        # The whole's variance is the mean of the rows' variances plus the variance of their means.
        means, variances = staged(x, "mean", first), staged(x, "variance", first)
        return staged(means, "mean"), staged(variances, "mean") + staged(means, "variance")
    mean = staged(x, "mean")
    return mean, staged((x - mean) * (x - mean), "mean")


def _staged_normalize(x: Tensor, op: ir.Normalize, target: Target) -> Tensor:
    if op.centre:
        mean, variance = _moments(x, op.axes, target)
        return (x - mean) * ir.elementwise("rsqrt", variance + op.eps)
    return x * ir.elementwise("rsqrt", _staged_reduce(x * x, ir.Reduce("mean", op.axes), target) + op.eps)


def _attention_by_products(attention: Tensor, op: ir.Attention, target: Target) -> Tensor:
    q, k, v, *mask = attention.inputs
    n, heads, queries, _ = attention.shape
    shared = (k.shape[1], heads // k.shape[1])

    def product(a: Tensor, b: Tensor) -> Tensor:
        a = ir.reshape(a, (a.shape[0], *shared, *a.shape[2:]))
        y = ir.matmul(a, ir.reshape(b, (*b.shape[:2], 1, *b.shape[2:])))
        y.origin = attention.origin
        y = y if y.is_constant else legalize_matmul(y, target)
        return ir.reshape(y, (y.shape[0], heads, queries, -1))

    scores = product(q, ir.transpose(k, (0, 1, 3, 2))) * op.scale
    weights = ir.softmax(scores + mask[0] if mask else scores, 3)
    return ir.broadcast(product(weights, v), (n, *attention.shape[1:]))
