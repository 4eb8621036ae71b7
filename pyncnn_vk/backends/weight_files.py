"""Packed weights on disk, which all stored plans of a model share.

A file holds the bytes of many weights, then a sealed index, then the index's length. For each weight's key,
the index lists its parts: the offset, the size, the SHA-256, and whether a value overflowed fp16.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..gpu import disk_cache
from ..gpu.disk_cache import SUFFIX
from ..plan.compiled import Weight, WeightJob, WeightPart, WeightSource
from ..workers import in_rounds

_LENGTH_BYTES = 8
_SPARE_DISK_BYTES = 1 << 30  # a cache must not fill the disk

_Index = dict[str, list[list[Any]]]


class DamagedWeights(Exception):
    """The file has been deleted, so that its weights will be written again."""


class WeightFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._indexes: dict[Path, _Index] = {}

    def source(self, weights: Sequence[Weight]) -> WeightSource | None:
        """None unless all are stored."""
        paths = self._paths()
        if any(weight.key not in paths for weight in weights):
            return None
        for path in {paths[weight.key][0] for weight in weights}:
            disk_cache.mark_as_used(path)
        return {key: partial(_jobs, *paths[key]) for key, _ in weights}

    def add(self, weights: Sequence[Weight], source: WeightSource) -> bool:
        """Writes those that are missing. False if the disk will not have them."""
        import shutil

        stored = self._paths()
        missing = [weight for weight in weights if weight.key not in stored]
        if not missing:
            return True
        path, index = self._folder / f"weights-{os.urandom(8).hex()}{SUFFIX}", _Index()
        jobs = ((key, job) for key, _ in missing for job in source[key]())
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            nbytes = sum(weight.nbytes for weight in missing)
            if shutil.disk_usage(self._folder).free < nbytes + min(8 * nbytes, _SPARE_DISK_BYTES):
                return False
            with disk_cache.replacing(path) as file:
                for key, data, digest, overflows in in_rounds(_packed, jobs):
                    index.setdefault(key, []).append([file.tell(), len(data), digest, overflows])
                    file.write(data)
                length = file.write(disk_cache.sealed(path, json.dumps(index).encode()))
                file.write(length.to_bytes(_LENGTH_BYTES, "little"))
        except OSError:
            return False
        return True

    def _paths(self) -> dict[str, tuple[Path, list[list[Any]]]]:
        """For each stored weight, its file and its parts."""
        files = disk_cache.newest_first(self._folder.glob(f"weights-*{SUFFIX}"))
        known = self._indexes
        self._indexes = indexes = {path: known.get(path) or _read_index(path, size) for path, size in files}
        return {key: (path, parts) for path, index in indexes.items() for key, parts in index.items()}


def _packed(entry: tuple[str, WeightJob]) -> tuple[str, memoryview, str, bool]:
    key, job = entry
    array, overflows = job()
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return key, data, hashlib.sha256(data).hexdigest(), overflows


def _read_index(path: Path, size: int) -> _Index:
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        file.seek(size - _LENGTH_BYTES)
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if length <= size - _LENGTH_BYTES:
            file.seek(size - _LENGTH_BYTES - length)
            return dict(json.loads(disk_cache.unsealed(path, file.read(length)) or b"{}"))
    return {}


def _jobs(path: Path, parts: list[list[Any]]) -> list[WeightJob]:
    return [partial(_read_part, path, *part) for part in parts]


def _read_part(path: Path, offset: int, size: int, digest: str, overflows: bool) -> WeightPart:
    array = np.empty(size, np.uint8)
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        file.seek(offset)
        if file.readinto(array.data) == size and hashlib.sha256(array.data).hexdigest() == digest:
            return WeightPart(array, overflows)
    with contextlib.suppress(OSError):
        path.unlink()
    raise DamagedWeights(path)
