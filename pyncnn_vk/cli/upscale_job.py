"""What `upscale` does to one picture, which may be animated."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

from pyncnn_vk.cli.batch.jobs import Outcome, Task
from pyncnn_vk.ir import Array
from pyncnn_vk.net import Net
from pyncnn_vk.pictures import tiff
from pyncnn_vk.pictures.files import Unpacked, read_unpacked
from pyncnn_vk.upscaling.target import Target
from pyncnn_vk.upscaling.upscaler import Progress, Settings, Upscaler


class UpscaleJob:
    def __init__(self, file_format: str, settings: Settings, net: Net) -> None:
        self._file_format = file_format
        self.upscaler = Upscaler(net, settings)

    def read(self, task: Task) -> Unpacked:
        picture = read_unpacked(task.source, self._format_of(task))
        picture.check_fits(self._format_of(task), self.upscaler.result_size(*picture.size))
        return picture

    def compute(self, data: Unpacked, progress: Progress | None = None) -> Unpacked:
        return enlarge(self.upscaler, data, progress)

    def stream(self, items: Iterable[Unpacked]) -> Generator[Unpacked, None, None]:
        return enlarge_all(self.upscaler, items)

    def encode(self, task: Task, result: Unpacked) -> Outcome:
        return Outcome(task, result.encode(self._format_of(task), task.output))

    def _format_of(self, task: Task) -> str:
        """In a folder, a TIFF of several pages stays one."""
        return "TIFF" if task.output and task.output.suffix.lower() in tiff.SUFFIXES else self._file_format


def enlarge(
    upscaler: Upscaler, picture: Unpacked, progress: Progress | None, target: Target | None = None
) -> Unpacked:
    (result,) = enlarge_all(upscaler, [picture], progress, target)
    return result


def enlarge_all(
    upscaler: Upscaler,
    pictures: Iterable[Unpacked],
    progress: Progress | None = None,
    target: Target | None = None,
) -> Generator[Unpacked, None, None]:
    """`progress` counts the tiles of all frames of one picture after another."""
    begun, made = deque[Unpacked](), list[Array]()

    def frames() -> Iterator[Array]:
        for picture in pictures:
            begun.append(picture)
            yield from picture.frames

    def report(done: int, count: int) -> None:
        if progress and (done or not made):
            progress(len(made) * count + done, len(begun[0].frames) * count)

    with closing(upscaler.stream(frames(), report, target)) as results:
        for result in results:
            made.append(result)
            if len(made) == len(begun[0].frames):
                yield begun.popleft().enlarged(*made)
                made.clear()
