"""The hidden folder beside a video's output, in which its finished segments are kept."""

import hashlib
import json
import os
import shutil
import sys
import zlib
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ..errors import InputError, warn
from .segments import Segment

_BLOCK_BYTES = 1 << 20
_ONCE = "once"  # begins the names of files that no later run may use


class WorkFolder:
    """The folder is locked while it is open. A file's name begins with a hash of all that went into it."""

    def __init__(self, output: Path, identity: str | None) -> None:
        """`identity` describes the work. If it is None, no later run can know it again."""
        name = hashlib.sha256(os.fsencode(output.name)).hexdigest()[:16]
        self.path, self._output = output.with_name(f".pyncnn-vk-{name}.partial"), output
        self._prefix = hashlib.sha256(identity.encode()).hexdigest()[:24] if identity else _ONCE
        self.draft = self.path / "draft"
        self.path.mkdir(exist_ok=True)
        self._lock = (self.path / "lock").open("ab")
        try:
            _lock(self._lock.fileno())
        except (BlockingIOError, PermissionError):
            self._lock.close()
            raise InputError(f"another run is writing {output}") from None
        except OSError:  # some network file systems have no locks
            pass
        self._remove_what_is_useless()

    def __enter__(self) -> "WorkFolder":
        return self

    def __exit__(self, kind: object, *_details: object) -> None:
        """The folder stays only after an interruption, and only if a later run could use what it holds."""
        self._remove_what_is_useless()
        self._lock.close()
        if kind is None or not any(self.path.glob("*.json")):
            shutil.rmtree(self.path, ignore_errors=True)
        elif any(self.path.glob(f"{self._prefix}-*.json")):
            warn(f"the finished part of {self._output} is kept in {self.path}; the same command goes on")

    def _remove_what_is_useless(self) -> None:
        for path in [self.draft, *self.path.glob(f"{_ONCE}-*"), *self.path.glob("*.segment")]:
            if path.name.startswith(_ONCE) or not path.with_suffix(".json").exists():
                with suppress(OSError):
                    path.unlink()

    def file_of(self, number: int) -> Path:
        return self.path / f"{self._prefix}-{number}.segment"

    def keep(self, segment: Segment) -> None:
        """Marks a segment as finished, once its file is."""
        segment.checksum = _checksum(self.file_of(segment.number)) if segment.times else 0
        record = json.dumps(asdict(segment)).encode()
        self.file_of(segment.number).with_suffix(".json").write_bytes(
            b"%d\n%b" % (zlib.crc32(record), record)
        )

    def record_of(self, number: int) -> Segment:
        checksum, _, record = self.file_of(number).with_suffix(".json").read_bytes().partition(b"\n")
        if int(checksum) != zlib.crc32(record):
            raise ValueError("the record is damaged")
        return Segment(**json.loads(record))

    def frames_kept(self, number: int) -> int | None:
        """Counts a segment's frames. Returns None if it is unfinished, or damaged as by a power cut."""
        with suppress(OSError, ValueError):
            segment = self.record_of(number)
            if not segment.times or segment.checksum == _checksum(self.file_of(number)):
                return len(segment.times)
        return None

    def holds_other_work(self) -> bool:
        return any(not path.name.startswith(self._prefix) for path in self.path.glob("*.json"))


def _lock(descriptor: int) -> None:
    """The system frees the lock when the process ends, however it does."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
