"""Packed weights on disk, which all stored plans of a model share.

A file holds the bytes of many weights, aligned as on the device, then a sealed index, then the index's
length. The bytes are cut into blocks, each with a SHA-256, so that all cores can read and check them whatever
the sizes of the weights.
"""

import contextlib
import hashlib
import json
import math
import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ..array_types import Array
from ..gpu import disk_cache
from ..gpu.disk_cache import SUFFIX
from ..plan.compiled import Weight, WeightPart, WeightSource, aligned
from ..workers import PIECE_BYTES, in_parallel, piece_digests

_LENGTH_BYTES = 8
_MOST_ROUND_BLOCKS = 16
_MOST_BLOCKS_AHEAD = 32
_SPARE_DISK_BYTES = 1 << 30  # a cache must not fill the disk


class DamagedWeights(Exception):
    """A block failed its checksum. Its file has been deleted, so that the weights will be written again."""


class _Index(NamedTuple):
    weights: dict[str, tuple[int, bool]]  # by key: the offset, and whether a value overflowed fp16
    edges: list[int]  # the offset of each block, and the end of the last
    digests: list[str]


_NO_INDEX = _Index({}, [0], [])
_Files = Mapping[str, tuple[Path, _Index]]  # the file of each stored weight, by key


class _Block(NamedTuple):
    path: Path
    offset: int
    size: int
    digest: str


class _StoredPart(NamedTuple):
    """A WeightPart before its block is read: it has the place of its bytes, and not the bytes."""

    number: int
    start: int
    first: int  # this and `end` are places within the block
    end: int


class WeightFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._indexes: dict[Path, _Index] = {}
        self._read_ahead: dict[_Block, Array] = {}

    def source(self, weights: Sequence[Weight]) -> WeightSource | None:
        """None unless all the weights are stored."""
        files = self._files()
        if any(weight.key not in files for weight in weights):
            return None
        for path in {files[weight.key][0] for weight in weights}:
            disk_cache.mark_as_used(path)
        ahead, self._read_ahead = self._read_ahead, {}
        return partial(_read, files, ahead)

    def read_ahead(self, weights: Sequence[Weight], has_time: Callable[[], bool]) -> None:
        """Reads and checks the first blocks of these weights, for the next source to use."""

        def read(block: _Block) -> None:
            if has_time():
                self._read_ahead[block] = _read_block(block, np.empty(block.size, np.uint8))

        files = self._files()
        if all(weight.key in files for weight in weights):
            with contextlib.suppress(DamagedWeights):
                in_parallel(read, list(_parts_by_block(files, weights))[:_MOST_BLOCKS_AHEAD])

    def add(self, weights: Sequence[Weight], source: WeightSource) -> bool:
        """Writes the weights that are missing. Returns False if the disk has no room, or refuses."""
        import shutil

        files = self._files()
        missing = [weight for weight in weights if weight.key not in files]
        if not missing:
            return True
        path = self._folder / f"weights-{os.urandom(8).hex()}{SUFFIX}"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            nbytes = sum(weight.nbytes for weight in missing)
            if shutil.disk_usage(self._folder).free < nbytes + min(8 * nbytes, _SPARE_DISK_BYTES):
                return False
            with disk_cache.replacing(path) as file:
                index = _write(file, missing, source)
                length = file.write(disk_cache.sealed(path, json.dumps(index).encode()))
                file.write(length.to_bytes(_LENGTH_BYTES, "little"))
        except OSError:
            return False
        return True

    def _files(self) -> _Files:
        files, known = disk_cache.newest_first(self._folder.glob(f"weights-*{SUFFIX}")), self._indexes
        self._indexes = indexes = {path: known.get(path) or _read_index(path, size) for path, size in files}
        return {key: (path, index) for path, index in indexes.items() for key in index.weights}


def _write(file: BinaryIO, weights: Sequence[Weight], source: WeightSource) -> _Index:
    """The source must give the parts in order, as the compiler's does."""
    index, end = _Index({}, [0], []), 0
    for parts in filter(None, source(weights)):
        pieces = []
        for number, start, data, overflows in parts:
            key = weights[number].key
            padding = 0 if start else aligned(end) - end
            pieces += [np.zeros(padding, np.uint8), data]
            end += padding
            index.weights[key] = end - start, overflows or index.weights.get(key, (0, False))[1]
            end += data.size
        joined = np.concatenate(pieces).data
        blocks = [joined[start : start + PIECE_BYTES] for start in range(0, len(joined), PIECE_BYTES)]
        for block, digest in zip(blocks, piece_digests(blocks), strict=True):
            index.edges.append(index.edges[-1] + len(block))
            index.digests.append(digest.hex())
        file.write(joined)
    return index


def _read_index(path: Path, size: int) -> _Index:
    with contextlib.suppress(OSError, ValueError, TypeError), path.open("rb") as file:
        file.seek(size - _LENGTH_BYTES)
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if length <= size - _LENGTH_BYTES:
            file.seek(size - _LENGTH_BYTES - length)
            return _Index(*json.loads(disk_cache.unsealed(path, file.read(length)) or b""))
    return _NO_INDEX


def _parts_by_block(files: _Files, weights: Sequence[Weight]) -> dict[_Block, list[_StoredPart]]:
    """Weights that follow each other in a file share a part, which spares a copy command for each."""
    parts: dict[_Block, list[_StoredPart]] = {}
    next_place = None
    for number, (key, nbytes) in enumerate(weights):
        path, (places, edges, digests) = files[key]
        offset = places[key][0]
        for n in range(bisect_right(edges, offset) - 1, bisect_right(edges, offset + nbytes - 1)):
            own = parts.setdefault(_Block(path, edges[n], edges[n + 1] - edges[n], digests[n]), [])
            first, end = max(offset, edges[n]), min(offset + nbytes, edges[n + 1])
            if (path, offset) == next_place and own and aligned(edges[n] + own[-1].end) == first:
                own[-1] = own[-1]._replace(end=end - edges[n])
            else:
                own.append(_StoredPart(number, first - offset, first - edges[n], end - edges[n]))
        next_place = path, aligned(offset + nbytes)
    return parts


def _read(files: _Files, ahead: dict[_Block, Array], weights: Sequence[Weight]) -> Iterator[list[WeightPart]]:
    def bytes_of(job: tuple[_Block, Array]) -> Array:
        known = ahead.pop(job[0], None)
        return _read_block(*job) if known is None else known

    # A part may cover many weights, so each one that overflowed says so in an empty part of its own.
    overflowed = [n for n, (key, _) in enumerate(weights) if files[key][1].weights[key][1]]
    yield [WeightPart(n, 0, np.empty(0, np.uint8), True) for n in overflowed]
    wanted = _parts_by_block(files, weights)
    blocks = list(wanted)
    # All rounds share their memory here and in the driver, where a first use costs several times a later one.
    # Each round also has a fixed cost, so the best size grows with the root of the work.
    per_round = max(min(math.isqrt(2 * len(blocks)), _MOST_ROUND_BLOCKS), 1)
    memory = np.empty((per_round, PIECE_BYTES), np.uint8)
    for first in range(0, len(blocks), per_round):
        jobs = list(zip(blocks[first:], memory, strict=False))
        yield [
            WeightPart(part.number, part.start, data[part.first : part.end], False)
            for (block, _), data in zip(jobs, in_parallel(bytes_of, jobs), strict=True)
            for part in wanted[block]
        ]


def _read_block(block: _Block, memory: Array) -> Array:
    data = memory[: block.size].data
    with contextlib.suppress(OSError), open(block.path, "rb", buffering=0) as file:
        file.seek(block.offset)
        if file.readinto(data) == block.size and hashlib.sha256(data).hexdigest() == block.digest:
            return memory
    with contextlib.suppress(OSError):
        block.path.unlink()
    raise DamagedWeights(block.path)
