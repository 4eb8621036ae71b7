"""Lets a kernel store the results of small neighbours too, which then need no dispatch and no wave.

Fusion gives each kernel one result. Two kinds of group without an anchor are left over by that rule:

- One that only maps another kernel's result, where that result is stored as well. An example is a
  shortcut's sum, which the next layer reads in int8. The producer maps each quad as it stores it.
- One that appends a token to a key/value cache. The attention that reads the cache computes the token
  itself, and stores it for the runs to come.

Neither changes a bit of any result.
"""

from collections.abc import Iterator
from dataclasses import replace

from ... import ir
from ...ir import Tensor
from ..layout import Placement
from ..ops import Convert
from ..target import Target
from .caches import TOKEN_AXIS, Cache
from .fusion import Group

SIDE_RESULTS = "side-results"  # the off switch of the first kind; the second belongs to its kernel
_MOST_MAPS = 4  # the most side results that one kernel takes on
_MOST_EVALUATIONS = 96  # the nodes in one kernel; this bounds the time to compile it

Placements = dict[Tensor, Placement]


class AppendsToCaches(ir.Anchor):
    """An attention whose kernel can compute and store the last token of its keys and of its values."""


def with_side_results(
    groups: list[Group], placements: Placements, results: list[Tensor], target: Target
) -> list[Group]:
    """Merges the groups that can be side results into their neighbours."""
    if not target.fuse or target.images:
        return groups
    by_root = {group.root: group for group in groups}
    readers: dict[Tensor, list[Group]] = {}
    for group in groups:
        for x in group.reads:
            readers.setdefault(x, []).append(group)

    for group in groups:
        if isinstance(group.domain.op, AppendsToCaches):
            tokens = tuple(_new_tokens(group, readers))
            guests = [by_root[t] for t in tokens if t in by_root and not by_root[t].anchor]
            if len(guests) != 2:
                continue
            merged = _merged(replace(group, appended=tokens), guests)
        elif not group.anchor and group.root not in results:
            host, guests = by_root.get(_mapped_tensor(group, placements) or group.root), [group]
            if not host or not host.anchor or host.appended or len(host.mapped) == _MOST_MAPS:
                continue
            merged = _merged(replace(host, mapped=(*host.mapped, group.root)), guests)
        else:
            continue
        if _fits_one_dispatch(merged, placements, target) and not (
            merged.mapped and SIDE_RESULTS in target.kernels_off
        ):
            by_root[merged.root] = merged
            for guest in guests:
                del by_root[guest.root]
    return list(by_root.values())


def _new_tokens(attention: Group, readers: dict[Tensor, list[Group]]) -> Iterator[Tensor]:
    """Yields the single new token of the keys and of the values, if the attention is their first reader."""
    query, keys, values, *_ = attention.domain.inputs
    for cache in dict.fromkeys([keys, values]):
        if isinstance(cache.op, Cache) and len(cache.inputs) == 2 and readers[cache][0] is attention:
            token = cache.inputs[1]
            others = [t for t in attention.members if cache in t.inputs and t is not attention.anchor]
            if token.shape[TOKEN_AXIS] == 1 and token.shape[0] == query.shape[0] and not others:
                yield token


def _mapped_tensor(group: Group, placements: Placements) -> Tensor | None:
    """The one blob that the group maps quad by quad, if that is all it does."""
    blobs = [x for x in group.reads if not x.is_constant]
    if len(blobs) != 1 or blobs[0].shape != group.root.shape:
        return None
    if not all(isinstance(t.op, ir.Map) for t in group.members if t not in _conversions(group.root)):
        return None
    layouts = [placements[t].layout for t in (blobs[0], group.root)]
    return blobs[0] if all(x.axis == group.axis and x.elempack > 1 for x in layouts) else None


def _conversions(t: Tensor) -> Iterator[Tensor]:
    while isinstance(t.op, Convert):
        yield t
        (t,) = t.inputs


def _merged(host: Group, guests: list[Group]) -> Group:
    groups = [host, *guests]
    return replace(
        host,
        members={t for group in groups for t in group.members},
        reads={x: None for group in groups for x in group.reads if x is not host.root},
        evaluations=sum(group.evaluations for group in groups),
    )


def _fits_one_dispatch(group: Group, placements: Placements, target: Target) -> bool:
    if len(group.reads) + len(group.writes) - 1 > target.read_budget or group.evaluations > _MOST_EVALUATIONS:
        return False
    if group.flops + group.domain.size > target.submission_flops:
        return False
    return all(placements[t].layout.nbytes <= target.binding_room for t in (*group.reads, *group.writes))
