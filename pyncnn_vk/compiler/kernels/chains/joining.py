"""Chooses the runs of waves that become one wave of chains."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from .... import ir
from ....ir import Tensor
from ....ir.symbolic import is_symbolic
from ...fragments import PLAIN_FLOAT
from ...layout import Placement
from ...passes.fusion import Group
from ...passes.program import Waves
from ...target import Target
from .costs import Estimate, best_tiling, costs_for, unchained, wave_time
from .regions import regions_of
from .stages import Chain, Stage, can_be_kept, work_of

CHAINS = "chains"  # the name of its off switch
_MOST_WAVES = 5
_MOST_STAGES = 6
# The most primitives in a stage. Fusion ends a group to keep its shader short, which a chain must not undo.
_MOST_MEMBERS = 32
_LONGEST_KERNEL = 12  # a kernel that takes longer than so many dispatches has little to gain from a chain
_MARGIN = 0.1  # the predictions are rough, so a chain must gain this share of a dispatch's time


class _Wave(NamedTuple):
    groups: list[Group]
    time: float


def join_waves(
    waves: Waves, placements: dict[Tensor, Placement], parts: dict[Tensor, list[Tensor]], target: Target
) -> Waves:
    """Finds the fastest cut into chains by dynamic programming. `parts` is as for `schedule`."""
    if not (target.fuse and target.chains) or target.images:
        return waves
    if target.capabilities.software and target.preferred != CHAINS:  # a CPU takes minutes to compile them
        return waves
    if any(is_symbolic(p.layout.units) for p in placements.values()):  # a tiling suits few shapes
        return waves
    joiner = Joiner(waves, placements, parts, target)
    best: list[tuple[float, int, list[Group]]] = [(0, 0, [])]  # up to each wave: the time and the last step
    for end in range(1, len(waves) + 1):
        options = [(best[-1][0] + joiner.time_apart(end - 1), end - 1, waves[end - 1])]
        for start in range(end - 2, max(end - _MOST_WAVES, 0) - 1, -1):
            if (wave := joiner.joined(start, end)) is None:
                break
            options.append((best[start][0] + wave.time, start, wave.groups))
        best.append(min(options, key=lambda option: option[0]))
    joined, end = [], len(waves)
    while end:
        _, end, groups = best[end]
        joined.append(groups)
    return waves if len(joined) == len(waves) or not target.may_use(CHAINS) else joined[::-1]


class Joiner:
    def __init__(
        self,
        waves: Waves,
        placements: dict[Tensor, Placement],
        parts: dict[Tensor, list[Tensor]],
        target: Target,
    ) -> None:
        self.waves, self.placements, self.parts, self.target = waves, placements, parts, target
        self.fragments = target.matrix or PLAIN_FLOAT
        self.costs = costs_for(self.fragments)
        self.last_read: dict[Tensor, int] = defaultdict(int)
        for number, wave in enumerate(waves):
            self.last_read.update((x, number) for group in wave for x in group.reads)
        self.last_read.update((part, len(waves)) for each in parts.values() for part in each)
        self.works, self.apart = {}, {}
        for group in (group for wave in waves for group in wave):
            work = work_of(group, placements, target) if self._is_one_dispatch([group]) else None
            own = unchained(work, self.fragments, target.capabilities) if work else Estimate(0, 0)
            self.apart[group] = own
            if (
                work
                and own.busy < _LONGEST_KERNEL * self.costs.dispatch
                and len(group.members) <= _MOST_MEMBERS
            ):
                self.works[group] = work

    def time_apart(self, number: int) -> float:
        return wave_time([self.apart[group] for group in self.waves[number]], self.costs)

    def joined(self, start: int, end: int) -> _Wave | None:
        """Each group that no other in these waves reads becomes a chain, with all that it needs of them."""
        groups = [group for wave in self.waves[start:end] for group in wave]
        made = {group.root: group for group in groups}
        reads = {x for group in groups for x in group.reads}
        written = {t for group in groups for t in group.writes}
        if any(self._has_part_among(x, written) or (x in written and x not in made) for x in reads):
            return None
        exports = {t for t in made if t in reads and self.last_read[t] >= end}
        wave, estimates = list[Group](), []
        for last in (group for group in groups if group.root not in reads):
            needed = {last.root}
            for group in reversed(groups):
                needed.update(group.reads if group.root in needed else ())
            stages = [group for group in groups if group.root in needed]
            found = self.chain(stages, exports) if len(stages) > 1 else (last, self.apart[last])
            if found is None:
                return None
            wave.append(found[0])
            estimates.append(found[1])
            exports.difference_update(found[0].writes)
        return _Wave(wave, wave_time(estimates, self.costs) + _MARGIN * self.costs.dispatch)

    def chain(self, groups: Sequence[Group], wanted: set[Tensor]) -> tuple[Group, Estimate] | None:
        exports = tuple(group.root for group in groups if group.root in wanted)
        stages = self.stages(groups, exports)
        found = stages and best_tiling(stages, self.fragments, self.target.capabilities)
        if not found:
            return None
        last, members = groups[-1], {t for group in groups for t in group.members}
        reads = dict.fromkeys(_outer_reads(groups))
        evaluations = sum(group.evaluations for group in groups)
        fields = last.root, last.anchor, last.views, members, reads, evaluations, last.axis
        return Chain(*fields, last.mapped, stages=tuple(groups), exports=exports, tiling=found[0]), found[1]

    def stages(self, groups: Sequence[Group], exports: Sequence[Tensor]) -> tuple[Stage, ...] | None:
        if len(groups) > _MOST_STAGES or not all(group in self.works for group in groups):
            return None
        if not all(can_be_kept(group, self.placements[group.root]) for group in groups[:-1]):
            return None
        if len(_outer_reads(groups)) + len(exports) + len(groups[-1].mapped) > self.target.read_budget:
            return None
        regions = regions_of(groups, exports) if self._is_one_dispatch(groups) else None
        if regions is None:
            return None
        kept = {group.root for group in groups}
        return tuple(
            Stage(
                self.works[group],
                own.domain,
                own.operand,
                any(x in kept and x.size >= group.domain.inputs[0].size for x in group.reads),
                group is groups[-1] or group.root in exports,
            )
            for group, own in zip(groups, regions, strict=True)
        )

    def _is_one_dispatch(self, groups: Sequence[Group]) -> bool:
        tensors = [t for group in groups for t in (*group.reads, group.root)]
        work = sum(group.flops + group.domain.size for group in groups)
        return work <= self.target.submission_flops and all(
            self.placements[t].layout.nbytes <= self.target.binding_room for t in tensors
        )

    def _has_part_among(self, t: Tensor, made: set[Tensor]) -> bool:
        """Whether `t` is a concatenation with a part among the written tensors."""
        return isinstance(t.op, ir.Concat) and any(
            part in made or self._has_part_among(part, made) for part in self.parts.get(t, ())
        )


def _outer_reads(groups: Sequence[Group]) -> list[Tensor]:
    kept = {group.root for group in groups}
    return list(dict.fromkeys(x for group in groups for x in group.reads if x not in kept))
