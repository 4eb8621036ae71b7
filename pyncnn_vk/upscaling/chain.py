"""Several upscalers, one after another. Where each takes a frame whole, it stays on the device throughout."""

import itertools
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..errors import OutOfMemoryError
from ..ir import Array
from ..overlap import with_fallback
from ..pictures.resize import Size
from .target import Target
from .upscaler import Progress, Upscaler
from .yuv import Yuv420, YuvEnds

Stream = Callable[[Iterable[Any]], Generator[Any, None, None]]


class Chain:
    """It is used like one `Upscaler`. Only the last model's result is resized, to the `target`.

    Each model gets what the one before would have written to a file, so a chain gives the same pixels as
    one command after another. A method's `target` overrules the chain's.
    """

    def __init__(self, upscalers: Sequence[Upscaler], target: Target | None = None) -> None:
        self.upscalers, self._target = upscalers, target

    def result_size(self, width: int, height: int, target: Target | None = None) -> Size:
        size, last_target = self._stages((width, height), target)[-1]
        return self.upscalers[-1].result_size(*size, last_target)

    def stream(
        self,
        pictures: Iterable[Array],
        progress: Progress | None = None,
        target: Target | None = None,
        bits: int = 16,
    ) -> Generator[Array, None, None]:
        """`progress` counts the tiles of the last model, which has the most pixels to work on."""
        if len(self.upscalers) == 1:
            yield from self.upscalers[0].stream(pictures, progress, target or self._target, bits)
            return
        for (shape, dtype), alike in itertools.groupby(pictures, lambda x: (x.shape, x.dtype)):
            size = shape[1], shape[0]
            yield from self._stream_alike(
                alike, size, (dtype, shape[2]) == (np.uint8, 3), progress, target, bits
            )

    def _stream_alike(
        self,
        pictures: Iterable[Array],
        size: Size,
        is_rgb24: bool,
        progress: Progress | None,
        target: Target | None,
        bits: int,
    ) -> Generator[Array, None, None]:
        *earlier, last = self.upscalers
        streams: list[Stream] = [partial(upscaler.stream, bits=bits) for upscaler in earlier]
        last_target = self._stages(size, target)[-1][1]
        streams.append(partial(last.stream, progress=progress, target=last_target, bits=bits))

        def stream(items: Iterable[Array]) -> Generator[Array, None, None]:
            # This is asked anew after memory has run out, as the tiles are smaller by then.
            whole = self.whole_stream(size, None, None, target) if is_rgb24 else None
            with closing(whole(items) if whole else _through(streams, items)) as results:
                for result in results:
                    if whole and progress:
                        progress(1, 1)
                    yield result

        def alone(pixels: Array) -> Array:
            (result,) = _through(streams, [pixels])
            return np.asarray(result)

        return with_fallback(stream, alone, pictures, OutOfMemoryError)

    def whole_stream(
        self, size: Size, fed: Yuv420 | None, result: Yuv420 | None, target: Target | None
    ) -> Stream | None:
        """A function that enlarges opaque frames of 8 bits, or None unless every model takes them whole."""
        streams = []
        for number, (fed_size, own_target) in enumerate(self._stages(size, target)):
            is_last = number == len(self.upscalers) - 1
            yuv = YuvEnds(None if number else fed, result if is_last else None)
            stream = self.upscalers[number].whole_stream(
                fed_size, yuv if yuv.fed or yuv.result else None, own_target, resident=not is_last
            )
            if stream is None:
                return None
            streams.append(stream)
        return partial(_through, streams)

    def _stages(self, size: Size, target: Target | None) -> list[tuple[Size, Target | None]]:
        """The size that each model is fed, and what its result is resized to."""
        sizes, target = [size], target or self._target
        for upscaler in self.upscalers[:-1]:
            sizes.append(upscaler.result_size(*sizes[-1]))
        if target and sizes[-1] != size:
            # A target is part of a plan's key, so one that serves pictures of any size is preferred.
            wanted, relative = target.of(*size), replace(target, scale=target.scale * size[0] / sizes[-1][0])
            target = relative if relative.of(*sizes[-1]) == wanted else Target(wanted)
        return [*((fed, None) for fed in sizes[:-1]), (sizes[-1], target)]


def _through(streams: Sequence[Stream], items: Iterable[Any]) -> Generator[Any, None, None]:
    with ExitStack() as stack:
        for stream in streams:
            items = stack.enter_context(closing(stream(items)))
        yield from items
