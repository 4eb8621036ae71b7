"""What the plans of one Net share on one device."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from ... import gpu
from ...plan.compiled import FLAGS, BufferId, CompiledPlan, Image
from .blocks import BlockPool
from .result_pool import ResultPool
from .weights import WeightStore

_GROWTH = 1.25  # buffers grow by at least this factor, since plans must then record again
_MOST_IDLE_CONTEXTS = 4


class ExecutionContext:
    """The staging buffers and recorded commands of one run in flight. All contexts share the arenas."""

    def __init__(self) -> None:
        self.buffers: dict[BufferId, gpu.Buffer] = {}
        self.flags_are_clear = False  # an overflow, or a run that was cut short, may leave one set
        # The replay of each executable. They refer to the buffers, so replacing one drops them all.
        self.recorded: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class Workspace:
    def __init__(self, device: gpu.Device) -> None:
        self.device = device
        self.weights = WeightStore(device)
        self.results = ResultPool(device)
        self.blocks = BlockPool(device)
        self.buffers: dict[BufferId, gpu.Buffer] = {}  # the arenas
        self.context = ExecutionContext()  # for the runs whose caller waits at once
        self._contexts = weakref.WeakSet([self.context])
        self._idle_contexts: list[ExecutionContext] = []
        self._images: weakref.WeakValueDictionary[Image, gpu.Image] = weakref.WeakValueDictionary()

    def take_context(self) -> ExecutionContext:
        context = self._idle_contexts.pop() if self._idle_contexts else ExecutionContext()
        self._contexts.add(context)
        return context

    def give_back(self, context: ExecutionContext) -> None:
        """Keeps the context for a later run. This needs no lock."""
        if len(self._idle_contexts) < _MOST_IDLE_CONTEXTS:
            self._idle_contexts.append(context)

    def needed_bytes(self, plan: CompiledPlan) -> int:
        """How much more device memory the plan's weights and buffers will take."""
        buffers, unified = self.buffers | self.context.buffers, self.device.unified
        on_device = [(name, size) for name, size in plan.buffers if name[0] in ("device", "input") or unified]
        growth = sum(max(size - _size(buffers, name), 0) for name, size in on_device)
        return growth + self.weights.missing_bytes(plan.weights)

    def check_room(self, plan: CompiledPlan) -> None:
        self.device.check_room(self.needed_bytes(plan))

    def images(self, wanted: Sequence[Image]) -> list[gpu.Image]:
        """Plans share their images, and each is freed with the last plan that uses it."""
        found = {key: image for key in wanted if (image := self._images.get(key))}
        self.device.check_room(sum(key.nbytes for key in wanted if key not in found))
        for key in wanted:
            if key not in found:
                found[key] = self._images[key] = self.device.image(*key.extent, key.format)
        return [found[key] for key in wanted]

    def reserve(self, sizes: Mapping[BufferId, int], context: ExecutionContext) -> None:
        for name, size in sizes.items():
            buffers, users = (
                (self.buffers, self._contexts) if name[0] == "device" else (context.buffers, [context])
            )
            if name in buffers and size <= _size(buffers, name):
                continue
            roomy = min(int(_size(buffers, name) * _GROWTH), self.device.capabilities.allocation_bytes)
            for user in users if name in buffers else ():
                user.recorded.clear()
            buffers.pop(name, None)
            if roomy > size and roomy * 2 < self.device.available_bytes():
                size = roomy
            if name == FLAGS:
                context.flags_are_clear = False
            buffers[name] = self.device.buffer(size, name[0])


def _size(buffers: Mapping[BufferId, gpu.Buffer], name: BufferId) -> int:
    return buffers[name].size if name in buffers else 0
