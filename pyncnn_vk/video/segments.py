"""Encodes a video in segments, each of which is a small file of its own."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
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
# An encoder takes frames in bursts, and slowly at a segment's start. A queue of about so many bytes, within
# these counts of frames, keeps the device busy meanwhile.
_QUEUED_BYTES, _LEAST_QUEUED, _MOST_QUEUED = 192 << 20, 4, 32


@dataclass
class Segment:
    """What the join must know beside a segment's file, whose own timestamps only count its packets."""

    number: int
    times: list[float] = field(default_factory=list)  # when each frame shows, in seconds on the timeline
    order: list[int] = field(default_factory=list)  # which frame each packet holds
    end: float = 0  # when the last frame ends, if no other follows it
    # The closed captions that the codec cannot hold, each with its time and its bytes in hex.
    captions: list[tuple[float, str]] = field(default_factory=list)
    checksum: int = 0  # the file's CRC-32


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
    due = 0  # the number of the frame that has to come next

    def write(item: tuple[int, tuple[Order, Any]]) -> None:
        nonlocal writer, draining, due
        number, (order, frame) = item
        if number != due:  # an earlier frame failed or was cancelled, so its segment must never be finished
            return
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
        due += 1

    frame_bytes = math.prod(encoder.look.size) * encoder.look.format.padded_bits_per_pixel // 8
    queued = min(max(_QUEUED_BYTES // max(frame_bytes, 1), _LEAST_QUEUED), _MOST_QUEUED)
    try:
        with ThreadPoolExecutor(1, "pyncnn_vk-drain") as pool:
            with closing(in_order(write, enumerate(frames), 1, queued, eager=True)) as written:
                for _ in written:
                    count_frame()
            if writer:
                keep(writer.finish())
            if draining:
                draining.result()
    finally:
        if writer:
            writer.abandon()
