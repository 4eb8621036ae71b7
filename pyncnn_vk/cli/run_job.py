"""What `run` does to one set of inputs."""

from dataclasses import dataclass
from pathlib import Path

from pyncnn_vk.cli.batch.jobs import Outcome, Task
from pyncnn_vk.cli.inputs import PictureOptions, Source, read_inputs
from pyncnn_vk.cli.outputs import encode_npy, encode_npz
from pyncnn_vk.cli.ranking import top_lines
from pyncnn_vk.cli.scaling import Array, Scaling
from pyncnn_vk.net import Net
from pyncnn_vk.pictures.files import encode_picture, picture_format


@dataclass(frozen=True)
class Run:
    input_shape: tuple[int, ...]  # of the first
    results: dict[str, Array]


@dataclass(frozen=True)
class RunJob:
    fed: list[tuple[str | None, Path | None]]  # blobs and their files, where None is the task's file
    blobs: list[str]
    pictures: PictureOptions
    output_scaling: Scaling | None
    top: int | None
    labels: list[str]
    net: Net

    def read(self, task: Task) -> dict[str, Array]:
        sources = [Source(name, path or task.source) for name, path in self.fed]
        return read_inputs(sources, self.net, self.pictures)

    def compute(self, data: dict[str, Array]) -> Run:
        results = self.net.run(data, self.blobs)
        return Run(next((array.shape for array in data.values()), ()), results)

    def encode(self, task: Task, result: Run) -> Outcome:
        lines: list[str] = []
        if self.top:
            for name, scores in result.results.items():
                lines += top_lines(name, scores, self.top, self.labels)
        contents = self._contents(task.output.suffix.lower(), result) if task.output else b""
        return Outcome(task, contents, tuple(lines))

    def _contents(self, suffix: str, run: Run) -> bytes:
        if suffix == ".npz":
            return encode_npz(run.results)
        (result,) = run.results.values()
        file_format = picture_format(suffix)
        if file_format is None:
            return encode_npy(result)
        planes = result[None] if result.ndim == 2 else result
        if planes.ndim == 3:
            # A result with other channels than the input is a mask or a map, which is not scaled like it.
            like_input = planes.shape[:1] == run.input_shape[:1]
            scaling = self.output_scaling or (self.pictures.scaling if like_input else Scaling())
            planes = scaling.to_pixels(planes)
        return encode_picture(planes, file_format, self.pictures.bgr)
