"""Finds what exporters spell out as several operators, and ncnn has as one layer.

Each function looks back from the last operator of its pattern. The layers that the earlier operators
became are dropped at the end, if nothing else reads them.
"""

import math

import numpy as np

from ..extents import padded, product
from ..translator import Translator, fuses
from ..values import Blob, Node, Value, scalar_of
from .arithmetic import each_value
from .products import is_bias, is_matrix, linear
from .rows import group_norm, normalized, reduced_axes, softmax_axis
from .slicing import cropped


def _made_by(value: Value, op: str) -> Node | None:
    return value.origin if isinstance(value, Blob) and value.origin and value.origin.op == op else None


def _same(a: Value, b: Value) -> bool:
    return isinstance(a, Blob) and isinstance(b, Blob) and a.name == b.name and a.origin is b.origin


def _same_shape(t: Translator, a: Value, b: Value) -> bool:
    return bool(t.current(a).shape == t.current(b).shape)


def _orders(node: Node | None) -> list[list[Value]]:
    """The operands of a commutative node, in both orders."""
    return [node.inputs, node.inputs[::-1]] if node else []


def _with_scalar(value: Value, op: str) -> tuple[Value, float] | None:
    """Returns x and the number if the value is `x op number` and has the shape of x."""
    for x, other in _orders(_made_by(value, op))[: 2 if op in ("Add", "Mul") else 1]:
        if (number := scalar_of(other)) is not None and len(other.shape) <= len(x.shape):
            return x, number
    return None


@fuses("Add")
def _bias(t: Translator, node: Node) -> Value:
    for y, bias in _orders(node):
        made = _made_by(y, "MatMul")
        if made and not made.is_shared and is_matrix(matrix := made.inputs[1]):
            is_row = is_bias(bias, matrix) and len(bias.shape) <= len(y.shape)
            return linear(t, made.inputs[0], matrix, bias) if is_row else None
    return None


@fuses("Mul")
def _swish(t: Translator, node: Node) -> Value:
    for x, gate in _orders(node):
        if (made := _made_by(gate, "Sigmoid")) and _same(made.inputs[0], x):
            return each_value(t, "Swish", x, {})
    return None


@fuses("Gather")
def _leading_rows(t: Translator, node: Node) -> Value:
    """Looking the positions 0, 1, 2... up in a table takes its first rows, which ncnn's Crop can do."""
    table, indices = node.inputs
    if not (isinstance(table, np.ndarray) and node.axis(0) == 0 and _counts_up(indices)):
        return None
    count = product(indices.shape)
    if t.extents.in_sample(count) > len(table):
        return None
    return t.reshape(cropped(t, table, 0, 0, count, count), indices.shape + table.shape[1:])


def _counts_up(value: Value) -> bool:
    if isinstance(value, np.ndarray):
        return np.array_equal(value.ravel(), np.arange(value.size))
    if not (isinstance(value, Blob) and (made := value.origin)):
        return False
    if made.op == "Range":
        return scalar_of(made.inputs[0]) == 0 and scalar_of(made.inputs[2]) == 1
    source = made.inputs[0]
    if made.op == "Slice":
        is_row = product(source.shape) in source.shape
        is_kept = is_row and set(made.numbers("starts", 1)) == {0} and set(made.numbers("steps", 4)) <= {1}
    elif made.op == "Add":
        is_kept = scalar_of(made.inputs[1]) == 0
    else:
        is_kept = made.op in ("Cast", "Expand", "Reshape", "Unsqueeze") and product(source.shape) == product(
            value.shape
        )
    return is_kept and _counts_up(source)


def _last_axis_mean(value: Value) -> Value:
    """Returns x if the value is the mean of x along its last axis, and otherwise None."""
    made = _made_by(value, "ReduceMean")
    is_last = made and made.get("keepdims", 1) and reduced_axes(made) == [len(value.shape) - 1]
    return made.inputs[0] if made and is_last else None


def _spelled_norm(node: Node | None) -> tuple[str, Value, float] | None:
    """The layer type, its input and its eps, if the node ends a normalisation along the last axis.

    x / sqrt(mean(x ** 2) + eps) is an RMSNorm. It is a LayerNorm of y, if x is y - mean(y).
    """
    if node is None or node.op not in ("Div", "Mul"):
        return None
    for x, root in _orders(node)[: 2 if node.op == "Mul" else 1]:
        if node.op == "Mul":
            inverse = _made_by(root, "Reciprocal") or _made_by(root, "Div")
            if not inverse or (inverse.op == "Div" and scalar_of(inverse.inputs[0]) != 1):
                continue
            root = inverse.inputs[-1]
        guarded = (made := _made_by(root, "Sqrt")) and _with_scalar(made.inputs[0], "Add")
        power = guarded and _with_scalar(_last_axis_mean(guarded[0]), "Pow")
        if guarded and power and power[1] == 2 and _same(power[0], x):
            centring = _made_by(x, "Sub")
            if centring and _same(centring.inputs[0], _last_axis_mean(centring.inputs[1])):
                return "LayerNorm", centring.inputs[0], guarded[1]
            return "RMSNorm", x, guarded[1]
    return None


def _with_vector(node: Node | None, op: str) -> tuple[Node | None, list[Value]]:
    """If the node applies a constant vector by `op`, gives the node before it and that vector."""
    for x, vector in _orders(node) if node and node.op == op else ():
        if isinstance(x, Blob) and isinstance(vector, np.ndarray) and vector.shape == x.shape[-1:]:
            return x.origin, [vector]
    return node, []


@fuses("Add", "Div", "Mul")
def _normalization(t: Translator, node: Node) -> Value:
    """Fuses a normalisation made of simple operators with the gain and the offset that follow it."""
    scaling, offset = _with_vector(node, "Add")
    last, gain = _with_vector(scaling, "Mul")
    found = _spelled_norm(last)
    # A LayerNorm stores both or neither, and an RMSNorm only a gain.
    if found is None or bool(offset) != (found[0] == "LayerNorm" and bool(gain)):
        return None
    layer_type, x, eps = found
    return normalized(t, layer_type, t.current(x), len(x.shape) - 1, eps, *gain, *offset)


@fuses("InstanceNormalization")
def _group_norm(t: Translator, node: Node) -> Value:
    """PyTorch exports a GroupNorm as an InstanceNorm of the groups, between two reshapes."""
    groups, gain, offset = node.inputs
    made = _made_by(groups, "Reshape")
    if not (made and isinstance(gain, np.ndarray) and isinstance(offset, np.ndarray)):
        return None
    x = made.inputs[0]
    has_whole_channels = len(x.shape) > 2 and x.shape[0] == groups.shape[0] and x.shape[1] % gain.size == 0
    if not has_whole_channels or (gain != 1).any() or offset.any():
        return None
    return t.reshape(group_norm(t, x, gain.size, node.get("epsilon", 1e-5)), groups.shape)


def _unscaled(value: Value) -> tuple[Value, float]:
    """The value without the constant factors that were last applied to it, and their product."""
    for op, power in ("Mul", 1), ("Div", -1):
        if (found := _with_scalar(value, op)) and 0 < found[1] < math.inf:
            x, scale = _unscaled(found[0])
            return x, scale * found[1] ** power
    return value, 1.0


def _scores(t: Translator, value: Value) -> tuple[Node, float, Value] | None:
    """The product, its scale and the mask, if the value is `product * scale + mask`."""
    for scaled, mask in [[value, None], *_orders(_made_by(value, "Add"))]:
        x, scale = _unscaled(scaled)
        if (made := _made_by(x, "MatMul")) and not made.is_shared and _same_shape(t, x, value):
            return made, scale, t.current(mask)
    return None


@fuses("MatMul")
def _attention(t: Translator, node: Node) -> Value:
    """softmax(q @ k * scale + mask) @ v, on tensors of (batch, heads, tokens, features)."""
    weights, v = node.inputs
    # PyTorch gives zeros to a query that may see no key, as SDPA does.
    if guard := _made_by(weights, "Where"):
        test = _made_by(guard.inputs[0], "IsNaN")
        if test and scalar_of(guard.inputs[1]) == 0 and _same(test.inputs[0], guard.inputs[2]):
            weights = guard.inputs[2]
    softmax = _made_by(weights, "Softmax")
    found = (
        softmax and len(weights.shape) == 4 and softmax_axis(softmax) == 3 and _scores(t, softmax.inputs[0])
    )
    if not found:
        return None
    (q, q_scale), (k, k_scale) = map(_unscaled, found[0].inputs)
    (_, scale, mask), (q, k, weights) = found, map(t.current, (q, k, weights))
    stack = weights.shape[:2]
    if any(len(x.shape) != 4 or x.shape[:2] != stack for x in (q, k, v)):
        return None
    # ncnn's SDPA needs a row of the mask for each query. The compiler finds the other forms by itself.
    own = weights.shape if mask is None else padded(mask.shape, 4)
    if own[2:] != weights.shape[2:] or own[:2] not in (stack, (1, 1)):
        return None
    t.extents.common(k.shape[3], v.shape[2])
    operands = q, t.op("Transpose", k, perm=[0, 1, 3, 2]), v
    blobs = [t.blob(x, (product(stack), *x.shape[2:])) for x in operands]
    if mask is not None:
        stored = product(own[:2]), *own[2:]
        # With a key/value cache the mask has more columns than rows, so it is not reshaped without need.
        is_ready = isinstance(mask, Blob) and padded(mask.stored, 3) == stored
        blobs.append(mask if is_ready else t.blob(mask, stored[stored[0] == 1 :]))
    params, shape = {5: int(mask is not None), 6: scale * q_scale * k_scale}, (*q.shape[:3], v.shape[3])
    return t.layer("SDPA", blobs, params, stored=(product(stack), *shape[2:]), shape=shape)
