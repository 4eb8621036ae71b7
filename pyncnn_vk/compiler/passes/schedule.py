"""Orders groups into waves. The groups of a wave are independent, so one barrier serves them all."""

from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter

from ...ir import Tensor
from .fusion import Group


def schedule(groups: list[Group], parts: dict[Tensor, list[Tensor]]) -> list[list[Group]]:
    """Makes as few waves as the data allows. `parts` lists what each placed concatenation consists of."""
    writers = {t: group for group in groups for t in group.writes}

    def writers_of(tensors: Iterable[Tensor]) -> Iterator[Group]:
        """The groups that write a tensor. For a placed concatenation, those are the writers of its parts."""
        pending = list(tensors)
        while pending:
            t = pending.pop()
            pending += parts.get(t, ())
            if t in writers:
                yield writers[t]

    # An attention may write the last token of a cache that it reads.
    needs = {group: [x for x in writers_of(group.reads) if x is not group] for group in groups}
    wave_of: dict[Group, int] = {}
    for group in TopologicalSorter(needs).static_order():
        wave_of[group] = max([wave_of[x] + 1 for x in needs[group]], default=0)

    # Work that only reads inputs waits until it is needed, or all its results would be alive from the start.
    deadlines: dict[Group, int] = {}
    for group, wave in wave_of.items():
        for x in needs[group]:
            if not needs[x]:
                deadlines[x] = min(deadlines.get(x, wave - 1), wave - 1)
    waves: list[list[Group]] = [[] for _ in range(max(wave_of.values(), default=-1) + 1)]
    for group in groups:
        waves[deadlines.get(group, wave_of[group])].append(group)
    return waves
