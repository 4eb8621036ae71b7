"""What `upscale` does to one picture, which may be animated."""

from functools import partial

from pyncnn_vk.cli.batch.jobs import Outcome, Task
from pyncnn_vk.net import Net
from pyncnn_vk.pictures.files import Unpacked, read_unpacked
from pyncnn_vk.pictures.resize import Size
from pyncnn_vk.upscaling.upscaler import Progress, Settings, Upscaler


class UpscaleJob:
    def __init__(self, file_format: str, settings: Settings, net: Net) -> None:
        self._file_format = file_format
        self.upscaler = Upscaler(net, settings)

    def read(self, task: Task) -> Unpacked:
        picture = read_unpacked(task.source, self._file_format)
        picture.check_fits(self._file_format, self.upscaler.result_size(*picture.size))
        return picture

    def compute(self, data: Unpacked, progress: Progress | None = None) -> Unpacked:
        return enlarge(self.upscaler, data, progress)

    def encode(self, task: Task, result: Unpacked) -> Outcome:
        return Outcome(task, result.encode(self._file_format, task.output))


def enlarge(
    upscaler: Upscaler, picture: Unpacked, progress: Progress | None, size: Size | None = None
) -> Unpacked:
    """`progress` counts the tiles of all frames."""

    def report(frames_done: int, done: int, count: int) -> None:
        if progress and (done or not frames_done):
            progress(frames_done * count + done, len(picture.frames) * count)

    return picture.enlarged(*(upscaler(x, partial(report, n), size) for n, x in enumerate(picture.frames)))
