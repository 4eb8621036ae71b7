"""The numbers that a plan works out for each shape, and those among them that the device must know."""

from collections.abc import Sequence
from typing import Any

from ..ir.symbolic import is_symbolic
from ..plan.compiled import Slot
from .codegen.builder import Launch


class Slots:
    """Gives each distinct int or Dim a place among the results of the plan's formulas."""

    def __init__(self) -> None:
        self.wanted: list[Any] = []
        self._slots: dict[object, Slot] = {}

    def __call__(self, value: Any) -> Slot:
        slot = self._slots.setdefault(getattr(value, "name", value), len(self.wanted))
        if slot == len(self.wanted):
            self.wanted.append(value)
        return slot


class ShapeWords:
    """A table of the changing parameters and grids. Layers repeat, so equal runs of words are there once."""

    def __init__(self, launches: Sequence[Launch], alignment: int, slot_of: Slots) -> None:
        self._slot_of = slot_of
        self.slots: list[Slot] = []
        self._offsets: dict[tuple[Slot, ...], int] = {}
        # For each launch, the byte offset in the table, or None if nothing changes.
        self.uniforms = [self._add(launch.uniform, max(alignment, 16) // 4) for launch in launches]
        self.grids = [self._add(launch.groups, 1) for launch in launches]

    def _add(self, words: Sequence[Any], alignment: int) -> int | None:
        if not is_symbolic(*words):
            return None
        run = tuple(map(self._slot_of, words))
        if run not in self._offsets:
            self.slots += [self._slot_of(0)] * (-len(self.slots) % alignment)
            self._offsets[run] = 4 * len(self.slots)
            self.slots += run
        return self._offsets[run]
