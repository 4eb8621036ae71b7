"""Finds the layers in which fp16 loses most, by rounding only some of them in NumPy.

The errors that different layers add are nearly independent, so their squares add up. The search starts with
all layers as one span, and keeps halving the span that adds the most.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence

from ... import ir
from ...compiler.ops import Halved
from ...ir import Array, Tensor
from .measures import TOLERANCE, worst_error

_PRODUCTS = (ir.Conv, ir.MatMul, ir.Attention)
_WORK_OF_AN_ELEMENT = 40  # NumPy passes over memory for each primitive, which takes as long as so many flops
_SEARCH_WORK = 6e11  # NumPy does this in a quarter of a minute or so
_FEWEST_RUNS, _MOST_RUNS = 6, 48
_AIMS = (0.7, 0.35)  # the shares of the tolerance that the first try and the second aim to leave
_MOST_WIDENED = 0.6  # with more of the arithmetic in fp32, all of it may as well be

_Span = tuple[int, ...]  # indices of layers


def work_of(outputs: Sequence[Tensor]) -> float:
    """The work that NumPy needs to evaluate the graph, in flops."""
    return sum(t.op.flops(t) + _WORK_OF_AN_ELEMENT * t.size for t in ir.topological(outputs))


def layers_to_widen(outputs: Sequence[Tensor], feeds: Mapping[str, Array], error: float) -> Iterator[_Span]:
    """Sets of layers that may bring the device's `error` within the tolerance if they are kept in fp32."""
    runs = min(int(_SEARCH_WORK / work_of(outputs)), _MOST_RUNS)
    flops: Counter[int] = Counter()
    for t in ir.topological(outputs, lambda t: not t.is_constant):
        if t.inputs and t.origin and t.origin.index >= 0:
            flops[t.origin.index] += t.op.flops(t) + t.size
    if runs < _FEWEST_RUNS or len(flops) < 2:
        return
    losses = _losses(outputs, feeds, tuple(sorted(flops)), runs)
    total = sum(losses.values())
    if not total:
        return
    by_gain = sorted(losses, key=lambda span: losses[span] / sum(flops[index] for index in span))
    widened: list[int] = []
    for aim in _AIMS:
        earlier = len(widened)
        while sum(map(losses.__getitem__, by_gain)) / total > (aim * TOLERANCE / error) ** 2:
            widened += by_gain.pop()
        if sum(map(flops.__getitem__, widened)) > _MOST_WIDENED * flops.total():
            return
        if len(widened) > earlier:
            yield tuple(sorted(widened))


def _losses(
    outputs: Sequence[Tensor], feeds: Mapping[str, Array], layers: _Span, runs: int
) -> dict[_Span, float]:
    """Spans that cover the layers, each with the square of the error that its rounding alone causes."""
    reference = ir.evaluate(outputs, feeds)

    def loss(span: _Span) -> float:
        rounded = ir.evaluate(_with_rounding(outputs, set(span)), feeds)
        return min(worst_error(rounded, reference, True), 1.0) ** 2

    losses = {layers: 1.0}
    for _ in range(runs // 2):
        worst = max((span for span in losses if len(span) > 1), key=losses.__getitem__, default=None)
        if worst is None:
            break
        del losses[worst]
        losses |= {half: loss(half) for half in (worst[: len(worst) // 2], worst[len(worst) // 2 :])}
    return losses


def _with_rounding(outputs: Sequence[Tensor], layers: Container[int]) -> list[Tensor]:
    """The graph in which these layers round their inputs, products' operands and outputs to fp16."""

    def is_rounding(t: Tensor) -> bool:
        return bool(t.inputs and t.origin and t.origin.index in layers and not t.origin.precise)

    def halved(x: Tensor) -> Tensor:
        return ir.apply(Halved(), x) if x.dtype == "float32" and x.size > 1 else x

    def rule(t: Tensor, twin: Tensor) -> Tensor:
        if not is_rounding(t):
            return twin
        is_stored = [isinstance(t.op, _PRODUCTS) or x.origin != t.origin for x in t.inputs]
        twin = twin.with_inputs(
            tuple([halved(x) if s else x for x, s in zip(twin.inputs, is_stored, strict=True)])
        )
        return halved(twin) if t in outputs else twin

    return ir.rewrite(outputs, rule)
