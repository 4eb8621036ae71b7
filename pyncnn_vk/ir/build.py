"""The functions that build tensors. They check operands, and merge consecutive views to keep graphs small.

Axes may be negative. A builder with nothing to do returns its operand.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from .. import limits
from ..plan.plain_data import host_function
from . import ops
from .instances import Pattern, Recipe
from .leaves import Constant, Input, Table
from .symbolic import computed, dims_in, is_symbolic
from .tensor import (
    Array,
    DType,
    Op,
    Shape,
    ShapeError,
    Tensor,
    apply,
    broadcast_shapes,
    check_size,
    with_extent,
)

INT8_LIMIT = 127
_TENSOR_DTYPES: dict[type, DType] = {
    np.float32: "float32",
    np.float16: "float32",
    np.int32: "int32",
    np.int8: "int8",
    np.uint8: "uint8",
}


def _build(op: Op, *inputs: Tensor) -> Tensor:
    """Applies `op`, except that whatever involves an empty tensor becomes a constant."""
    result = apply(op, *inputs)
    if result.size == 0:
        return table(result.shape, result.dtype, np.zeros, result.shape, result.dtype)
    for x in inputs:
        if x.size == 0:
            # If an operand is empty, the result never depends on the others' values, so zeros can stand in
            # for them.
            operands = tuple([(operand.shape, operand.dtype) for operand in inputs])
            return table(result.shape, result.dtype, _on_zeros, op, operands)
    return result


@host_function
def _on_zeros(op: Op, operands: Sequence[tuple[Shape, DType]]) -> Array:
    return op.evaluate(*[np.zeros(*operand) for operand in operands])


def _axis(x: Tensor, axis: int) -> int:
    if not -x.rank <= axis < x.rank:
        raise ShapeError(f"a blob of shape {x.shape[1:]} has no axis {axis - 1 if axis > 0 else axis}")
    return axis % x.rank


def _axes(x: Tensor, axes: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted({_axis(x, axis) for axis in axes}))


def placeholder(name: str, shape: Sequence[int], dtype: DType = "float32") -> Tensor:
    tensor = Tensor(Input(name), (), tuple(shape), dtype, False)
    return tensor if tensor.size else table(shape, dtype, np.zeros, tensor.shape, dtype)


def constant(array: Array) -> Tensor:
    """A tensor that shares the memory of `array`. A dtype that tensors lack becomes int32 or float32."""
    if array.dtype.type not in _TENSOR_DTYPES:
        array = array.astype(np.int32 if array.dtype.kind in "iu" else np.float32)
    return Tensor(Constant(array), (), array.shape, _TENSOR_DTYPES[array.dtype.type], True)


def table(shape: Sequence[int], dtype: DType, function: Callable[..., Array], *arguments: Any) -> Tensor:
    """A constant that the host computes as `function(*arguments)`, where arguments may depend on extents.

    The function gets plain ints, also within tuples and dataclasses, and runs again for each new shape.
    The plan can be kept on disk only if it is marked with `host_function` and its arguments are plain data.
    """
    check_size(shape)
    if not dims_in(arguments):
        return constant(_tabulated(tuple(shape), dtype, function, *arguments))
    return Tensor(
        Table(_tabulated, (tuple(shape), dtype, function, *arguments)), (), tuple(shape), dtype, True
    )


@host_function
def _tabulated(shape: Shape, dtype: DType, function: Callable[..., Array], *arguments: Any) -> Array:
    return np.asarray(function(*arguments), dtype).reshape(shape)


def full(shape: Sequence[int], value: float) -> Tensor:
    return table(shape, "float32", np.full, tuple(shape), value, np.float32)


def elementwise(function: str, *operands: Tensor | float) -> Tensor:
    """Applies one of FUNCTIONS. Numbers among the operands take the rank and the dtype of the tensors."""
    like = next(x for x in operands if isinstance(x, Tensor))
    return _build(ops.Elementwise(function), *[_as_tensor(x, like) for x in operands])


def _as_tensor(x: Tensor | float, like: Tensor) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if is_symbolic(x):
        return table((1,) * like.rank, like.dtype, np.array, x)
    return constant(np.array(x, like.dtype, ndmin=like.rank))


Tensor.elementwise = elementwise


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else _build(ops.Cast(dtype), x)


def quantize(x: Tensor, scale: Tensor | float) -> Tensor:
    """x * scale as int8, within +-127, with halves rounded away from zero."""
    return cast(elementwise("round_away", elementwise("clip", x * scale, -INT8_LIMIT, INT8_LIMIT)), "int8")


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """One extent may be -1, for whatever is left."""
    target = tuple(shape)
    if target.count(-1) == 1:
        known = -math.prod(target)
        if known > 0 and x.size % known == 0:
            target = with_extent(target, target.index(-1), x.size // known)
    if target == x.shape:
        return x
    if isinstance(x.op, ops.Reshape) and math.prod(target) == x.size:
        return reshape(x.inputs[0], target)
    return _build(ops.Reshape(target), x)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    op = ops.Transpose(tuple([_axis(x, axis) for axis in order]))
    shape = op.shape(x.shape)
    if op.order == tuple(range(x.rank)):
        return x
    if isinstance(x.op, ops.Transpose):
        return transpose(x.inputs[0], [x.op.order[axis] for axis in op.order])
    long_axes = [axis for axis in op.order if x.shape[axis] != 1]
    if long_axes == sorted(long_axes):
        return reshape(x, shape)
    return _build(op, x)


def strided_slice(x: Tensor, starts: Sequence[int], steps: Sequence[int], sizes: Sequence[int]) -> Tensor:
    """x[starts + i * steps], on all axes at once."""
    steps = [1 if size == 1 else step for step, size in zip(steps, sizes, strict=True)]
    result = _build(ops.Slice(tuple(starts), tuple(steps), tuple(sizes)), x)
    if result.shape == x.shape and all(step == 1 for step in steps):
        return x
    if result.size and isinstance(x.op, ops.Slice):
        inner = x.op
        starts = [inner.starts[axis] + start * inner.steps[axis] for axis, start in enumerate(starts)]
        steps = [step * inner.steps[axis] for axis, step in enumerate(steps)]
        return strided_slice(x.inputs[0], starts, steps, sizes)
    return result


def narrow(x: Tensor, axis: int, start: int, size: int, step: int = 1) -> Tensor:
    """`size` elements of one axis, `step` apart."""
    axis = _axis(x, axis)
    starts = with_extent((0,) * x.rank, axis, start)
    steps = with_extent((1,) * x.rank, axis, step)
    return strided_slice(x, starts, steps, with_extent(x.shape, axis, size))


def flip(x: Tensor, axes: Iterable[int]) -> Tensor:
    flipped = _axes(x, axes)
    starts = [extent - 1 if axis in flipped else 0 for axis, extent in enumerate(x.shape)]
    steps = [-1 if axis in flipped else 1 for axis in range(x.rank)]
    return strided_slice(x, starts, steps, x.shape)


def broadcast(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Repeats axes of extent 1."""
    target = tuple(shape)
    if target == x.shape:
        return x
    if broadcast_shapes(x.shape, target) != target:
        raise ShapeError(f"cannot broadcast {x.shape} to {target}")
    return strided_slice(x, (0,) * x.rank, [int(extent != 1) for extent in x.shape], target)


def pad(
    x: Tensor,
    before: Sequence[int],
    after: Sequence[int],
    mode: Literal["constant", "edge", "reflect"] = "constant",
    value: float = 0.0,
) -> Tensor:
    if not any(before) and not any(after):
        return x
    return _build(ops.Pad(tuple(before), tuple(after), mode, value), x)


def concat(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """Operands with a batch of 1 are shared by all items, and empty ones are dropped."""
    axis = _axis(tensors[0], axis)
    parts = [x for x in tensors if x.size] or tensors
    if axis != 0:
        batch: Shape = broadcast_shapes(*[x.shape[:1] for x in parts])
        parts = [broadcast(x, batch + x.shape[1:]) for x in parts]
    return parts[0] if len(parts) == 1 else _build(ops.Concat(axis), *parts)


def append(cache: Tensor | None, rows: Tensor) -> Tensor:
    """Adds the tokens `rows` to a key/value cache, or starts one. Both are (n, heads, tokens, features)."""
    if rows.size == 0:
        return rows if cache is None else concat([cache, rows], 2)
    if cache is None or cache.size == 0:
        return _build(ops.Append(2), rows)
    return _build(ops.Append(2), *concat([cache, rows], 2).inputs)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return _build(ops.Gather(_axis(x, axis)), x, indices)


def resample(x: Tensor, axis: int, positions: Array, weights: Array) -> Tensor:
    """Weighted sums along one axis; `positions` and `weights` have the shape (new extent, taps)."""
    axis = _axis(x, axis)
    extent, taps = positions.shape
    if positions.size and not 0 <= int(positions.min()) <= int(positions.max()) < x.shape[axis]:
        raise ShapeError(f"cannot sample outside an axis of {x.shape[axis]}")
    if taps > 1 or (weights != 1).any():
        return resample_by(x, axis, extent, taps, lambda: (positions, weights))
    return pick_by(x, axis, extent, lambda: positions)


def resample_by(
    x: Tensor, axis: int, extent: int, taps: int, function: Callable[..., Sequence[Array]], *arguments: Any
) -> Tensor:
    """Like `resample`, with positions and weights from `function(*arguments)`, called as in `table`."""
    axis = _axis(x, axis)
    if x.shape[axis] > limits.LENGTH:  # the table holds its positions as floats
        raise ShapeError(f"cannot interpolate along an axis of {x.shape[axis]}; the limit is {limits.LENGTH}")
    return _build(ops.Resample(axis), x, table((extent, taps, 2), "float32", _stacked, function, *arguments))


@host_function
def _stacked(function: Callable[..., Sequence[Array]], *arguments: Any) -> Array:
    return np.array(function(*arguments), np.float32).transpose(1, 2, 0)


def pick_by(x: Tensor, axis: int, extent: int, function: Callable[..., Array], *arguments: Any) -> Tensor:
    """Gathers `extent` elements of an axis at the positions `function(*arguments)`, called as in `table`."""
    axis = _axis(x, axis)
    positions = table(with_extent((1,) * x.rank, axis, extent), "int32", function, *arguments)
    pattern = Pattern([positions])
    if extent == x.shape[axis] and computed(_counts_up, pattern.recipe(), *pattern.dims):
        return x
    return gather(x, positions, axis)


@host_function
def _counts_up(table: Recipe, *values: int) -> int:
    positions = table.evaluate(*values)
    return int(np.array_equal(positions.ravel(), np.arange(positions.size)))


def conv(x: Tensor, weights: Tensor, windows: Sequence[ops.Window], groups: int = 1) -> Tensor:
    return _build(ops.Conv(tuple(windows), groups), x, weights)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return _build(ops.MatMul(), a, b)


def _without_idle_taps(window: ops.Window, extent: int) -> ops.Window:
    """Trims a window that is far longer than its axis to the taps that ever reach the data."""
    most = 2 * extent + limits.SPARE_TAPS
    if window.kernel <= most:
        return window
    last_start = (window.output_size(extent) - 1) * window.stride
    first = min(max((window.before - last_start) // window.dilation, 0), window.kernel - 1)
    count = min(max((window.before + extent - 1) // window.dilation + 1 - first, 1), window.kernel - first)
    if count > most:
        raise ShapeError(
            f"a kernel of {window.kernel} with pads of {window.before} and {window.after} lies mostly "
            f"outside an axis of {extent}; the limit for such a kernel is {most}"
        )
    return window.part(first, count)


def pool(x: Tensor, kind: Literal["max", "sum"], windows: Sequence[ops.Window], scale: float = 1.0) -> Tensor:
    ops.Pool(kind, tuple(windows)).shape(x.shape)
    windows = list(map(_without_idle_taps, windows, x.shape[2:]))
    result = _build(ops.Pool(kind, tuple(windows), scale), x)
    return x if scale == 1 and all(window == ops.Window() for window in windows) else result


def reduce(x: Tensor, kind: ops.Reduction, axes: Iterable[int]) -> Tensor:
    result = _build(ops.Reduce(kind, _axes(x, axes)), x)
    return x if result.shape == x.shape and kind != "variance" else result


def normalize(x: Tensor, axes: Iterable[int], eps: float, centre: bool = True) -> Tensor:
    return _build(ops.Normalize(_axes(x, axes), eps, centre), x)


def softmax(x: Tensor, axis: int) -> Tensor:
    return _build(ops.Softmax(_axis(x, axis)), x)


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float, mask: Tensor | None = None) -> Tensor:
    masks = () if mask is None else (mask,)
    return _build(ops.Attention(scale), q, k, v, *masks)
