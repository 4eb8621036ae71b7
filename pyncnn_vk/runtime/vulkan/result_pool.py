"""Host memory for big results. Fresh memory faults on every page, which can cost more than the model."""

import itertools
import weakref
from typing import Any

import numpy as np

from ... import gpu
from ...array_types import Array, Shape
from ...integers import round_up

_MOST_SLOTS = 32
_MOST_BYTES = 1 << 30
_serial_numbers = itertools.count()


class _Lease:
    """The base of a returned array and of all its views. It outlives the pool, the Net and the device."""

    def __init__(self, memory: Array, address: int, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._memory = memory
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": shape,
            "typestr": dtype.str,
        }


class Slot:
    def __init__(self, device: gpu.Device, nbytes: int) -> None:
        page = device.import_alignment
        self.number = next(_serial_numbers)
        self.nbytes = round_up(nbytes, page)
        block = np.empty(self.nbytes + page, np.uint8)
        self._memory = block[-block.ctypes.data % page :][: self.nbytes]
        self._address = self._memory.ctypes.data
        self.buffer = device.import_host(self._memory)  # if it is None, the host copies
        self._lease: weakref.ref[_Lease] | None = None

    @property
    def free(self) -> bool:
        return self._lease is None or self._lease() is None

    def lend(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        lease = _Lease(self._memory, self._address, shape, dtype)
        self._lease = weakref.ref(lease)
        return np.asarray(lease)


class ResultPool:
    def __init__(self, device: gpu.Device) -> None:
        self._device = device
        self._slots: list[Slot] = []  # oldest first

    def take(self, shape: Shape, dtype: np.dtype[Any], nbytes: int) -> tuple[Slot, Array]:
        """An uninitialised array. Its slot is free again when the last view of it has gone."""
        for slot in self._slots:
            if nbytes <= slot.nbytes <= 2 * nbytes and slot.free:
                return slot, slot.lend(shape, dtype)
        slot = Slot(self._device, nbytes)
        # A loop that assigns each result to one variable takes turns between two slots, however large.
        most_bytes = max(_MOST_BYTES, 2 * slot.nbytes)
        self._slots.append(slot)
        while len(self._slots) > _MOST_SLOTS or sum(kept.nbytes for kept in self._slots) > most_bytes:
            del self._slots[0]
        return slot, slot.lend(shape, dtype)
