"""A VkDevice and its queue, which every other Vulkan object needs."""

import contextlib
import threading
from functools import partial
from typing import Any

from ..errors import DeviceError, OutOfMemoryError
from . import api, losses
from .adapter import Adapter
from .api import Handle, chain, ffi, strings, struct, vk
from .command_pool import CommandPool
from .discovery import DeviceInfo


class Context:
    def __init__(self, adapter: Adapter, info: DeviceInfo, earlier_losses: int) -> None:
        self.adapter = adapter
        self.info = info
        self.lost = False
        self.earlier_losses = earlier_losses
        # Whether host memory can be imported. It is None until that has been tried.
        self.imports_work: bool | None = None
        # The heap and size of each allocation. A dict needs no lock, which a finalizer could not safely take.
        self.allocations: dict[object, tuple[int, int]] = {}
        self.queue_lock = threading.RLock()
        self.spare_receipts: list[Any] = []  # see receipts.py

        extensions, features = adapter.requirements(info.capabilities, info.host_import)
        create_info = struct(
            "DeviceCreateInfo",
            queueCreateInfoCount=1,
            pQueueCreateInfos=struct(
                "DeviceQueueCreateInfo",
                queueFamilyIndex=adapter.queue_family,
                queueCount=1,
                pQueuePriorities=ffi.new("float*", 1.0),
            ),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=strings(extensions),
        )
        out = ffi.new("VkDevice*")
        self.check(
            vk.vkCreateDevice(adapter.raw, chain(create_info, features), ffi.NULL, out), "vkCreateDevice"
        )
        self.raw = out[0]
        self.handle = Handle(self.raw, partial(vk.vkDestroyDevice, self.raw, ffi.NULL))
        queue = ffi.new("VkQueue*")
        vk.vkGetDeviceQueue(self.raw, adapter.queue_family, 0, queue)
        self.queue = queue[0]
        self.command_pool = CommandPool(
            self.raw, self.create("CommandPool", queueFamilyIndex=adapter.queue_family)
        )

    def check(self, result: int, call: str) -> None:
        """Raises as `api.check` does, and notes if the device is lost."""
        try:
            api.check(result, call)
        except api.CallFailed as error:
            if error.result != vk.VK_ERROR_DEVICE_LOST:
                raise
            raise self.note_loss() from error

    def note_loss(self) -> DeviceError:
        """Marks the device as lost, and returns the error to raise."""
        self.lost = True
        self.spare_receipts.clear()
        losses.remember(self.info, self.earlier_losses + 1)
        return self._loss()

    def check_usable(self) -> None:
        if api.forked or self.lost:
            api.check_not_forked()
            raise self._loss()

    def _loss(self) -> DeviceError:
        return DeviceError(
            f"The device {self.info.name} was lost: it was reset, hung or removed. "
            "The next call starts afresh, with shorter submissions; if this recurs, use a smaller input."
        )

    def call(self, name: str, *arguments: Any) -> None:
        """Call a function whose first argument is the device, and check its result."""
        self.check(getattr(vk, name)(self.raw, *arguments), name)

    def create(self, kind: str, needs: object = None, /, **fields: Any) -> Handle:
        """Create a `Vk<kind>` from the fields of its create info."""
        out = ffi.new(f"Vk{kind}*")
        self.call(f"vkCreate{kind}", struct(f"{kind}CreateInfo", **fields), ffi.NULL, out)
        return self.own(kind, out[0], needs)

    def own(self, kind: str, raw: Any, needs: object = None) -> Handle:
        destroy = partial(getattr(vk, f"vkDestroy{kind}"), self.raw, raw, ffi.NULL)
        return Handle(raw, destroy, (needs, self.handle))

    def drain(self) -> None:
        """Wait for all submitted work, in one call that no signal can cut short."""
        with self.queue_lock:
            result = vk.vkQueueWaitIdle(self.queue)
        with contextlib.suppress(DeviceError):  # on a lost device nothing runs either
            self.check(result, "vkQueueWaitIdle")

    def allocated_bytes(self, heap: int | None = None) -> int:
        return sum(size for where, size in self.allocations.copy().values() if heap in (None, where))

    def available_bytes(self, heap: int) -> int:
        budget = self.adapter.heap_budget(heap)
        unallocated = max(0, self.adapter.heaps.sizes[heap] - self.allocated_bytes(heap))
        return unallocated if budget is None else min(budget, unallocated)

    def out_of_memory(self, needed: int, available: int, refused: bool = False) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"{self.info.name} is out of memory: {needed:,} bytes are needed and {available:,} are available"
            f"{', but the driver refused them' * refused}. Use a smaller input or batch, or close other Nets."
        )
