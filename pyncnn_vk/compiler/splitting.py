"""Splits a kernel over dispatches when a tensor exceeds one binding, or its work would near a watchdog."""

import math
from dataclasses import dataclass
from itertools import accumulate

from .. import ir
from ..ir import Shape, Tensor
from .axes import reshape_groups
from .fusion import Group
from .layout import Placement
from .ops import ROW_OPS, Contract, Depthwise, row_axes, windows_of
from .target import Target, TooLargeError

Box = tuple[tuple[int, int], ...]  # the first and the last position along each axis


@dataclass(frozen=True)
class Piece:
    """One dispatch: a box of a group's domain, and the units of each tensor that it touches."""

    group: Group
    box: Box | None  # None: all of it
    spans: dict[Tensor, tuple[int, int]]  # the first unit and the count
    flops: int


def flops(t: Tensor) -> int:
    """The arithmetic of one node, with a multiply-add counted as two."""
    if isinstance(t.op, (Contract, Depthwise, ir.Pool)):
        taps = math.prod(window.kernel for window in windows_of(t.op))
        return 2 * t.size * taps * (t.inputs[0].shape[t.op.axis] if isinstance(t.op, Contract) else 1)
    if isinstance(t.op, ir.Attention):
        q, k, v = t.inputs[:3]
        return 2 * t.size // t.shape[3] * k.shape[2] * (q.shape[3] + v.shape[3])
    if isinstance(t.op, ir.Recurrent):
        return 2 * t.shape[0] * t.shape[1] * t.inputs[1].size
    return t.inputs[0].size if isinstance(t.op, ROW_OPS) else t.size


def split(group: Group, placements: dict[Tensor, Placement], target: Target) -> list[Piece]:
    capabilities, domain = target.capabilities, group.domain
    layouts = {t: placements[t].layout for t in (*group.reads, group.root)}
    room = capabilities.binding_bytes - max(capabilities.offset_alignment, 16)
    work = flops(domain)
    if work <= target.submission_flops and all(layout.nbytes <= room for layout in layouts.values()):
        return [Piece(group, None, {t: (0, layout.units) for t, layout in layouts.items()}, work)]

    def piece(box: Box) -> Piece:
        spans = dict.fromkeys(layouts, (0, 1))
        for t, needed in _boxes(group, box).items():
            if t in layouts:
                first = layouts[t].address([low for low, _ in needed])
                spans[t] = first, layouts[t].address([high for _, high in needed]) - first + 1
        return Piece(group, box, spans, work * math.prod(high - low + 1 for low, high in box) // domain.size)

    def excess(part: Piece) -> int:
        return sum(max(count * layouts[t].unit_bytes - room, 0) for t, (_, count) in part.spans.items())

    whole_axes = row_axes(domain.op) if isinstance(domain.op, ROW_OPS) else ()
    if isinstance(domain.op, ir.Recurrent):
        whole_axes = (1, 2, 3)
    grain = max(4, domain.op.fragments.channels) if isinstance(domain.op, Contract) else 4
    pieces, pending = [], [piece(_whole(domain.shape))]
    while pending:
        part = pending.pop()
        assert part.box is not None
        too_wide = excess(part)
        if not too_wide and part.flops <= target.submission_flops:
            pieces.append(part)
            continue
        axes = sorted(set(range(domain.rank)) - set(whole_axes), key=lambda a: a == group.axis)
        halves = [_halves(part.box, a, grain if a == group.axis else 1) for a in axes]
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


def _whole(shape: Shape) -> Box:
    return tuple((0, extent - 1) for extent in shape)


def _with(box: Box, axis: int, span: tuple[int, int]) -> Box:
    return (*box[:axis], span, *box[axis + 1 :])


def _halves(box: Box, axis: int, grain: int) -> tuple[Box, Box] | None:
    low, high = box[axis]
    middle = low + ((high - low) // grain + 1) // 2 * grain
    return (_with(box, axis, (low, middle - 1)), _with(box, axis, (middle, high))) if middle > low else None


def _clip(box: Box, shape: Shape) -> Box:
    return tuple(
        (min(max(lo, 0), n - 1), min(max(hi, 0), n - 1)) for (lo, hi), n in zip(box, shape, strict=True)
    )


def _boxes(group: Group, box: Box) -> dict[Tensor, Box]:
    """For each tensor of the group, a box that holds all that `box` of the domain touches."""
    boxes = {group.domain: box}
    for view in group.views:
        box = _viewed(view, box)
    boxes[group.root] = box
    for t in reversed(ir.topological([group.root], group.members.__contains__)):
        if t in group.views or t not in boxes:
            continue
        for x, needed in zip(t.inputs, _operand_boxes(t, boxes[t]), strict=True):
            if needed is None or x is group.head:
                continue
            needed = _clip(needed, x.shape)
            known = boxes.get(x, needed)
            boxes[x] = tuple((min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(known, needed, strict=True))
    return boxes


def _viewed(view: Tensor, box: Box) -> Box:
    op = view.op
    if isinstance(op, ir.Transpose):
        return tuple(box[a] for a in op.order)
    if isinstance(op, ir.Slice):
        return _clip(tuple((lo - s, hi - s) for (lo, hi), s in zip(box, op.starts, strict=True)), view.shape)
    return _reshaped(box, view.inputs[0].shape, view.shape)


def _reshaped(box: Box, source: Shape, result: Shape) -> Box:
    spans = list(_whole(result))
    for left, right in reshape_groups(source, result):
        low = high = 0
        for a in left:
            low, high = low * source[a] + box[a][0], high * source[a] + box[a][1]
        stride = math.prod(result[a] for a in right)
        for a in right:
            stride //= result[a]
            spans[a] = low // stride % result[a], high // stride % result[a]
            if spans[a][0] != spans[a][1]:
                break
    return tuple(spans)


def _operand_boxes(t: Tensor, box: Box) -> list[Box | None]:
    """What each operand contributes to `box`. It may stick out of the operand, as with broadcasting."""
    op, x = t.op, t.inputs[0]
    if isinstance(op, ir.Reshape):
        return [_reshaped(box, t.shape, x.shape)]
    if isinstance(op, ir.Transpose):
        return [tuple(box[op.order.index(a)] for a in range(t.rank))]
    if isinstance(op, ir.Slice):
        ends = [
            (s + lo * step, s + hi * step) for (lo, hi), s, step in zip(box, op.starts, op.steps, strict=True)
        ]
        return [tuple((min(pair), max(pair)) for pair in ends)]
    if isinstance(op, ir.Pad):
        shifted = [(lo - pad, hi - pad) for (lo, hi), pad in zip(box, op.before, strict=True)]
        mirrored = [
            (min(lo, 2 * n - 2 - hi), max(hi, -lo)) for (lo, hi), n in zip(shifted, x.shape, strict=True)
        ]
        return [tuple(mirrored if op.mode == "reflect" else shifted)]
    if isinstance(op, ir.Concat):
        low, high = box[op.axis]
        starts = accumulate((part.shape[op.axis] for part in t.inputs), initial=0)
        return [
            _with(box, op.axis, (low - s, high - s)) if s <= high and low < s + part.shape[op.axis] else None
            for part, s in zip(t.inputs, starts, strict=False)
        ]
    if isinstance(op, (ir.Gather, ir.Resample)):
        table = t.inputs[1]
        rows = (
            _clip(box, table.shape) if isinstance(op, ir.Gather) else (box[op.axis], *_whole(table.shape)[1:])
        )
        span = 0, x.shape[op.axis] - 1
        if table.is_constant:
            values = ir.evaluate([table], {})[0][tuple(slice(lo, hi + 1) for lo, hi in rows)]
            positions = values if isinstance(op, ir.Gather) else values[..., 0]
            span = int(positions.min()), int(positions.max())
        return [_with(box, op.axis, span), rows]
    if isinstance(op, (Contract, Depthwise, ir.Pool)):
        return _window_boxes(t, box)
    if isinstance(op, ROW_OPS):
        return [tuple((0, n - 1) if a in row_axes(op) else box[a] for a, n in enumerate(x.shape))]
    if isinstance(op, ir.Recurrent):
        return [(box[0], *_whole(y.shape)[1:]) for y in t.inputs]
    return [box] * len(t.inputs)


def _window_boxes(t: Tensor, box: Box) -> list[Box | None]:
    op = t.op
    reach = tuple(
        (lo * w.stride - w.before, hi * w.stride - w.before + w.span - 1)
        for (lo, hi), w in zip(box, windows_of(op), strict=True)
    )
    if isinstance(op, Contract):
        x, weights = t.inputs
        tiles = box[op.axis][0] // op.fragments.channels, box[op.axis][1] // op.fragments.channels
        return [
            _with(reach, op.axis, (0, x.shape[op.axis] - 1)),
            (*(box[a] for a in op.weight_axes), tiles, *_whole(weights.shape)[-2:]),
        ]
    return [reach, *((*box[:2], *_whole(weights.shape)[2:]) for weights in t.inputs[1:])]
