"""The contents of a model's file, held in memory so that later changes to the file do not matter."""

from __future__ import annotations

import functools
import os
from typing import Any, BinaryIO

import numpy as np

from ..workers import digests_of, in_parallel

_PIECE_BYTES = 8 << 20


class Contents:
    """It pickles as bytes."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.data = data

    @functools.cached_property
    def digest(self) -> str:
        return digests_of([self.data])[0].hex()

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self.data),)


def read_whole(file: BinaryIO, size: int) -> Contents:
    """Reads a large file on all cores: one core alone fills fresh memory at a fraction of a disk's pace."""
    if size < 2 * _PIECE_BYTES:
        file.seek(0)
        return Contents(file.read())
    data = np.empty(size, np.uint8).data
    opened = os.fstat(file.fileno())

    def read_piece(start: int) -> None:
        piece = data[start : start + _PIECE_BYTES]
        with open(file.name, "rb") as own:
            own.seek(start)
            if own.readinto(piece) != len(piece) or not os.path.samestat(opened, os.fstat(own.fileno())):
                raise OSError("it changed while it was being read")

    in_parallel(read_piece, range(0, size, _PIECE_BYTES))
    return Contents(data.toreadonly())
