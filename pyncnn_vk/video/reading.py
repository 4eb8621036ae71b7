"""Decodes a video's frames, with their times on the timeline, and deinterlaces them."""

import heapq
import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from av.video.reformatter import VideoReformatter

from ..errors import InputError
from ..interpolation.cuts import THUMBNAIL, is_cut
from ..interpolation.schedule import Shown
from ..ir import Array
from .cadence import MISSING
from .files import packets_of
from .filters import Filters
from .looks import Look, planes_of, side_data
from .sampling import cropped, decode, decoder_of
from .scan import Scan
from .settings import Deinterlace

_SORTED = 8  # times are put in order among so many frames, for files that give them in the order of decoding
_CONTEXT = 4  # frames before a wanted one that the deinterlacer and the interpolator need
_LAST_FEW = 2  # a recording that was stopped may end within these packets, which is no damage
_DEINTERLACER_THREADS = 4
_SMALLEST_FIELDS = 8  # FFmpeg's deinterlacer takes no frame with a shorter side


@dataclass(frozen=True)
class Timed:
    frame: Any
    look: Look
    time: Fraction
    duration: Fraction
    is_second_field: bool = False  # the first field carries the captions of both


class Reader:
    """Reads a file forwards, and skips without decoding what is not wanted."""

    def __init__(self, scan: Scan) -> None:
        self.damaged = 0  # wanted frames that could not be decoded whole
        self._scan, self._cadence = scan, scan.cadence
        self._entry, self._wanted = 0, int(self._cadence.shown[0])
        self._is_stopped = False

    def skip_to(self, time: Fraction) -> None:
        """From now on, only the frames that show at that time or later have to be right."""
        scan, cadence = self._scan, self._cadence
        self._wanted = max(int(time / cadence.tick), int(cadence.shown[0]))
        needed = cadence.shown[max(int(np.searchsorted(cadence.shown, self._wanted, "right")) - _CONTEXT, 0)]
        # The frames after a key frame may still depend on those before it, so the key before that is taken.
        count = np.searchsorted(np.maximum.accumulate(cadence.times[scan.entries]), needed, "right")
        self._entry = int(scan.entries[count - 2]) if count > 2 else 0

    def stop(self) -> None:
        """Ends the frames soon. Any thread may call it."""
        self._is_stopped = True

    def frames(self) -> Iterator[Timed]:
        """Yields the frames, each with a later time than the one before."""
        scan, cadence = self._scan, self._cadence
        last = int(cadence.shown[0]) - 1
        for (frame, number), ticks in _with_sorted_times(self._with_times()):
            last, known = max(ticks, last + 1), scan.look_at(number)
            look = Look.of(frame, known.siting, known.aspect)
            yield Timed(frame, look, last * cadence.tick, int(cadence.durations[number]) * cadence.tick)

    def _with_times(self) -> Iterator[tuple[tuple[Any, int], int]]:
        cadence, number, following = self._cadence, 0, int(self._cadence.shown[0])
        for frame in self._decoded():
            number = frame.pts if frame.pts is not None and 0 <= frame.pts < len(cadence.times) else number
            ticks = following if cadence.times[number] == MISSING else int(cadence.times[number])
            following = ticks + int(cadence.durations[number])
            self._note_damage(number, frame.is_corrupt)
            yield (cropped(frame, self._scan.tags.crop), number), ticks

    def _decoded(self) -> Iterator[Any]:
        """Each frame has the number of its packet for a timestamp."""
        scan, numbers = self._scan, itertools.count()
        changes = {number for number, _ in scan.looks}
        resizes = {n for (_, old), (n, new) in itertools.pairwise(scan.looks) if old.size != new.size}
        for index in scan.streams:
            with scan.source.open() as container:
                decoder, has_skipped = decoder_of(container.streams[index]), False
                for _, packet in packets_of(container):
                    if self._is_stopped:
                        return
                    if packet.stream.index != index:
                        continue
                    packet.pts, packet.dts = (number := next(numbers)), None
                    if number == len(scan.cadence.times):  # the file has grown since the scan
                        break
                    if number < self._entry:
                        if number in changes or packet.has_sidedata("new_extradata"):
                            decode(decoder, packet)  # it may hold headers that later packets do not repeat
                        has_skipped = True
                        continue
                    if number in resizes and not has_skipped:  # MPEG-2's decoder would drop a frame here
                        yield from decode(decoder, None) or []
                    if number in resizes or has_skipped:
                        decoder.flush_buffers()
                        has_skipped = False
                    frames = decode(decoder, packet)
                    self._note_damage(number, frames is None)
                    yield from frames or []
                if not has_skipped:
                    yield from decode(decoder, None) or []
        if next(numbers) < len(scan.cadence.times):
            raise InputError(f"{scan.source.name} has changed since the work began")

    def _note_damage(self, number: int, is_damaged: bool) -> None:
        times, ends = self._cadence.times, self._scan.ends
        if is_damaged and number < ends[np.searchsorted(ends, number, "right")] - _LAST_FEW:
            self.damaged += bool(times[max(number - _SORTED, 0) : number + 1].max() >= self._wanted)


def _with_sorted_times(items: Iterable[tuple[Any, int]]) -> Iterator[tuple[Any, int]]:
    """A decoder gives frames in the right order, whatever their times say."""
    waiting, times = deque[Any](), list[int]()
    for item, time in items:
        waiting.append(item)
        heapq.heappush(times, time)
        if len(waiting) > _SORTED:
            yield waiting.popleft(), heapq.heappop(times)
    yield from zip(waiting, sorted(times), strict=True)


def deinterlaced(frames: Iterable[Timed], mode: Deinterlace) -> Iterator[Timed]:
    """Only the frames that are marked as interlaced change."""
    for (is_interlaced, look), alike in itertools.groupby(
        frames, lambda x: (x.frame.interlaced_frame, x.look)
    ):
        is_wanted = is_interlaced and mode != "off" and min(look.size) >= _SMALLEST_FIELDS
        yield from (partial(_through_bwdif, parts=1 + (mode == "fields")) if is_wanted else iter)(alike)


def _through_bwdif(frames: Iterator[Timed], parts: int) -> Iterator[Timed]:
    """The filter gives `parts` frames for each, once it has seen the next one."""
    before = next(frames)
    arguments = "mode=send_field" if parts == 2 else "mode=send_frame"
    bwdif = Filters(before.frame, ("bwdif", arguments), threads=_DEINTERLACER_THREADS)
    before.frame.pts = 0
    list(bwdif(before.frame))
    for number, timed in enumerate(itertools.chain(frames, [None]), 1):
        length = min(before.duration, timed.time - before.time) if timed else before.duration
        if timed:
            timed.frame.pts = number
        for part, frame in enumerate(bwdif(timed and timed.frame)):
            look = before.look
            if frame.format.name != before.frame.format.name:  # the filter takes only some formats
                look = replace(look, pixel_format=frame.format.name)
            yield Timed(frame, look, before.time + length * part / parts, before.duration / parts, part > 0)
        before = timed or before


@dataclass(eq=False)
class Decoded:
    """A picture of the source. All frames in a row that are equal share one."""

    frame: Any
    look: Look
    _pixels: dict[object, Array] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def pixels(self, convert: Callable[[Any], Array]) -> Array:
        """Converts the frame only once, however many steps and threads ask for it."""
        with self._lock:
            if convert not in self._pixels:
                self._pixels[convert] = convert(self.frame)
            return self._pixels[convert]

    def equals(self, other: Timed) -> bool:
        if self.look != other.look:
            return False
        pairs = list(zip(planes_of(self.frame), planes_of(other.frame), strict=True))
        # A few rows tell most frames apart.
        return all(np.array_equal(a[::step], b[::step]) for step in (16, 1) for a, b in pairs)


def shown(frames: Iterable[Timed], finds_cuts: bool) -> Generator[Shown[Decoded], None, None]:
    """Finds the frames that repeat, and the cuts. A frame that has closed captions is its own tag."""
    picture: Decoded | None = None
    thumbnail: Array | None = None
    reformatter = VideoReformatter()
    for timed in frames:
        cuts = False
        if picture is None or not picture.equals(timed):
            cuts = picture is not None and picture.look != timed.look
            picture, before = Decoded(timed.frame, timed.look), thumbnail
            if finds_cuts:
                thumbnail = _thumbnail(reformatter, timed.frame)
                cuts = cuts or (before is not None and is_cut(before, thumbnail))
        captioned = timed.frame if not timed.is_second_field and side_data(timed.frame, "A53_CC") else None
        yield Shown(timed.time, timed.duration, picture, cuts, captioned)


def _thumbnail(reformatter: Any, frame: Any) -> Array:
    small = reformatter.reformat(frame, *THUMBNAIL, "rgba", interpolation="AREA", threads=1).to_ndarray()
    # On grey, a shape of any colour shows, and what is hidden does not.
    on_grey: Array = 128 + (small[..., :3] - np.float32(128)) * (small[..., 3:] / np.float32(255))
    return on_grey
