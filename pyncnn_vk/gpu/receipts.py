"""Proof that the device reached the end of a submission. A wait may succeed on a device that was lost."""

from .context import Context
from .memory import create_buffer
from .recording import record_fill

_SIGNED = 0x01010101


class Receipt:
    """A word of host memory, and a command buffer that sets it, which goes last in a submission.

    Only the runs in flight hold one, so a device has few, and recordings need nothing of their own.
    """

    def __init__(self, context: Context) -> None:
        self._buffer = create_buffer(context, 4, "receipt")
        self._bytes = self._buffer.array.data
        self._recording = record_fill(context, self._buffer, _SIGNED)
        (self.commands,) = self._recording.buffers

    def clear(self) -> None:
        self._bytes[0] = 0
        self._buffer.flush()

    def is_signed(self) -> bool:
        self._buffer.invalidate()
        return bool(self._bytes[0])
