"""A device's types of memory, and which of them suit each use."""

from dataclasses import dataclass
from typing import Any, NamedTuple

LOCAL, VISIBLE, COHERENT, CACHED = 1, 2, 4, 8  # VkMemoryPropertyFlagBits
_ORDINARY = LOCAL | VISIBLE | COHERENT | CACHED  # the other flags mark memory for special purposes


class MemoryType(NamedTuple):
    number: int
    flags: int
    heap: int


@dataclass(frozen=True)
class Heaps:
    sizes: list[int]
    types: list[MemoryType]
    unified: bool  # the device's memory is the host's, so writing to it directly is the fastest way in

    @classmethod
    def of(cls, properties: Any, unified: bool) -> "Heaps":
        """Reads a VkPhysicalDeviceMemoryProperties."""
        types = enumerate(properties.memoryTypes[0 : properties.memoryTypeCount])
        return cls(
            [heap.size for heap in properties.memoryHeaps[0 : properties.memoryHeapCount]],
            [MemoryType(number, entry.propertyFlags, entry.heapIndex) for number, entry in types],
            unified,
        )

    def suited(self, kind: str, allowed: int = -1) -> list[MemoryType]:
        """The types to try for a kind of buffer, best first and one to a heap. `allowed` has a bit for each.

        An integrated GPU may call only 256 MiB its own, though the other heaps are the same chips. A discrete
        one gets no second choice: running from system memory would be a silent and severe slowdown.
        """
        if kind == "device":
            required, preferences = 0, [(LOCAL, True), (VISIBLE, self.unified), (COHERENT, self.unified)]
        elif kind == "input":  # the host writes it, and kernels read it in place
            required, preferences = VISIBLE, [(LOCAL, True), (CACHED, True), (COHERENT, True)]
            if not self.unified:  # without a resizable BAR, the visible part is a small heap of its own
                required |= LOCAL | COHERENT
                allowed &= sum(1 << entry.number for entry in self.types if entry.heap in self.for_device)
        else:
            # Host-visible video memory may be scarce, and reading it over the bus is very slow.
            required = VISIBLE | COHERENT if kind == "imported" else VISIBLE
            preferences = [] if self.unified else [(LOCAL, False)]
            preferences += [(CACHED, True), (COHERENT, True)]
        best: dict[int, MemoryType] = {}
        for entry in sorted(
            self.types, key=lambda t: [bool(t.flags & bit) != want for bit, want in preferences]
        ):
            usable = entry.flags & required == required and not entry.flags & ~_ORDINARY
            if usable and allowed >> entry.number & 1:
                best.setdefault(entry.heap, entry)
        return list(best.values())[: None if self.unified else 1]

    @property
    def for_device(self) -> list[int]:
        """The heaps that hold weights and blobs."""
        return [entry.heap for entry in self.suited("device")]
