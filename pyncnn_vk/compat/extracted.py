"""Extracted blobs stay on the device until they are read, since a program may only feed them back."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping

import numpy as np

from ..ir import Array
from ..runtime.device_array import DeviceArray, bytes_of_its_own
from ..runtime.interface import Result
from .failures import in_ncnn_terms

# A program may also collect its Mats and read them at the end, which with ncnn takes no device memory.
_MOST_UNREAD_BYTES = 128 << 20
_UNREAD_RUNS = range(4, 256)  # fewer runs may hold any amount, and more may hold none


class _Holding:
    """The device memory of one run's results. It lives while any of them is unread."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


class Extracted:
    """A blob's values, with the batch axis. Nothing writes them."""

    __slots__ = ("_holding", "_name", "_read_blobs", "_was_read", "dtype", "shape", "values")

    def __init__(self, name: str, values: Result, read_blobs: set[str], holding: _Holding | None) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self._name, self._read_blobs, self._holding, self._was_read = name, read_blobs, holding, False

    def read(self) -> Array:
        self._was_read = True
        self._read_blobs.add(self._name)
        if isinstance(values := self.values, DeviceArray):
            with in_ncnn_terms():
                self.values = values = np.asarray(values)
            self._holding = None
        return values

    def feed(self) -> Result:
        if not self._was_read:
            self._read_blobs.discard(self._name)
        return self.values


class Residency:
    """Which of a Net's results stay on the device: those that the program did not read the last time."""

    def __init__(self) -> None:
        self._read_blobs: set[str] = set()
        self._dense_blobs: set[str] = set()  # unlike a cache, each has memory of its own
        self._holdings: list[weakref.ref[_Holding]] = []

    def choose(self, wanted: Iterable[str]) -> list[str]:
        holdings = [holding for reference in self._holdings if (holding := reference())]
        self._holdings = list(map(weakref.ref, holdings))
        has_room = len(holdings) < _UNREAD_RUNS.start or (
            len(holdings) in _UNREAD_RUNS and sum(x.nbytes for x in holdings) <= _MOST_UNREAD_BYTES
        )
        to_host = self._read_blobs if has_room else self._read_blobs | self._dense_blobs
        return [name for name in wanted if name not in to_host]

    def wrap(self, results: Mapping[str, Result]) -> dict[str, Extracted]:
        sizes = {
            name: n for name, x in results.items() if type(x) is DeviceArray and (n := bytes_of_its_own(x))
        }
        holding = _Holding(sum(sizes.values()))
        if sizes:
            self._dense_blobs.update(sizes)
            self._holdings.append(weakref.ref(holding))
        return {
            name: Extracted(name, x, self._read_blobs, holding if name in sizes else None)
            for name, x in results.items()
        }
