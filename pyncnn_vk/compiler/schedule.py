"""Orders groups into waves. The groups of a wave are independent, so one barrier serves them all."""

from ..ir import Tensor
from .fusion import Group


def schedule(groups: list[Group], parts: dict[Tensor, list[Tensor]]) -> list[list[Group]]:
    """As few waves as the data allows. `parts` lists what each placed concatenation consists of."""
    writer = {group.root: group for group in groups}
    sources: dict[Tensor, list[Group]] = {}
    for whole in reversed(parts):  # they were placed consumers first
        sources[whole] = [g for part in parts[whole] for g in sources.get(part) or [writer[part]]]
    needs = {
        group: [g for x in group.reads for g in ([writer[x]] if x in writer else sources.get(x, ()))]
        for group in groups
    }
    earliest: dict[Group, int] = {}
    for group in groups:
        earliest[group] = max([earliest[g] + 1 for g in needs[group]], default=0)
    waves: list[list[Group]] = [[] for _ in range(max(earliest.values(), default=-1) + 1)]

    # Work that only reads inputs waits until it is needed, or all its results would be alive from the start.
    deadline: dict[Group, int] = {}
    for group in reversed(groups):
        wave = earliest[group] if needs[group] else deadline.get(group, 0)
        waves[wave].append(group)
        for needed in needs[group]:
            deadline[needed] = min(deadline.get(needed, wave), wave - 1)
    return [wave[::-1] for wave in waves]
