"""Finds attention that a model spells out: a product, scales and masks, a softmax and another product."""

import math
from collections import Counter
from collections.abc import Sequence

from ... import ir
from ...ir import Tensor


def with_attention(outputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """The same graph, with ir.Attention wherever nothing else reads the scores."""
    order = ir.topological(outputs, lambda t: not t.is_constant)
    if not any(isinstance(t.op, ir.Softmax) for t in order):
        return outputs
    readers = Counter([*outputs, *(x for t in order for x in t.inputs)])

    def recognised(t: Tensor, twin: Tensor) -> Tensor:
        if isinstance(t.op, ir.MatMul):
            twin = _as_attention(twin, readers) or twin
        readers[twin] = readers[t]
        return twin

    return ir.rewrite(outputs, recognised)


def _as_attention(product: Tensor, readers: Counter[Tensor]) -> Tensor | None:
    """The Attention that ends in `product`, which may be weights times values or the transpose of that."""
    a, b = product.inputs
    if product.rank < 3 or product.dtype != "float32":
        return None
    if found := _weighted(a, False, b, readers):
        return found
    found = _weighted(b, True, _turned(a), readers)
    return found and _turned(found)


def _weighted(weights: Tensor, turned: bool, v: Tensor, readers: Counter[Tensor]) -> Tensor | None:
    """Walks from the weights back to the first product. While `turned`, keys lie before queries."""
    stack, t = weights.shape[:-2], weights
    scale, masks, past_softmax = 1.0, list[Tensor](), False
    while readers[t] == 1 and not t.is_constant and not (t.origin and t.origin.precise):
        op, x = t.op, t.inputs[0] if t.inputs else t
        if isinstance(op, ir.Reshape) and x.rank > 2 and x.shape[-2:] == t.shape[-2:]:
            t = x
        elif isinstance(op, ir.Transpose) and op.order == _turning(t.rank):
            t, turned = x, not turned
        elif not past_softmax:
            if not isinstance(op, ir.Softmax) or op.axis != t.rank - 1 - turned:
                return None
            t, past_softmax = x, True
        elif isinstance(op, ir.MatMul):
            if ir.broadcast_shapes(stack, v.shape[:-2]) != stack or t.dtype != "float32":
                return None
            q, k = x, _turned(t.inputs[1])
            q, k = (_restacked(each, t.shape[:-2], stack) for each in ((k, q) if turned else (q, k)))
            return _attention(q, k, v, scale, masks, stack)
        elif (step := _scale_or_mask(t)) is None:
            return None
        else:
            scores, factor, mask = step
            if mask is not None:
                mask = _restacked(_turned(mask) if turned else mask, t.shape[:-2], stack)
                masks.append(mask if scale == 1 else mask * scale)
            t, scale = scores, scale * factor
    return None


def _scale_or_mask(t: Tensor) -> tuple[Tensor, float, Tensor | None] | None:
    """Returns the scores that go into `t`, the number that it multiplies them by, and what it adds."""
    function = t.op.function if isinstance(t.op, ir.Elementwise) else ""
    if function not in ("add", "sub", "mul", "div"):
        return None
    a, b = t.inputs
    for scores, other in [(a, b), (b, a)] if function in ("add", "mul") else [(a, b)]:
        if scores.is_constant or not _follows_product(scores) or scores.shape != t.shape:
            continue
        if function in ("add", "sub"):
            return scores, 1.0, other if function == "add" else -other
        if other.is_constant and other.size == 1 and not ir.Pattern([other]).dims:
            number = float(ir.evaluate([other], {})[0].item())
            if 0 < number < math.inf:
                return scores, number if function == "mul" else 1 / number, None
    return None


def _follows_product(t: Tensor, steps: int = 8) -> bool:
    """Whether a product of two blobs is near. Otherwise `t` is a mask, or a bias."""
    if isinstance(t.op, ir.MatMul):
        return not t.is_constant
    passes = steps and isinstance(t.op, ir.Elementwise | ir.Reshape | ir.Transpose)
    return bool(passes) and any(_follows_product(x, steps - 1) for x in t.inputs)


def _attention(q: Tensor, k: Tensor, v: Tensor, scale: float, masks: list[Tensor], stack: ir.Shape) -> Tensor:
    """Builds the Attention. The axes of `stack` behind the batch become its heads."""

    def by_head(x: Tensor, shared: bool = False) -> Tensor:
        own = x.shape[1:-2] if shared and math.prod(x.shape[1:-2]) == 1 else stack[1:]
        x = ir.broadcast(x, (x.shape[0], *own, *x.shape[-2:]))
        return ir.reshape(x, (x.shape[0], math.prod(own), *x.shape[-2:]))

    mask = by_head(sum(masks[1:], masks[0]), shared=True) if masks else None
    y = ir.attention(by_head(q), by_head(k), by_head(v), scale, mask)
    return ir.reshape(y, (*stack, *y.shape[2:]))


def _restacked(x: Tensor, old: ir.Shape, new: ir.Shape) -> Tensor:
    """Reshapes an operand that broadcasts to the stack of matrices `old`, so that it fits `new`."""
    if old == new:
        return x
    if math.prod(x.shape[:-2]) == 1:
        return ir.reshape(x, (1,) * len(new) + x.shape[-2:])
    return ir.reshape(ir.broadcast(x, (*old, *x.shape[-2:])), (*new, *x.shape[-2:]))


def _turning(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


def _turned(x: Tensor) -> Tensor:
    return ir.transpose(x, _turning(x.rank))
