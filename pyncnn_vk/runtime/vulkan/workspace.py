"""What the plans of one Net share on one device."""

import weakref
from collections.abc import Mapping
from typing import Any

from ... import gpu
from ...compiler.layout import ImageKind
from .blocks import BlockPool
from .constants import ConstantStore
from .result_pool import ResultPool

# A buffer's kind and number. ("device", n) is arena n.
Name = tuple[str, int]
TABLES = ("device", -1)  # what the host computes for each shape
INPUTS, RESULTS, FLAGS = ("upload", 0), ("readback", 0), ("readback", 1)
DIRECT_INPUTS = ("input", 0)  # in place of INPUTS and TABLES, where kernels read what the host wrote

_GROWTH = 1.25  # every growth makes plans record again
_MOST_IDLE_LANES = 4


class Lane:
    """The host's side of one run at a time. Runs on several lanes queue up for the same arenas."""

    def __init__(self) -> None:
        self.buffers: dict[Name, gpu.Buffer] = {}
        self.flags_are_clear = False  # not after an overflow, nor for certain after a run that was cut short
        # Whatever refers to the buffers, by its owner. It is dropped when they are replaced.
        self.recorded: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class Workspace:
    def __init__(self, device: gpu.Device) -> None:
        self.device = device
        self.constants = ConstantStore(device)
        self.results = ResultPool(device)
        self.blocks = BlockPool(device)
        self.buffers: dict[Name, gpu.Buffer] = {}  # those on the device
        self.lane = Lane()  # of the runs that are waited for at once
        self._lanes = weakref.WeakSet([self.lane])
        self._idle_lanes: list[Lane] = []
        self._images: weakref.WeakValueDictionary[tuple[ImageKind, int], gpu.Image] = (
            weakref.WeakValueDictionary()
        )

    def take_lane(self) -> Lane:
        lane = self._idle_lanes.pop() if self._idle_lanes else Lane()
        self._lanes.add(lane)
        return lane

    def give_back(self, lane: Lane) -> None:
        """Needs no lock."""
        if len(self._idle_lanes) < _MOST_IDLE_LANES:
            self._idle_lanes.append(lane)

    def shortfall(self, sizes: Mapping[Name, int]) -> int:
        """How much more device memory `reserve` needs."""
        on_device = [name for name in sizes if name[0] in ("device", "input") or self.device.unified]
        buffers = self.buffers | self.lane.buffers
        return sum(max(sizes[name] - _size(buffers, name), 0) for name in on_device)

    def images(self, sizes: Mapping[tuple[ImageKind, int], int]) -> dict[tuple[ImageKind, int], gpu.Image]:
        """Plans share them, and one goes with the last plan that uses it."""
        found = {key: image for key in sizes if (image := self._images.get(key))}
        self.device.check_room(sum(size for key, size in sizes.items() if key not in found))
        for key in sizes.keys() - found.keys():
            found[key] = self._images[key] = self.device.image(*key[0].extent, key[0].format)
        return found

    def reserve(self, sizes: Mapping[Name, int], lane: Lane) -> None:
        for name, size in sizes.items():
            buffers, users = (self.buffers, self._lanes) if name[0] == "device" else (lane.buffers, [lane])
            if name in buffers and size <= _size(buffers, name):
                continue
            roomy = min(int(_size(buffers, name) * _GROWTH), self.device.capabilities.allocation_bytes)
            for user in users if name in buffers else ():
                user.recorded.clear()
            buffers.pop(name, None)
            if roomy > size and roomy * 2 < self.device.available_bytes():
                size = roomy
            if name == FLAGS:
                lane.flags_are_clear = False
            buffers[name] = self.device.buffer(size, name[0])


def _size(buffers: Mapping[Name, gpu.Buffer], name: Name) -> int:
    return buffers[name].size if name in buffers else 0
