"""Encodes a video in segments, and keeps the finished ones in a hidden folder beside the output."""

import hashlib
import json
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from ..errors import InputError
from ..overlap import in_order
from .colours import with_captions_of
from .encoders import Encoder
from .files import url_of
from .looks import side_data
from .rendering import Order

# An interruption loses the segment that is under way. Encoders make a key frame about this often anyway.
SEGMENT_FRAMES = 240
_FRAMES_AHEAD = 4  # of the encoder
_BLOCK_BYTES = 1 << 20


@dataclass
class Segment:
    """What the join must know beside a segment's file, whose own timestamps only count its packets."""

    number: int
    times: list[float] = field(default_factory=list)  # of the frames, in seconds on the timeline
    order: list[int] = field(default_factory=list)  # which frame each packet holds
    end: float = 0  # of the last frame, if no other follows it
    captions: list[tuple[float, str]] = field(
        default_factory=list
    )  # those that the codec cannot hold, in hex
    checksum: int = 0  # of the file


class WorkFolder:
    """It is locked while it is open. Each file's name begins with a hash of all that went into it."""

    def __init__(self, output: Path, fingerprint: str) -> None:
        name = hashlib.sha256(os.fsencode(output.name)).hexdigest()[:16]
        self.path, self._prefix = output.with_name(f".pyncnn-vk-{name}.partial"), fingerprint[:24]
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
        """None unless the segment is finished and whole. A power cut can spoil one that was finished."""
        with suppress(OSError, ValueError):
            segment = self.record_of(number)
            if not segment.times or segment.checksum == _checksum(self.file_of(number)):
                return len(segment.times)
        return None

    def has_own_work(self) -> bool:
        return any(self.path.glob(f"{self._prefix}-*.json"))

    def holds_other_work(self) -> bool:
        return any(not path.name.startswith(self._prefix) for path in self.path.glob("*.json"))

    def close(self, is_finished: bool) -> None:
        """The folder stays only if it has segments that a later run could use."""
        for path in [self.draft, *self.path.glob("*.segment")]:
            if not path.with_suffix(".json").exists():
                with suppress(OSError):
                    path.unlink()
        self._lock.close()
        if is_finished or not any(self.path.glob("*.json")):
            shutil.rmtree(self.path, ignore_errors=True)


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


class SegmentWriter:
    def __init__(self, encoder: Encoder, path: Path, number: int) -> None:
        self.segment, self._encoder = Segment(number), encoder
        self._container = av.open(url_of(path), "w", format=encoder.muxer)
        self._stream = encoder.add_to(self._container)

    def write(self, frame: Any, time: Fraction, end: Fraction) -> None:
        self._encoder.tag(frame)
        frame.pts, frame.duration, frame.time_base = len(self.segment.times), 1, 1 / self._encoder.rate
        self.segment.times.append(float(time))
        self.segment.end = float(end)
        self._encode(frame)

    def finish(self) -> Segment:
        try:
            self._encode(None)
            self._container.close()
        finally:
            self.abandon()
        if sorted(self.segment.order) != list(range(len(self.segment.times))):
            raise InputError(
                f"{self._encoder.name} does not give one packet for each frame; choose another codec"
            )
        return self.segment

    def abandon(self) -> None:
        with suppress(av.FFmpegError):
            self._container.close()

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            self.segment.order.append(packet.pts)
            # The join gives the true times. An encoder's own can be wild, as x265's are for a frame or two.
            packet.pts = packet.dts = len(self.segment.order) - 1
            self._container.mux(packet)


def write_segments(
    frames: Iterable[tuple[Order, Any]],
    encoder: Encoder,
    captions_in_band: bool,
    file_of: Callable[[int], Path],
    keep: Callable[[Segment], None],
    count_frame: Callable[[], None],
) -> None:
    """One thread feeds a segment's encoder, while another drains the last one's and calls `keep`."""
    writer: SegmentWriter | None = None
    draining: Future[None] | None = None

    def write(item: tuple[Order, Any]) -> None:
        nonlocal writer, draining
        order, frame = item
        if writer and writer.segment.number != order.segment:
            if draining:
                draining.result()
            draining, writer = pool.submit(lambda full: keep(full.finish()), writer), None
        writer = writer or SegmentWriter(encoder, file_of(order.segment), order.segment)
        if order.captioned and captions_in_band:
            frame = with_captions_of(order.captioned[-1][1], frame)
        else:
            captions = ((time, side_data(source, "A53_CC") or b"") for time, source in order.captioned)
            writer.segment.captions += [(float(time), data.hex()) for time, data in captions]
        source = order.step.source
        writer.write(frame, order.step.time, source.time + source.duration)

    try:
        with ThreadPoolExecutor(1, "pyncnn_vk-drain") as pool:
            with closing(in_order(write, frames, 1, _FRAMES_AHEAD)) as written:
                for _ in written:
                    count_frame()
            if writer:
                keep(writer.finish())
            if draining:
                draining.result()
    finally:
        if writer:
            writer.abandon()
