"""What the plans of one Net share on one device."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from ... import gpu
from ...plan.compiled import FLAGS, BufferId, CompiledPlan, Image
from .blocks import BlockPool
from .result_pool import ResultPool
from .weights import WeightStore

_GROWTH = 1.25  # every growth makes plans record again
_MOST_IDLE_LANES = 4


class Lane:
    """The host's side of one run at a time. Runs on several lanes queue up for the same arenas."""

    def __init__(self) -> None:
        self.buffers: dict[BufferId, gpu.Buffer] = {}
        self.flags_are_clear = False  # not after an overflow, nor for certain after a run that was cut short
        # Whatever refers to the buffers, by its owner. It is dropped when they are replaced.
        self.recorded: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class Workspace:
    def __init__(self, device: gpu.Device) -> None:
        self.device = device
        self.weights = WeightStore(device)
        self.results = ResultPool(device)
        self.blocks = BlockPool(device)
        self.buffers: dict[BufferId, gpu.Buffer] = {}  # those on the device
        self.lane = Lane()  # of the runs that are waited for at once
        self._lanes = weakref.WeakSet([self.lane])
        self._idle_lanes: list[Lane] = []
        self._images: weakref.WeakValueDictionary[Image, gpu.Image] = weakref.WeakValueDictionary()

    def take_lane(self) -> Lane:
        lane = self._idle_lanes.pop() if self._idle_lanes else Lane()
        self._lanes.add(lane)
        return lane

    def give_back(self, lane: Lane) -> None:
        """Needs no lock."""
        if len(self._idle_lanes) < _MOST_IDLE_LANES:
            self._idle_lanes.append(lane)

    def needed_bytes(self, plan: CompiledPlan) -> int:
        """How much more device memory the plan's weights and buffers will take."""
        buffers, unified = self.buffers | self.lane.buffers, self.device.unified
        on_device = [(name, size) for name, size in plan.buffers if name[0] in ("device", "input") or unified]
        growth = sum(max(size - _size(buffers, name), 0) for name, size in on_device)
        return growth + self.weights.missing_bytes(plan.weights)

    def check_room(self, plan: CompiledPlan) -> None:
        self.device.check_room(self.needed_bytes(plan))

    def images(self, wanted: Sequence[Image]) -> list[gpu.Image]:
        """Plans share them, and one goes with the last plan that uses it."""
        found = {key: image for key in wanted if (image := self._images.get(key))}
        self.device.check_room(sum(key.nbytes for key in wanted if key not in found))
        for key in wanted:
            if key not in found:
                found[key] = self._images[key] = self.device.image(*key.extent, key.format)
        return [found[key] for key in wanted]

    def reserve(self, sizes: Mapping[BufferId, int], lane: Lane) -> None:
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


def _size(buffers: Mapping[BufferId, gpu.Buffer], name: BufferId) -> int:
    return buffers[name].size if name in buffers else 0
