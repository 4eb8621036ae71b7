"""Checksummed files in the user's cache folder. Whatever goes wrong with them costs only time."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

SUFFIX = ".cache"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_WRITES_PER_PRUNING = 256


def cache_folder() -> Path:
    if named := os.environ.get("PYNCNN_VK_CACHE_DIR"):
        return Path(named)
    import platformdirs

    return platformdirs.user_cache_path("pyncnn_vk", False)


def sealed(path: Path, data: bytes) -> bytes:
    """A checksum and then the data."""
    return _checksum(path, data) + data


def unsealed(path: Path, stored: bytes) -> bytes | None:
    data = stored[_CHECKSUM_BYTES:]
    return data if _checksum(path, data) == stored[:_CHECKSUM_BYTES] else None


def _checksum(path: Path, data: bytes) -> bytes:
    """The checksum covers the file's name too, so that no file can pass for another."""
    checksum = hashlib.sha256(f"{path.parent.name}/{path.name}".encode())
    checksum.update(data)
    return checksum.digest()


def read_file(path: Path) -> bytes | None:
    """None if the file is missing or damaged."""
    if (data := peek(path)) is not None:
        mark_as_used(path)
    return data


def peek(path: Path) -> bytes | None:
    """Does what `read_file` does, but leaves the file's place in the order of last use."""
    try:
        return unsealed(path, path.read_bytes())
    except OSError:
        return None


def mark_as_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes its name only once it is whole. Raises OSError."""
    draft = path.with_name(os.urandom(16).hex() + SUFFIX)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_file(path: Path, data: bytes) -> None:
    with contextlib.suppress(OSError), replacing(path) as file:
        file.write(sealed(path, data))


def newest_first(paths: Iterator[Path]) -> list[tuple[Path, int]]:
    """Each file with its size, by the time of its last use."""
    files = []
    with contextlib.suppress(OSError):
        for path in paths:
            with contextlib.suppress(OSError):  # another process may be pruning
                files.append((path, path.stat()))
    return [(path, status.st_size) for path, status in sorted(files, key=lambda file: -file[1].st_mtime_ns)]


def prune(folder: Path, most_bytes: int) -> None:
    """Drops the least recently used files in and below the folder, and the subfolders that this empties."""
    total = 0
    for path, size in newest_first(folder.rglob(f"*{SUFFIX}")):
        total += size
        if total > most_bytes:
            with contextlib.suppress(OSError):
                path.unlink()
                if path.parent != folder:
                    path.parent.rmdir()


class DiskCache:
    """A subfolder of at most about `most_bytes`, with a file for each key."""

    def __init__(self, name: str, most_bytes: int) -> None:
        self._name = name
        self._most_bytes = most_bytes
        self._writes = itertools.count()

    def _path(self, key: str) -> Path:
        return cache_folder() / self._name / (hashlib.sha256(key.encode()).hexdigest() + SUFFIX)

    def read(self, key: str) -> bytes | None:
        return read_file(self._path(key))

    def write(self, key: str, data: bytes) -> None:
        path = self._path(key)
        write_file(path, data)
        if next(self._writes) % _WRITES_PER_PRUNING == 0:
            prune(path.parent, self._most_bytes)


findings = DiskCache("findings", 1 << 20)  # what was learnt about compilers, devices and drivers
