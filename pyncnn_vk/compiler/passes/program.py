"""Runs the passes in order. None of them changes what it is given."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from ... import ir
from ...ir import Tensor
from ..layout import ImageKind, Placement, Storage
from ..target import Target
from .allocator import Address, Lifetime, allocate
from .boundary import as_result
from .caches import is_kept
from .dump import Dump
from .fusion import Group, fuse
from .images import number_images
from .packing import pack
from .schedule import schedule
from .side_results import with_side_results
from .splitting import Piece, split

ALIGNMENT = 256  # the coarsest that Vulkan allows a device to ask of a binding
# A result this small is written straight to host memory, which saves a copy command.
_DIRECT_RESULT_BYTES = 16384

Waves = list[list[Group]]
# Makes fewer waves of them, given the placements and the parts of the concatenations.
Join = Callable[[Waves, dict[Tensor, Placement], dict[Tensor, list[Tensor]], Target], Waves]


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class Program:
    """A compiled graph. Constants, external storages and `direct_results` have no place in the arenas."""

    waves: list[list[Piece]]
    results: list[Tensor]
    placements: dict[Tensor, Placement]
    direct_results: set[Tensor]
    lifetimes: dict[Storage, Lifetime]
    addresses: dict[Storage, Address]
    arenas: list[int]  # the bytes of each
    image_numbers: dict[Storage, int]  # among the images of one kind

    @property
    def images(self) -> dict[tuple[ImageKind, int], int]:
        """The bytes of each, by kind and number."""
        return {(s.image, number): s.nbytes for s, number in self.image_numbers.items() if s.image}


def build_program(
    outputs: Sequence[Tensor],
    target: Target,
    dump: Dump,
    resident: Container[int] = (),
    join: Join | None = None,
) -> Program:
    """From a graph whose kernels are chosen. `resident` numbers the outputs that stay on the device."""
    results = [x if is_kept(x) else as_result(x, target) for x in outputs]
    dump.graph("chosen", results)
    order = ir.topological(results, lambda t: not t.is_constant)
    fusion = fuse(order, results, target)
    dump.write("fused.txt", lambda: map(dump.group, fusion.groups))
    groups, placements = pack(order, fusion, results, target)
    dump.table("packed", lambda: placements)
    waves = schedule(with_side_results(groups, placements, results, target), fusion.parts)
    waves = join(waves, placements, fusion.parts, target) if join else waves
    dump.table("scheduled", lambda: {g.root: f"wave {n}" for n, wave in enumerate(waves) for g in wave})

    computed = {t for t in results if not t.is_constant}
    for_host = [t for number, t in enumerate(results) if t in computed and number not in resident]
    direct = {t for t in for_host if placements[t].storage.nbytes <= _DIRECT_RESULT_BYTES}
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
