"""Makes a concatenation along the packed axis free: its parts are written straight into its memory."""

from collections.abc import Callable
from dataclasses import dataclass

from ... import ir
from ...ir import Tensor
from ...ir.symbolic import is_symbolic
from ..layout import elempack_for
from ..ops import Convert
from ..target import Target
from .caches import FEATURE_AXIS, Cache, extended_in_place


@dataclass(frozen=True)
class Spot:
    """A run of positions of `whole`, along the axis on which that is joined."""

    whole: Tensor
    axis: int  # the packed axis, which is also the joined one except in a key/value cache
    start: int
    elempack: int


class ConcatPlacer:
    def __init__(self, axes: dict[Tensor, int], target: Target) -> None:
        self.axes, self.target = axes, target
        self.spots: dict[Tensor, Spot] = {}
        self.parts: dict[Tensor, list[Tensor]] = {}  # what a placed concatenation's readers wait for

    def place(self, t: Tensor, can_write_in_place: Callable[[Tensor, int], bool]) -> list[Tensor] | None:
        """Places a concatenation, consumers first. Returns the copies that it still needs, or None."""
        if isinstance(t.op, Cache):
            self.spots[t] = Spot(t, FEATURE_AXIS, 0, 4)
            for part, start in zip(t.inputs, t.op.starts(t), strict=True):
                self.spots[part] = Spot(t, FEATURE_AXIS, start, 4)
            self.parts[t] = [part for part in t.inputs if part is not extended_in_place(t)]
            return []
        allowed = self.target.fuse and not self.target.images
        if not isinstance(t.op, ir.Concat) or not allowed or self.axes.get(t) != t.op.axis:
            return None
        axis = t.op.axis
        starts = t.op.starts(t)
        spot = self.spots.get(t) or self._existing_run(t, axis, starts) or self._new_spot(t, axis, starts)
        if spot is None or any(start % spot.elempack for start in starts):
            return None
        self.spots[t], self.parts[t] = spot, []
        copies = []
        for part, start in zip(t.inputs, starts, strict=True):
            wanted = Spot(spot.whole, axis, spot.start + start, spot.elempack)
            if self.spots.get(part) != wanted and (part in self.spots or not can_write_in_place(part, axis)):
                part = Tensor(Convert(axis), (part,), part.shape, part.dtype, False)
                part.origin = t.origin
                copies.append(part)
            self.spots[part] = wanted
            self.parts[t].append(part)
        return copies

    def _existing_run(self, t: Tensor, axis: int, starts: list[int]) -> Spot | None:
        """Finds the parts already lined up in a longer concatenation, as in a dense block."""
        first = self.spots.get(t.inputs[0])
        if first is None:
            return None
        run = [Spot(first.whole, axis, first.start + start, first.elempack) for start in starts]
        return first if run == [self.spots.get(x) for x in t.inputs] else None

    def _new_spot(self, t: Tensor, axis: int, starts: list[int]) -> Spot | None:
        elempack = 4 if is_symbolic(*starts) else elempack_for(t.shape[axis], self.target.elempack)
        while any(start % elempack for start in starts):
            elempack //= 2
        padded_bytes = t.size // t.shape[axis] * (t.shape[axis] + elempack) * 4
        return (
            Spot(t, axis, 0, elempack)
            if elempack >= 4 and padded_bytes <= self.target.capabilities.binding_bytes
            else None
        )
