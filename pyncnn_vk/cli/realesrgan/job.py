"""Finds the model and the pictures that the command line names, and enlarges them."""

import argparse
import queue
import re
import sys
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyncnn_vk.backends.devices import devices
from pyncnn_vk.catalogue import catalogue, fetch
from pyncnn_vk.cli.batch.jobs import Outcome, Task, work_through
from pyncnn_vk.cli.outputs import InputFiles, folded, write_atomically
from pyncnn_vk.cli.picture_reader import PictureReader
from pyncnn_vk.cli.realesrgan.messages import harmless, tell, tell_progress
from pyncnn_vk.cli.terminal import complain
from pyncnn_vk.cli.upscale_job import enlarge, enlarge_all
from pyncnn_vk.errors import InputError
from pyncnn_vk.model import sibling_weights
from pyncnn_vk.net import Net
from pyncnn_vk.pictures.files import Unpacked, picture_format, readable_suffixes
from pyncnn_vk.upscaling.output_size import OutputSize
from pyncnn_vk.upscaling.upscaler import Settings, Upscaler

_TYPES = ("png", "jpg", "jpeg", "webp")
_USUAL_SCALE = 4
_LEAST_TILE = 32
_JPEG_QUALITY_FOR_0 = 90  # the fork's encoder takes a quality of 0 for its default


def _matched(pattern: str, text: str, what: str) -> list[int]:
    if not (found := re.fullmatch(pattern, text)):
        raise InputError(f"invalid {what} argument: {text}")
    return [int(number) for number in found.groups()]


def _model_file(given: argparse.Namespace) -> Path:
    """NAME.param, or one of a family such as NAME-x2.param. The folder may also lie beside this command."""
    scale = given.model_scale or given.scale or _USUAL_SCALE
    names = [f"{given.name}{ending}.param" for ending in ("", f"-x{scale:g}", f"-x{_USUAL_SCALE}")]
    folders = given.models, Path(sys.argv[0]).parent / given.models
    for path in (folder / name for folder in folders for name in names):
        if path.is_file():
            return Path(path)
    if given.may_download and (
        listed := [Path(name).stem for name in names if Path(name).stem in catalogue()]
    ):
        return fetch(listed[0])
    raise InputError(f"loading the model failed: {given.models} has neither {names[0]} nor {names[1]}")


def _devices(gpus: str) -> list[int | str]:
    if gpus == "auto":
        return ["auto"]
    known = {str(info.index): info.index for info in devices()} | {"-1": "cpu"}
    if not set(gpus.split(",")) <= set(known):
        raise InputError(f"invalid gpu device: {gpus}. `pyncnn-vk devices` lists them")
    return [known[gpu] for gpu in gpus.split(",")]


def _tasks(source: Path, output: Path, file_type: str) -> list[Task]:
    """As in the original, subfolders are left out and outputs are replaced. Other inputs never are."""
    if not source.exists():
        raise InputError(f"decode image {source} failed: there is no such file")
    names_a_picture = output.suffix[1:].lower() in _TYPES and not output.is_dir()
    if (names_a_picture or output.is_file()) if source.is_dir() else output.is_dir():
        raise InputError("invalid outputpath: -i and -o must both be files, or both be folders")
    if not source.is_dir():
        if not names_a_picture:
            raise InputError("invalid outputpath extension type: it must be png, jpg or webp")
        return [Task(source, output)]
    if file_type.lower() not in _TYPES:
        raise InputError("invalid format argument: it must be png, jpg or webp")
    tasks: dict[str, Task] = {}
    suffixes = readable_suffixes()
    paths = [x for x in sorted(source.iterdir()) if x.suffix.lower() in suffixes and x.name[0] != "."]
    inputs = InputFiles(paths)
    for path in filter(Path.is_file, paths):
        name, longer = f"{path.stem}.{file_type}", f"{path.name}.{file_type}"
        while folded(name) in tasks or inputs.holds(output / name, own=path):
            name, longer = longer, f"{longer}.{file_type}"
        tasks[folded(name)] = Task(path, output / name)
    return list(tasks.values())


class _Job:
    """Each picture is computed by the device that has been idle longest."""

    def __init__(
        self, given: argparse.Namespace, upscalers: list[Upscaler], file_format: str, reader: PictureReader
    ) -> None:
        self._reader = reader
        self._file_format, self._for_upscayl = file_format, given.for_upscayl
        self._first = upscalers[0]
        self._idle: queue.SimpleQueue[Upscaler] = queue.SimpleQueue()
        for upscaler in upscalers:
            self._idle.put(upscaler)
        if not 0 <= (given.compression or 0) <= 100:
            raise InputError("invalid compression argument: it goes from 0 to 100")
        self._quality = 100 - int((given.compression or 0) / 10 + 0.5) * 10  # the fork rounds it to tens
        # Upscayl takes the name of a filter after a colon, and has one filter all the same.
        size = given.size and _matched(r"([1-9]\d*)x([1-9]\d*)(?::\w+)?", given.size, "resize")
        self._output_size = OutputSize((size[0], size[1])) if size else None
        if given.width:
            self._output_size = OutputSize(
                width=_matched(r"([1-9]\d*)(?::\w+)?", given.width, "width")[0], rounds_down=True
            )

    def read(self, task: Task) -> Unpacked:
        try:
            picture = self._reader.read(task.source, self._file_format)
        except InputError as error:
            raise InputError(f"decode image {task.source} failed: {error}") from error
        channels = picture.pixels.shape[2]
        kept = [0, 0, 0, 1][: channels + 2] if channels < 3 else slice(None)  # the original writes no grey
        if channels < 3:
            picture.metadata.pop("icc_profile", None)
        return replace(picture, frames=[frame[..., kept] for frame in picture.frames])

    def compute(self, data: Unpacked) -> Unpacked:
        upscaler = self._idle.get()
        try:
            return enlarge(upscaler, data, tell_progress, self._output_size)
        finally:
            self._idle.put(upscaler)

    def stream(self, items: Iterable[Unpacked]) -> Generator[Unpacked, None, None]:
        return enlarge_all(self._first, items, tell_progress, self._output_size)

    def encode(self, task: Task, result: Unpacked) -> Outcome:
        file_format, quality = self._file_format, self._quality
        if self._for_upscayl:  # it may copy the input's orientation tag onto the result
            result = result.as_stored()
        elif file_format == "JPEG" and result.is_transparent:
            file_format, task = "PNG", Task(task.source, Path(f"{task.output}.png"))
            tell(f"image {task.source} has alpha channel ! {task.source} will output {task.output}")
        options: dict[str, Any] = {}
        if file_format == "JPEG":
            quality = quality or _JPEG_QUALITY_FOR_0
            options = {"quality": quality, "subsampling": "4:4:4" if quality > 90 else "4:2:0"}
        elif file_format == "WEBP" and quality < 100:
            options = {"quality": quality, "lossless": False}
        return Outcome(task, result.encode(file_format, task.output, **options))


def _deliver(outcome: Outcome, inputs: InputFiles, given: argparse.Namespace) -> bool:
    source, output, problem = outcome.task.source, outcome.task.output, outcome.error
    if output and problem is None:
        try:
            inputs.check(output, own=source)
            output.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(output, outcome.contents or b"")
        except (InputError, OSError) as error:
            problem = f"encode image {output} failed: {error}"
    if problem is not None:
        complain("Error", problem if " failed: " in problem else f"{source} failed: {problem}")
        return False
    tell("100.00%")
    if given.for_upscayl:
        tell("Upscayled Successfully!")  # it counts a batch's files by this line
    if given.verbose:
        tell(f"{source} -> {output} done")
    return True


def run(given: argparse.Namespace) -> bool:
    tasks, chosen = _tasks(given.source, given.output, given.format), _devices(given.gpus)
    tiles = given.tiles or [0]
    if len(tiles) not in (1, len(chosen)) or any(tile and tile < _LEAST_TILE for tile in tiles):
        raise InputError(f"invalid tilesize argument: give 0, or {_LEAST_TILE} or more, for each GPU")
    threads = r"([1-9]\d{0,2}):[1-9]\d*(?:,[1-9]\d*)*:([1-9]\d{0,2})"
    readers, encoders = _matched(threads, given.threads, "thread count") if given.threads else (None, None)
    file_format = picture_format(f".{given.format}" if given.source.is_dir() else given.output.suffix)
    assert file_format
    model, upscalers = _model_file(given), []
    inputs = InputFiles([model, sibling_weights(model), *(task.source for task in tasks)])
    reader = PictureReader()
    reader.begin(given.source, file_format)
    with ExitStack() as stack:
        for device, tile in zip(chosen, tiles * len(chosen), strict=False):
            net = stack.enter_context(Net.load(model, device=device))
            index = (
                next((x.index for x in devices() if x.name == net.device), -1) if device == "auto" else device
            )
            tell(harmless(f"[{-1 if index == 'cpu' else index} {net.device}]"))
            upscalers.append(Upscaler(net, Settings(given.scale, tile or None, tta=given.tta)))
        job = _Job(given, upscalers, file_format, reader)
        outcomes = stack.enter_context(closing(work_through(job, tasks, len(upscalers), readers, encoders)))
        return not sum(not _deliver(outcome, inputs, given) for outcome in outcomes)
