"""The weights: .bin."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..errors import Advice, Message, ModelError
from ..integers import ceil_div
from .contents import Contents
from .graph import LayerSpec

_FLOAT32_TAGS = (0, 0x0002C056)
_FLOAT16_TAG = 0x01306B47
_BFLOAT16_TAG = 0x01348B83
_INT8_TAG = 0x000D4B38
_STORED_TYPES = {**dict.fromkeys(_FLOAT32_TAGS, "<f4"), _FLOAT16_TAG: "<f2", _INT8_TAG: "i1"}
_TABLE_SIZE = 256  # under any other tag, each weight is a one-byte index into a table
_SAME_CONVERSION = "Use the complete .bin that was converted together with this .param."

Fill = tuple[float, float]


def from_bfloat16(bits: NDArray[Any]) -> NDArray[np.float32]:
    widened: NDArray[np.uint32] = np.left_shift(bits, 16, dtype=np.uint32)
    return widened.view(np.float32)


_BFLOAT16_VALUES = from_bfloat16(np.arange(1 << 16, dtype=np.uint16))


class WeightError(ValueError):
    """A buffer cannot be read. The loader knows which layer asked for it."""


class WeightReader(ABC):
    """Hands a layer its buffers, in file order, as flat arrays that it must not write.

    The keywords only guide readers that invent values: `fan_in` is the number of terms in the sum that a
    weight enters, `fill` is a (low, high) range for values such as variances, and `spread` is the root mean
    square of the values that scales apply to.
    """

    @abstractmethod
    def tagged(self, count: int, *, fan_in: int | None = None, fill: Fill | None = None) -> NDArray[Any]:
        """A buffer that starts with a tag: float32, or float16 or int8 if it is stored so."""

    @abstractmethod
    def raw(self, count: int, *, fill: Fill | None = None) -> NDArray[Any]:
        """A buffer of plain float32."""

    def start_layer(self, spec: LayerSpec) -> None:  # noqa: B027  (only a reader that invents values cares)
        """The buffers that follow are this layer's."""

    def coded(self, count: int, *, fan_in: int | None = None) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """A tagged buffer, never widened: unsigned codes and their codebook, or else values and None."""
        return self.tagged(count, fan_in=fan_in), None

    def quantized(self, count: int) -> NDArray[Any]:
        """A tagged buffer that is expected to hold int8."""
        return self.tagged(count)

    def scales(self, count: int, *, spread: float = 1.0) -> NDArray[Any]:
        """A raw buffer of factors that take values into the range of int8."""
        return self.raw(count)

    def packed(self, count: int) -> NDArray[Any]:
        """A buffer of `count` plain bytes, as uint8."""
        return self.raw(ceil_div(count, 4)).view(np.uint8)[:count]

    def flags(self, count: int) -> NDArray[Any]:
        """A buffer of `count` plain bytes, as int8. They are mostly booleans."""
        return self.packed(count).view(np.int8)


class BinReader(WeightReader):
    """Reads the contents of a .bin, as views of them where the stored type allows. None: there is none.

    `suspicion` says what else the contents look like, which is the likely cause if their length is wrong.
    """

    def __init__(self, file: Contents | bytes | None, source: str, suspicion: str | None = None) -> None:
        self._suspicion = suspicion
        self.file = Contents(file) if isinstance(file, bytes) else file
        self.contents = self.file.data if self.file else None
        self._source = source
        self._offset = 0

    def tagged(self, count: int, *, fan_in: int | None = None, fill: Fill | None = None) -> NDArray[Any]:
        stored, codebook = self.coded(count)
        if codebook is _BFLOAT16_VALUES:
            return from_bfloat16(stored)  # several times as fast as looking up
        return stored if codebook is None else codebook[stored]

    def coded(self, count: int, *, fan_in: int | None = None) -> tuple[NDArray[Any], NDArray[Any] | None]:
        tag = int(self._take(1, "<u4")[0])
        if tag in _STORED_TYPES:
            return self._take(count, _STORED_TYPES[tag]), None
        if tag == _BFLOAT16_TAG:
            return self._take(count, "<u2"), _BFLOAT16_VALUES
        # Tables are rare, so this is mostly the first sign of reading at the wrong place.
        self._suspicion = self._suspicion or (
            f"Byte {self._offset - 4} starts no usual buffer, so it seems to belong to another model. "
            f"{_SAME_CONVERSION}"
        )
        table = self._take(_TABLE_SIZE, "<f4")
        return self._take(count, "u1"), table

    def raw(self, count: int, *, fill: Fill | None = None) -> NDArray[Any]:
        return self._take(count, "<f4")

    def packed(self, count: int) -> NDArray[Any]:
        # Older converters put the int8 tag first. Should weights begin with these bytes, the length tells.
        if self.contents is not None and self.contents[self._offset : self._offset + 4] == _INT8_TAG.to_bytes(
            4, "little"
        ):
            self._offset += 4
        return self._take(count, "u1")

    def finish(self, allow_unused: bool = False) -> list[str]:
        """Bytes that no layer read are the only sign of another model's weights: an error, or a notice."""
        if self.contents is None or self._offset == len(self.contents):
            return []
        problem = (
            f"{self._source} is too long: it has {len(self.contents)} bytes, "
            f"and the layers read only {self._offset}. "
        )
        if allow_unused:
            risk = "That is right if only the last layers were cut from the .param; else results are wrong."
            return [f"{problem}The rest is ignored. {self._suspicion or risk}"]
        cause = self._suspicion or f"It belongs to another model, or has bytes appended. {_SAME_CONVERSION}"
        if_cut = " If the last layers were cut from the .param on purpose, "
        raise ModelError(Message(problem, cause, if_cut, Advice.ALLOW_UNUSED_WEIGHTS, "."))

    def _take(self, count: int, dtype: str) -> NDArray[Any]:
        if count < 0:
            raise WeightError(f"its parameters give it {count} weights. Correct its sizes.")
        if self.contents is None:
            raise WeightError(
                Message(f"it has weights, but {self._source} is missing. ", Advice.GIVE_WEIGHTS, ".")
            )
        size = int(count) * np.dtype(dtype).itemsize
        start, end = self._offset, self._offset + size + -size % 4
        if end > len(self.contents):
            raise WeightError(
                f"{self._source} is too short: it has {len(self.contents)} bytes, "
                f"and this layer reads up to byte {end}. "
                + (self._suspicion or f"It is cut short, or belongs to another model. {_SAME_CONVERSION}")
            )
        if count > limits.TENSOR_VALUES:
            raise WeightError(
                f"it has {count} weights in one buffer, and the limit is {limits.TENSOR_VALUES}."
            )
        self._offset = end
        return np.frombuffer(self.contents, dtype, count, start)


def format_tagged(weights: NDArray[Any]) -> bytes:
    """A tagged buffer: float16 and int8 are stored as they are, and anything else as float32."""
    storage = {"float16": (_FLOAT16_TAG, "<f2"), "int8": (_INT8_TAG, "i1")}
    tag, dtype = storage.get(weights.dtype.name, (_FLOAT32_TAGS[0], "<f4"))
    stored = np.ascontiguousarray(weights, dtype).reshape(-1)
    return b"".join([tag.to_bytes(4, "little"), stored.data, bytes(-stored.nbytes % 4)])
