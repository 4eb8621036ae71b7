"""Gives the packets of a video's segments the times that they have in the result."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, warn
from ..ir import Array
from .encoders import Encoder
from .files import fraction, open_file, packets_of
from .segments import Segment
from .timeline import Window
from .work_folder import WorkFolder

Segments = Callable[[], Iterable[Segment]]  # reads their records anew, so that they are not all in memory

_FINE_TICKS = 10_000  # at least so many in a second serve frames that fall between the source's ticks
_AVI_MULTIPLES = (1, 2, 3, 4)  # an AVI gets such a multiple of the rate, to make room for uneven frames
_FINEST_TICKS = 1_000_000


class Frames:
    """The packets of all segments, with the times that the result gives them."""

    def __init__(self, segments: Segments, encoder: Encoder, window: Window, source_tick: Fraction) -> None:
        self._encoder, self._counts = encoder, list[tuple[int, int]]()
        times, orders, total, self.has_captions = [], [], 0, False
        for segment in segments():
            times.append(np.array(segment.times))
            orders.append(np.array(segment.order) + total)
            self._counts.append((segment.number, len(segment.times)))
            total, self.end = total + len(segment.times), segment.end - window.origin
            self.has_captions |= bool(segment.captions)
        if not total:
            raise InputError("no frame of the video can be decoded between the start and the end")
        self.times, self._order = np.concatenate(times) - window.origin, np.concatenate(orders)
        self.first_segment = self._counts[0][0]
        self.tick = self._avi_tick() if encoder.muxer == "avi" else self._exact_tick(source_tick)

    def _exact_tick(self, source_tick: Fraction) -> Fraction:
        ticks = self.times / float(source_tick)
        if np.abs(ticks - ticks.round()).max() < 1e-3:
            return source_tick
        unit = self._encoder.rate.numerator if self._encoder.rate.numerator < _FINEST_TICKS else 1
        return Fraction(1, unit * math.ceil(_FINE_TICKS / unit))

    def _avi_tick(self) -> Fraction:
        """AVI has a frame for every tick, though it may be an empty one."""
        ticks = [1 / self._encoder.rate / n for n in _AVI_MULTIPLES]
        elapsed = self.times - self.times[0]
        return next((tick for tick in ticks if np.diff(np.rint(elapsed / float(tick))).all()), ticks[-1])

    def _in_ticks(self, tick: float, name: Path) -> Array:
        """The frames' times and then the end, each later than the one before."""
        exact = np.append(self.times, self.end) / tick
        is_avi = self._encoder.muxer == "avi"
        exact -= is_avi * (exact[0] - math.floor(exact[0] + 0.25))
        counted = np.arange(len(exact))
        ticks: Array = np.maximum.accumulate(np.rint(exact).astype(np.int64) - counted) + counted
        if is_avi:
            if np.abs(ticks - exact)[:-1].max() * tick > 0.0015:
                warn(f"{name} cannot hold uneven timestamps, so frames were moved; a .mkv or .mp4 can")
            ticks[0] = 0  # the muxer would move all frames up to the start
        return ticks

    def packets(
        self, stream: Any, folder: WorkFolder, name: Path
    ) -> Generator[tuple[float, Any], None, None]:
        tick = fraction(stream.time_base)  # the muxer may have chosen another
        shown = self._in_ticks(float(tick), name)
        # A packet is decoded at the time of the frame that lies so many places before it.
        delay, usual = (
            int((np.arange(len(self._order)) - self._order).max()),
            round(1 / self._encoder.rate / tick),
        )
        decoded = np.append(shown[0] - max(usual, 1) * np.arange(delay, 0, -1), shown)
        places = itertools.count()
        for number, count in self._counts:
            # With no codec allowed, opening the file decodes no frame.
            with open_file(folder.file_of(number), self._encoder.muxer, codec_whitelist="none") as container:
                for (_, packet), place in zip(
                    packets_of(container), itertools.islice(places, count), strict=True
                ):
                    frame = self._order[place]
                    packet.stream, packet.time_base = stream, tick
                    packet.pts, packet.dts = int(shown[frame]), int(decoded[place])
                    packet.duration = int(shown[frame + 1] - shown[frame])
                    yield float(packet.dts * tick), packet
