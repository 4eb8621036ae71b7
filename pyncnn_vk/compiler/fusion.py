"""Decides which tensors are stored, and so cuts the graph into dispatches.

One rule: a kernel is at most one head, the elementwise operations behind it, and whatever pointwise
nodes are cheap to compute again inside its loads.
"""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass, field

from .. import ir
from ..ir import Tensor
from .axes import result_axis
from .concat import ConcatPlacer
from .ops import ELEMENTWISE, VIEWS, Contract, Convert, Depthwise, PackedWeights, is_head, windows_of
from .target import Target

_LARGEST_GROUP = 64  # node evaluations in one kernel; bounds the time to compile it
_MOST_REPEATS = 8  # how often a node may be computed again before storing it is cheaper
_MOST_RESAMPLE_REPEATS = 4
_OFTEN = 1000
_CHEAP_LOADS_PER_CORE = 16384  # so many fused operand loads take about as long as one more dispatch


@dataclass(eq=False)
class Group:
    """What one kernel computes."""

    root: Tensor  # the stored result
    head: Tensor | None = None
    views: tuple[Tensor, ...] = ()  # lead from the head to the elementwise operations behind it
    members: set[Tensor] = field(default_factory=set)
    reads: dict[Tensor, None] = field(default_factory=dict)  # an ordered set
    evaluations: int = 0
    axis: int = 0  # the packed axis of `domain`

    @property
    def domain(self) -> Tensor:
        """The tensor whose coordinates the kernel's invocations cover."""
        return self.head or self.root

    def layer_names(self) -> list[str]:
        """The layers that have a part in it, in the model's order."""
        origins = {t.origin for t in self.members if t.origin}
        return [origin.name for origin in sorted(origins, key=lambda origin: origin.index)] or [""]


# Where a tensor is evaluated: in which kernel, behind which renumbering nodes, and how often per element.
Uses = dict[tuple[Group, tuple[Tensor, ...]], int]


def is_scalar(t: Tensor) -> bool:
    """Such a constant is a parameter of the kernel, and needs no binding."""
    return t.is_constant and t.size == 1


def fuse(
    order: list[Tensor],
    outputs: list[Tensor],
    natural: dict[Tensor, int],
    placer: ConcatPlacer,
    target: Target,
) -> list[Group]:
    """The groups, producers first."""
    return _Fuser(order, outputs, natural, placer, target).run()


class _Fuser:
    def __init__(
        self,
        order: list[Tensor],
        outputs: list[Tensor],
        natural: dict[Tensor, int],
        placer: ConcatPlacer,
        target: Target,
    ) -> None:
        self.order, self.natural, self.placer, self.target = order, natural, placer, target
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
            depth[t] = is_head(t) + max([depth.get(x, 0) for x in t.inputs], default=0)
        # Where two heads meet in a sum, the later one takes it and the earlier runs alongside other work.
        for head in sorted(filter(is_head, self.order), key=lambda t: -depth[t]):
            self._claim_epilogue(head)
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

    def _claim_epilogue(self, head: Tensor) -> None:
        """Gives the head the longest run of elementwise nodes behind it that has a single exit."""
        views = self._views_behind(head)
        entry = views[-1] if views else head
        run, best = [entry], 0
        inside = {entry}
        reads = {x for x in head.inputs if not is_scalar(x)}
        waiting = [(self.position[c], c) for c in self.consumers[entry]]
        heapq.heapify(waiting)
        while waiting and len(run) < _LARGEST_GROUP // 2:
            _, t = heapq.heappop(waiting)
            if t in inside:
                continue
            reads.update(x for x in t.inputs if x not in inside and not is_scalar(x))
            fits = isinstance(t.op, ELEMENTWISE) and t.shape == entry.shape and t not in self.claimed
            if not (fits and self._may_join(t, head) and len(reads) <= self.target.read_budget):
                break
            run.append(t)
            inside.add(t)
            if all(c in inside for _, c in waiting):
                best = len(run) - 1
            if t in self.stored:
                break
            for consumer in self.consumers[t]:
                heapq.heappush(waiting, (self.position[consumer], consumer))
        members = [head, *views, *run[1 : best + 1]] if best else [head]
        group = Group(members[-1], head, tuple(views) if best else (), set(members), evaluations=len(members))
        self.claimed.update(dict.fromkeys(members, group))
        self.natural[group.root] = self.natural[group.views[-1] if group.views else head]

    def _views_behind(self, head: Tensor) -> list[Tensor]:
        """The views that the head's store can apply: each element has one place at most, in a whole quad."""
        views: list[Tensor] = []
        t, axis = head, self.natural[head]
        while len(self.consumers[t]) == 1:
            (t,) = self.consumers[t]
            if not isinstance(t.op, VIEWS) or not self._may_join(t, head) or len(views) == 4:
                break
            moved = result_axis(t, axis)
            if moved is None or (isinstance(t.op, ir.Slice) and set(t.op.steps) != {1}):
                break
            views.append(t)
            axis = moved
        return views

    def _may_join(self, t: Tensor, other: Tensor) -> bool:
        return self.target.fuse or t.origin is other.origin

    def _use_operands_of_claimed(self, group: Group) -> None:
        head = group.domain
        for x in head.inputs:
            self._use(x, group, (head,), self._repeats(head))
        for t in sorted(group.members - {head}, key=self.position.__getitem__):
            for x in t.inputs:
                if x not in group.members:
                    self._use(x, group, (), 1)

    def _repeats(self, head: Tensor) -> int:
        """Roughly how dear it is to compute the head's operands inside its loads."""
        op = head.op
        if isinstance(op, (Contract, Depthwise, ir.Pool)):
            if any(window.span > window.stride for window in windows_of(op)):
                return _OFTEN
            if isinstance(op, Contract):
                loads = head.inputs[0].size * math.ceil(op.channels / 16)
                return 2 if loads <= _CHEAP_LOADS_PER_CORE * self.target.capabilities.cores else _OFTEN
            return 1
        if isinstance(op, ir.Reduce):
            return 1
        return _OFTEN if isinstance(op, ir.Recurrent) else 3

    def _use(self, x: Tensor, group: Group, path: tuple[Tensor, ...], repeats: int) -> None:
        if not is_scalar(x):
            group.reads[x] = None
            self.uses[x][group, path] = repeats

    def _can_write_in_place(self, t: Tensor, axis: int) -> bool:
        if t.is_constant or isinstance(t.op, (*VIEWS, ir.Input)):
            return False
        return self.natural.get(t, axis) == axis

    def _should_inline(self, t: Tensor) -> bool:
        op, uses = t.op, self.uses[t]
        if t in self.stored or t in self.placer.spots or isinstance(op, PackedWeights):
            return False
        if isinstance(op, Convert) and op.always:
            return False
        groups = {group for group, _ in uses}
        operands = {x for x in t.inputs if not is_scalar(x)}
        for group in groups:
            reads = len(group.reads) - 1 + sum(x not in group.reads for x in operands)
            if not self._may_join(t, group.root) or reads > self.target.read_budget:
                return False
            if group.evaluations + len(uses) > _LARGEST_GROUP:
                return False
        if isinstance(op, VIEWS) or (isinstance(op, Convert) and self.natural.get(t.inputs[0]) == op.axis):
            return True
        if t.inputs[0].dtype == "uint8" and sum(uses.values()) < _OFTEN:
            return True  # a picture's bytes are the cheapest form to read again
        limit = _MOST_RESAMPLE_REPEATS if isinstance(op, ir.Resample) else _MOST_REPEATS
        return sum(uses.values()) <= limit and len(groups) <= (2 if isinstance(op, ir.Concat) else 1)

    def _start(self, root: Tensor) -> Group:
        group = Group(root, reads={root: None})
        self._inline(root, {(group, ()): 1})
        return group

    def _inline(self, t: Tensor, uses: Uses) -> None:
        op = t.op
        for (group, path), repeats in uses.items():
            group.members.add(t)
            group.reads.pop(t, None)
            group.evaluations += 1
            if isinstance(op, ir.Resample):
                repeats *= t.inputs[1].shape[1]
            for x in t.inputs:
                self._use(x, group, path if isinstance(op, ELEMENTWISE) else (*path, t), repeats)
        if isinstance(op, ir.Concat) and len(uses) > 1:
            # Else a chain of shuffled concatenations would pile up in the last one's readers.
            self.stored.update(t.inputs)
