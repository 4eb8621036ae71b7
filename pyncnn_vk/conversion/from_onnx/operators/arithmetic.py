"""Operators on each value by itself. Integers and booleans are blobs of floats, like the rest."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from onnx import helper

from ..axis_groups import group_axes
from ..extents import is_fixed, padded
from ..translator import Translator, translates
from ..values import BOOLEAN, FLOAT, INTEGER, Blob, Node, Unsupported, Value, scalar_of, usual_dtype

_UNARY = {
    "Abs": 0, "Neg": 1, "Floor": 2, "Ceil": 3, "Sqrt": 5, "Exp": 7, "Log": 8, "Sin": 9, "Cos": 10, "Tan": 11,
    "Asin": 12, "Acos": 13, "Atan": 14, "Reciprocal": 15, "Round": 18, "Sign": 20, "Expm1": 21, "Sinh": 22,
    "Asinh": 23, "Cosh": 24, "Acosh": 25, "Atanh": 26, "Log1p": 27,
}  # fmt: skip
_SQUARE, _TRUNCATE = 4, 19
# The layer, and for each of its keys the attribute and its default.
_ACTIVATIONS: dict[str, tuple[str, dict[int, tuple[str, float]]]] = {
    "Relu": ("ReLU", {}),
    "LeakyRelu": ("ReLU", {0: ("alpha", 0.01)}),
    "Sigmoid": ("Sigmoid", {}),
    "Tanh": ("TanH", {}),
    "Erf": ("Erf", {}),
    "Mish": ("Mish", {}),
    "Softplus": ("Softplus", {}),
    "Elu": ("ELU", {0: ("alpha", 1.0)}),
    "Celu": ("CELU", {0: ("alpha", 1.0)}),
    "Selu": ("SELU", {0: ("alpha", 1.67326319), 1: ("gamma", 1.05070102)}),
    "HardSigmoid": ("HardSigmoid", {0: ("alpha", 0.2), 1: ("beta", 0.5)}),
    "HardSwish": ("HardSwish", {0: ("alpha", 1 / 6), 1: ("beta", 0.5)}),
}
# The op_type for the operands in order, and for them swapped.
_BINARY = {
    "Add": (0, 0), "Sum": (0, 0), "Sub": (1, 7), "Mul": (2, 2), "Div": (3, 8), "Pow": (6, 9),
    "Max": (4, 4), "Min": (5, 5), "And": (2, 2), "Or": (4, 4),
}  # fmt: skip
_FMOD, _FLOOR_DIVIDE = (12, 13), (15, 16)
_COMPARISONS = {
    "Less": (0, 1),
    "Greater": (1, 0),
    "LessOrEqual": (2, 3),
    "GreaterOrEqual": (3, 2),
    "Equal": (4, 4),
}
_NOT_EQUAL = 5, 5
_FLOAT_MAX = float(np.finfo(np.float32).max)


def each_value(t: Translator, layer_type: str, x: Value, params: dict[int, Any], dtype: Any = None) -> Blob:
    """Adds an elementwise layer, which takes its input in whatever shape that is stored in."""
    return t.layer(layer_type, [x if isinstance(x, Blob) else t.blob(x)], params, dtype=dtype)


def _broadcasting(
    t: Translator, layer_type: str, operands: Sequence[Value], params: dict[int, Any], dtype: Any
) -> Blob:
    shape = t.extents.broadcast(*(x.shape for x in operands))
    shapes = [padded(x.shape, len(shape)) for x in operands]
    groups = group_axes(shapes)
    blobs = [t.blob(x, groups.of(own)) for x, own in zip(operands, shapes, strict=True)]
    return t.layer(layer_type, blobs, params, stored=groups.of(shape), shape=shape, dtype=dtype)


def _binary(
    t: Translator, layer_type: str, op_types: tuple[int, int], a: Value, b: Value, dtype: Any
) -> Blob:
    for op_type, x, other in (op_types[0], a, b), (op_types[1], b, a):
        if (number := scalar_of(other)) is not None and math.isfinite(number):
            y = each_value(t, layer_type, x, {0: op_type, 1: 1, 2: number}, dtype)
            return replace(y, shape=padded(x.shape, len(other.shape)))
    return _broadcasting(t, layer_type, [a, b], {0: op_types[0]}, dtype)


@translates(*_UNARY)
def _unary(t: Translator, node: Node) -> Value:
    return each_value(t, "UnaryOp", node.inputs[0], {0: _UNARY[node.op]})


@translates(*_ACTIVATIONS)
def _activation(t: Translator, node: Node) -> Value:
    layer_type, keys = _ACTIVATIONS[node.op]
    return each_value(t, layer_type, node.inputs[0], {key: float(node.get(*x)) for key, x in keys.items()})


@translates("Gelu")
def _gelu(t: Translator, node: Node) -> Value:
    return each_value(t, "GELU", node.inputs[0], {0: int(node.get("approximate") == "tanh")})


@translates("PRelu")
def _prelu(t: Translator, node: Node) -> Value:
    x, slope = node.inputs
    own = padded(slope.shape, len(x.shape))
    if isinstance(slope, np.ndarray) and x.shape[:1] == (1,) and 1 < len(own) <= 4 and own[1] == slope.size:
        return t.layer("PReLU", [t.blob(x)], {0: slope.size}, weights=[slope])
    return t.op("Add", t.op("Relu", x), t.op("Mul", t.op("Min", x, 0), slope))


@translates("Clip")
def _clip(t: Translator, node: Node) -> Value:
    x = node.inputs[0]
    bounds = [
        np.array(node.get(name, widest), FLOAT) if node.input(n) is None else node.input(n)
        for n, name, widest in ((1, "min", -np.inf), (2, "max", np.inf))
    ]
    numbers = [number for bound in bounds if (number := scalar_of(bound)) is not None]
    if len(numbers) < len(bounds):
        return t.op("Min", t.op("Max", x, bounds[0]), bounds[1])
    return each_value(t, "Clip", x, dict(enumerate(np.clip(numbers, -_FLOAT_MAX, _FLOAT_MAX).tolist())))


@translates(*_BINARY)
def _arithmetic(t: Translator, node: Node) -> Value:
    a, dtype = node.inputs[0], node.inputs[0].dtype
    if node.op == "Pow" and scalar_of(node.inputs[1]) == 2 and len(node.inputs[1].shape) <= len(a.shape):
        return each_value(t, "UnaryOp", a, {0: _SQUARE})
    if node.op == "Div" and dtype.kind != "f":
        # Without its remainder the dividend is a multiple, so rounding mends a GPU's inexact division.
        multiple = t.op("Sub", a, t.op("Mod", *node.inputs, fmod=1))
        return t.op("Round", _binary(t, "BinaryOp", _BINARY["Div"], multiple, node.inputs[1], dtype))
    result = reduce(lambda x, y: _binary(t, "BinaryOp", _BINARY[node.op], x, y, dtype), node.inputs)
    result = t.op("Round", result) if node.op == "Pow" and dtype.kind != "f" else result
    return _wrapped(t, result, dtype) if node.op in ("Add", "Sub", "Mul", "Pow") else result


def _wrapped(t: Translator, x: Blob, dtype: np.dtype[Any]) -> Value:
    """Integers of 8 and 16 bits wrap around, as the bytes of a picture do when they are subtracted."""
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return x
    least = int(np.iinfo(dtype).min)
    above = t.op("Mod", t.op("Sub", replace(x, dtype=INTEGER), least), 1 << 8 * dtype.itemsize)
    return replace(t.op("Add", above, least), dtype=dtype)


@translates("Mean")
def _mean(t: Translator, node: Node) -> Value:
    return t.op("Div", t.op("Sum", *node.inputs), len(node.inputs))


@translates("Mod")
def _mod(t: Translator, node: Node) -> Value:
    a, b = node.inputs
    if node.get("fmod"):
        return _binary(t, "BinaryOp", _FMOD, a, b, a.dtype)
    return t.op("Sub", a, t.op("Mul", _binary(t, "BinaryOp", _FLOOR_DIVIDE, a, b, a.dtype), b))


@translates(*_COMPARISONS)
def _compare(t: Translator, node: Node) -> Value:
    return _binary(t, "CompareOp", _COMPARISONS[node.op], node.inputs[0], node.inputs[1], BOOLEAN)


@translates("Xor", "IsNaN")
def _differ(t: Translator, node: Node) -> Value:
    """Compares the first input with the last. A lone input differs from itself only where it is NaN."""
    return _binary(t, "CompareOp", _NOT_EQUAL, node.inputs[0], node.inputs[-1], BOOLEAN)


@translates("IsInf")
def _is_infinite(t: Translator, node: Node) -> Value:
    (x,) = node.inputs
    above = t.op("Greater", x, _FLOAT_MAX if node.get("detect_positive", 1) else math.inf)
    return t.op("Or", above, t.op("Less", x, -_FLOAT_MAX if node.get("detect_negative", 1) else -math.inf))


@translates("Not")
def _not(t: Translator, node: Node) -> Value:
    return _binary(t, "BinaryOp", _BINARY["Sub"], np.array(1), node.inputs[0], BOOLEAN)


@translates("BitwiseNot")
def _bitwise_not(t: Translator, node: Node) -> Value:
    (x,) = node.inputs
    return t.op("Sub", np.invert(np.zeros((), x.dtype)), x)


@translates("BitShift")
def _shift(t: Translator, node: Node) -> Value:
    x, count = node.inputs
    return t.op("Mul" if node.get("direction") == "LEFT" else "Div", x, t.op("Pow", 2, count))


@translates("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def _bitwise(t: Translator, node: Node) -> Value:
    """With a constant, each run of its set bits is the difference of two remainders."""
    x, bits = node.inputs[::-1] if scalar_of(node.inputs[1]) is None else node.inputs
    if (number := scalar_of(bits)) is None or not 0 <= number < 1 << 24:
        raise Unsupported("blobs hold floats, so one operand must be a constant from 0 to 16,777,215")
    mask, wide = int(number), t.cast(x, INTEGER)
    shared = t.op("Mul", wide, np.zeros(bits.shape, INTEGER))
    for place in range(mask.bit_length() + 1):
        if step := (mask << 1 >> place & 1) - (mask >> place & 1):
            shared = t.op("Add" if step > 0 else "Sub", shared, t.op("Mod", wide, 1 << place))
    if node.op != "BitwiseAnd":
        shared = t.op("Sub", t.op("Add", wide, mask), t.op("Mul", shared, 1 + (node.op == "BitwiseXor")))
    return replace(shared, dtype=x.dtype)


@translates("Where")
def _where(t: Translator, node: Node) -> Value:
    condition, a, b = node.inputs
    if isinstance(condition, np.ndarray) and (condition.all() or not condition.any()):
        shape = t.extents.broadcast(*(x.shape for x in node.inputs))
        if is_fixed(*shape) or (a if condition.all() else b).shape == shape:
            return t.op("Expand", a if condition.all() else b, shape)
    return _broadcasting(t, "Where", node.inputs, {}, a.dtype)


@translates("Cast")
def _cast(t: Translator, node: Node) -> Value:
    x, dtype = node.inputs[0], usual_dtype(helper.tensor_dtype_to_np_dtype(node.get("to")))
    if x.dtype == dtype:
        return x
    if dtype == BOOLEAN:
        return each_value(t, "UnaryOp", t.op("Sign", x), {0: _UNARY["Abs"]}, dtype)
    if x.dtype == FLOAT:
        return each_value(t, "UnaryOp", x, {0: _TRUNCATE}, dtype)
    blob = x if isinstance(x, Blob) else t.blob(x)
    blob = replace(blob, dtype=dtype, is_fed_ids=blob.is_fed_ids and dtype != FLOAT)
    return blob if np.can_cast(x.dtype, dtype) else _wrapped(t, blob, dtype)


@translates("CastLike", folds=False)
def _cast_like(t: Translator, node: Node) -> Value:
    return t.cast(node.inputs[0], node.inputs[1].dtype)


def _along_axis(t: Translator, node: Node, position: int) -> Value:
    """A scale or a zero point as floats, shaped to broadcast over the node's first input."""
    value, rank = node.input(position), len(node.inputs[0].shape)
    if node.get("block_size"):
        raise Unsupported("it has a scale for each block. Convert the unquantised model, with --bits")
    if value is None or value.shape in ((), (1,)):
        return 0.0 if value is None else t.cast(value, FLOAT)
    return t.reshape(t.cast(value, FLOAT), value.shape + (1,) * (rank - 1 - node.axis(1)))


@translates("DequantizeLinear")
def _dequantize(t: Translator, node: Node) -> Value:
    steps = t.op("Sub", t.cast(node.inputs[0], FLOAT), _along_axis(t, node, 2))
    return t.op("Mul", steps, _along_axis(t, node, 1))


@translates("QuantizeLinear")
def _quantize(t: Translator, node: Node) -> Value:
    dtype = np.dtype(np.uint8) if node.input(2) is None else node.inputs[2].dtype
    steps = t.op("Round", t.op("Div", node.inputs[0], _along_axis(t, node, 1)))
    limits = np.iinfo(dtype)
    return t.cast(t.op("Clip", t.op("Add", steps, _along_axis(t, node, 2)), limits.min, limits.max), dtype)
