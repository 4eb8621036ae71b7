"""Operators that read or write values at given positions, or find the positions of the largest."""

from functools import reduce

import numpy as np

from ..axis_groups import around, group_axes
from ..extents import Shape, is_fixed, product, replaced, tidy
from ..translator import Translator, shape_params, translates
from ..values import FLOAT, INTEGER, Blob, Node, Unsupported, Value, formulas_of
from ..writer import Formulas, Tagged
from .rows import softmax_axis, softmax_rows
from .slicing import cropped

# For each reduction of a scatter: its operator on two tensors, that along an axis, and its neutral value.
_COMBINING = {
    "add": ("Add", "ReduceSum", 0),
    "mul": ("Mul", "ReduceProd", 1),
    "max": ("Max", "ReduceMax", -np.inf),
    "min": ("Min", "ReduceMin", np.inf),
}


@translates("Gather")
def _gather(t: Translator, node: Node) -> Value:
    (x, indices), axis = node.inputs, node.axis(0)
    shape, count = replaced(x.shape, axis, *indices.shape), product(indices.shape)
    if count == 1 and not isinstance(indices, Blob):
        index = formulas_of(indices).item()
        start = tidy(index + x.shape[axis]) if t.extents.in_sample(index) < 0 else index
        return t.reshape(x if x.shape[axis] == 1 else cropped(t, x, axis, start, start + 1, 1), shape)
    is_table = isinstance(x, np.ndarray) and x.dtype.kind == "f" and x.ndim == 2 and axis == 0
    if is_table and isinstance(indices, Blob) and indices.is_fed_ids:
        params = {0: x.shape[1], 1: x.shape[0], 3: x.size, 29: 1}
        ids, stored = t.blob(indices, (count,)), (count, x.shape[1])
        return t.layer("Embed", [ids], params, stored=stored, shape=shape, dtype=x.dtype, weights=[Tagged(x)])
    groups = group_axes([x.shape], [axis])
    stored = groups.of(x.shape)
    if is_table:
        data = t.layer(
            "MemoryData",
            [],
            shape_params(stored) | {21: 0},
            stored=stored,
            dtype=x.dtype,
            weights=[Tagged(x)],
        )
    else:
        data = t.blob(x, stored)
    inputs, stored = [data, t.blob(indices, (count,))], groups.of(replaced(x.shape, axis, count))
    return t.layer("IndexSelect", inputs, {0: groups.axis(axis)}, stored=stored, shape=shape)


@translates("GatherElements")
def _gather_elements(t: Translator, node: Node) -> Value:
    (x, indices), axis = node.inputs, node.axis(0)
    x = _narrowed_like(t, x, indices.shape, axis)
    groups = group_axes([indices.shape], [axis])
    blobs = [t.blob(operand, groups.of(operand.shape)) for operand in (x, indices)]
    return t.layer("Gather", blobs, {0: groups.axis(axis)}, stored=blobs[1].stored, shape=indices.shape)


def _narrowed_like(t: Translator, x: Value, shape: Shape, axis: int) -> Value:
    for other, extent in enumerate(shape):
        x = x if other == axis else t.narrow(x, other, 0, extent)
    return x


def _from_start(t: Translator, indices: Value, extent: Value) -> Value:
    """Makes negative indices count from the start."""
    indices = t.cast(indices, INTEGER)
    return t.op("Add", indices, t.op("Mul", t.cast(t.op("Less", indices, 0), indices.dtype), extent))


def _flat_positions(t: Translator, indices: Value, shape: Shape) -> Value:
    """The positions in a flattened tensor of `shape`, for indices whose last axis holds coordinates."""
    coordinates = [t.op("Gather", indices, np.array(axis), axis=-1) for axis in range(len(shape))]
    terms = [
        t.op("Mul", _from_start(t, coordinate, shape[axis]), product(shape[axis + 1 :]))
        for axis, coordinate in enumerate(coordinates)
    ]
    return reduce(lambda a, b: t.op("Add", a, b), terms)


def _depth(indices: Value) -> int:
    if not is_fixed(indices.shape[-1]):
        raise Unsupported("the number of its coordinates depends on the input's shape")
    return int(indices.shape[-1])


@translates("GatherND")
def _gather_nd(t: Translator, node: Node) -> Value:
    (x, indices), batch = node.inputs, node.get("batch_dims", 0)
    end = batch + _depth(indices)
    positions = _flat_positions(t, indices, x.shape[batch:end])
    if (items := product(x.shape[:batch])) != 1:
        offsets = t.op("Mul", t.count(items), product(x.shape[batch:end]))
        positions = t.op(
            "Add", positions, t.reshape(offsets, x.shape[:batch] + (1,) * (len(positions.shape) - batch))
        )
    return t.op("Gather", t.reshape(x, (product(x.shape[:end]), *x.shape[end:])), positions, axis=0)


def _scattered(t: Translator, x: Value, positions: Value, updates: Value, reduction: str) -> Value:
    """Writes updates (outer, m, inner) along the middle axis of x (outer, n, inner).

    Layers only read, so each of the n places compares itself with all m positions.
    """
    (outer, length, _), count = x.shape, updates.shape[1]
    if (
        reduction == "none"
        and isinstance(positions, np.ndarray)
        and is_fixed(length)
        and positions.size == count
    ):
        sources = np.arange(length)
        sources[positions.ravel()] = length + np.arange(count)
        return t.op("Gather", t.op("Concat", x, updates, axis=1), sources, axis=1)
    hits = t.op("Equal", t.reshape(t.count(length), (length, 1, 1)), t.op("Unsqueeze", positions, [1]))
    if reduction != "none":
        op, reducer, neutral = _COMBINING[reduction]
        terms = t.op("Where", hits, t.op("Unsqueeze", updates, [1]), np.array(neutral, FLOAT))
        return t.op(op, x, t.op(reducer, terms, [2], keepdims=0))
    numbers = t.reshape(t.op("Add", t.count(count), 1), (count, 1))
    last_hit = t.op("ReduceMax", t.op("Mul", t.cast(hits, INTEGER), numbers), [2], keepdims=0)
    sources = t.op("Max", t.op("Sub", last_hit, 1), 0)
    if outer == 1 and positions.shape[2] == 1:
        written = t.op("Gather", updates, t.reshape(sources, (length,)), axis=1)
    else:
        written = t.op("GatherElements", updates, sources, axis=1)
    return t.op("Where", t.op("Greater", last_hit, 0), written, x)


@translates("ScatterND")
def _scatter_nd(t: Translator, node: Node) -> Value:
    x, indices, updates = node.inputs
    depth, count = _depth(indices), product(indices.shape[:-1])
    if count == 0:
        return x
    positions = t.reshape(_flat_positions(t, indices, x.shape[:depth]), (1, count, 1))
    rows = t.reshape(x, around(x.shape, 0, depth - 1))
    updates = t.reshape(updates, (1, count, rows.shape[2]))
    return t.reshape(_scattered(t, rows, positions, updates, node.get("reduction", "none")), x.shape)


@translates("ScatterElements", "Scatter")
def _scatter_elements(t: Translator, node: Node) -> Value:
    (x, indices, updates), axis = node.inputs, node.axis(0)
    if any(
        t.extents.in_sample(m - n)
        for m, n in zip(replaced(x.shape, axis), replaced(indices.shape, axis), strict=True)
    ):
        raise Unsupported("its indices cover only a part of the other axes")
    operands = [
        t.reshape(y, around(y.shape, axis, axis))
        for y in (x, _from_start(t, indices, x.shape[axis]), updates)
    ]
    return t.reshape(
        _scattered(t, operands[0], operands[1], operands[2], node.get("reduction", "none")), x.shape
    )


@translates("MaskedFill", folds=False)
def _masked_fill(t: Translator, node: Node) -> Value:
    """Translates the MaskedFill that rewrites.py makes, which is not an ONNX operator."""
    x, mask, value = node.inputs
    if product(value.shape) != 1:
        raise Unsupported("which value goes where depends on the input's values. Use torch.where(mask, ...)")
    mask = t.reshape(mask, mask.shape + (1,) * (len(x.shape) - len(mask.shape)))
    return t.op("Where", mask, t.reshape(value, ()), x)


@translates("OneHot")
def _one_hot(t: Translator, node: Node) -> Value:
    indices, values, (depth,) = t.cast(node.inputs[0], INTEGER), node.inputs[2], node.numbers("depth", 1)
    rank = len(indices.shape) + 1
    axis = node.axis(-1, rank)
    classes = t.reshape(t.count(depth), (depth,) + (1,) * (rank - 1 - axis))
    is_hot = t.op("Equal", t.op("Unsqueeze", _from_start(t, indices, depth), [axis]), classes)
    return t.op("Where", is_hot, t.narrow(values, 0, 1, 2), t.narrow(values, 0, 0, 1))


@translates("TopK")
def _top_k(t: Translator, node: Node) -> tuple[Value, ...]:
    x, axis, (count,) = node.inputs[0], node.axis(-1), map(t.extents.named, node.numbers("k", 1))
    shape, groups = replaced(x.shape, axis, count), group_axes([x.shape], [axis])
    params = {0: groups.axis(axis), 1: node.get("largest", 1)}
    params |= {3: count} if is_fixed(count) else {6: Formulas([count])}
    outputs = [(groups.of(shape), dtype) for dtype in (x.dtype, INTEGER)]
    return tuple(
        t.reshape(y, shape) for y in t.writer.add("TopK", [t.blob(x, groups.of(x.shape))], params, outputs)
    )


@translates("ArgMax", "ArgMin")
def _arg_best(t: Translator, node: Node) -> Value:
    x, axis, backwards = node.inputs[0], node.axis(0), node.get("select_last_index")
    ranked = t.op("Slice", x, [-1], [-(1 << 62)], [axis], [-1]) if backwards else x
    _, places = t.op("TopK", ranked, [1], axis=axis, largest=int(node.op == "ArgMax"), outputs=2)
    places = t.op("Sub", x.shape[axis] - 1, places) if backwards else places
    return places if node.get("keepdims", 1) else t.op("Squeeze", places, [axis])


@translates("Hardmax")
def _hardmax(t: Translator, node: Node) -> Value:
    x, axis = node.inputs[0], softmax_axis(node)
    rows = softmax_rows(t, node)
    best = t.op("ArgMax", rows, axis=axis, keepdims=0)
    return t.reshape(t.op("OneHot", best, [rows.shape[axis]], np.array([0, 1], FLOAT), axis=axis), x.shape)


@translates("SlidingWindows", folds=False)
def _sliding_windows(t: Translator, node: Node) -> Value:
    """This operator is our own; see torch_to_onnx.py. Each window becomes a new last axis."""
    x, axis, (size,), (step,) = node.inputs[0], node.axis(0), node.numbers("size", 1), node.numbers("step", 2)
    starts = t.op("Range", np.array(0), x.shape[axis] - size + 1, step)
    y = t.op("Gather", x, t.op("Add", t.op("Unsqueeze", starts, [1]), t.count(size)), axis=axis)
    return t.op("Transpose", y, perm=[*(n for n in range(len(y.shape)) if n != axis + 1), axis + 1])
