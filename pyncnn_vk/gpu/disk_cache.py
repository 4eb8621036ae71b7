"""Checksummed files in the user's cache folder. Whatever goes wrong with them costs only time."""

import contextlib
import hashlib
import itertools
import os
import uuid
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_WRITES_PER_PRUNING = 256


def _checksum(path: Path, data: bytes) -> bytes:
    """Covers the name too, or one sound file in another's place would pass for the wrong shader."""
    checksum = hashlib.sha256(path.name.encode())
    checksum.update(data)
    return checksum.digest()


class DiskCache:
    """A subfolder of at most about `most_bytes`, from which the least recently used files are dropped."""

    def __init__(self, name: str, most_bytes: int) -> None:
        self._name = name
        self._most_bytes = most_bytes
        self._writes = itertools.count()

    def _path(self, key: str) -> Path:
        root = os.environ.get("PYNCNN_VK_CACHE_DIR") or platformdirs.user_cache_dir("pyncnn_vk", False)
        return Path(root, self._name, hashlib.sha256(key.encode()).hexdigest() + ".cache")

    def read(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        data = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] != _checksum(path, data):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return data

    def write(self, key: str, data: bytes) -> None:
        path = self._path(key)
        partial = path.with_name(f"{uuid.uuid4().hex}.cache")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(_checksum(path, data) + data)
            partial.replace(path)
            if next(self._writes) % _WRITES_PER_PRUNING == 0:
                self._prune(path.parent)
        except OSError:
            with contextlib.suppress(OSError):
                partial.unlink()

    def _prune(self, folder: Path) -> None:
        files = []
        for path in folder.glob("*.cache"):
            with contextlib.suppress(OSError):  # another process may be pruning too
                files.append((path.stat(), path))
        total = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            total += status.st_size
            if total > self._most_bytes:
                path.unlink(missing_ok=True)


findings = DiskCache("findings", 1 << 20)  # what was learnt about compilers, devices and drivers
