"""Reserves memory for a range of shapes: a storage whose size depends on an extent gets room to grow."""

from dataclasses import replace

from ... import ir
from ...integers import ceil_div
from ...ir import Tensor
from ...ir.symbolic import hint, is_symbolic, room
from ..layout import Placement
from ..target import Target

# Small blobs are cheap, so they get room to grow a lot before a new plan is needed. Large ones get the least
# room.
_CHEAP_BYTES = 16 << 20
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 256


def with_room(placements: dict[Tensor, Placement], target: Target) -> dict[Tensor, Placement]:
    growing = {p.storage: t for t, p in placements.items() if is_symbolic(p.storage.nbytes)}
    sizes = {storage: hint(storage.nbytes) for storage in growing if not storage.external}
    if not sizes:
        return placements
    fed = sum(size for storage, size in sizes.items() if isinstance(growing[storage].op, ir.Input))
    # A device with small bindings probably has little memory.
    cheap = min(_CHEAP_BYTES, target.capabilities.binding_bytes // 32)
    growth = min(max(cheap / max(fed, *sizes.values()), _LEAST_GROWTH), _MOST_GROWTH)
    most = target.binding_room // 16
    roomy = {s: replace(s, nbytes=16 * room(ceil_div(s.nbytes, 16), growth, most)) for s in sizes}
    return {t: replace(p, storage=roomy.get(p.storage, p.storage)) for t, p in placements.items()}
