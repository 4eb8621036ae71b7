"""Decides which tensors are stored, and so cuts the graph into dispatches.

One rule: a kernel is at most one anchor, the elementwise operations behind it, and whatever pointwise
nodes are cheap to compute again inside its loads.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field

from ... import ir
from ...ir import Tensor
from ...ir.symbolic import is_symbolic
from ..ops import Convert, PackedWeights
from ..target import Target
from .caches import FEATURE_AXIS, BoundCache, Cache
from .concat import ConcatPlacer, Spot

_LARGEST_GROUP = 64  # node evaluations in one kernel; bounds the time to compile it
_MOST_VIEWS = 8  # the most views in one epilogue
_MOST_REPEATS = 8  # how often a node may be computed again before storing it is cheaper
_MOST_REPEATS_OF_SUMS = 4  # the same limit for a node whose elements each take several loads


@dataclass(eq=False)
class Group:
    """What one kernel computes."""

    root: Tensor  # the stored result
    anchor: Tensor | None = None
    views: tuple[Tensor, ...] = ()  # those on the way from the anchor to the root, which the store applies
    members: set[Tensor] = field(default_factory=set)
    reads: dict[Tensor, None] = field(default_factory=dict)  # an ordered set
    evaluations: int = 0
    axis: int = 0  # the packed axis of `domain`, once the group is packed
    # What the kernel stores beside its root; see side_results.py.
    mapped: tuple[Tensor, ...] = ()  # elementwise functions of the root
    appended: tuple[Tensor, ...] = ()  # an attention's last key and last value

    @property
    def domain(self) -> Tensor:
        """The tensor whose coordinates the kernel's invocations cover."""
        return self.anchor or self.root

    @property
    def runs_of_maps(self) -> list[tuple[Tensor, Tensor]]:
        """The first and the last tensor of each stretch of the epilogue. The views lie between them."""
        lasts = [*(view.inputs[0] for view in self.views), self.root]
        return list(zip((self.domain, *self.views), lasts, strict=True))

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return (*self.appended, *self.mapped, self.root)

    @property
    def flops(self) -> int:
        return self.domain.op.flops(self.domain)

    def layer_names(self) -> list[str]:
        """The layers that have a part in it, in the model's order."""
        origins = {t.origin for t in self.members if t.origin}
        return [origin.name for origin in sorted(origins, key=lambda origin: origin.index)] or [""]


# Where a tensor is evaluated: in which kernel, behind which renumbering nodes, and how often per element.
Uses = dict[tuple[Group, tuple[Tensor, ...]], int]


def is_scalar(t: Tensor) -> bool:
    """Whether it is a single constant, which becomes a parameter of the kernel and needs no binding."""
    return t.is_constant and t.size == 1


@dataclass(frozen=True)
class Fusion:
    groups: list[Group]  # producers first
    axes: dict[Tensor, int]  # see `packed_axes`
    spots: dict[Tensor, Spot]  # the concatenations that are written in place, and their parts
    parts: dict[Tensor, list[Tensor]]  # what the readers of such a concatenation wait for


def fuse(order: list[Tensor], outputs: list[Tensor], target: Target) -> Fusion:
    fuser = _Fuser(order, outputs, target)
    return Fusion(fuser.run(), fuser.axes, fuser.placer.spots, fuser.placer.parts)


def packed_axes(order: list[Tensor]) -> dict[Tensor, int]:
    """For each tensor whose values arrive in whole quads, the axis that those lie along."""
    axes: dict[Tensor, int] = {}
    for t in order:
        if isinstance(t.op, BoundCache | Cache):
            axes[t] = FEATURE_AXIS
        if isinstance(t.op, ir.Input | Cache):
            continue
        if not isinstance(t.op, ir.Computed):
            raise TypeError(f"no kernel was chosen for {type(t.op).__name__}")
        if (axis := t.op.packed_axis(t, axes)) is not None:
            axes[t] = axis
    return axes


class _Fuser:
    def __init__(self, order: list[Tensor], outputs: list[Tensor], target: Target) -> None:
        self.order, self.target, self.axes = order, target, packed_axes(order)
        self.placer = ConcatPlacer(self.axes, target)
        self.position = {t: i for i, t in enumerate(order)}
        self.consumers: dict[Tensor, set[Tensor]] = defaultdict(set)
        for t in order:
            for x in t.inputs:
                self.consumers[x].add(t)
        self.stored = set(outputs)
        self.claimed: dict[Tensor, Group] = {}
        self.uses: dict[Tensor, Uses] = defaultdict(dict)

    def run(self) -> list[Group]:
        depth: dict[Tensor, int] = {}
        for t in self.order:
            depth[t] = isinstance(t.op, ir.Anchor) + max([depth.get(x, 0) for x in t.inputs], default=0)
        # Where two anchors meet in a sum, the later one takes it and the earlier runs alongside other work.
        anchors = [t for t in self.order if isinstance(t.op, ir.Anchor)]
        for anchor in sorted(anchors, key=lambda t: -depth[t]):
            self._claim_epilogue(anchor)
        groups: list[Group] = []
        for t in reversed(self.order):
            if group := self.claimed.get(t):
                if t is group.root:
                    groups.append(group)
                    self._use_operands_of_claimed(group)
            elif isinstance(t.op, ir.Input):
                continue
            elif (copies := self.placer.place(t, self._can_write_in_place)) is not None:
                groups += [self._start(copy) for copy in copies]
            elif self._should_inline(t):
                self._inline(t, self.uses[t])
            else:
                groups.append(self._start(t))
        return groups[::-1]

    def _claim_epilogue(self, anchor: Tensor) -> None:
        """Gives the anchor the views behind it, and the run of elementwise nodes behind those.

        More views and runs follow where they spread channels over pixels or lead to bytes. Those are the end
        of an upscaler, where one more dispatch would pass over the whole of a large picture.
        """
        members, views, has_spread = [anchor], list[Tensor](), False
        while members[-1] not in self.stored and len(members) < _LARGEST_GROUP // 2:
            last = members[-1]
            more_views = self._views_behind(last, anchor)[: _MOST_VIEWS - len(views)]
            maps = self._maps_behind([*members, *more_views])
            spreads = bool(more_views) and self._spreads(last, more_views[-1], self.axes[anchor])
            makes_bytes = bool(maps) and maps[-1].dtype == "uint8"
            if not (spreads or (maps and (last is anchor or has_spread or makes_bytes))):
                break
            axis = self.axes[last]
            for t in (*more_views, *maps):
                turned = t.op.result_axis(t, axis) if isinstance(t.op, ir.View) else axis
                assert turned is not None
                self.axes[t] = axis = turned
            members += [*more_views, *maps]
            views += more_views
            has_spread = has_spread or spreads
        group = Group(members[-1], anchor, tuple(views), set(members), evaluations=len(members))
        self.claimed.update(dict.fromkeys(members, group))

    @staticmethod
    def _spreads(t: Tensor, view: Tensor, axis: int) -> bool:
        """Whether `view` has fewer channels than the picture `t` and more pixels, as after a shuffle."""
        if not (t.rank == view.rank >= 4 and axis == 1) or is_symbolic(t.shape[1], view.shape[1]):
            return False
        pixels = zip(view.shape[2:], t.shape[2:], strict=True)
        return view.shape[1] < t.shape[1] and all(new > old for new, old in pixels)

    def _maps_behind(self, members: list[Tensor]) -> list[Tensor]:
        """The longest run of elementwise nodes with a single exit behind the last of a group's members."""
        anchor, entry = members[0], members[-1]
        run, length = list[Tensor](), 0
        inside = set(members)
        reads = {x for t in members for x in t.inputs if x not in inside and not is_scalar(x)}
        waiting = [(self.position[c], c) for c in self.consumers[entry]]
        heapq.heapify(waiting)
        while waiting and len(members) + len(run) < _LARGEST_GROUP // 2:
            _, t = heapq.heappop(waiting)
            if t in inside:
                continue
            reads.update(x for x in t.inputs if x not in inside and not is_scalar(x))
            fits = isinstance(t.op, ir.Map) and t.shape == entry.shape and t not in self.claimed
            if not (fits and self._may_join(t, anchor) and len(reads) <= self.target.read_budget):
                break
            run.append(t)
            inside.add(t)
            if all(c in inside for _, c in waiting):
                length = len(run)
            if t in self.stored:
                break
            for consumer in self.consumers[t]:
                heapq.heappush(waiting, (self.position[consumer], consumer))
        return run[:length]

    def _views_behind(self, t: Tensor, anchor: Tensor) -> list[Tensor]:
        """The views behind `t` that a store can apply: an element has one place at most, in a whole quad."""
        views: list[Tensor] = []
        axis = self.axes[t]
        while len(self.consumers[t]) == 1 and len(views) < _MOST_VIEWS:
            (t,) = self.consumers[t]
            if not isinstance(t.op, ir.View) or not self._may_join(t, anchor):
                break
            moved = t.op.result_axis(t, axis)
            if moved is None or not t.op.map_of(t).is_invertible:
                break
            views.append(t)
            axis = moved
        return views

    def _may_join(self, t: Tensor, other: Tensor) -> bool:
        return self.target.fuse or t.origin is other.origin

    def _use_operands_of_claimed(self, group: Group) -> None:
        anchor = group.domain
        assert isinstance(anchor.op, ir.Anchor)
        rereads = anchor.op.rereads(anchor, self.target.capabilities.cores)
        for x in anchor.inputs:
            self._use(x, group, (anchor,), rereads)
        for t in sorted(group.members - {anchor}, key=self.position.__getitem__):
            for x in t.inputs:
                if x not in group.members:
                    self._use(x, group, (), 1)

    def _use(self, x: Tensor, group: Group, path: tuple[Tensor, ...], repeats: int) -> None:
        if not is_scalar(x):
            group.reads[x] = None
            self.uses[x][group, path] = repeats

    def _can_write_in_place(self, t: Tensor, axis: int) -> bool:
        if t.is_constant or isinstance(t.op, (ir.View, ir.Input)):
            return False
        return self.axes.get(t, axis) == axis

    def _should_inline(self, t: Tensor) -> bool:
        op, uses = t.op, self.uses[t]
        assert isinstance(op, ir.Pointwise)
        if t in self.stored or t in self.placer.spots or isinstance(op, PackedWeights):
            return False
        if isinstance(op, Convert) and op.always:
            return False
        if t.dtype == "int8" and self._maps_a_stored_result(t):
            return False  # it becomes a side result, so its readers load bytes and not floats
        groups = {group for group, _ in uses}
        operands = {x for x in t.inputs if not is_scalar(x)}
        for group in groups:
            reads = len(group.reads) - 1 + sum(x not in group.reads for x in operands)
            if not self._may_join(t, group.root) or reads > self.target.read_budget:
                return False
            if group.evaluations + len(uses) > _LARGEST_GROUP:
                return False
        if isinstance(op, ir.View) or (isinstance(op, Convert) and self.axes.get(t.inputs[0]) == op.axis):
            return True
        if t.inputs[0].dtype == "uint8" and sum(uses.values()) < ir.OFTEN:
            return True  # a picture's bytes are the cheapest form to read again
        limit = _MOST_REPEATS_OF_SUMS if op.loads(t) > 1 else _MOST_REPEATS
        return sum(uses.values()) <= limit and len(groups) <= (2 if isinstance(op, ir.Concat) else 1)

    def _maps_a_stored_result(self, t: Tensor) -> bool:
        while isinstance(t.op, ir.Map) and t not in self.claimed:
            t = t.inputs[0]
        return self.target.fuse and t in self.claimed and t.dtype == "float32"

    def _start(self, root: Tensor) -> Group:
        group = Group(root, reads={root: None})
        self._inline(root, {(group, ()): 1})
        return group

    def _inline(self, t: Tensor, uses: Uses) -> None:
        op = t.op
        assert isinstance(op, ir.Pointwise)
        for (group, path), repeats in uses.items():
            group.members.add(t)
            group.reads.pop(t, None)
            group.evaluations += 1
            for x in t.inputs:
                self._use(x, group, path if isinstance(op, ir.Map) else (*path, t), repeats * op.loads(t))
        if isinstance(op, ir.Concat) and len(uses) > 1:
            # Unless the parts are stored, the last of a series of shuffled concatenations computes them all.
            self.stored.update(t.inputs)
