"""Attention."""

from .. import ir
from ..compiler import Target
from ..ir import Tensor
from .chooser import candidate, general, written_as


@candidate("attention-products", ir.Attention, cost=general, optional=False)
def as_products(attention: Tensor, target: Target) -> Tensor:
    assert isinstance(attention.op, ir.Attention)
    q, k, v, *mask = attention.inputs
    n, heads, queries, _ = attention.shape
    shared = (k.shape[1], heads // k.shape[1])

    def product(a: Tensor, b: Tensor) -> Tensor:
        a = ir.reshape(a, (a.shape[0], *shared, *a.shape[2:]))
        y = ir.matmul(a, ir.reshape(b, (*b.shape[:2], 1, *b.shape[2:])))
        return ir.reshape(y, (y.shape[0], heads, queries, -1))

    scores = product(q, ir.transpose(k, (0, 1, 3, 2))) * attention.op.scale
    weights = ir.softmax(scores + mask[0] if mask else scores, 3)
    return written_as(ir.broadcast(product(weights, v), (n, *attention.shape[1:])), attention, target)
