"""DeviceArray: a result that stays where it was computed."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from ..array_types import Array, Shape
from .arrays import DLPACK_CPU


class Residence(Protocol):
    """Where a DeviceArray's values are."""

    def read(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """Copies the values into a new array."""

    @property
    def own_bytes(self) -> int:
        """The device memory that only this array holds. A cache has none: longer caches share its rows."""


class OnHost:
    """The residence of a result that NumPy computed."""

    own_bytes = 0

    def __init__(self, array: Array) -> None:
        self.array = array

    def read(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return self.array.copy()


class DeviceArray:
    """A result that was asked for with `resident=`. Any Net takes it; `numpy.asarray` and DLPack read it.

    It is a value: no later call changes it, and it outlives its Net.
    """

    __slots__ = ("__weakref__", "_dtype", "_lease", "_residence", "_shape")

    def __init__(self, shape: Shape, dtype: np.dtype[Any], residence: Residence, lease: Any = None) -> None:
        """Only the runtime makes a DeviceArray. `lease` keeps others from writing the memory."""
        self._shape, self._dtype, self._residence, self._lease = shape, dtype, residence, lease

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A DeviceArray cannot be read without a copy.")
        return np.asarray(self._residence.read(self._shape, self._dtype), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Gives a copy on the host, since other libraries cannot read Vulkan's memory or its layouts."""
        if copy is False:
            raise BufferError("A DeviceArray cannot be read without a copy.")
        return np.asarray(self).__dlpack__(**options)

    def __copy__(self) -> DeviceArray:
        return self

    def __deepcopy__(self, memo: object) -> DeviceArray:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds a NumPy array, which any Net takes in its place."""
        return np.asarray, (np.asarray(self),)

    def __repr__(self) -> str:
        return f"<DeviceArray {self._dtype}{list(self._shape)}>"


def held_on_host(array: Array) -> DeviceArray:
    """Wraps the array without a copy, so the caller must not write it afterwards."""
    return DeviceArray(array.shape, array.dtype, OnHost(array))


def bytes_of_its_own(array: DeviceArray) -> int:
    return array._residence.own_bytes
