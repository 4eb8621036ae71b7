"""Computes the operators whose operands are known without running the model: constants and sizes."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import sympy
from onnx import helper
from onnx.reference import ReferenceEvaluator

from .extents import Extents
from .values import BOOLEAN, Blob, Node, Sizes, Value, formulas_of, mapped, sizes, usual_array, usual_dtype

_MOST_SIZES = 16  # a larger tensor is data, even if it follows from extents
_MOVING = {
    "Expand",
    "Flatten",
    "Gather",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
}
_TRUTHS: dict[str, Callable[..., Any]] = {  # as formulas that give 0 or 1
    "Equal": lambda a, b: 1 - sympy.Abs(sympy.sign(a - b)),
    "Less": lambda a, b: sympy.Max(sympy.sign(b - a), 0),
    "Greater": lambda a, b: sympy.Max(sympy.sign(a - b), 0),
    "LessOrEqual": lambda a, b: 1 - sympy.Max(sympy.sign(a - b), 0),
    "GreaterOrEqual": lambda a, b: 1 - sympy.Max(sympy.sign(b - a), 0),
    "Not": lambda a: 1 - a,
    "And": operator.mul,
    "Or": sympy.Max,
    "Xor": lambda a, b: sympy.Abs(a - b),
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "Neg": operator.neg,
    "Abs": sympy.Abs,
    "Min": sympy.Min,
    "Max": sympy.Max,
    "Sqrt": sympy.sqrt,
    "Floor": sympy.floor,
    "Ceil": sympy.ceiling,
    "Reciprocal": lambda a: 1 / a,
    "Div": lambda a, b: sympy.cancel(a / b),
    "Where": lambda condition, a, b: condition * a + (1 - condition) * b,
}
_REDUCTIONS = {
    "ReduceProd": sympy.Mul,
    "ReduceSum": sympy.Add,
    "ReduceMin": sympy.Min,
    "ReduceMax": sympy.Max,
}


def folded(node: Node, extents: Extents) -> list[Value] | None:
    """The node's results, or None if it takes layers to compute them."""
    given = [x for x in node.inputs if x is not None]
    if any(isinstance(x, Blob | list) for x in given):
        return None
    if not any(isinstance(x, Sizes) for x in given):
        return _evaluated(node)
    if any(np.prod(x.shape) > _MOST_SIZES for x in given):
        return None
    if node.op == "Concat" or (node.op in _MOVING and not any(isinstance(x, Sizes) for x in given[1:])):
        return _moved(node, len(given) if node.op == "Concat" else 1)
    if not all(isinstance(x, Sizes) or np.isfinite(x).all() for x in given):
        return None
    result = _computed(node, extents)
    return None if result is None else [result]


def _evaluated(node: Node) -> list[Value]:
    inputs = ["" if x is None else f"x{n}" for n, x in enumerate(node.inputs)]
    outputs = [f"y{n}" for n in range(node.output_count)]
    attributes = {name: x for name, x in node.attributes.items() if not isinstance(x, list) or x}
    fed = {name: x for name, x in zip(inputs, node.inputs, strict=True) if name}
    ends = ([helper.make_empty_tensor_value_info(name) for name in names] for names in (fed, outputs))
    graph = helper.make_graph([helper.make_node(node.op, inputs, outputs, **attributes)], "one", *ends)
    results = ReferenceEvaluator(graph, {"": node.opset}).run(None, fed)
    return [list(map(usual_array, x)) if isinstance(x, list) else usual_array(x) for x in results]


def _moved(node: Node, data_count: int) -> list[Value]:
    """Runs an operator that only moves values on the positions of the formulas in one list."""
    pool: list[Any] = []
    positions = []
    for x in node.inputs[:data_count]:
        formulas = formulas_of(x)
        positions.append(np.arange(len(pool), len(pool) + formulas.size).reshape(x.shape))
        pool += list(formulas.flat)
    results = _evaluated(replace(node, inputs=[*positions, *node.inputs[data_count:]]))
    return [sizes(mapped(pool.__getitem__, picked), node.inputs[0].dtype) for picked in results]


def _computed(node: Node, extents: Extents) -> Value:
    def truncated(x: Any) -> Any:
        return sympy.floor(x) if extents.in_sample(x) >= 0 else sympy.ceiling(x)

    def applied(
        function: Callable[..., Any], dtype: np.dtype[Any], operands: Sequence[Value] = node.inputs
    ) -> Value:
        return sizes(mapped(lambda *x: function(*map(sympy.sympify, x)), *map(formulas_of, operands)), dtype)

    first = node.inputs[0]
    if node.op in _TRUTHS:
        return applied(_TRUTHS[node.op], BOOLEAN)
    if node.op == "Div" and first.dtype.kind != "f":
        return applied(lambda a, b: truncated(sympy.cancel(a / b)), first.dtype)
    if node.op == "Mod":
        rounded = truncated if node.get("fmod") else sympy.floor
        return applied(lambda a, b: a - b * rounded(sympy.cancel(a / b)), first.dtype)
    if node.op in _ARITHMETIC:
        return applied(_ARITHMETIC[node.op], node.inputs[node.op == "Where"].dtype)
    if node.op == "Clip" and node.opset >= 11:
        bounds = [
            (function, x)
            for n, function in ((1, sympy.Max), (2, sympy.Min))
            if (x := node.input(n)) is not None
        ]
        return reduce(lambda x, bound: applied(bound[0], first.dtype, [x, bound[1]]), bounds, first)
    if node.op == "Cast":
        dtype = usual_dtype(helper.tensor_dtype_to_np_dtype(node.get("to")))
        if dtype == BOOLEAN:
            return applied(lambda x: sympy.Abs(sympy.sign(x)), dtype)
        return applied(truncated if dtype.kind != "f" else lambda x: x, dtype)
    if node.op in _REDUCTIONS and len(first.shape) == 1:
        total = _REDUCTIONS[node.op](*formulas_of(first))
        return sizes([total] if node.get("keepdims", 1) else total, first.dtype)
    return None
