"""Makes a video's missing segments, in this process or on Ray's workers."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import av

from ..cluster import Cluster, Failure
from ..errors import Error, InputError
from .encoders import Encoder
from .feeds import Feed
from .segments import Segment, write_segments
from .settings import Models
from .work_folder import WorkFolder


class Maker:
    def __init__(self, feed: Feed, models: Models, encoder: Encoder) -> None:
        self._feed, self._models, self._encoder = feed, models, encoder
        self._renderer = feed.spec.renderer(models, encoder.look)
        # Each frame carries the captions of one frame of the source, which needs at least as many frames.
        self._in_band = encoder.holds_captions and not (feed.scan and feed.spec.rate < feed.scan.cadence.rate)

    def make(
        self,
        numbers: Sequence[int],
        file_of: Callable[[int], Path],
        keep: Callable[[Segment], None],
        count: Callable[[int], None],
    ) -> None:
        """Calls `keep` for each of the segments, even one that has no frames, and `count` with each frame."""
        empty = set(numbers)

        def kept(segment: Segment) -> None:
            keep(segment)
            empty.discard(segment.number)

        with closing(self._feed.orders(numbers)) as orders, closing(self._renderer.frames(orders)) as frames:
            write_segments(frames, self._encoder, self._in_band, file_of, kept, partial(count, 1))
        for number in empty:
            keep(Segment(number))

    def share(
        self, numbers: Sequence[int], cluster: Cluster, folder: WorkFolder, count: Callable[[int], None]
    ) -> None:
        opener = partial(_Worker, self._feed, self._models.loader(), self._encoder)
        with closing(cluster.spread(opener, numbers)) as results:
            for number, result in results:
                if isinstance(result, Failure):
                    raise InputError(f"segment {number} failed: {result.message}")
                segment, contents = result
                folder.file_of(number).write_bytes(contents)
                folder.keep(segment)
                count(len(segment.times))


class _Worker:
    """Makes one segment at a time on Ray, and returns it with the contents of its file."""

    def __init__(
        self, feed: Feed, load: Callable[[int | str], Models], encoder: Encoder, device: int | str
    ) -> None:
        models = load(device)
        self.device, self._maker = models.first.device, Maker(feed, models, encoder)

    def __call__(self, tasks: list[int]) -> list[Any]:
        made: list[Segment] = []
        try:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "segment")
                self._maker.make(tasks, lambda _: path, made.append, lambda _: None)
                return [(segment, path.read_bytes() if segment.times else b"") for segment in made]
        except (Error, av.FFmpegError, OSError) as error:
            return [Failure(str(error))]
