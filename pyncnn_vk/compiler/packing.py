"""Chooses each stored tensor's elempack and element type.

A tensor is packed the way its values arrive. A reader that wants another packing converts in its loads,
or, where that would be slow, behind a Convert node that fusion left standing.
"""

from .. import ir
from ..ir import Tensor
from .axes import default_axis, operand_axis
from .concat import Spot
from .fusion import Group
from .images import image_for
from .layout import Layout, Placement, Storage, lanes_for, make_layout
from .ops import POINTWISE, ROW_OPS, Convert, PackedWeights, row_axes
from .target import Target

_ELEMENTS = {"float32": "f32", "int32": "i32", "int8": "i8", "uint8": "u8"}


def exact_tensors(order: list[Tensor]) -> set[Tensor]:
    """What never passes through fp16: future indices, logits and states, and precise layers' tensors."""
    exact: set[Tensor] = set()
    for t in reversed(order):
        op = t.op
        if (t.origin and t.origin.precise) or isinstance(op, ir.Recurrent):
            exact.update((t, *t.inputs))
        elif _needs_exact_operands(t) or (t in exact and isinstance(op, POINTWISE)):
            exact.update(t.inputs)
    return exact


def _needs_exact_operands(t: Tensor) -> bool:
    return isinstance(t.op, ir.Softmax) or (isinstance(t.op, ir.Cast) and t.dtype != "float32")


def pack(
    order: list[Tensor],
    groups: list[Group],
    outputs: list[Tensor],
    natural: dict[Tensor, int],
    spots: dict[Tensor, Spot],
    target: Target,
) -> dict[Tensor, Placement]:
    """Sets each group's axis, and places every tensor that a group reads or writes."""
    wanted = _choose_axes(groups, natural, spots)
    wide = exact_tensors(order)
    for group in groups:
        # Sums can outgrow fp16, and are small; a kernel with no binding left cannot report an overflow.
        is_sum = group.head is not None and isinstance(group.head.op, ir.Reduce)
        if is_sum or len(group.reads) > target.read_budget:
            wide.add(group.root)
    wide.update([spot.whole for t, spot in spots.items() if t in wide])

    def element(t: Tensor, lanes: int) -> str:
        if t.dtype != "float32":
            return _ELEMENTS[t.dtype] if lanes > 1 else "i32"
        half = target.half and (lanes > 1 or not (target.precision == "fp16-packed" or target.images))
        return "f16" if half and t not in wide and not t.is_constant else "f32"

    placements: dict[Tensor, Placement] = {}
    wholes: dict[Tensor, Placement] = {}
    for t, spot in spots.items():
        own = make_layout(t.shape, element(spot.whole, spot.lanes), spot.axis, spot.lanes, (spot.axis,))
        if spot.whole not in wholes:
            whole = make_layout(spot.whole.shape, own.element, spot.axis, spot.lanes, (spot.axis,))
            wholes[spot.whole] = Placement(Storage(whole.nbytes), whole)
        placements[t] = Placement(
            wholes[spot.whole].storage, own, spot.start // spot.lanes * own.strides[spot.axis]
        )

    results = set(outputs)
    for t in dict.fromkeys(x for group in groups for x in (*group.reads, group.root)):
        if t in placements:
            continue
        axis, image = wanted.get(t, default_axis(t.shape)), None
        if isinstance(t.op, ir.Input) or t in results:
            layout = host_layout(t)
        elif isinstance(t.op, PackedWeights):
            layout = make_layout(t.shape, t.op.element, t.rank - 1, 4)
        else:
            lanes = lanes_for(t.shape[axis], min(target.elempack, 4) if t.is_constant else target.elempack)
            lanes = (isinstance(t.op, Convert) and t.op.lanes) or lanes
            layout = make_layout(t.shape, element(t, lanes), axis, lanes, (axis,))
            if layout.nbytes > target.capabilities.binding_bytes and not t.is_constant:
                layout = _by_rows(t, layout, _spanned_axes(t, groups))
            if target.images and not t.is_constant:
                image = image_for(layout, target)
        placements[t] = Placement(Storage(layout.nbytes, image), layout)
    return placements


def host_layout(t: Tensor) -> Layout:
    """An input's or output's layout: that of a contiguous NumPy array."""
    if t.dtype == "uint8":  # bytes come as one long row, whose quads have no gaps
        return make_layout(t.shape, "u8", 1, 4)
    return make_layout(t.shape, "f32" if t.dtype == "float32" else "i32", t.rank - 1, 1)


def _spanned_axes(t: Tensor, groups: list[Group]) -> set[int]:
    """Those that a reader goes along from end to end, so that it cannot be split there."""
    heads = [group.domain for group in groups if t in group.reads and group.domain.rank == t.rank]
    return {axis for head in heads if isinstance(head.op, ROW_OPS) for axis in row_axes(head.op)}


def _by_rows(t: Tensor, layout: Layout, spanned: set[int]) -> Layout:
    """Puts the rows of a tensor beyond one binding outermost, so that a band of them is one range."""
    if t.rank >= 4:
        row = next((a for a in range(2, t.rank) if t.shape[a] > 1), 1)
    elif t.rank == 3 and not (isinstance(t.op, Convert) and t.op.always):
        row = 1 if layout.axis == 2 else 2
    else:
        row = max(range(1, t.rank), key=lambda a: t.shape[a])
    if row in spanned:
        row = max(set(range(t.rank)) - spanned, key=lambda a: t.shape[a], default=row)
    return make_layout(
        t.shape, layout.element, layout.axis, layout.lanes, tuple(dict.fromkeys((0, row, layout.axis)))
    )


def _choose_axes(
    groups: list[Group], natural: dict[Tensor, int], spots: dict[Tensor, Spot]
) -> dict[Tensor, int]:
    """The packed axis of each stored tensor: its natural one, else the one its last reader asks for."""
    axes: dict[Tensor, int] = {}
    for group in reversed(groups):
        root, head = group.root, group.head
        if head:
            axis, group.axis = natural[root], natural[head]
        elif root in spots:
            axis = group.axis = spots[root].axis
        else:
            axis = group.axis = natural.get(root, axes.get(root, default_axis(root.shape)))
        axes[root] = axis

        pending = [(root, axis), *((x, group.axis) for x in (head.inputs if head else ()))]
        seen = {head, *group.views}
        while pending:
            t, axis = pending.pop()
            if t in seen or axis >= t.rank or t.shape[axis] == 1:
                continue
            seen.add(t)
            if t not in group.members:
                axes.setdefault(t, axis)
            elif (inner := operand_axis(t, axis)) is not None:
                pending += [(x, inner) for x in (t.inputs[:1] if isinstance(t.op, ir.Resample) else t.inputs)]
        for t in group.members:
            # Any row of a table may be looked up, so one beyond a binding can only be split by columns.
            if isinstance(t.op, ir.Gather) and t.inputs[0].is_constant and t.op.axis != t.rank - 1:
                axes[t.inputs[0]] = t.rank - 1
    return axes
