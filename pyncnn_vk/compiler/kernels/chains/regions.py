"""Which part of each tensor a workgroup of a chain needs, whatever the size of its tile."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from .... import ir
from ....ir import Tensor, Window
from ....ir.symbolic import is_symbolic
from ...ops import Repacking
from ...passes.fusion import Group
from ..channel_sums import NeighbourSum
from ..gemm.op import Contract


class TileInterval(NamedTuple):
    """The positions along one axis of a tensor that a workgroup needs, as a function of its tile.

    If the tile runs from a to b along the last stage's `axis`, they run from a * scale + low to
    b * scale + high.
    """

    axis: int
    scale: int = 1
    low: int = 0
    high: int = 0


Region = tuple[TileInterval | None, ...]  # for each axis of a tensor; None is all of it


class Regions(NamedTuple):
    """The regions that one stage computes and reads."""

    root: Region
    domain: Region
    operand: Region  # of the anchor's first operand


def regions_of(stages: Sequence[Group], exports: Collection[Tensor]) -> list[Regions] | None:
    """Each stage's regions, or None if the workgroups together would leave a gap in one of `exports`."""
    last = stages[-1]
    needed: dict[Tensor, Region] = {}
    found = []
    for stage in reversed(stages):
        if stage is last:
            domain = tuple(TileInterval(a) if n > 1 else None for a, n in enumerate(stage.domain.shape))
            root = (None,) * stage.root.rank if stage.views else domain
        else:
            root = _in_whole_packs(needed[stage.root], stage, last.axis)
            if stage.root in exports:
                if not _reaches_the_ends(root, stage.root, last.domain):
                    return None
                root = tuple(s and s._replace(low=min(s.low, 0), high=max(s.high, s.scale - 1)) for s in root)
            domain = root
            for view in reversed(stage.views):
                domain = _operand_region(view, domain, view.inputs[0])
        needed[stage.root] = root
        inner = {stage.root: root, stage.domain: domain}
        for t in reversed(ir.topological([stage.root], stage.members.__contains__)):
            for x in t.inputs:
                if not x.is_constant and x is not stage.anchor and t not in stage.views:
                    known = inner if x in stage.members else needed
                    region = _operand_region(t, inner[t], x)
                    known[x] = _union(known[x], region) if x in known else region
        operand = _operand_region(stage.anchor, domain, stage.anchor.inputs[0]) if stage.anchor else domain
        found.append(Regions(root, domain, operand))
    return found[::-1]


def _in_whole_packs(region: Region, stage: Group, channels: int) -> Region:
    """Only the last stage's channels are cut at the edges of packs."""
    axis = stage.axis
    for view in stage.views:
        assert isinstance(view.op, ir.View)
        axis = view.op.result_axis(view, axis) or 0
    return tuple(
        None if a == axis and interval != TileInterval(channels) else interval
        for a, interval in enumerate(region)
    )


def _reaches_the_ends(region: Region, t: Tensor, tiled: Tensor) -> bool:
    return all(not s or tiled.shape[s.axis] * s.scale >= n for s, n in zip(region, t.shape, strict=True))


def _union(first: Region, second: Region) -> Region:
    return tuple(
        TileInterval(a.axis, a.scale, min(a.low, b.low), max(a.high, b.high))
        if a and b and a[:2] == b[:2]
        else None
        for a, b in zip(first, second, strict=True)
    )


def _operand_region(t: Tensor, region: Region, x: Tensor) -> Region:
    op, intervals = t.op, list[TileInterval | None]([None] * x.rank)
    if isinstance(op, ir.Windowed):
        intervals = list(map(_footprint, region, op.axis_windows))
        if isinstance(op, Contract):
            intervals[op.axis] = None
    elif isinstance(op, ir.View):
        for run in op.map_of(t).runs:
            if len(run.source) == len(run.result) == 1 and run.step > 0:
                intervals[run.source[0]] = _footprint(
                    region[run.result[0]], Window(1, run.step, 1, -run.start)
                )
    elif isinstance(op, ir.AlongRows):
        intervals = [None if a in op.row_axes else interval for a, interval in enumerate(region)]
    elif isinstance(op, ir.Map | Repacking):
        intervals = list(region)
    elif isinstance(op, ir.Concat | ir.Gather | ir.Resample | NeighbourSum) and x in op.values(t):
        intervals = [None if a == op.axis else interval for a, interval in enumerate(region)]
    return tuple(
        interval if extent > 1 else None for interval, extent in zip(intervals, x.shape, strict=True)
    )


def _footprint(interval: TileInterval | None, w: Window) -> TileInterval | None:
    # A window that lay wholly in the padding would be moved to an edge that the region does not hold.
    if interval is None or is_symbolic(w.before, w.span, w.stride) or w.before >= w.span or w.after >= w.span:
        return None
    low, high = interval.low * w.stride - w.before, interval.high * w.stride - w.before + w.span - 1
    return TileInterval(interval.axis, interval.scale * w.stride, low, high)
