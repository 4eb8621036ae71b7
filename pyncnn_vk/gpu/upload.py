"""Copying between host arrays and buffers."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..integers import round_up, rounded
from ..workers import copy
from .commands import Copy, Range
from .context import Context
from .memory import Buffer, create_buffer
from .recording import record
from .submission import Submission

Write = tuple[Buffer, int, NDArray[Any]]  # to this buffer, at this byte offset

_MOST_STAGING_BYTES = 32 << 20
_ALIGNMENT = 64  # of each array in the staging buffer; aligned copies are faster


def _padded(nbytes: int) -> int:
    return round_up(nbytes, _ALIGNMENT)


class Uploader:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._staging: dict[str, Buffer] = {}  # by kind

    def upload(self, writes: Sequence[Write]) -> None:
        staged: list[Write] = []
        direct = set()
        for buffer, offset, array in writes:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            if not 0 <= offset <= buffer.size - data.size:
                raise ValueError(f"{data.size} bytes at {offset} leave a buffer of {buffer.size}.")
            if buffer.mapped:
                buffer.array[offset : offset + data.size] = data
                direct.add(buffer)
            elif data.size:
                staged.append((buffer, offset, data))
        for buffer in direct:
            buffer.flush()
        if staged:
            with self._lock:
                self._stage(staged)

    def _stage(self, writes: list[Write]) -> None:
        staging = self._staging_for(sum(_padded(data.size) for _, _, data in writes), "upload")
        copies: list[Copy] = []
        parts: list[tuple[NDArray[Any], NDArray[Any]]] = []
        used = 0
        for buffer, offset, data in writes:
            while data.size:
                if used >= staging.size:
                    copy(parts)
                    self._send(staging, copies)
                    copies, parts, used = [], [], 0
                size = min(data.size, staging.size - used)
                parts.append((staging.array[used : used + size], data[:size]))
                copies.append(Copy(Range(staging, used, size), Range(buffer, offset, size)))
                used, offset, data = used + _padded(size), offset + size, data[size:]
        copy(parts)
        self._send(staging, copies)

    def download(self, source: Range) -> NDArray[np.uint8]:
        data = np.empty(source.size, np.uint8)
        with self._lock:
            staging = self._staging_for(source.size, "readback")
            for first in range(0, source.size, staging.size):
                part = data[first : first + staging.size]
                copy = Copy(
                    Range(source.buffer, source.offset + first, part.size), Range(staging, 0, part.size)
                )
                self._send(staging, [copy])
                staging.invalidate()
                part[:] = staging.array[: part.size]
        return data

    def _staging_for(self, nbytes: int, kind: str) -> Buffer:
        most = min(_MOST_STAGING_BYTES, self._context.info.capabilities.allocation_bytes)
        size = min(_padded(rounded(max(nbytes, 1))), most)  # near sizes share a buffer
        staging = self._staging.get(kind)
        if staging is None or staging.size < size:
            staging = self._staging[kind] = create_buffer(self._context, size, kind)
        return staging

    def _send(self, staging: Buffer, copies: list[Copy]) -> None:
        staging.flush()
        Submission(self._context, [record(self._context, copies, timestamps=False)]).run()

    def release(self) -> None:
        """Frees the staging buffers. That needs no lock, as an upload in progress has its own reference."""
        self._staging = {}
