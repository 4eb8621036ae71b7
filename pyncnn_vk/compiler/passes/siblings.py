"""Products of one input whose results meet again become one product: q, k and v, or gate and up.

The number of rows plays no part, so that a prompt and a single token share their weights on the device.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ... import ir
from ...ir import Tensor
from ...ir.symbolic import is_symbolic
from ..target import Target

SIBLINGS = "siblings"  # the name of its off switch
_FARTHEST_MEETING = 48  # how many nodes behind a product are searched for its siblings' results

Consumers = Mapping[Tensor, list[Tensor]]


class _Sibling(NamedTuple):
    """`result` is (x @ weights + bias) * factor."""

    result: Tensor
    weights: Tensor
    bias: Tensor | None
    factor: Tensor | None


def join_siblings(outputs: Sequence[Tensor], target: Target) -> Sequence[Tensor]:
    order = ir.topological(outputs, lambda t: not t.is_constant)
    consumers: dict[Tensor, list[Tensor]] = defaultdict(list)
    products: dict[tuple[Tensor, bool], list[Tensor]] = defaultdict(list)
    for t in order:
        for x in t.inputs:
            consumers[x].append(t)
        if _is_projection(t):
            products[t.inputs[0], bool(t.origin and t.origin.precise)].append(t)
    families = [family for each in products.values() if len(each) > 1 for family in _meeting(each, consumers)]
    if not families or not target.may_use(SIBLINGS):
        return outputs

    by_first = {family[0]: family for family in families}
    slices: dict[Tensor, Tensor] = {}  # the part of a joined product that stands for each sibling's result

    def joined(t: Tensor, twin: Tensor) -> Tensor:
        if family := by_first.get(t):
            siblings = [_with_constants(product, consumers) for product in family]
            parts = _joined(twin.inputs[0], siblings)
            ir.stamp(parts, t.origin)
            slices.update(zip([sibling.result for sibling in siblings], parts, strict=True))
        return slices.get(t, twin)

    return ir.rewrite(outputs, joined)


def _is_projection(t: Tensor) -> bool:
    """Whether `t` multiplies rows by one stored matrix, and gives whole quads."""
    if not isinstance(t.op, ir.MatMul) or t.dtype != "float32":
        return False
    weights = t.inputs[1]
    stored = weights.is_constant and not is_symbolic(*weights.shape)
    return stored and set(weights.shape[:-2]) <= {1} and weights.shape[-1] % 4 == 0


def _meeting(products: list[Tensor], consumers: Consumers) -> list[list[Tensor]]:
    """Groups the products whose results meet again. The others gain more from epilogues of their own."""
    families: list[tuple[list[Tensor], set[Tensor]]] = []
    for product in products:
        places = set(_meeting_places(product, consumers))
        for members, known in families:
            if places & known:
                members.append(product)
                break
        else:
            families.append(([product], places))
    return [members for members, _ in families if len(members) > 1]


def _meeting_places(product: Tensor, consumers: Consumers) -> Iterator[Tensor]:
    """Yields the nodes that multiply the product's result by something, up to the next layer of weights."""
    reached = [product]
    for t in reached:
        for consumer in consumers[t]:
            op = consumer.op
            multiplies = isinstance(op, ir.Attention | ir.MatMul) or _is(consumer, "mul")
            has_weights = isinstance(op, ir.MatMul | ir.Conv) and any(x.is_constant for x in consumer.inputs)
            if has_weights or consumer in reached or len(reached) == _FARTHEST_MEETING:
                continue
            if multiplies:
                yield consumer
            if not isinstance(op, ir.Attention):
                reached.append(consumer)


def _is(t: Tensor, function: str) -> bool:
    return isinstance(t.op, ir.Elementwise) and t.op.function == function


def constant_operand(t: Tensor, function: str) -> tuple[Tensor, Tensor] | None:
    """Returns the operands if `t` is `function` of a tensor and a constant that varies only by channel."""
    if not _is(t, function):
        return None
    x, constant = sorted(t.inputs, key=lambda operand: operand.is_constant)
    if not constant.is_constant or ir.Pattern([constant]).dims:
        return None
    fits = constant.size == constant.shape[-1] and constant.size in (1, x.shape[-1])
    return (x, ir.broadcast(constant, (*constant.shape[:-1], x.shape[-1]))) if fits else None


def _with_constants(product: Tensor, consumers: Consumers) -> _Sibling:
    result, constants = product, []
    for function in ("add", "mul"):
        found = constant_operand(consumers[result][0], function) if len(consumers[result]) == 1 else None
        constants.append(found[1] if found else None)
        result = consumers[result][0] if found else result
    return _Sibling(result, product.inputs[1], *constants)


def _joined(x: Tensor, siblings: list[_Sibling]) -> list[Tensor]:
    widths = [sibling.weights.shape[-1] for sibling in siblings]

    def side_by_side(constants: list[Tensor | None], neutral: float) -> Tensor:
        shapes = [(1,) * (x.rank - 1) + (width,) for width in widths]
        return ir.concat([c or ir.full(s, neutral) for c, s in zip(constants, shapes, strict=True)], -1)

    # Files hold a row for each channel, so that is the cheap way to join them.
    swap = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    rows = ir.concat([ir.transpose(sibling.weights, swap) for sibling in siblings], -2)
    y = ir.matmul(x, ir.transpose(rows, swap))
    if any(biases := [sibling.bias for sibling in siblings]):
        y = y + side_by_side(biases, 0)
    if any(factors := [sibling.factor for sibling in siblings]):
        y = y * side_by_side(factors, 1)
    return [ir.narrow(y, -1, sum(widths[:n]), width) for n, width in enumerate(widths)]
