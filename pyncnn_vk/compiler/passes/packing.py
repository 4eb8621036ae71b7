"""Chooses each stored tensor's elempack and element type.

A tensor is packed the way its values arrive. A reader that wants another packing converts in its loads,
or, where that would be slow, behind a Convert node that fusion left standing.
"""

from dataclasses import replace

from ... import ir
from ...ir import Tensor, default_axis
from ...ir.symbolic import hint
from ..layout import Layout, Placement, Storage, elempack_for, make_layout
from ..ops import Convert, PackedWeights
from ..target import Target
from .boundary import host_layout
from .caches import BoundCache, Cache, cache_layout, extended_in_place
from .capacity import with_room
from .fusion import Fusion, Group
from .images import image_for

_ELEMENTS = {"float32": "f32", "int32": "i32", "int8": "i8", "uint8": "u8"}
_LARGE_TABLE = 1 << 14


def _exact_tensors(order: list[Tensor]) -> set[Tensor]:
    """The tensors that never pass through fp16: those that primitives ask for, and precise layers' own."""
    exact: set[Tensor] = set()
    for t in reversed(order):
        if t.origin and t.origin.precise:
            exact.update((t, *t.inputs))
        elif isinstance(t.op, ir.Computed):
            exact.update(t.op.exact(t, t in exact))
    return exact


def pack(
    order: list[Tensor], fusion: Fusion, outputs: list[Tensor], target: Target
) -> tuple[list[Group], dict[Tensor, Placement]]:
    """The groups with their axes, and a place for every tensor that one of them reads or writes."""
    groups, wanted = _choose_axes(fusion)
    spots = fusion.spots
    wide = _exact_tensors(order)
    for group in groups:
        op = group.domain.op
        # A kernel with no binding left cannot report an overflow.
        if (isinstance(op, ir.Anchor) and op.stores_wide) or len(group.reads) > target.read_budget:
            wide.add(group.root)
    wide.update([spot.whole for t, spot in spots.items() if t in wide])

    def element(t: Tensor, elempack: int) -> str:
        if t.dtype != "float32":
            return _ELEMENTS[t.dtype] if elempack > 1 else "i32"
        if elempack > 1 and _is_large_and_half(t):
            return "f16"
        half = (
            target.precision.half_quads
            if elempack > 1
            else target.precision.half_storage and not target.images
        )
        return "f16" if half and t not in wide and not t.is_constant else "f32"

    placements: dict[Tensor, Placement] = {}
    wholes: dict[Tensor, Placement] = {}
    for t, spot in spots.items():
        op = spot.whole.op
        assert isinstance(op, ir.Concat)
        kept_as = op.element if isinstance(op, Cache) else element(spot.whole, spot.elempack)
        own = make_layout(t.shape, kept_as, spot.axis, spot.elempack, (op.axis,))
        if spot.whole not in wholes:
            whole = make_layout(spot.whole.shape, kept_as, spot.axis, spot.elempack, (op.axis,))
            external = isinstance(op, Cache) and (op.kept or extended_in_place(spot.whole) is not None)
            wholes[spot.whole] = Placement(Storage(whole.nbytes, external=external), whole)
        packs = spot.start // (spot.elempack if spot.axis == op.axis else 1)
        placements[t] = Placement(wholes[spot.whole].storage, own, packs * own.strides[op.axis])

    results = set(outputs)
    for t in dict.fromkeys(x for group in groups for x in (*group.reads, group.root)):
        if t in placements:
            continue
        axis, image = wanted.get(t, default_axis(t.shape)), None
        if isinstance(t.op, BoundCache):
            layout = cache_layout(t.shape, t.op.element)
        elif isinstance(t.op, ir.Input) or t in results:
            layout = host_layout(t)
        elif isinstance(t.op, PackedWeights):
            layout = make_layout(t.shape, t.op.element, t.rank - 1, 1 if t.dtype == "int32" else 4)
        else:
            elempack = elempack_for(
                t.shape[axis], min(target.elempack, 4) if t.is_constant else target.elempack
            )
            layout = make_layout(t.shape, element(t, elempack), axis, elempack, (axis,))
            if layout.nbytes > target.capabilities.binding_bytes and not t.is_constant:
                layout = _by_rows(t, layout, _spanned_axes(t, groups))
            if target.images and not t.is_constant:
                image = image_for(layout, target)
        placements[t] = Placement(Storage(layout.nbytes, image, isinstance(t.op, BoundCache)), layout)
    return groups, with_room(placements, target)


def _is_large_and_half(t: Tensor) -> bool:
    """Whether it is a large table that the model's file holds in fp16."""
    if not t.is_constant or hint(t.size) < _LARGE_TABLE:
        return False
    while isinstance(t.op, ir.View):
        (t,) = t.inputs
    return isinstance(t.op, ir.Constant) and t.op.array.dtype == "float16"


def _spanned_axes(t: Tensor, groups: list[Group]) -> set[int]:
    """The axes of `t` that some kernel reads from end to end, and so cannot be split along."""
    domains = [group.domain for group in groups if t in group.reads and group.domain.rank == t.rank]
    grains = [x.op.grains(x) for x in domains if isinstance(x.op, ir.Anchor)]
    return {axis for each in grains for axis, grain in enumerate(each) if grain is None}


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
        t.shape, layout.element, layout.axis, layout.elempack, tuple(dict.fromkeys((0, row, layout.axis)))
    )


def _choose_axes(fusion: Fusion) -> tuple[list[Group], dict[Tensor, int]]:
    """The packed axis of each stored tensor: the one it arrives on, else the one its last reader asks for."""
    axes: dict[Tensor, int] = {}
    groups = []
    for group in reversed(fusion.groups):
        root, anchor = group.root, group.anchor
        if anchor:
            axis, own_axis = fusion.axes[root], fusion.axes[anchor]
        elif root in fusion.spots:
            axis = own_axis = fusion.spots[root].axis
        else:
            axis = own_axis = _first_of(fusion.axes.get(root), axes.get(root), root)
        axes[root] = axis
        groups.append(replace(group, axis=own_axis))

        pending = [(last, fusion.axes[last]) for _, last in group.runs_of_maps[:-1]]
        pending += [(root, axis), *((x, own_axis) for x in (anchor.inputs if anchor else ()))]
        seen = {anchor, *group.views}
        while pending:
            t, axis = pending.pop()
            if t in seen or axis >= t.rank or t.shape[axis] == 1:
                continue
            seen.add(t)
            if t not in group.members:
                axes.setdefault(t, axis)
            elif isinstance(t.op, ir.Pointwise) and (inner := t.op.operand_axis(t, axis)) is not None:
                pending += [(x, inner) for x in t.op.values(t)]
        for t in group.members:
            # Any row of a table may be looked up, so one beyond a binding can only be split by columns.
            if isinstance(t.op, ir.Gather) and t.inputs[0].is_constant and t.op.axis != t.rank - 1:
                axes[t.inputs[0]] = t.rank - 1
    return groups[::-1], axes


def _first_of(arriving: int | None, asked: int | None, t: Tensor) -> int:
    return arriving if arriving is not None else asked if asked is not None else default_axis(t.shape)
