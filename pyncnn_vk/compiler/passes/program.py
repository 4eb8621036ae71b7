"""Gives each stored tensor its place in memory, and cuts the groups into dispatches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ... import ir
from ...ir import Tensor
from ...plan.compiled import ALIGNMENT, ARENA, BufferRange
from ..layout import ImageKind, Placement, Storage
from ..target import Target
from .allocator import Address, Lifetime, allocate
from .dump import Dump
from .fusion import Group
from .images import number_images
from .splitting import Piece, split

# A result this small is written straight to host memory, which saves a copy command.
_DIRECT_RESULT_BYTES = 16384

Waves = list[list[Group]]


@dataclass(frozen=True)
class Program:
    """A compiled graph. Constants, external storages and `direct_results` have no place in the arenas."""

    waves: list[list[Piece]]
    results: list[Tensor]
    placements: dict[Tensor, Placement]
    direct_results: set[Tensor]
    lifetimes: dict[Storage, Lifetime]
    addresses: dict[Storage, Address]
    arenas: list[int]  # each arena's size in bytes
    image_numbers: dict[Storage, int]  # a storage's number among the images of its kind

    def arena_range(self, storage: Storage) -> BufferRange:
        arena, start = self.addresses[storage]
        return BufferRange((ARENA, arena), int(start), int(storage.nbytes))

    @cached_property
    def images(self) -> dict[tuple[ImageKind, int], int]:
        """Each image's size in bytes, by its kind and its number."""
        return {(s.image, number): s.nbytes for s, number in self.image_numbers.items() if s.image}


def place_in_memory(
    waves: Waves,
    placements: dict[Tensor, Placement],
    results: list[Tensor],
    for_host: Sequence[Tensor],
    target: Target,
    dump: Dump,
) -> Program:
    """Allocates the storages and splits the groups. `for_host` has the results that leave the device."""
    computed = {t for t in results if not t.is_constant}
    direct = {t for t in for_host if t in computed and placements[t].storage.nbytes <= _DIRECT_RESULT_BYTES}
    lifetimes = _lifetimes(waves, placements, computed, direct)
    images = number_images({storage: life for storage, life in lifetimes.items() if storage.image})
    in_buffers = {storage: life for storage, life in lifetimes.items() if not storage.image}
    addresses, arenas = allocate(in_buffers, target.capabilities.allocation_bytes, ALIGNMENT)
    dump.table("allocated", lambda: {t: addresses.get(p.storage, "apart") for t, p in placements.items()})
    pieces = [[piece for group in wave for piece in split(group, placements, target)] for wave in waves]
    dump.write(
        "split.txt", lambda: (f"{dump.name(p.group.root)}: {p.box or 'whole'}" for w in pieces for p in w)
    )
    return Program(pieces, results, placements, direct, lifetimes, addresses, arenas, images)


def _lifetimes(
    waves: Waves, placements: dict[Tensor, Placement], results: set[Tensor], apart: set[Tensor]
) -> dict[Storage, Lifetime]:
    lifetimes: dict[Storage, Lifetime] = {}
    for index, wave in enumerate(waves):
        for t in (t for group in wave for t in (*group.reads, *group.writes)):
            if not t.is_constant and t not in apart and not placements[t].storage.external:
                storage = placements[t].storage
                first, last = lifetimes.get(storage, (0 if isinstance(t.op, ir.Input) else index, index))
                lifetimes[storage] = first, max(last, len(waves) if t in results else index)
    return lifetimes
