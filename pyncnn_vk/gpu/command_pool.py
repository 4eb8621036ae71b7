"""The command pool that all recordings of a device share, since NVIDIA's driver is slow to make one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from .api import Handle, ffi, struct, vk


class CommandPool:
    """Vulkan lets only one thread at a time use a pool, which includes recording into its buffers."""

    def __init__(self, device: Any, handle: Handle) -> None:
        self._device, self._handle = device, handle
        self._lock = threading.RLock()
        # A finalizer may run on any thread and must not wait for the lock, so it leaves its buffers here.
        self._dropped: list[list[Any]] = []

    @contextmanager
    def recording(self, call: Callable[..., None], count: int, needs: object) -> Iterator[Handle]:
        """A Handle whose `raw` lists new command buffers. Record into them only within the block.

        `call` is the device's `Context.call`. The Handle keeps `needs` alive.
        """
        with self._lock:
            self._free_dropped()
            array = ffi.new("VkCommandBuffer[]", count)
            info = struct("CommandBufferAllocateInfo", commandPool=self._handle.raw, commandBufferCount=count)
            call("vkAllocateCommandBuffers", info, array)
            buffers = list(array)
            yield Handle(buffers, partial(self._dropped.append, buffers), (needs, self._handle))

    def trim(self) -> None:
        """Gives unused memory back to the system, unless another thread is recording."""
        if self._lock.acquire(blocking=False):
            try:
                self._free_dropped()
                vk.vkTrimCommandPool(self._device, self._handle.raw, 0)
            finally:
                self._lock.release()

    def _free_dropped(self) -> None:
        while self._dropped:
            buffers = self._dropped.pop()
            vk.vkFreeCommandBuffers(self._device, self._handle.raw, len(buffers), buffers)
