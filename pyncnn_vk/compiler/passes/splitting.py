"""Splits a kernel into dispatches if a tensor exceeds one binding, or a watchdog might stop its work."""

import math
from dataclasses import dataclass

from ... import ir
from ...ir import Box, Tensor, clip_box, whole_box, with_span
from ...ir.symbolic import hint, is_symbolic
from ..layout import Placement
from ..target import Target, TooLargeError
from .fusion import Group


@dataclass(frozen=True)
class Piece:
    """One dispatch: a box of a group's domain, and the range of each tensor's memory that it touches."""

    group: Group
    box: Box | None  # None means the whole domain
    spans: dict[Tensor, tuple[int, int]]  # for each tensor, the first unit of its layout and how many follow
    flops: int


def split(group: Group, placements: dict[Tensor, Placement], target: Target) -> list[Piece]:
    capabilities, domain = target.capabilities, group.domain
    layouts = {t: placements[t].layout for t in (*group.reads, *group.writes)}
    room = target.binding_room
    work = group.flops
    # Even a copy, with no arithmetic, takes time.
    work = work if hint(work) > hint(domain.size) else domain.size
    whole = {t: (0, layout.units) for t, layout in layouts.items()}
    fits = all(layout.nbytes <= room for layout in layouts.values())
    if work <= target.submission_flops and fits:
        return [Piece(group, None, whole, work)]

    def piece(box: Box) -> Piece:
        flops = work * math.prod(high - low + 1 for low, high in box) // domain.size
        if fits and is_symbolic(*(count for _, count in whole.values())):
            # Bindings are recorded once, so their ranges cannot vary with the shape.
            return Piece(group, box, whole, flops)
        spans = dict.fromkeys(layouts, (0, 1))
        for t, needed in _boxes(group, box).items():
            if t in layouts:
                first = layouts[t].address([low for low, _ in needed])
                spans[t] = int(first), int(layouts[t].address([high for _, high in needed]) - first + 1)
        return Piece(group, box, spans, flops)

    def excess(part: Piece) -> int:
        return sum(max(count * layouts[t].unit_bytes - room, 0) for t, (_, count) in part.spans.items())

    grains = list(domain.op.grains(domain) if isinstance(domain.op, ir.Anchor) else [1] * domain.rank)
    if grain := grains[group.axis]:
        grains[group.axis] = max(grain, 4)
    axes = sorted(range(domain.rank), key=lambda a: a == group.axis)
    pieces, pending = [], [piece(whole_box(domain.shape))]
    while pending:
        part = pending.pop()
        assert part.box is not None
        too_wide = excess(part)
        if not too_wide and part.flops <= target.submission_flops:
            pieces.append(part)
            continue
        halves = [_halves(part.box, a, grain) for a in axes if (grain := grains[a])]
        options = [[piece(box) for box in pair] for pair in halves if pair]
        if not options and too_wide:
            name = domain.origin.name if domain.origin else ""
            raise TooLargeError(
                f"layer {name!r} needs more than the device's {capabilities.binding_bytes} bytes of one "
                "tensor at once; use a smaller input"
            )
        if options:
            pending += min(options, key=lambda pair: sum(map(excess, pair)) + max(map(excess, pair)))
        else:
            pieces.append(part)
    return pieces


def _halves(box: Box, axis: int, grain: int) -> tuple[Box, Box] | None:
    low, high = box[axis]
    middle = low + ((high - low) // grain + 1) // 2 * grain
    return (
        (with_span(box, axis, (low, middle - 1)), with_span(box, axis, (middle, high)))
        if middle > low
        else None
    )


def _boxes(group: Group, box: Box) -> dict[Tensor, Box]:
    """For each tensor of the group, a box that holds all that `box` of the domain touches."""
    boxes = {group.domain: box}
    for first, last in group.runs_of_maps:
        if isinstance(first.op, ir.View) and first in group.views:
            box = first.op.map_of(first).result_box(box)
        boxes[last] = box
    for t in reversed(ir.topological([group.root], group.members.__contains__)):
        if t in group.views or t not in boxes:
            continue
        assert isinstance(t.op, ir.Computed)
        for x, needed in zip(t.inputs, t.op.regions(t, boxes[t]), strict=True):
            if needed is None or x is group.anchor:
                continue
            needed = clip_box(needed, x.shape)
            known = boxes.get(x, needed)
            boxes[x] = tuple((min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(known, needed, strict=True))
    return boxes
