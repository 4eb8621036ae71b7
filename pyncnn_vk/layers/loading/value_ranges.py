"""Ranges of values for random inputs and constants, chosen to suit the layers that read them."""

from __future__ import annotations

from ...model import Graph
from ...model.weights import Fill
from ..arithmetic import BinaryOp
from ..embedding import Embed
from .int8_blobs import MOVING
from .loader import LoadedModel

_KEEPING_VALUES = MOVING | {"Cast", "Concat", "Noop"}
_ADD, _SUBTRACT = 0, 1  # BinaryOp's op_type

_POSITIVE = 6.0, 8.0  # A hard swish divides by 6. With a smaller divisor, values would grow with every layer.
_HALF_OPEN = 2.5, 3.5  # added before a Clip to 0..6, as in a hard sigmoid's gate
_WHOLE = 2.0, 2.0  # a negative base has no fractional power
_FILLS = {  # By layer type and op_type: the position of an input, and the range that it needs.
    ("BinaryOp", 3): (1, _POSITIVE),  # a / b
    ("BinaryOp", 8): (0, _POSITIVE),  # b / a
    ("BinaryOp", 6): (1, _WHOLE),  # a ** b
    ("BinaryOp", 9): (0, _WHOLE),  # b ** a
    # sqrt, rsqrt, log, reciprocal and log10
    **{("UnaryOp", op_type): (0, _POSITIVE) for op_type in (5, 6, 8, 15, 17)},
}


def blob_fills(graph: Graph) -> dict[str, Fill]:
    """A range for each blob in which small values of either sign would lead to infinity, NaN or all zeros."""
    fills: dict[str, Fill] = {}
    for spec in reversed(graph.layers):
        op_type = spec.params.get(0, 0)
        kind = spec.type, op_type if isinstance(op_type, int) else 0
        fill = next((fills[blob] for blob in spec.outputs if blob in fills), None)
        if fill and (spec.type in _KEEPING_VALUES or kind == ("BinaryOp", _ADD)):
            fills.update(dict.fromkeys(spec.inputs, fill))
        if spec.type == "Clip" and (spec.params.get(0), spec.params.get(1)) == (0, 6):
            fills.update(dict.fromkeys(spec.inputs[:1], _HALF_OPEN))
        if kind in _FILLS:
            position, fill = _FILLS[kind]
            fills.update(dict.fromkeys(spec.inputs[position : position + 1], fill))
    return fills


def id_counts(model: LoadedModel) -> dict[str, int]:
    """The blobs that hold ids, each with the rows of the largest Embed table that it reaches."""
    counts: dict[str, int] = {}
    for spec, layer in zip(reversed(model.graph.layers), reversed(model.layers), strict=True):
        shifts = isinstance(layer, BinaryOp) and layer.op_type in (_ADD, _SUBTRACT)
        if isinstance(layer, Embed):
            count = layer.input_dim
        elif shifts or spec.type in _KEEPING_VALUES or spec.type == "Clip":
            count = max((counts.get(blob, 0) for blob in spec.outputs), default=0)
        else:
            continue
        # Except in Concat and Noop, the inputs after the first give only a shape or an offset.
        for blob in spec.inputs[: None if spec.type in ("Concat", "Noop") else 1] if count else ():
            counts[blob] = max(count, counts.get(blob, 0))
    return counts
