"""Rebuilds a graph that was made with symbolic extents (Dims) for other values of those extents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..plan.plain_data import host_function
from .evaluation import evaluate
from .leaves import Constant, Table
from .symbolic import dims_in, substituted
from .tensor import Array, DType, Op, Shape, Tensor, topological


class Pattern:
    """The graph behind `roots`, as a function of its `dims`. Instances share what no Dim affects."""

    def __init__(self, roots: Sequence[Tensor]) -> None:
        self._roots = roots
        # The nodes that a Dim affects, each with whether its primitive holds one.
        self._changing: dict[Tensor, bool] = {}
        found: dict[str, Any] = {}
        for t in topological(roots):
            in_op = dims_in(t.op)
            own = in_op + dims_in(t.shape)
            if own or any(x in self._changing for x in t.inputs):
                self._changing[t] = bool(in_op)
                found.update({dim.name: dim for dim in own})
        self._names, self.dims = tuple(found), tuple(found.values())

    def recipe(self) -> "Recipe":
        """The one root, a constant, in a form that can be stored. What no Dim affects is computed now."""
        (root,) = self._roots
        used = dict.fromkeys([*(x for t in self._changing for x in t.inputs), root])
        steady = [t for t in used if t not in self._changing]
        numbers = {t: number for number, t in enumerate([*steady, *self._changing])}
        nodes = [
            _Node(Constant(array), (), t.shape, t.dtype, False)
            for t, array in zip(steady, evaluate(steady, {}, keep_half=True), strict=True)
        ]
        for t, op_changes in self._changing.items():
            nodes.append(_Node(t.op, tuple([numbers[x] for x in t.inputs]), t.shape, t.dtype, op_changes))
        return Recipe(self._names, tuple(nodes))

    def instance(self, values: Sequence[int]) -> list[Tensor]:
        """The roots, with `values` for `dims`."""
        by_name = dict(zip(self._names, values, strict=True))
        twins: dict[Tensor, Tensor] = {}
        for t, op_changes in self._changing.items():
            op = _with_values(t.op, by_name) if op_changes else t.op
            inputs = tuple([twins.get(x, x) for x in t.inputs])
            twins[t] = Tensor(op, inputs, substituted(t.shape, by_name), t.dtype, t.is_constant)
            twins[t].origin = t.origin
        return [twins.get(root, root) for root in self._roots]


class _Node(NamedTuple):
    op: Op
    inputs: tuple[int, ...]  # the numbers of earlier nodes
    shape: Shape
    dtype: DType
    op_changes: bool


@dataclass(frozen=True, eq=False)
class Recipe:
    """A constant that follows from Dims, as plain data for a stored plan. The last node is the result."""

    names: tuple[str, ...]
    nodes: tuple[_Node, ...]

    @host_function
    def evaluate(self, *values: int) -> Array:
        """The constant, for these values of its pattern's `dims`."""
        by_name = dict(zip(self.names, values, strict=True))
        tensors: list[Tensor] = []
        for op, numbers, shape, dtype, op_changes in self.nodes:
            inputs = tuple([tensors[number] for number in numbers])
            op = _with_values(op, by_name) if op_changes else op
            tensors.append(Tensor(op, inputs, substituted(shape, by_name), dtype, True))
        return op.array if isinstance(op, Constant) else evaluate(tensors[-1:], {})[0]


def _with_values(op: Op, values: Mapping[str, int]) -> Op:
    if isinstance(op, Table):
        return Constant(op.function(*substituted(op.arguments, values)))
    return substituted(op, values)
