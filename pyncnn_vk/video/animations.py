"""Lets an animated WebP or AVIF become a video. FFmpeg reads GIF and PNG, but at most one frame of these."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from ..interpolation.animation import durations_of
from ..pictures.files import read_unpacked
from .files import Source, url_of

_TICK = Fraction(1, 1000)


@contextmanager
def source_of(path: Path) -> Iterator[Source]:
    """Such an animation is first copied, without loss, into a file that FFmpeg reads."""
    with path.open("rb") as file:
        head = file.read(12)
    if (head[:4], head[8:]) != (b"RIFF", b"WEBP") and head[4:] != b"ftypavis":
        yield Source.at(path, str(path))
        return
    with tempfile.TemporaryDirectory() as folder:
        _copy_frames(path, copy := Path(folder, "frames.mov"))
        yield Source.at(copy, str(path))


def _copy_frames(path: Path, copy: Path) -> None:
    animation = read_unpacked(path, "WEBP")
    durations = durations_of(animation)
    layout = "rgba" if animation.pixels.shape[2] == 4 else "rgb24"
    with av.open(url_of(copy), "w") as container:
        stream = container.add_stream("png", 1 / durations[0], {"compression_level": "1"}, time_base=_TICK)
        context = stream.codec_context
        (context.width, context.height), context.pix_fmt, context.thread_count = animation.size, layout, 1
        starts = itertools.accumulate(durations, initial=Fraction(0))
        for pixels, start, duration in zip(animation.frames, starts, durations, strict=False):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), layout)
            frame.pts, frame.time_base = round(start / _TICK), _TICK
            for packet in stream.encode(frame):
                packet.duration = round(duration / _TICK)
                container.mux(packet)
