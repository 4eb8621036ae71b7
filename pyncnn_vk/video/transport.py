"""Gives a stream of an MPEG transport file a new PID wherever it starts afresh.

FFmpeg makes one stream of each PID, and PyAV gives that stream one decoder. In recordings that were joined, a
PID may change its codec, or come back after another programme. FFmpeg therefore reads such a file through a
view in which each of these parts has a PID of its own, and the scan joins the streams that take over from one
another. ISO/IEC 13818-1 defines the packets and the programme map table (PMT).
"""

import bisect
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..errors import InputError
from ..ir import Array

_PACKET, _SYNC = 188, 0x47
# Five sync bytes in a row mark the packets. Blu-ray and some tuners store 4 or 16 more bytes with each.
_IN_SYNC = re.compile(rb"\x47(?:(?:.{187}\x47){4}|(?:.{191}\x47){4}|(?:.{203}\x47){4})", re.DOTALL)
_CHUNK, _CHUNK_OVERLAP = 1 << 20, 2048  # bytes; the overlap holds more than five packets
_PAT_PID, _NULL_PID, _PMT_TABLE = 0, 0x1FFF, 2
_PRIVATE_TYPE = 6  # a stream of this type names its codec in a descriptor
_REGISTRATION = 0x05  # this descriptor's first four bytes name a codec
_SOUND_DESCRIPTORS, _SUBTITLE_DESCRIPTORS = {0x6A, 0x7A, 0x7B, 0x7C}, {0x56, 0x59}
_BLU_RAY_SUBTITLES = 0x90
_MOST_MOVES = 500  # FFmpeg opens at most 1,000 streams


@dataclass(frozen=True)
class _Entry:
    """One stream in a PMT."""

    pid: int
    place: int  # where its PID lies in the table
    codec: tuple[object, ...]
    is_subtitle: bool


@dataclass(frozen=True, eq=False)
class PidChanges:
    """The differences between a file and its view. Places are offsets in the file, in rising order."""

    runs: list[range]  # the places of all packets
    moves: list[tuple[int, int, int]]  # from a place on, a PID becomes another
    patches: Array  # a row with the places of the PMTs' bytes that change, and a row with their new values

    def apply(self, data: Array, start: int) -> None:
        """Changes bytes that were read at `start`. A PID that is cut by either end stays as it is."""
        end = start + len(data)
        for run in self.runs[bisect.bisect(self.runs, start, key=lambda run: run.stop) :]:
            if run.start >= end:
                break
            first = max(run.start, start + (run.start - start) % run.step)
            at = np.arange(first, min(run.stop, end - 2), run.step) - start
            pids = _pid(data[at + 1].astype(int), data[at + 2])
            for place, old, new in self.moves:
                moved = at[(pids == old) & (at >= place - start)]
                data[moved + 1], data[moved + 2] = data[moved + 1] & 0xE0 | new >> 8, new & 0xFF
        places, values = self.patches[:, slice(*np.searchsorted(self.patches[0], [start, end]))]
        data[places - start] = values


class View(io.RawIOBase):
    """The file with its changes applied. It opens the file for each read, as PyAV would never close it."""

    def __init__(self, path: Path, changes: PidChanges) -> None:
        self._path, self._changes, self._place = path, changes, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._path.stat().st_size)[whence]
        return self._place

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        first = max(self._place - _PACKET, 0)  # a margin takes in the headers of the packets at both ends
        data = np.fromfile(self._path, np.uint8, len(buffer) + 2 * _PACKET, offset=first)
        self._changes.apply(data, first)
        wanted = data[self._place - first :][: len(buffer)]
        buffer[: len(wanted)] = wanted.data
        self._place += len(wanted)
        return len(wanted)


def pid_changes(path: Path, name: str) -> PidChanges | None:
    """Reads the whole file. Returns None if no stream starts afresh, as is usual."""
    runs, used = list[range](), np.zeros(_NULL_PID + 1, bool)
    with path.open("rb") as file, path.open("rb") as aside:
        starts = [
            (_join_between(aside, before, place), pid)
            for before, place, pid in _fresh_starts(_tables(file, runs, used))
        ]
        if not starts:
            return None
        free = np.flatnonzero(~used[:_NULL_PID])[::-1].tolist()
        if len(starts) > min(_MOST_MOVES, len(free)):
            raise InputError(
                f"{name} changes its codecs or programmes more than {_MOST_MOVES} times; cut it into parts"
            )
        moves = sorted((*start, new) for start, new in zip(starts, free, strict=False))
        patches = np.fromiter(_patches(_tables(file, [], used), moves), (np.int64, 2))
    return PidChanges(runs, moves, patches[np.argsort(patches[:, 0])].T.copy())


_Table = tuple[int, bytes, Sequence[int]]  # a PAT's or a PMT's PID, its bytes, and the place of each byte


def _fresh_starts(tables: Iterator[_Table]) -> Iterator[tuple[int, int, int]]:
    """Yields (the place of the PMT before, the place of the PMT that announces it, the PID) for each."""
    codecs: dict[int, object] = {}  # every PID so far
    listed: set[int] = set()  # the PIDs of the current programmes
    programmes: dict[tuple[int, bytes], tuple[_Entry, ...]] = {}  # by the PMT's PID and the number
    before = 0
    for pid, table, places in tables:
        if pid == _PAT_PID:
            current = {(_pid(*table[n + 2 : n + 4]), table[n : n + 2]) for n in range(8, len(table) - 7, 4)}
            programmes = {key: entries for key, entries in programmes.items() if key in current}
            continue
        key, entries = (pid, table[3:5]), _entries(table)
        if programmes.get(key) != entries:
            for entry in entries:
                # Subtitles come and go with a broadcast's shows, and are still one track.
                returns = entry.pid not in listed and not entry.is_subtitle
                if entry.pid in codecs and (codecs[entry.pid] != entry.codec or returns):
                    yield before, places[0], entry.pid
                codecs[entry.pid] = entry.codec
            programmes[key] = entries
            listed = {entry.pid for each in programmes.values() for entry in each}
        before = places[0]


def _join_between(file: IO[bytes], before: int, place: int) -> int:
    """A recording seldom begins with its PMT. It begins where a PID's count of packets first breaks."""
    counts: dict[int, int] = {}
    for run, rows in _packets(file, max(before - _CHUNK, place - 8 * _CHUNK, 0)):
        for at, (_, high, low, flags) in zip(run, rows[:, :4].tolist(), strict=True):
            pid, count = _pid(high, low), flags & 0xF
            breaks = pid != _NULL_PID and (count - counts.get(pid, count)) % 16 > 1
            if at + _PACKET > place or (breaks and at > before):
                return at
            counts[pid] = count
    return place


def _patches(tables: Iterator[_Table], moves: list[tuple[int, int, int]]) -> Iterator[tuple[int, int]]:
    """Yields the place and the new value of each byte of a PMT that changes."""
    for pid, table, places in tables:
        if pid != _PAT_PID and (done := bisect.bisect(moves, (places[0],))):
            yield from ((places[n], value) for n, value in _differences(table, tuple(moves[:done])))


@lru_cache(maxsize=64)
def _differences(table: bytes, moves: tuple[tuple[int, int, int], ...]) -> list[tuple[int, int]]:
    changed, new_pids = bytearray(table), {old: new for _, old, new in moves}
    for n in (8, *(entry.place for entry in _entries(table))):  # the first is the PID of the clock
        if new := new_pids.get(_pid(table[n], table[n + 1])):
            changed[n : n + 2] = (0xE000 | new).to_bytes(2, "big")
    changed[-4:] = _crc(bytes(changed[:-4])).to_bytes(4, "big")
    return [(n, value) for n, value in enumerate(changed) if value != table[n]]


def _packets(file: IO[bytes], start: int = 0) -> Iterator[tuple[range, Array]]:
    """Yields runs of packets as their places and a row of bytes for each. Bytes out of step are skipped."""
    while True:
        file.seek(start)
        data = file.read(_CHUNK)
        end = len(data) - _CHUNK_OVERLAP * (len(data) == _CHUNK)
        at = 0
        while (found := _IN_SYNC.search(data, at)) and found.start() < end:
            first, step = found.start(), len(found[0]) // 4
            windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(data, np.uint8), _PACKET)
            rows = windows[first:end:step]
            rows = rows[: np.argmin(np.append(rows[:, 0] == _SYNC, False))]
            at = first + len(rows) * step
            yield range(start + first, start + at, step), rows
            if at < end:  # the last packet may have been cut short, so the next can begin within it
                at -= step - 1
        if len(data) < _CHUNK:
            return
        start += max(at, end)


def _tables(file: IO[bytes], runs: list[range], used: Array) -> Iterator[_Table]:
    """Yields each intact PAT and PMT. On the way it notes the runs of packets, and the PIDs in use."""
    holds_tables = np.arange(_NULL_PID + 1) == _PAT_PID
    begun: dict[int, tuple[bytes, list[int]]] = {}
    for run, rows in _packets(file):
        runs.append(run)
        numbers, pids = np.arange(len(rows)), _pid(rows[:, 1].astype(int), rows[:, 2])
        used[pids] = True
        # The payload follows the adaptation field. Its first byte tells how much later a new table begins.
        starts_table = rows[:, 1] & 0x40 > 0
        firsts = np.where(rows[:, 3] & 0x20, 5 + rows[:, 4].astype(int), 4).clip(max=_PACKET - 1)
        firsts += starts_table * (1 + rows[numbers, firsts].astype(int))
        is_pmt = starts_table & (rows[numbers, firsts.clip(max=_PACKET - 1)] == _PMT_TABLE)
        holds_tables[pids[is_pmt]] = True
        for n in np.flatnonzero(holds_tables[pids]).tolist():
            pid, first = int(pids[n]), int(firsts[n])
            if starts_table[n] and (is_pmt[n] or pid == _PAT_PID):
                begun[pid] = b"", []
            elif starts_table[n] or pid not in begun:
                continue
            data, places = begun.pop(pid)
            data += rows[n, first:].tobytes()
            places += range(run[n] + first, run[n] + _PACKET)
            if len(data) < (length := 3 + _length(data, 1)):
                begun[pid] = data, places
            elif length >= 12 and data[5] & 1 and not _crc(data[:length]):  # the bit says that it applies now
                used[[entry.pid for entry in _entries(data[:length])] if pid != _PAT_PID else []] = True
                yield pid, data[:length], places


@lru_cache(maxsize=64)
def _entries(pmt: bytes) -> tuple[_Entry, ...]:
    entries, at = [], 12 + _length(pmt, 10)
    while at + 5 <= len(pmt) - 4:
        stream_type, end = pmt[at], at + 5 + _length(pmt, at + 3)
        descriptors = dict(_descriptors(pmt[at + 5 : end]))
        names = descriptors.keys() & (_SOUND_DESCRIPTORS | _SUBTITLE_DESCRIPTORS)
        private = sorted(names) or descriptors.get(_REGISTRATION, b"")[:4]
        codec = (stream_type, *private) if stream_type == _PRIVATE_TYPE else (stream_type,)
        is_subtitle = stream_type == _BLU_RAY_SUBTITLES or bool(names & _SUBTITLE_DESCRIPTORS)
        entries.append(_Entry(_pid(pmt[at + 1], pmt[at + 2]), at + 1, codec, is_subtitle))
        at = end
    return tuple(entries)


def _descriptors(data: bytes) -> Iterator[tuple[int, bytes]]:
    while len(data) >= 2:
        yield data[0], data[2 : 2 + data[1]]
        data = data[2 + data[1] :]


def _pid(high: Any, low: Any) -> Any:
    return (high & 0x1F) << 8 | low


def _length(table: bytes, at: int) -> int:
    return int.from_bytes(table[at : at + 2], "big") & 0xFFF


@lru_cache(maxsize=64)
def _crc(data: bytes) -> int:
    """MPEG-2's CRC-32, which is 0 for an intact table."""
    crc = 0xFFFFFFFF
    for byte, bit in itertools.product(data, range(7, -1, -1)):
        crc = (crc << 1 & 0xFFFFFFFF) ^ 0x04C11DB7 * ((crc >> 31) ^ (byte >> bit & 1))
    return crc
