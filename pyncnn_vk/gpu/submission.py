"""Submitting recordings and waiting for them: the hot path."""

import os
import threading
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from ..errors import DeviceError
from . import api
from .api import Handle, ffi, struct, vk
from .context import Context
from .receipts import Receipt
from .recording import Recording

# A short job takes 17 µs when the fence is polled and 48 µs when the thread sleeps on it. So a wait sleeps
# until shortly before the run is expected to end, polls for a while, and then sleeps until it does.
_WAKING_SECONDS = 250e-6  # the sleep ends so much early, which covers a timer's slack
_WAKING_SHARE = 0.02  # and earlier by this share of the expected time, since runs differ
_LEAST_SLEEP_SECONDS = 250e-6
_POLL_SECONDS = 1e-3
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
        # A software driver needs the core itself.
        self._polls = not context.info.capabilities.software and os.environ.get("PYNCNN_VK_POLL") != "0"
        self._expected_seconds = 0.0  # how long the next wait should take
        self._receipt: Receipt | None = None
        self._not_yet_run = list(recordings)
        batches: list[list[Any]] = [[]]
        for recording in recordings:
            batches[-1].append(recording.buffers[0])
            batches += [[buffer] for buffer in recording.buffers[1:]]
        self._receipt_slot = len(batches[-1])
        batches[-1].append(ffi.NULL)
        *self._leading, self._last = (
            struct(
                "SubmitInfo",
                commandBufferCount=len(batch),
                pCommandBuffers=ffi.new("VkCommandBuffer[]", batch),
            )
            for batch in batches
        )
        self._last_buffers = self._last.pCommandBuffers
        self._pacers = [context.create("Fence") for _ in self._leading[_BATCHES_AHEAD:]]
        self._handles: list[Handle] | None = [recording.handle for recording in recordings]

    def run(self, meanwhile: Callable[[], None] | None = None) -> None:
        """Submit, call `meanwhile`, and wait. However this ends, the device has finished with the work."""
        with self._lock:
            try:
                self.start()
                if meanwhile:
                    meanwhile()
                self.wait()
            except BaseException:
                self.settle()
                raise

    def start(self) -> None:
        """Submit. One thread at a time may call this and then `wait`; if it gives up, it calls `settle`."""
        context = self._context
        context.check_usable()
        check, device = context.check, context.raw
        if self._handles is None:
            raise DeviceError("The submission is closed.")
        if self._running:  # the last run was cut short, and so was its `settle`
            self.settle()
        receipt = self._receipt = self._spare_receipt()
        receipt.renew()
        self._last_buffers[self._receipt_slot] = receipt.commands
        self._running = True
        if self._leading:
            self._submit_leading()
        with context.queue_lock:
            result = vk.vkQueueSubmit(context.queue, 1, self._last, receipt.fence[0])
        check(result, "vkQueueSubmit")
        check(vk.vkResetFences(device, 1, receipt.last_fence), "vkResetFences")

    def _spare_receipt(self) -> Receipt:
        try:
            spare: Receipt = self._context.spare_receipts.pop()
        except IndexError:
            return Receipt(self._context)
        return spare

    def is_done(self) -> bool:
        """Whether `wait` would end at once."""
        self._context.check_usable()
        receipt = self._receipt
        return not receipt or vk.vkGetFenceStatus(self._context.raw, receipt.fence[0]) != vk.VK_NOT_READY

    def wait(self) -> None:
        if receipt := self._receipt:
            self._wait(receipt.fence, self._polls)
            self._running, self._receipt = False, None
            if not receipt.is_signed():
                raise self._context.note_loss()
            self._context.spare_receipts.append(receipt)
        while self._not_yet_run:
            self._not_yet_run.pop().has_run = True

    def settle(self) -> None:
        """Make sure that the device has finished with the recordings. The run's receipt is not used again."""
        if self._running and not api.forked:
            self._context.drain()
            self._running, self._receipt = False, None

    def __del__(self) -> None:
        if self._running:
            api.finalize(self.settle)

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
        context, call = self._context, "vkWaitForFences"
        device = context.raw
        result = pending = vk.VK_NOT_READY
        if polls:
            began = awake = perf_counter()
            sleep = self._expected_seconds * (1 - _WAKING_SHARE) - _WAKING_SECONDS
            if sleep > _LEAST_SLEEP_SECONDS:  # unlike time.sleep, this ends with the run
                result = vk.vkWaitForFences(device, 1, fence, 1, int(sleep * 1e9))
                awake = perf_counter()
            overslept = result <= 0
            if not overslept:
                status, raw, deadline, call = (
                    vk.vkGetFenceStatus,
                    fence[0],
                    awake + _POLL_SECONDS,
                    "vkGetFenceStatus",
                )
                while (result := status(device, raw)) == pending and perf_counter() < deadline:
                    pass
        while result > 0:  # not ready, or timed out
            result, call = vk.vkWaitForFences(device, 1, fence, 1, _ENDLESS), "vkWaitForFences"
        if polls:
            # A time that includes waking up would make the next wait oversleep too.
            self._expected_seconds = (perf_counter() - began) * (0.9 if overslept else 1)
        context.check(result, call)
        if context.lost:  # another thread found the loss, which this wait need not report
            context.check_usable()

    def close(self) -> None:
        with self._lock:
            self._handles, self._pacers, self._not_yet_run = None, [], []
