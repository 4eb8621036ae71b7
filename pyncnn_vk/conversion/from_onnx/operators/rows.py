"""Operators along whole axes: reductions, softmax, running sums and normalisations."""

from dataclasses import replace
from typing import Any

import numpy as np

from ....layers.common.blob_axes import MAX_BLOB_RANK
from ..axis_groups import around, group_axes
from ..extents import is_fixed, product, replaced
from ..translator import Translator, translates
from ..values import FLOAT, Blob, Node, Unsupported, Value

_OPERATIONS = {
    "ReduceSum": 0, "ReduceSumSquare": 2, "ReduceMean": 3, "ReduceMax": 4, "ReduceMin": 5, "ReduceProd": 6,
    "ReduceL1": 7, "ReduceL2": 8, "ReduceLogSum": 9, "ReduceLogSumExp": 10,
}  # fmt: skip
_ALL_AXES_FROM = 13  # before this opset, Softmax flattens all axes from its own on


def reduced_axes(node: Node) -> list[int]:
    rank = len(node.inputs[0].shape)
    return sorted(axis % rank for axis in node.numbers("axes", 1)) or list(range(rank))


@translates(*_OPERATIONS)
def _reduce(t: Translator, node: Node) -> Value:
    x, axes = node.inputs[0], reduced_axes(node)
    if node.get("noop_with_empty_axes") and not node.numbers("axes", 1):
        return x
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    shape = (
        kept if node.get("keepdims", 1) else tuple(n for axis, n in enumerate(x.shape) if axis not in axes)
    )
    long_axes = [axis for axis in axes if x.shape[axis] != 1]
    if not long_axes or len(x.shape) - (x.shape[0] == 1) > MAX_BLOB_RANK:
        # Such a tensor fits a blob once the axes to reduce are the last, and count as one.
        others = [axis for axis in range(len(x.shape)) if axis not in axes]
        moved = t.op("Transpose", x, perm=others + axes) if x.shape else x
        blob = t.blob(moved, (product(kept), product(x.shape[axis] for axis in axes)))
        stored, blob_axes = (blob.stored[0], 1), [1]
    else:
        groups = group_axes([x.shape], long_axes)
        blob, stored, blob_axes = (
            t.blob(x, groups.of(x.shape)),
            groups.of(kept),
            list(map(groups.axis, long_axes)),
        )
    params = {0: _OPERATIONS[node.op], 1: 0, 3: blob_axes, 4: 1, 5: 1}
    y = t.layer("Reduction", [blob], params, stored=stored, shape=shape)
    return t.cast(replace(y, dtype=FLOAT), x.dtype) if node.op == "ReduceMean" else y


def _along(t: Translator, layer_type: str, x: Value, axis: int, params: dict[int, Any]) -> Blob:
    groups = group_axes([x.shape], [axis])
    return t.layer(layer_type, [t.blob(x, groups.of(x.shape))], {0: groups.axis(axis)} | params)


def softmax_axis(node: Node) -> int:
    return node.axis(-1 if node.opset >= _ALL_AXES_FROM else 1)


def softmax_rows(t: Translator, node: Node) -> Value:
    x, axis = node.inputs[0], softmax_axis(node)
    return x if node.opset >= _ALL_AXES_FROM else t.reshape(x, (*x.shape[:axis], product(x.shape[axis:])))


@translates("Softmax", "LogSoftmax")
def _softmax(t: Translator, node: Node) -> Value:
    x, axis, rows = node.inputs[0], softmax_axis(node), softmax_rows(t, node)
    if node.op == "Softmax":
        return t.reshape(_along(t, "Softmax", rows, axis, {1: 1}), x.shape)
    return t.reshape(t.op("Sub", rows, t.op("ReduceLogSumExp", rows, [axis])), x.shape)


@translates("CumSum")
def _running_sums(t: Translator, node: Node) -> Value:
    x, axis = node.inputs[0], int(node.constant(1, "axis").item()) % len(node.inputs[0].shape)

    def ordered(y: Value) -> Value:
        return t.op("Slice", y, [-1], [-(1 << 62)], [axis], [-1]) if node.get("reverse") else y

    sums = ordered(_along(t, "CumulativeSum", ordered(x), axis, {}))
    return t.op("Sub", sums, x) if node.get("exclusive") else sums


def normalized(t: Translator, layer_type: str, x: Value, axis: int, eps: float, *affine: Value) -> Value:
    """A LayerNorm or an RMSNorm over the axes from `axis` on, then a gain and an offset if they are given."""
    size = product(x.shape[axis:])
    is_plain = (
        axis == len(x.shape) - 1 and len(x.shape) - (x.shape[0] == 1) <= MAX_BLOB_RANK and is_fixed(size)
    )
    blob = t.blob(x, None if is_plain else (product(x.shape[:axis]), size))
    is_stored = len(affine) == 1 + (layer_type == "LayerNorm") and all(
        isinstance(values, np.ndarray) and values.size == size and values.ndim <= len(x.shape) - axis
        for values in affine
    )
    params = {0: size if is_fixed(size) else 0, 1: float(eps), 2: int(is_stored)}
    y = t.layer(layer_type, [blob], params, weights=affine if is_stored else ())
    for op, values in zip(("Mul", "Add"), () if is_stored else affine, strict=False):
        y = t.op(op, y, values)
    return y


@translates("LayerNormalization", "RMSNormalization")
def _layer_norm(t: Translator, node: Node) -> Value:
    x, *affine = (value for value in node.inputs if value is not None)
    layer_type = node.op.removesuffix("alization")
    return normalized(t, layer_type, x, node.axis(-1), node.get("epsilon", 1e-5), *affine)


def _per_channel(t: Translator, values: Value, x: Value) -> Value:
    return t.reshape(values, values.shape + (1,) * (len(x.shape) - 2))


def _affine(t: Translator, x: Value, gain: Value, offset: Value) -> Value:
    return t.op("Add", t.op("Mul", x, _per_channel(t, gain, x)), _per_channel(t, offset, x))


def _are_constant(values: list[Value]) -> bool:
    return all(isinstance(value, np.ndarray) for value in values)


@translates("BatchNormalization")
def _batch_norm(t: Translator, node: Node) -> Value:
    (x, gain, offset, mean, variance), eps = node.inputs, node.get("epsilon", 1e-5)
    if node.get("training_mode"):
        raise Unsupported("it is in training mode. Call model.eval() before the export")
    if _are_constant(node.inputs[1:]) and x.shape[0] == 1 and len(x.shape) <= 1 + MAX_BLOB_RANK:
        return t.layer(
            "BatchNorm", [t.blob(x)], {0: gain.size, 1: eps}, weights=[gain, mean, variance, offset]
        )
    factor = t.op("Div", gain, t.op("Sqrt", t.op("Add", variance, eps)))
    return _affine(t, x, factor, t.op("Sub", offset, t.op("Mul", mean, factor)))


@translates("InstanceNormalization")
def _instance_norm(t: Translator, node: Node) -> Value:
    (x, gain, offset), eps = node.inputs, node.get("epsilon", 1e-5)
    if _are_constant([gain, offset]) and x.shape[0] == 1 and len(x.shape) == 4:
        return t.layer("InstanceNorm", [t.blob(x)], {0: gain.size, 1: eps}, weights=[gain, offset])
    return _affine(t, normalized(t, "LayerNorm", x, 2, eps), gain, offset)


def group_norm(t: Translator, x: Value, groups: int, eps: float) -> Value:
    if x.shape[0] == 1 and is_fixed(x.shape[1]) and len(x.shape) <= 1 + MAX_BLOB_RANK:
        return t.layer("GroupNorm", [t.blob(x)], {0: groups, 1: x.shape[1], 2: eps, 3: 0})
    rows = t.reshape(x, (x.shape[0], groups, t.extents.remainder(product(x.shape[1:]), groups)))
    return t.reshape(normalized(t, "LayerNorm", rows, 2, eps), x.shape)


@translates("GroupNormalization")
def _group_norm(t: Translator, node: Node) -> Value:
    x, gain, offset = node.inputs
    y = group_norm(t, x, node.get("num_groups"), node.get("epsilon", 1e-5))
    # Before opset 21, there is a gain for each group, and not for each channel.
    grouped = t.reshape(y, replaced(x.shape, 1, *gain.shape, t.extents.remainder(x.shape[1], *gain.shape)))
    return t.reshape(_affine(t, y if gain.shape == x.shape[1:2] else grouped, gain, offset), x.shape)


@translates("LpNormalization")
def _unit_length(t: Translator, node: Node) -> Value:
    (x,) = node.inputs
    length = t.op(f"ReduceL{node.get('p', 2)}", x, [node.axis(-1)])
    return t.op("Div", x, t.op("Max", length, float(np.finfo(np.float32).tiny)))


@translates("LRN")
def _local_response(t: Translator, node: Node) -> Value:
    (x,) = node.inputs
    params = {
        1: node.get("size"),
        2: node.get("alpha", 1e-4),
        3: node.get("beta", 0.75),
        4: node.get("bias", 1.0),
    }
    maps = x if len(x.shape) == 4 else t.reshape(x, (*around(x.shape, 1, 1), 1))
    return t.reshape(
        t.per_item(maps, lambda item: t.layer("LRN", [item], params, stored=item.stored)), x.shape
    )
