"""Quantises a blob where it is made, if its readers want it only in int8.

Quantising commutes with whatever only moves values or picks the largest. So a concatenation or a max pooling
between two int8 layers can work on bytes, and the quantising joins the epilogue of the layer before it.
Layers that quantise one blob with the same scale also share the result.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from ... import ir
from ...ir import Tensor
from ..target import Target

EARLY_INT8 = "early-int8"  # the name of its off switch
_MOST_SCALES = 4  # each scale means one more copy of a blob
_IN_FLOATS = 0.0  # stands among the scales for a reader that wants the blob as it is


def quantize_early(outputs: Sequence[Tensor], target: Target) -> Sequence[Tensor]:
    order = ir.topological(outputs, lambda t: not t.is_constant)
    quantizers = {t: found for t in order if (found := _as_quantizer(t))}
    if not quantizers or EARLY_INT8 in target.kernels_off:
        return outputs

    # The scales that each tensor is wanted in, with the layer that asked first.
    wanted: dict[Tensor, dict[float, ir.Origin | None]] = defaultdict(dict)
    wanted.update({t: {_IN_FLOATS: None} for t in outputs})
    in_bytes = set()
    for t in reversed(order):
        if not (scales := wanted.get(t)):
            continue  # it is a step of a quantiser
        if t in quantizers:
            x, scale = quantizers[t]
            wanted[x][scale] = t.origin
        elif _IN_FLOATS not in scales and _commutes(t, len(scales)):
            in_bytes.add(t)
            for x in t.inputs:
                wanted[x] |= scales
        else:
            for x in t.inputs:
                wanted[x][_IN_FLOATS] = None

    quantized: dict[tuple[Tensor, float], Tensor] = {}

    def operand(x: Tensor, scale: float) -> Tensor:
        return ir.quantize(x, scale) if x.is_constant else quantized[x, scale]

    def rule(t: Tensor, twin: Tensor) -> Tensor:
        for scale, origin in wanted.get(t, {}).items():
            if t in in_bytes:
                quantized[t, scale] = _on_bytes(t.op, [operand(x, scale) for x in t.inputs])
                ir.stamp([quantized[t, scale]], t.origin)
            elif scale != _IN_FLOATS:
                quantized[t, scale] = ir.quantize(twin, scale)
                ir.stamp([quantized[t, scale]], origin)
        return quantized.get(quantizers[t], twin) if t in quantizers else twin

    return ir.rewrite(outputs, rule)


def _as_quantizer(t: Tensor) -> tuple[Tensor, float] | None:
    """The operand and the scale, if `t` is `ir.quantize` of them, and the scale is one positive number."""
    if not isinstance(t.op, ir.Cast) or t.dtype != "int8":
        return None
    numbers: list[float | None] = []
    x = t.inputs[0]
    for function in ("round_away", "clip", "mul"):
        if x.op != ir.Elementwise(function):
            return None
        x, *others = x.inputs
        numbers += [
            c.op.array.item() if isinstance(c.op, ir.Constant) and c.size == 1 else None for c in others
        ]
    low, high, scale = numbers
    is_plain = (low, high) == (-ir.INT8_LIMIT, ir.INT8_LIMIT) and scale is not None and 0 < scale < math.inf
    return (x, scale) if is_plain and scale else None


def _commutes(t: Tensor, scales: int) -> bool:
    if isinstance(t.op, ir.Pool):
        return t.op.kind == "max" and scales == 1  # each further scale would repeat the pooling
    return (type(t.op) is ir.Concat or isinstance(t.op, ir.View)) and scales <= _MOST_SCALES


def _on_bytes(op: ir.Op, operands: list[Tensor]) -> Tensor:
    result = ir.apply(op, *operands)
    # A window that lies wholly in the padding gives the lowest int8, which is below the quantised range.
    return ir.elementwise("max", result, -ir.INT8_LIMIT) if isinstance(op, ir.Pool) else result
