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
from .output_size import OutputSize
from .upscaler import Progress, Upscaler
from .yuv import Yuv420, YuvEnds

Stream = Callable[[Iterable[Any]], Generator[Any, None, None]]


class Chain:
    """Acts as one `Upscaler`. Only the last model's result is resized, to the `output_size`.

    Each model gets what the one before would have written to a file, so a chain gives the same pixels as
    one command after another. A method's `output_size` overrules the chain's.
    """

    def __init__(self, upscalers: Sequence[Upscaler], output_size: OutputSize | None = None) -> None:
        self.upscalers, self._output_size = upscalers, output_size

    def result_size(self, width: int, height: int, output_size: OutputSize | None = None) -> Size:
        size, last_output_size = self._stages((width, height), output_size)[-1]
        return self.upscalers[-1].result_size(*size, last_output_size)

    def stream(
        self,
        pictures: Iterable[Array],
        progress: Progress | None = None,
        output_size: OutputSize | None = None,
        bits: int = 16,
    ) -> Generator[Array, None, None]:
        """`progress` counts the tiles of the last model, which has the most pixels to work on."""
        if len(self.upscalers) == 1:
            yield from self.upscalers[0].stream(pictures, progress, output_size or self._output_size, bits)
            return
        for (shape, dtype), alike in itertools.groupby(pictures, lambda x: (x.shape, x.dtype)):
            size = shape[1], shape[0]
            yield from self._stream_alike(
                alike, size, (dtype, shape[2]) == (np.uint8, 3), progress, output_size, bits
            )

    def _stream_alike(
        self,
        pictures: Iterable[Array],
        size: Size,
        is_rgb24: bool,
        progress: Progress | None,
        output_size: OutputSize | None,
        bits: int,
    ) -> Generator[Array, None, None]:
        *earlier, last = self.upscalers
        streams: list[Stream] = [partial(upscaler.stream, bits=bits) for upscaler in earlier]
        last_output_size = self._stages(size, output_size)[-1][1]
        streams.append(partial(last.stream, progress=progress, output_size=last_output_size, bits=bits))

        def stream(items: Iterable[Array]) -> Generator[Array, None, None]:
            # This is asked anew after memory has run out, as the tiles are smaller by then.
            whole = self.whole_stream(size, None, None, output_size) if is_rgb24 else None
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
        self, size: Size, fed: Yuv420 | None, result: Yuv420 | None, output_size: OutputSize | None
    ) -> Stream | None:
        """Returns a function that enlarges opaque frames of 8 bits, or None if any model needs tiles."""
        streams = []
        for number, (fed_size, own_output_size) in enumerate(self._stages(size, output_size)):
            is_last = number == len(self.upscalers) - 1
            yuv = YuvEnds(None if number else fed, result if is_last else None)
            stream = self.upscalers[number].whole_stream(
                fed_size, yuv if yuv.fed or yuv.result else None, own_output_size, resident=not is_last
            )
            if stream is None:
                return None
            streams.append(stream)
        return partial(_through, streams)

    def _stages(self, size: Size, output_size: OutputSize | None) -> list[tuple[Size, OutputSize | None]]:
        """The size that each model is fed, and what its result is resized to."""
        sizes, output_size = [size], output_size or self._output_size
        for upscaler in self.upscalers[:-1]:
            sizes.append(upscaler.result_size(*sizes[-1]))
        if output_size and sizes[-1] != size:
            # An output size is part of a plan's key, so one that serves pictures of any size is preferred.
            wanted, relative = (
                output_size.of(*size),
                replace(output_size, scale=output_size.scale * size[0] / sizes[-1][0]),
            )
            output_size = relative if relative.of(*sizes[-1]) == wanted else OutputSize(wanted)
        return [*((fed, None) for fed in sizes[:-1]), (sizes[-1], output_size)]


def _through(streams: Sequence[Stream], items: Iterable[Any]) -> Generator[Any, None, None]:
    with ExitStack() as stack:
        for stream in streams:
            items = stack.enter_context(closing(stream(items)))
        yield from items
