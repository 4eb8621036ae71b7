"""Operators that read a shape, give the same values another one, or repeat values to fill one."""

import itertools
from collections.abc import Sequence

import numpy as np
import sympy

from ....layers.common.blob_axes import MAX_BLOB_RANK
from ..axis_groups import group_axes
from ..extents import Shape, is_fixed, padded, product, replaced, whole_steps
from ..translator import Translator, translates
from ..values import FLOAT, Blob, Node, Value, sizes
from ..writer import Formulas


@translates("Shape", folds=False)
def _shape(t: Translator, node: Node) -> Value:
    return sizes(list(node.inputs[0].shape[node.get("start") : node.get("end")]))


@translates("Size", folds=False)
def _size(t: Translator, node: Node) -> Value:
    return sizes(product(node.inputs[0].shape))


@translates("Reshape")
def _reshape(t: Translator, node: Node) -> Value:
    x, wanted = node.inputs[0], node.numbers("shape", 1)
    keeps = not node.get("allowzero")
    shape = tuple(x.shape[axis] if n == 0 and keeps else t.extents.named(n) for axis, n in enumerate(wanted))
    if -1 in shape:
        axis = shape.index(-1)
        shape = replaced(shape, axis, t.extents.remainder(product(x.shape), product(replaced(shape, axis))))
    return t.reshape(x, shape)


@translates("Flatten")
def _flatten(t: Translator, node: Node) -> Value:
    x, axis = node.inputs[0], node.get("axis", 1)
    return t.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@translates("Squeeze")
def _squeeze(t: Translator, node: Node) -> Value:
    x = node.inputs[0]
    axes = [axis % len(x.shape) for axis in node.numbers("axes", 1)]
    return t.reshape(x, [n for axis, n in enumerate(x.shape) if (axis not in axes if axes else n != 1)])


@translates("SqueezeIfOne", folds=False)
def _squeeze_if_one(t: Translator, node: Node) -> Value:
    """This operator is our own; see torch_to_onnx.py."""
    x, axis = node.inputs[0], node.axis(0)
    return t.reshape(x, [n for other, n in enumerate(x.shape) if other != axis or n != 1])


@translates("Unsqueeze")
def _unsqueeze(t: Translator, node: Node) -> Value:
    shape, axes = list(node.inputs[0].shape), node.numbers("axes", 1)
    for axis in sorted(axis % (len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return t.reshape(node.inputs[0], shape)


@translates("Transpose")
def _transpose(t: Translator, node: Node) -> Value:
    x = node.inputs[0]
    order = _order_of(node)
    if isinstance(x, Blob) and x.origin and x.origin.op == "Transpose":
        return t.op("Transpose", x.origin.inputs[0], perm=[_order_of(x.origin)[axis] for axis in order])
    shape = tuple(x.shape[axis] for axis in order)
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return t.reshape(x, shape)
    # Axes that stay neighbours count as one, which brings most orders within a blob's four axes.
    runs = [[axis] for axis in moved] if len(moved) <= MAX_BLOB_RANK else _runs(moved)
    places = sorted(runs)
    extents = [product(x.shape[axis] for axis in run) for run in places]
    return t.reshape(_permuted(t, x, tuple(extents), [places.index(run) for run in runs]), shape)


@translates("SwapAxes", folds=False)
def _swap_axes(t: Translator, node: Node) -> Value:
    """This operator is our own; see torch_to_onnx.py."""
    return t.swapped(node.inputs[0], *node.get("axes"))


def _order_of(node: Node) -> list[int]:
    return list(node.get("perm") or range(len(node.inputs[0].shape))[::-1])


def _runs(order: Sequence[int]) -> list[list[int]]:
    ranks = sorted(order)
    runs = itertools.groupby(enumerate(order), lambda item: ranks.index(item[1]) - item[0])
    return [[axis for _, axis in run] for _, run in runs]


def _permuted(t: Translator, x: Value, shape: Shape, order: Sequence[int]) -> Blob:
    if len(shape) <= MAX_BLOB_RANK:
        order_type = list(itertools.permutations(range(len(shape)))).index(tuple(order))
        return t.layer(
            "Permute", [t.blob(x, shape)], {0: order_type}, stored=tuple(shape[axis] for axis in order)
        )
    # Each step swaps one axis with the block of axes that lie between it and its place.
    present = list(range(len(shape)))
    for place, axis in enumerate(order):
        if (found := present.index(axis)) != place:
            blocks = present[:place], present[place:found], [axis], present[found + 1 :]
            x = _permuted(t, x, tuple(product(shape[n] for n in block) for block in blocks), (0, 2, 1, 3))
            present.insert(place, present.pop(found))
    return t.blob(x, x.stored)


@translates("DepthToSpace")
def _depth_to_space(t: Translator, node: Node) -> Value:
    size, mode = node.get("blocksize"), int(node.get("mode", "DCR") == "DCR")
    _, channels, height, width = node.inputs[0].shape
    stored = t.extents.remainder(channels, size * size), height * size, width * size
    return t.per_item(
        node.inputs[0], lambda x: t.layer("PixelShuffle", [x], {0: size, 1: mode}, stored=stored)
    )


@translates("SpaceToDepth")
def _space_to_depth(t: Translator, node: Node) -> Value:
    size, mode = node.get("blocksize"), int(node.get("mode", "DCR") == "DCR")
    _, channels, *plane = node.inputs[0].shape
    stored = channels * size * size, *(t.extents.remainder(n, size) for n in plane)
    return t.per_item(node.inputs[0], lambda x: t.layer("Reorg", [x], {0: size, 1: mode}, stored=stored))


@translates("Expand")
def _expand(t: Translator, node: Node) -> Value:
    x, wanted = node.inputs[0], tuple(map(t.extents.named, node.numbers("shape", 1)))
    shape = t.extents.broadcast(x.shape, wanted)
    own = tuple(map(t.extents.resolved, padded(x.shape, len(shape))))
    shape = tuple(map(t.extents.resolved, shape))
    if own == shape:
        return x if len(x.shape) == len(shape) else t.reshape(x, shape)
    groups = group_axes([own, shape])
    blob, stored = t.blob(x, groups.of(own)), groups.of(shape)
    repeats = [1 if m == n else n if m == 1 else None for m, n in zip(blob.stored, stored, strict=True)]
    if is_fixed(*repeats):
        return t.layer("Tile", [blob], {2: repeats}, stored=stored, shape=shape)
    formulas = [1 if count == 1 else n for count, n in zip(repeats, stored, strict=True)]
    return t.layer("Expand", [blob], {6: Formulas(formulas[::-1])}, stored=stored, shape=shape)


@translates("Tile")
def _tile(t: Translator, node: Node) -> Value:
    x = node.inputs[0]
    for axis, count in enumerate(node.numbers("repeats", 1)):
        if count != 1:
            extent, shape = x.shape[axis], x.shape
            copies = t.op("Expand", t.op("Unsqueeze", x, [axis]), replaced(shape, axis, count, extent))
            x = t.reshape(copies, replaced(shape, axis, t.extents.named(count * extent)))
    return x


@translates("RepeatEach", folds=False)
def _repeat_each(t: Translator, node: Node) -> Value:
    """This operator is our own; see torch_to_onnx.py."""
    x, axis, (count,) = node.inputs[0], node.axis(0), node.numbers("repeats", 1)
    copies = t.op("Expand", t.op("Unsqueeze", x, [axis + 1]), replaced(x.shape, axis, x.shape[axis], count))
    return t.reshape(copies, replaced(x.shape, axis, t.extents.named(count * x.shape[axis])))


@translates("ConstantOfShape", folds=False)
def _filled(t: Translator, node: Node) -> Value:
    value = np.zeros((), FLOAT) if node.get("value") is None else t.array(node.get("value")).reshape(())
    shape = node.numbers("shape", 0)
    return np.full(shape, value) if is_fixed(*shape) else t.op("Expand", value, shape)


@translates("Range")
def _range(t: Translator, node: Node) -> Value:
    (start,), (limit,), (step,) = (node.numbers(name, n) for n, name in enumerate(("start", "limit", "step")))
    dtype = node.inputs[0].dtype
    if dtype.kind == "f":
        count = t.extents.named(sympy.ceiling(sympy.sympify(limit - start) / step))
    elif t.extents.in_sample(step) > 0:
        count = t.extents.named(whole_steps(limit - start, step))
    else:
        count = t.extents.named(whole_steps(start - limit, -step))
    if is_fixed(count):
        y: Value = np.arange(count, dtype=dtype)
    else:
        y = t.layer("Range", [], {6: Formulas([count])}, stored=(count,), dtype=dtype)
    y = y if step == 1 else t.op("Mul", y, node.inputs[2])
    return y if start == 0 else t.op("Add", y, node.inputs[0])


@translates("Concat")
def _concat(t: Translator, node: Node) -> Value:
    axis = node.axis(0)
    parts = [x for x in node.inputs if 0 not in x.shape] or node.inputs[:1]
    if len(parts) == 1:
        return parts[0]
    shape = replaced(parts[0].shape, axis, t.extents.named(sum(x.shape[axis] for x in parts)))
    for x in parts[1:]:
        shape = tuple(n if a == axis else t.extents.common(n, x.shape[a]) for a, n in enumerate(shape))
    groups = group_axes([shape], [axis])
    blobs = [t.blob(x, groups.of(x.shape)) for x in parts]
    return t.layer("Concat", blobs, {0: groups.axis(axis)}, stored=groups.of(shape), shape=shape)


@translates("Trilu")
def _triangle(t: Translator, node: Node) -> Value:
    x = node.inputs[0]
    rows, columns = (t.count(n) for n in x.shape[-2:])
    diagonals = t.op("Sub", columns, t.op("Unsqueeze", rows, [1]))
    edge = 0 if node.input(1) is None else t.reshape(node.inputs[1], ())
    return t.op(
        "Where", t.op("GreaterOrEqual" if node.get("upper", 1) else "LessOrEqual", diagonals, edge), x, 0
    )


@translates("EyeLike")
def _eye(t: Translator, node: Node) -> Value:
    (x,) = node.inputs
    rows, columns = (t.count(n) for n in x.shape)
    on_diagonal = t.op("Equal", t.op("Sub", columns, t.op("Unsqueeze", rows, [1])), node.get("k", 0))
    return (
        t.op("Cast", on_diagonal, to=node.get("dtype")) if node.get("dtype") else t.cast(on_diagonal, x.dtype)
    )
