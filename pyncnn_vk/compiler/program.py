"""Runs the passes in order."""

from collections.abc import Sequence
from dataclasses import dataclass

from .. import ir
from ..ir import Tensor
from .allocator import Lifetime, allocate
from .axes import natural_axes
from .concat import ConcatPlacer
from .fusion import fuse
from .images import number_images
from .layout import Image, Placement, Storage
from .legalize import legalize
from .packing import pack
from .schedule import schedule
from .splitting import Piece, split
from .target import Target

ALIGNMENT = 256  # the coarsest that Vulkan allows a device to ask of a binding
# A result this small is written straight to host memory, which saves a copy command.
_DIRECT_RESULT_BYTES = 16384


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class Program:
    """A compiled graph. Constants and `direct_results` have no place in the arenas."""

    waves: list[list[Piece]]
    results: list[Tensor]
    placements: dict[Tensor, Placement]
    direct_results: set[Tensor]
    lifetimes: dict[Storage, Lifetime]
    arenas: list[int]
    images: dict[tuple[Image, int], int]  # the bytes of each, by kind and number


def compile_graph(outputs: Sequence[Tensor], target: Target) -> Program:
    results = legalize(outputs, target)
    order = ir.topological(results, lambda t: not t.is_constant)
    natural = natural_axes(order)
    placer = ConcatPlacer(natural, target)
    groups = fuse(order, results, natural, placer, target)
    placements = pack(order, groups, results, natural, placer.spots, target)
    waves = schedule(groups, placer.parts)

    computed = {t for t in results if not t.is_constant}
    direct = {t for t in computed if placements[t].layout.nbytes <= _DIRECT_RESULT_BYTES}
    lifetimes: dict[Storage, Lifetime] = {}
    for index, wave in enumerate(waves):
        for t in (t for group in wave for t in (*group.reads, group.root)):
            if not t.is_constant and t not in direct:
                storage = placements[t].storage
                first, last = lifetimes.get(storage, (0 if isinstance(t.op, ir.Input) else index, index))
                lifetimes[storage] = first, max(last, len(waves) if t in computed else index)
    images = number_images({storage: life for storage, life in lifetimes.items() if storage.image})
    in_buffers = {storage: life for storage, life in lifetimes.items() if not storage.image}
    arenas = allocate(in_buffers, target.capabilities.allocation_bytes, ALIGNMENT)
    pieces = [[piece for group in wave for piece in split(group, placements, target)] for wave in waves]
    return Program(pieces, results, placements, direct, lifetimes, arenas, images)
