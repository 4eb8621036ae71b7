"""Chains of FFmpeg's video filters."""

from collections.abc import Iterator
from typing import Any

import av


class Filters:
    """Takes frames like `first`. Each filter is a name and its arguments. Only one thread may use it."""

    def __init__(self, first: Any, *filters: tuple[str, str], threads: int = 1) -> None:
        self._graph = graph = av.filter.Graph()
        graph.threads = threads
        source = graph.add(
            "buffer",
            video_size=f"{first.width}x{first.height}",
            pix_fmt=first.format.name,
            time_base="1",
            pixel_aspect="1",
            colorspace=str(int(first.colorspace)),
            range=str(int(first.color_range)),
        )
        graph.link_nodes(source, *(graph.add(*each) for each in filters), graph.add("buffersink")).configure()

    def __call__(self, frame: Any) -> Iterator[Any]:
        """Gives the frames that are ready after this one. None brings out the last ones."""
        self._graph.push(frame)
        while True:
            try:
                yield self._graph.pull()
            except (BlockingIOError, EOFError):
                return
