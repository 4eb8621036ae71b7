"""Decides which tensors fp16 would spoil, from what they hold and from how they are used.

A forward pass estimates each tensor's values (values.py). A backward pass finds the precision that its
readers need (uses.py). Both run once, on the lowered graph, and the verdicts go into the tensors' origins.
Whatever a later rewrite makes of a tensor inherits that origin, so no rewrite needs to know of this analysis.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from .... import ir
from ....ir import Tensor
from ...precision import Precision
from .patterns import floor_of, is_square, is_variance, weights_of
from .uses import RESULT, Need, Use, operand_uses
from .values import LARGE, SMALL, Known, estimate, has_small_channel

__all__ = ["Needs", "with_layers_in_fp32", "with_needs"]

_PRODUCTS = (ir.Conv, ir.MatMul, ir.Attention)


class Needs(NamedTuple):
    outputs: Sequence[Tensor]  # the same graph on the same inputs, in which `Origin.precise` is set
    # For some inputs, a magnitude: if all their values are below it, fp16 underflows and the result shows it.
    least_peaks: dict[Tensor, float]


def with_needs(outputs: Sequence[Tensor], precision: Precision) -> Needs:
    if not precision.half_quads:
        return Needs(outputs, {})
    order = ir.topological(outputs)
    known = estimate(order)
    order = [t for t in order if t.inputs and not t.is_constant]

    uses = dict.fromkeys(outputs, RESULT)
    origins: dict[Tensor, ir.Origin] = {}
    least_peaks: dict[Tensor, float] = {}
    for t in reversed(order):
        use, own = uses[t], known[t]
        asked = operand_uses(t, use, known)
        for x, its_use in asked.items():
            uses[x] = uses[x].joined(its_use) if x in uses else its_use
        narrowed = [t] if use.is_exposed else []
        if type(t.op) in _PRODUCTS:  # a product also rounds its operands to fp16
            precise = _product_is_precise(t, use, asked, known)
            narrowed += [x for x, its_use in asked.items() if its_use.is_exposed]
        else:
            precise = bool(use.need or (use.is_exposed and own.high_range)) and not _spares_operands(t, asked)
        precise = precise or (use.counted and own.whole) or (use.is_exposed and own.is_small)
        least = least_peaks.pop(t, 0.0)
        if precise:
            origins[t] = replace(t.origin or ir.NO_LAYER, precise=True)
        else:
            peaks = [known[x].peak for x in narrowed if known[x].may_vanish and known[x].peak >= SMALL]
            least = max([least, *(SMALL / min(peak, 1.0) for peak in peaks)])
        for x in asked if least else ():
            if known[x].may_vanish:
                least_peaks[x] = max(least_peaks.get(x, 0.0), least)

    return Needs(_with_origins(outputs, origins.get), least_peaks)


def with_layers_in_fp32(outputs: Sequence[Tensor], layers: Collection[int]) -> Sequence[Tensor]:
    """Keeps the layers with these indices in fp32, and asks nothing more of those before them."""

    def origin_of(t: Tensor) -> ir.Origin | None:
        return replace(t.origin, precise=True) if t.inputs and t.origin and t.origin.index in layers else None

    return _with_origins(outputs, origin_of) if layers else outputs


def _with_origins(outputs: Sequence[Tensor], origin_of: Callable[[Tensor], ir.Origin | None]) -> list[Tensor]:
    def rule(t: Tensor, twin: Tensor) -> Tensor:
        if origin := origin_of(t):
            twin = Tensor(t.op, twin.inputs, t.shape, t.dtype, False)
            twin.origin = origin
        return twin

    return ir.rewrite(outputs, rule)


def _spares_operands(t: Tensor, asked: dict[Tensor, Use]) -> bool:
    """Whether `t` is left unmarked, so that its operands can stay in fp16.

    That holds for a max pooling, a square, a variance or an added epsilon that passes no need on. Its operand
    is then a network's ordinary features.
    """
    ends = not any(use.need or use.is_exposed for use in asked.values())
    if type(t.op) is ir.Pool and t.op.kind == "max":
        return ends
    return ends and (is_square(t) or is_variance(t) or floor_of(t) > 0)


def _product_is_precise(t: Tensor, use: Use, asked: dict[Tensor, Use], known: Known) -> bool:
    if use.need >= Need.RANGE or any(its_use.need for its_use in asked.values()):
        return True
    if any(known[x].is_small and (x.is_constant or use.is_exposed) for x in t.inputs):
        return True
    weights = weights_of(t)
    if weights is None:
        return False
    return known[weights].peak >= LARGE or (
        use.is_exposed and (known[t].high_range or has_small_channel(t, weights))
    )
