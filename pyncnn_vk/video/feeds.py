"""A video's source, a file or a pipe, as orders for the frames of the result's segments."""

import hashlib
import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from typing import IO

from ..errors import warn
from ..overlap import drawn_ahead
from .output_spec import OutputSpec
from .reading import Reader
from .rendering import Order
from .scan import Scan
from .settings import VideoSettings
from .y4m import PipeReader

_ORDERS_AHEAD = 6  # a thread of its own decodes this far ahead of the models


class PipeFeed:
    """Feeds a pipe as one segment of unknown length. It has no identity, as it cannot be resumed."""

    scan = identity = None
    segments, expected_frames = 1, 0

    def __init__(self, pipe: IO[bytes], settings: VideoSettings) -> None:
        self._reader = reader = PipeReader(pipe)
        first = math.ceil((settings.start or 0) * reader.rate) / reader.rate
        self.spec = OutputSpec.of(settings, [reader.look], reader.tags, reader.rate, True, first)

    def orders(self, _segments: Sequence[int]) -> Generator[Order, None, None]:
        return drawn_ahead(self.spec.orders(self._reader.frames()), _ORDERS_AHEAD)


class FileFeed:
    """Feeds any segments of a file, and goes back to the file's start only if it must.

    Until it has been read from, it can be pickled.
    """

    def __init__(self, scan: Scan, settings: VideoSettings) -> None:
        self.scan, self.spec = scan, OutputSpec.for_file(scan, settings)
        bounds, self.expected_frames = self.spec.segments(scan)
        self._starts: list[Fraction] = [self.spec.first, *bounds]
        self.segments = len(self._starts)
        times = hashlib.sha256(scan.cadence.times.tobytes()).hexdigest()
        self.identity = repr([scan.digest, times, scan.looks, self.spec, bounds])
        self._cursor: _Cursor | None = None

    def orders(self, segments: Sequence[int]) -> Generator[Order, None, None]:
        cursor, self._cursor = self._cursor, None
        if cursor is None or segments[0] <= cursor.segment:
            cursor = _Cursor(self.scan, self.spec, self._starts)
        wanted = itertools.chain.from_iterable(map(cursor.orders, segments))
        with closing(drawn_ahead(wanted, _ORDERS_AHEAD)) as drawn:
            try:
                # `yield from` would close the thread first, which may be skipping through much of a film.
                while order := next(drawn, None):
                    yield order
            except BaseException:
                cursor.reader.stop()
                raise
        if cursor.reader.damaged:
            warn(
                f"{self.scan.source.name} is damaged: {cursor.reader.damaged} frame(s) are lost or patched up"
            )
        if segments[-1] + 1 < self.segments:
            self._cursor, cursor.reader.damaged = cursor, 0


class _Cursor:
    """Moves forwards through a file, from segment to segment."""

    def __init__(self, scan: Scan, spec: OutputSpec, starts: Sequence[Fraction]) -> None:
        self.reader, self.segment = Reader(scan), -1
        self._orders, self._starts = spec.orders(self.reader.frames()), starts
        self._waiting: list[Order] = []  # the first order beyond the last segment

    def orders(self, segment: int) -> Iterator[Order]:
        start, *later = self._starts[segment : segment + 2]
        self.reader.skip_to(start)
        self.segment, waiting, self._waiting = segment, self._waiting, []
        for order in itertools.chain(waiting, self._orders):
            if later and order.step.time >= later[0]:
                self._waiting = [order]
                return
            if not segment or order.step.time >= start:
                yield replace(order, segment=segment)


Feed = FileFeed | PipeFeed
