"""Orders groups into waves. The groups of a wave are independent, so one barrier serves them all."""

from graphlib import TopologicalSorter

from ...ir import Tensor
from .fusion import Group


def schedule(groups: list[Group], parts: dict[Tensor, list[Tensor]]) -> list[list[Group]]:
    """As few waves as the data allows. `parts` lists what each placed concatenation consists of."""
    written = {group.root for group in groups}
    needs = {group.root: [x for x in group.reads if x in written or x in parts] for group in groups} | parts
    order = list(TopologicalSorter(needs).static_order())
    # A placed concatenation takes no wave of its own: it is complete with the last of its parts.
    earliest: dict[Tensor, int] = {}
    for t in order:
        earliest[t] = max([earliest[x] + (t in written) for x in needs[t]], default=0)

    # Work that only reads inputs waits until it is needed, or all its results would be alive from the start.
    deadline: dict[Tensor, int] = {}
    for t in reversed(order):
        if t in written and needs[t]:
            deadline[t] = earliest[t]
        if t in deadline:
            latest = deadline[t] - (t in written)
            for x in needs[t]:
                deadline[x] = min(deadline.get(x, latest), latest)
    waves: list[list[Group]] = [[] for _ in range(max(earliest.values(), default=-1) + 1)]
    for group in groups:
        waves[deadline.get(group.root, 0)].append(group)
    return waves
