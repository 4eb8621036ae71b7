"""Computes a reduction once where several layers repeat it, as a transformer's do with their mask."""

from collections.abc import Sequence

from ... import ir
from ...ir import Tensor


def without_repeats(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Merges equal reductions of one tensor, which each may see through a reshape of its own."""
    known: dict[tuple[Tensor, type[ir.Op]], list[Tensor]] = {}

    def first_of_its_kind(t: Tensor, twin: Tensor) -> Tensor:
        if not (isinstance(t.op, ir.AlongRows) and t.op.stores_wide and len(t.inputs) == 1):
            return twin
        (x,) = twin.inputs
        earlier = known.setdefault((x.inputs[0] if isinstance(x.op, ir.Reshape) else x, type(t.op)), [])
        same = next((e for e in earlier if e.op == t.op and e.inputs[0].shape == x.shape), None)
        if same is None:
            earlier.append(twin)
        return same or twin

    return ir.rewrite(outputs, first_of_its_kind)
