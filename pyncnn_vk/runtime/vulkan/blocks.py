"""The device memory of DeviceArrays.

A block has a region for each of the arrays that one run made together. The caches of a language model share
a block, so that a token checks and extends them all at once, and its commands need not be recorded again.
"""

from __future__ import annotations

import itertools
import math
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import gpu
from ...array_types import Array, Shape
from ...integers import round_up
from ...plan.compiled import CacheForm, aligned

_MOST_BLOCKS = 32  # in a pool
_MOST_IDLE_BYTES = 64 << 20
_TIDY_LEASES = 64  # dead leases are dropped after so many new ones
# A device may allow only 4,096 allocations, and users keep more small arrays than that.
_SLAB_BYTES, _MOST_IN_A_SLAB = 2 << 20, 128 << 10
_serial_numbers = itertools.count()

# For each region, the bytes of one row and its form. A dense array has rows of one byte, and no form.
Rows = tuple[tuple[int, CacheForm | None], ...]
DENSE: Rows = ((1, None),)


class Region:
    __slots__ = ("device", "form", "memory", "number")

    def __init__(self, device: gpu.Device, memory: gpu.Range, form: CacheForm | None) -> None:
        self.device, self.memory, self.form, self.number = device, memory, form, next(_serial_numbers)

    @property
    def own_bytes(self) -> int:
        return 0 if self.form else self.memory.size

    def read(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        if self.form is None:
            return self.read_bytes(dtype.itemsize * int(np.prod(shape))).view(dtype).reshape(shape)
        items, heads, tokens, features = (1, *shape)[-4:]
        stored = tokens, items, heads // self.form.repeats, round_up(features, 4)
        element = np.dtype(np.float16 if self.form.element == "f16" else np.float32)
        values = self.read_bytes(element.itemsize * math.prod(stored)).view(element).reshape(stored)
        values = values[..., :features].transpose(1, 2, 0, 3).repeat(self.form.repeats, 1)
        return np.array(values, dtype, order="C").reshape(shape)

    def read_bytes(self, count: int, start: int = 0) -> Array:
        return self.device.download(gpu.Range(self.memory.buffer, self.memory.offset + start, count))


class Lease:
    """While a lease lives, nothing writes the first `length` rows of its block's regions."""

    __slots__ = ("__weakref__", "block", "length")

    def __init__(self, block: Block, length: int) -> None:
        self.block, self.length = block, length


class _Slabs:
    """Cuts small pieces from shared buffers. A buffer goes with the last of its pieces."""

    def __init__(self, device: gpu.Device) -> None:
        self.device = device
        self._buffer: gpu.Buffer | None = None
        self._used = 0

    def take(self, nbytes: int) -> tuple[gpu.Buffer, int]:
        if nbytes > _MOST_IN_A_SLAB:
            return self.device.buffer(nbytes, "device"), 0
        if self._buffer is None or self._used + nbytes > _SLAB_BYTES:
            self._buffer, self._used = self.device.buffer(_SLAB_BYTES, "device"), 0
        self._used += nbytes
        return self._buffer, self._used - nbytes


class Block:
    def __init__(self, slabs: _Slabs, rows: Rows, capacity: int) -> None:
        device = slabs.device
        self.rows, self.capacity = rows, capacity
        self.nbytes = sum(size for size, _ in rows) * capacity
        self.regions: list[Region] = []
        for batch in _batches(rows, capacity, device.capabilities.allocation_bytes):
            *offsets, end = itertools.accumulate((aligned(size * capacity) for size, _ in batch), initial=0)
            buffer, start = slabs.take(end)
            for offset, (size, form) in zip(offsets, batch, strict=True):
                self.regions.append(Region(device, gpu.Range(buffer, start + offset, size * capacity), form))
        self._leases: list[weakref.ref[Lease]] = []  # the shortest first
        self._lock = threading.Lock()  # several Nets may be fed its arrays

    @property
    def is_free(self) -> bool:
        return not any(lease() for lease in reversed(self._leases))

    def lease(self, after: Lease | None, length: int) -> Lease | None:
        """Leases the rows from the end of `after` up to `length`. None if another array holds any of them."""
        with self._lock:
            leases, longest = self._leases, None
            while leases and (longest := leases[-1]()) is None:
                leases.pop()
            if longest is not after or length > self.capacity:
                return None
            if len(leases) % _TIDY_LEASES == 0:
                leases[:] = [lease for lease in leases if lease()]
            lease = Lease(self, length)
            leases.append(weakref.ref(lease))
            return lease


def _batches(rows: Rows, capacity: int, most_bytes: int) -> Sequence[Rows]:
    count = max(most_bytes // aligned(max(size for size, _ in rows) * capacity), 1)
    return [rows[first : first + count] for first in range(0, len(rows), count)]


class BlockPool:
    """Reuses blocks, since allocating is slow, and recorded commands serve only the block that they name."""

    def __init__(self, device: gpu.Device) -> None:
        self._slabs = _Slabs(device)
        self._blocks: list[Block] = []  # oldest first

    def take(self, rows: Rows, length: int, capacity: int) -> Lease:
        for block in self._blocks:
            if block.capacity <= 2 * capacity and block.rows == rows and (lease := block.lease(None, length)):
                return lease
        idle = [block for block in self._blocks if block.is_free]
        while sum(block.nbytes for block in idle) > _MOST_IDLE_BYTES:
            self._blocks.remove(idle.pop(0))
        block = Block(self._slabs, rows, capacity)
        self._blocks = [*self._blocks[1 - _MOST_BLOCKS :], block]
        lease = block.lease(None, length)
        assert lease
        return lease

    def retire(self, block: Block) -> None:
        """Stops reusing the block, so that its memory is freed with its last array."""
        self._blocks = [other for other in self._blocks if other is not block]
