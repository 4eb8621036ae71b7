"""A graph that was built on Dims, for other values of them."""

from collections.abc import Sequence
from typing import Any

from .leaves import Constant, Table
from .symbolic import dims_in, substituted
from .tensor import Tensor, topological


class Pattern:
    """`dims` are those in the graph behind `roots`. Nodes that none of them reaches are shared."""

    def __init__(self, roots: Sequence[Tensor]) -> None:
        self._roots = roots
        self._changing: dict[Tensor, bool] = {}  # whether its primitive changes too
        found: dict[str, Any] = {}
        for t in topological(roots):
            in_op = dims_in(t.op)
            own = in_op + dims_in(t.shape)
            if own or any(x in self._changing for x in t.inputs):
                self._changing[t] = bool(in_op)
                found.update({dim.name: dim for dim in own})
        self._names, self.dims = tuple(found), tuple(found.values())

    def instance(self, values: Sequence[int]) -> list[Tensor]:
        """The roots, with `values` for `dims`."""
        by_name = dict(zip(self._names, values, strict=True))
        twins: dict[Tensor, Tensor] = {}
        for t, op_changes in self._changing.items():
            op = t.op
            if isinstance(op, Table):
                op = Constant(op.function(*substituted(op.arguments, by_name)))
            elif op_changes:
                op = substituted(op, by_name)
            inputs = tuple([twins.get(x, x) for x in t.inputs])
            twins[t] = Tensor(op, inputs, substituted(t.shape, by_name), t.dtype, t.is_constant)
            twins[t].origin = t.origin
        return [twins.get(root, root) for root in self._roots]
