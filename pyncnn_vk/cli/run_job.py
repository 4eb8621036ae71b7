"""The work of `pyncnn-vk run` on one set of inputs: reading, computing and encoding."""

import itertools
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pyncnn_vk.cli.batch.jobs import Outcome, Task
from pyncnn_vk.cli.inputs import Feed, InputFile, PictureOptions, read_inputs
from pyncnn_vk.cli.outputs import encode_json, encode_npy, encode_npz
from pyncnn_vk.cli.ranking import top_lines
from pyncnn_vk.cli.scaling import to_pixels
from pyncnn_vk.ir import Array, Shape
from pyncnn_vk.net import Net, planner_of
from pyncnn_vk.overlap import tagged
from pyncnn_vk.pictures.files import PIPE, check_format_holds, encode_picture, picture_format
from pyncnn_vk.pictures.picture import CHANNELS, Picture
from pyncnn_vk.planning.hints import result_shapes


@dataclass(frozen=True)
class Inference:
    feed: Feed
    results: dict[str, Array]

    @property
    def nbytes(self) -> int:
        return sum(result.nbytes for result in self.results.values())


@dataclass(frozen=True)
class RunJob:
    # Each input's blob name, if one was given, and its file. A file of None stands for the task's source.
    fed: list[tuple[str | None, Path | None]]
    blobs: list[str]
    pictures: PictureOptions
    output_scaling: Picture | None
    top: int | None
    labels: list[str]
    pipe_suffix: str  # the format that is written to standard output
    net: Net
    _checked: set[object] = field(default_factory=set)

    def read(self, task: Task) -> Feed:
        sources = [InputFile(name, path or task.source) for name, path in self.fed]
        feed = read_inputs(sources, self.net, self.pictures)
        if task.output and (file_format := picture_format(self._suffix(task.output))):
            self._check_result_fits(feed.shapes(), file_format)
        return feed

    def _suffix(self, output: Path) -> str:
        return self.pipe_suffix if output == PIPE else output.suffix.lower()

    def _check_result_fits(self, shapes: dict[str, Shape], file_format: str) -> None:
        if (key := (file_format, *shapes.items())) not in self._checked:
            for shape in result_shapes(planner_of(self.net).model, shapes, self.blobs) or ():
                if len(shape) == 2 or (len(shape) == 3 and shape[0] in CHANNELS):
                    channels, height, width = (1, *shape)[-3:]
                    check_format_holds(file_format, (width, height), channels)
            self._checked.add(key)

    def compute(self, data: Feed) -> Inference:
        results = self.net.run(data.arrays, self.blobs, pictures=data.pictures)
        return Inference(data, results)

    def stream(self, items: Iterable[Feed]) -> Generator[Inference, None, None]:
        for pictures, alike in itertools.groupby(items, lambda feed: feed.pictures):
            run_all = partial(self.net.stream, outputs=self.blobs, pictures=pictures)
            with closing(tagged(run_all, ((feed, feed.arrays) for feed in alike))) as stream:
                for feed, results in stream:
                    assert results is not None
                    yield Inference(feed, results)

    def encode(self, task: Task, result: Inference) -> Outcome:
        lines: list[str] = []
        for name, picture in result.feed.pictures.items():
            if picture.letterbox:
                left, top, width, height = picture.placement(*result.feed.arrays[name].shape[1::-1])
                lines.append(f"Letterbox: {name} {width}x{height} at {left},{top}")
        if self.top:
            for name, scores in result.results.items():
                lines += top_lines(name, scores, self.top, self.labels)
        contents = self._contents(self._suffix(task.output), result) if task.output else b""
        return Outcome(task, contents, tuple(lines))

    def _contents(self, suffix: str, inference: Inference) -> bytes:
        if suffix == ".npz":
            return encode_npz(inference.results)
        if suffix == ".json":
            return encode_json(inference.results)
        (result,) = inference.results.values()
        file_format = picture_format(suffix)
        if file_format is None:
            return encode_npy(result)
        planes = result[None] if result.ndim == 2 else result
        if planes.ndim == 3:
            name, shape = next(iter(inference.feed.shapes().items()), ("", ()))
            if name in inference.feed.unpadded:
                extents = zip(planes.shape[1:], inference.feed.unpadded[name], shape[1:], strict=True)
                height, width = (max(n * own // padded, 1) for n, own, padded in extents)
                planes = planes[:, :height, :width]
            # A result with other channels than the input is a mask or a map, which is not scaled like it.
            like_input = planes.shape[:1] == shape[:1]
            scaling = self.output_scaling or (self.pictures.scaling if like_input else Picture())
            planes = to_pixels(scaling, planes)
        return encode_picture(planes, file_format, self.pictures.scaling.swap_rb)
