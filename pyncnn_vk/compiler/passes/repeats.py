"""Every layer of a transformer asks the same of its mask. That is computed once."""

from collections.abc import Sequence

from ... import ir
from ...ir import Tensor


def without_repeats(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Merges equal reductions of one tensor, which each may see through a reshape of its own."""
    twins: dict[Tensor, Tensor] = {}
    known: dict[tuple[Tensor, type[ir.Op]], list[Tensor]] = {}
    for t in ir.topological(outputs, lambda t: not t.is_constant):
        twin = t.with_inputs(tuple([twins.get(x, x) for x in t.inputs]))
        if isinstance(t.op, ir.AlongRows) and t.op.stores_wide and len(t.inputs) == 1:
            (x,) = twin.inputs
            earlier = known.setdefault((x.inputs[0] if isinstance(x.op, ir.Reshape) else x, type(t.op)), [])
            same = next((e for e in earlier if e.op == t.op and e.inputs[0].shape == x.shape), None)
            if same is None:
                earlier.append(twin)
            twin = same or twin
        twins[t] = twin
    return [twins.get(t, t) for t in outputs]
