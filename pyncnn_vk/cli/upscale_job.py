"""What `upscale` and `interpolate` do to one picture, which may be animated."""

import itertools
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial

import numpy as np

from pyncnn_vk.cli.batch.jobs import Outcome, Task
from pyncnn_vk.cli.picture_reader import PictureReader
from pyncnn_vk.errors import InputError
from pyncnn_vk.interpolation.animation import interpolated
from pyncnn_vk.ir import Array
from pyncnn_vk.net import planner_of
from pyncnn_vk.overlap import tagged
from pyncnn_vk.pictures.animation import FORMATS
from pyncnn_vk.pictures.files import Unpacked, picture_format
from pyncnn_vk.upscaling.alpha import without_hidden_colours
from pyncnn_vk.upscaling.chain import Chain
from pyncnn_vk.upscaling.output_size import OutputSize
from pyncnn_vk.upscaling.resizing import BandResizer
from pyncnn_vk.upscaling.upscaler import Progress, Upscaler
from pyncnn_vk.video.settings import Models, VideoSettings


class PictureJob:
    """With `needs_motion` a still picture is refused. Otherwise it is only enlarged."""

    def __init__(
        self,
        file_format: str,
        settings: VideoSettings,
        models: Models,
        needs_motion: bool,
        reader: PictureReader | None = None,
    ) -> None:
        self._reader = reader or PictureReader()
        self._file_format, self._needs_motion = file_format, needs_motion
        self._pace, self._output_size, self._interpolator = (
            settings.pace,
            settings.output_size,
            models.interpolator,
        )
        self._resize = BandResizer(planner_of(models.first).backend)
        self._alpha_is_data = any(settings.alpha == "data" for _, settings in models.upscalers)
        upscalers = [Upscaler(*each) for each in models.upscalers]
        self._chain = Chain(upscalers, self._output_size) if upscalers else None

    def read(self, task: Task) -> tuple[Unpacked, str]:
        """Gives the picture with the format that it will be written as."""
        file_format = self._format_of(task)
        if self._needs_motion and file_format not in FORMATS:
            raise InputError(f"{file_format} holds no animation; write a GIF, WebP, PNG or a video")
        picture = self._reader.read(task.source, file_format)
        if self._needs_motion and not picture.timing:
            raise InputError(f"{task.source} is a still picture, so there is nothing to interpolate")
        picture.check_fits(file_format, self._result_size(picture))
        return picture, file_format

    def compute(self, data: tuple[Unpacked, str], progress: Progress | None = None) -> Unpacked:
        (result,) = self.stream([data], progress)
        return result

    def stream(
        self, items: Iterable[tuple[Unpacked, str]], progress: Progress | None = None
    ) -> Generator[Unpacked, None, None]:
        pictures = (self._interpolated(*item) for item in items)
        return (
            enlarge_all(self._chain, pictures, progress)
            if self._chain
            else (self._resized(x) for x in pictures)
        )

    def encode(self, task: Task, result: Unpacked) -> Outcome:
        file_format = self._format_of(task)
        # Even a lossless WebP drops the colours under clear pixels, unless it is told to be exact.
        options = {"exact": True} if file_format == "WEBP" and self._alpha_is_data else {}
        return Outcome(task, result.encode(file_format, task.output, **options))

    def _format_of(self, task: Task) -> str:
        """In a folder, a TIFF of several pages stays one, and so does an interpolated GIF or WebP."""
        return (task.output and picture_format(task.output.suffix)) or self._file_format

    def _result_size(self, picture: Unpacked) -> tuple[int, int]:
        if self._chain:
            return self._chain.result_size(*picture.size)
        return self._output_size.of(*picture.size) if self._output_size else picture.size

    def _interpolated(self, picture: Unpacked, file_format: str) -> Unpacked:
        if not (self._interpolator and self._pace and picture.timing):
            return picture
        return interpolated(picture, self._interpolator, self._pace, is_gif=file_format == "GIF")

    def _resized(self, picture: Unpacked) -> Unpacked:
        if (size := self._result_size(picture)) == picture.size:
            return picture
        return picture.enlarged(
            *(self._resize(without_hidden_colours(x), size, "lanczos") for x in picture.frames)
        )


def enlarge(
    upscaler: Upscaler, picture: Unpacked, progress: Progress | None, output_size: OutputSize | None = None
) -> Unpacked:
    (result,) = enlarge_all(upscaler, [picture], progress, output_size)
    return result


def enlarge_all(
    upscaler: Upscaler | Chain,
    pictures: Iterable[Unpacked],
    progress: Progress | None = None,
    output_size: OutputSize | None = None,
) -> Generator[Unpacked, None, None]:
    """`progress` counts the tiles of all frames of one picture after another."""
    begun, made = deque[Unpacked](), list[Array]()

    def frames() -> Iterator[tuple[None, Array | None]]:
        """A frame that equals the one before is not computed again."""
        for picture in pictures:
            begun.append(picture)
            yield None, picture.pixels
            for before, frame in itertools.pairwise(picture.frames):
                yield None, None if np.array_equal(before, frame) else frame

    def report(done: int, count: int) -> None:
        if progress and (done or not made):
            progress(len(made) * count + done, len(begun[0].frames) * count)

    with closing(
        tagged(partial(upscaler.stream, progress=report, output_size=output_size), frames())
    ) as results:
        for _, result in results:
            made.append(made[-1] if result is None else result)
            if len(made) == len(begun[0].frames):
                yield begun.popleft().enlarged(*made)
                made.clear()
