"""Constants, branches and sequences, and the operators that a fixed graph of layers cannot express."""

from typing import Any

import numpy as np

from ....errors import warn
from ..extents import is_fixed
from ..translator import Translator, translates
from ..values import FLOAT, INTEGER, Blob, Node, Sizes, Unsupported, Value, scalar_of, sizes

_SQUEEZING = {"Constant", "Identity", "Squeeze"}


@translates("Constant", folds=False)
def _constant(t: Translator, node: Node) -> Value:
    ((kind, value),) = node.attributes.items()
    if kind == "value":
        return t.array(value)
    if not kind.startswith(("value_float", "value_int")):
        raise Unsupported(f"it holds a {kind}, and blobs hold numbers")
    return np.array(value, FLOAT if "float" in kind else INTEGER)


@translates("Identity", "Dropout", folds=False)
def _identity(t: Translator, node: Node) -> Value:
    if scalar_of(node.input(2)) and scalar_of(node.input(1)) != 0:
        raise Unsupported("it is in training mode. Call model.eval() before the export")
    return node.inputs[0]


@translates("If", folds=False)
def _if(t: Translator, node: Node) -> tuple[Value, ...]:
    (condition,) = node.inputs
    branches = node.get("else_branch"), node.get("then_branch")
    if isinstance(condition, Blob):
        return tuple(_either(t, condition, *pair) for pair in zip(*map(t.run_graph, branches), strict=True))
    if not isinstance(condition, Sizes):
        return tuple(t.run_graph(branches[bool(condition.item())]))
    truth = condition.formulas.item()
    taken = bool(t.extents.in_sample(truth))
    # PyTorch exports a squeeze of a free axis as a branch, whose two sides give the same values.
    if not {inner.op_type for branch in branches for inner in branch.node} <= _SQUEEZING:
        warn("the model branches on its input's shape, and the result refuses shapes for the other branch")
        t.conditions.append(truth if taken else 1 - truth)
    return tuple(t.run_graph(branches[taken]))


def _either(t: Translator, condition: Value, otherwise: Value, then: Value) -> Value:
    """Both branches are computed, and the condition picks one result."""
    if isinstance(then, list) or t.current(then).shape != t.current(otherwise).shape:
        raise Unsupported("its branches give different shapes, and the choice depends on the input's values")
    return t.op("Where", t.reshape(condition, ()), then, otherwise)


@translates("Loop", "Scan", folds=False)
def _loop(t: Translator, node: Node) -> Value:
    raise Unsupported("a .param has no loops. Export the loop's body, and call it from Python")


@translates("NonZero", "NonMaxSuppression", "Unique", "Compress")
def _sized_by_values(t: Translator, node: Node) -> Value:
    raise Unsupported(
        "the size of its result depends on the input's values, and a blob's size follows from shapes alone. "
        "Export the model without this step, or replace x[mask] by torch.where(mask, ...)"
    )


@translates("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", folds=False)
@translates("Bernoulli", "Multinomial", folds=False)
def _random(t: Translator, node: Node) -> Value:
    raise Unsupported(
        "it draws random numbers, and no layer does. Export the model with the noise as an input"
    )


def _position(node: Node, number: int) -> int:
    return int(node.constant(number, "position").item())


@translates("SequenceConstruct", "SequenceEmpty", folds=False)
def _sequence(t: Translator, node: Node) -> Value:
    return list(node.inputs)


@translates("SequenceAt", folds=False)
def _sequence_at(t: Translator, node: Node) -> Value:
    return node.inputs[0][_position(node, 1)]


@translates("SequenceLength", folds=False)
def _sequence_length(t: Translator, node: Node) -> Value:
    return sizes(len(node.inputs[0]))


@translates("SequenceInsert", folds=False)
def _sequence_insert(t: Translator, node: Node) -> Value:
    items: list[Any] = list(node.inputs[0])
    items.insert(len(items) if node.input(2) is None else _position(node, 2), node.inputs[1])
    return items


@translates("ConcatFromSequence", folds=False)
def _join_sequence(t: Translator, node: Node) -> Value:
    parts, axis = node.inputs[0], node.get("axis")
    return t.op(
        "Concat", *[t.op("Unsqueeze", x, [axis]) if node.get("new_axis") else x for x in parts], axis=axis
    )


@translates("SplitToSequence", folds=False)
def _split_to_sequence(t: Translator, node: Node) -> Value:
    x, axis, lengths = node.inputs[0], node.axis(0), node.numbers("split", 1) or [1]
    if node.input(1) is None or node.inputs[1].shape == ():
        (step,), extent = lengths, x.shape[axis]
        if not is_fixed(step, extent):
            raise Unsupported("the number of its parts depends on the input's shape")
        lengths = [min(step, extent - start) for start in range(0, extent, step)]
    parts = t.op("Split", x, lengths, axis=axis, outputs=len(lengths)) if len(lengths) > 1 else [x]
    squeezes = node.input(1) is None and not node.get("keepdims", 1)
    return [t.op("Squeeze", part, [axis]) if squeezes else part for part in parts]
