"""What tells the host that a submission has ended, and that the device really reached its end."""

from .api import ffi
from .context import Context
from .memory import create_buffer
from .recording import record_fill

_SIGNED = 0x01010101


class Receipt:
    """A fence, and a word of host memory which a command buffer sets at the end of a submission.

    The word is there because a wait for the fence may succeed on a device that was lost. Only the runs in
    flight hold a receipt, so a device has few. NVIDIA's driver takes half a millisecond to make a fence.
    """

    def __init__(self, context: Context) -> None:
        self._buffer = create_buffer(context, 4, "receipt")
        self._bytes = self._buffer.array.data
        self._recording = record_fill(context, self._buffer, _SIGNED)
        (self.commands,) = self._recording.buffers
        # Two fences take turns, so that the last run's is reset while the device works.
        self._fences = [context.create("Fence") for _ in range(2)]
        self.fence, self.last_fence = (ffi.new("VkFence*", fence.raw) for fence in self._fences)

    def renew(self) -> None:
        """Readies the receipt for a run. `last_fence` must have been reset since the previous call."""
        self.fence, self.last_fence = self.last_fence, self.fence
        self._bytes[0] = 0
        self._buffer.flush()

    def is_signed(self) -> bool:
        self._buffer.invalidate()
        return bool(self._bytes[0])
