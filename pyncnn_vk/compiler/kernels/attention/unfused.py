"""Attention as two products and a softmax, for the cases that no fused kernel takes."""

from .... import ir
from ....ir import Tensor
from ...passes.caches import repeated_heads
from ...target import Target
from ..chooser import candidate, general, written_as


@candidate("attention-products", ir.Attention, cost=general, optional=False)
def as_products(attention: Tensor, target: Target) -> Tensor:
    assert isinstance(attention.op, ir.Attention)
    q, k, v, *mask = attention.inputs
    n, heads = attention.shape[:2]

    def product(a: Tensor, b: Tensor) -> Tensor:
        """Each query head is a product of its own, so the bits do not depend on how heads are grouped."""
        return ir.matmul(a, repeated_heads(b, heads // b.shape[1]))

    scores = product(q, ir.transpose(k, (0, 1, 3, 2))) * attention.op.scale
    weights = ir.softmax(scores + mask[0] if mask else scores, 3)
    return written_as(ir.broadcast(product(weights, v), (n, *attention.shape[1:])), attention, target)
