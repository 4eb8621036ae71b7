"""Submitting recordings and waiting for them: the hot path."""

import threading
from collections.abc import Sequence
from time import perf_counter
from typing import Any

from ..errors import DeviceError
from . import api
from .api import ffi, struct, vk
from .context import Context
from .recording import Recording

# A short job takes 17 µs when the fence is polled and 48 µs when the thread sleeps on it.
_POLL_SECONDS = 0.02
# Only an endless wait is sure to end when the device is lost; a timed one may time out for ever.
_ENDLESS = 2**64 - 1
# Queued work cannot be called off, so Ctrl-C and other Nets wait for about this many batches.
_BATCHES_AHEAD = 3


class Submission:
    """Recordings in order, ready to be run any number of times."""

    def __init__(self, context: Context, recordings: Sequence[Recording]) -> None:
        self._running = False
        self._context = context
        self._lock = threading.Lock()
        self._polls = not context.info.capabilities.software  # a software driver needs the core itself
        self._not_yet_run = list(recordings)
        batches: list[list[Any]] = [[]]
        for recording in recordings:
            batches[-1].append(recording.buffers[0])
            batches += [[buffer] for buffer in recording.buffers[1:]]
        *self._leading, self._last = (
            struct(
                "SubmitInfo",
                commandBufferCount=len(batch),
                pCommandBuffers=ffi.new("VkCommandBuffer[]", batch),
            )
            for batch in batches
        )
        # Two fences take turns, so that the last run's is reset while the device works.
        fences = [context.create("Fence") for _ in range(2)]
        self._fence, self._spare = (ffi.new("VkFence*", fence.raw) for fence in fences)
        self._pacers = [context.create("Fence") for _ in self._leading[_BATCHES_AHEAD:]]
        self._ended_well = True  # of the last run. Then nothing is pending, and `_fence` is unsignalled.
        self._handles = [*fences, *(recording.handle for recording in recordings)]

    def run(self) -> None:
        """Submit and wait. However this ends, the device has finished with the recordings."""
        with self._lock:
            try:
                self.start()
                self.wait()
            except BaseException:
                self.settle()
                raise

    def start(self) -> None:
        """Submit. One thread at a time may call this and then `wait`; if it gives up, it calls `settle`."""
        context = self._context
        context.check_usable()
        check, device = context.check, context.raw
        if not self._handles:
            raise DeviceError("The submission is closed.")
        fence, spare = self._fence, self._spare
        if not self._ended_well:
            context.drain()
            check(vk.vkResetFences(device, 1, fence), "vkResetFences")
        self._ended_well, self._running = False, True
        if self._leading:
            self._submit_leading()
        with context.queue_lock:
            result = vk.vkQueueSubmit(context.queue, 1, self._last, fence[0])
        check(result, "vkQueueSubmit")
        check(vk.vkResetFences(device, 1, spare), "vkResetFences")
        self._fence, self._spare = spare, fence

    def is_done(self) -> bool:
        """Whether `wait` would end at once."""
        self._context.check_usable()
        return bool(vk.vkGetFenceStatus(self._context.raw, self._spare[0]) != vk.VK_NOT_READY)

    def wait(self) -> None:
        self._wait(self._spare, self._polls)
        self._ended_well, self._running = True, False
        while self._not_yet_run:
            self._not_yet_run.pop().has_run = True

    def settle(self) -> None:
        """Make sure that the device has finished with the recordings."""
        if self._running and not api.forked:
            self._context.drain()
            self._running = False

    __del__ = settle

    def _submit_leading(self) -> None:
        context = self._context
        fences = [ffi.new("VkFence*", pacer.raw) for pacer in self._pacers]
        for number, batch in enumerate(self._leading):
            if number >= _BATCHES_AHEAD:
                self._wait(fences[number - _BATCHES_AHEAD], False)
            fence = ffi.NULL
            if number < len(fences):
                context.call("vkResetFences", 1, fences[number])
                fence = fences[number][0]
            with context.queue_lock:
                result = vk.vkQueueSubmit(context.queue, 1, batch, fence)
            context.check(result, "vkQueueSubmit")

    def _wait(self, fence: Any, polls: bool) -> None:
        context, call = self._context, "vkGetFenceStatus"
        device = context.raw
        result = pending = vk.VK_NOT_READY
        if polls:
            status, raw, deadline = vk.vkGetFenceStatus, fence[0], perf_counter() + _POLL_SECONDS
            while (result := status(device, raw)) == pending and perf_counter() < deadline:
                pass
        while result > 0:  # not ready, or timed out
            result, call = vk.vkWaitForFences(device, 1, fence, 1, _ENDLESS), "vkWaitForFences"
        context.check(result, call)
        if context.lost:  # as another thread found: then a wait may succeed though the work was not done
            context.check_usable()

    def close(self) -> None:
        with self._lock:
            self._handles, self._pacers, self._not_yet_run = [], [], []
