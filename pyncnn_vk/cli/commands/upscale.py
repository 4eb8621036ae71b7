"""`pyncnn-vk upscale`."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pyncnn_vk.cli import options
from pyncnn_vk.cli.batch.folders import FolderOptions, process_folder
from pyncnn_vk.cli.batch.jobs import Outcome, Task
from pyncnn_vk.cli.outputs import check_writable, write_atomically
from pyncnn_vk.cli.scaling import scaling_from
from pyncnn_vk.cli.terminal import format_shape, format_time, progress_bar, say
from pyncnn_vk.errors import InputError
from pyncnn_vk.net import Net
from pyncnn_vk.pictures.files import Unpacked, picture_format, read_unpacked, readable_suffixes
from pyncnn_vk.pictures.picture import Picture
from pyncnn_vk.upscaling.upscaler import Progress, Upscaler


def upscale(
    model: options.Model,
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A picture, or a folder of them.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A picture, or a folder to write into.")],
    scale: Annotated[
        float | None,
        typer.Option(metavar="S", help="Resize the result to S times the input. Default: the model's own."),
    ] = None,
    tile: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="A tile's side in input pixels. Default: from free memory."),
    ] = None,
    file_format: options.Format = None,
    ray: options.Ray = None,
    workers: options.Workers = None,
    mean: options.Mean = None,
    norm: options.Norm = None,
    bgr: options.Bgr = False,
    blob: Annotated[
        str | None, typer.Option(metavar="NAME", help="The result, if the model has several outputs.")
    ] = None,
    weights: options.Weights = None,
    allow_unused_weights: options.AllowUnusedWeights = False,
    device: options.DeviceName = "auto",
    precision: options.PrecisionName = "auto",
    storage: options.StorageName = "buffer",
) -> None:
    """Enlarge a picture, or a folder of them, with a super-resolution model.

    The scale comes from the model. Large pictures go through in overlapping tiles. Transparency, rotation
    and colour profiles are kept. A rerun on a folder skips the files that are done.

    \b
    Examples:
      pyncnn-vk upscale model.param photo.jpg -o large.png
      pyncnn-vk upscale model-x4.param photos -o large --scale 2 --format jpg
      pyncnn-vk upscale model.param frames -o large --ray
    """
    if not source.exists():
        raise InputError(f"there is no input file or folder {source}")
    folder = FolderOptions(file_format, ray, workers, device)
    folder.check(source.is_dir())
    if output.is_dir() and not source.is_dir():
        output /= f"{source.stem}.png"
        if output.exists():  # the user did not name it, so it may be an unrelated picture
            raise InputError(f"{output} exists; to replace it, give that name to -o")
    suffix = folder.suffix(".png") if source.is_dir() else output.suffix
    written_as = picture_format(suffix)
    if written_as is None:
        raise InputError(f"cannot tell what to write to {output}: choose a type such as .png, .jpg or .webp")
    protected = options.model_files(model, weights)
    if not source.is_dir():
        check_writable(output, [source, *protected])
    make_job = partial(UpscaleJob, written_as, scale, tile, scaling_from(mean, norm, bgr), blob)

    with options.load_net(model, weights, folder.own_device, precision, storage, allow_unused_weights) as net:
        job = make_job(net)
        if not ray:
            say(f"Device: {net.device}")
        scales = dict.fromkeys(axis.scale for axis in (job.geometry.columns, job.geometry.rows))
        say(f"Model: {' by '.join(f'{float(factor):g}x' for factor in scales)}")
        if source.is_dir():
            suffixes = dict.fromkeys(readable_suffixes(), suffix)
            process_folder(net, make_job, source, output, suffixes, protected, folder)
        else:
            _upscale_one(job, source, output)


class UpscaleJob:
    def __init__(
        self,
        file_format: str,
        scale: float | None,
        tile: int | None,
        values: Picture,
        blob: str | None,
        net: Net,
    ) -> None:
        self._file_format = file_format
        self._upscaler = Upscaler(net, scale, tile, values, blob)
        self.geometry = self._upscaler.geometry

    def read(self, task: Task) -> Unpacked:
        picture = read_unpacked(task.source)
        height, width, _ = picture.pixels.shape
        picture.check_fits(self._file_format, self._upscaler.result_size(width, height))
        return picture

    def compute(self, data: Unpacked, progress: Progress | None = None) -> Unpacked:
        return Unpacked(self._upscaler(data.pixels, progress), data.metadata)

    def encode(self, task: Task, result: Unpacked) -> Outcome:
        return Outcome(task, result.encode(self._file_format, task.output))


def _upscale_one(job: UpscaleJob, source: Path, output: Path) -> None:
    task = Task(source, output)
    picture = job.read(task)
    say(f"Input: {format_shape(picture.pixels.shape[1::-1])}")
    start = time.perf_counter()
    with progress_bar("tiles") as show:
        result = job.compute(picture, show)
    say(f"Time: {format_time(time.perf_counter() - start)} (which includes compiling)")
    say(f"Output: {format_shape(result.pixels.shape[1::-1])}")
    write_atomically(output, job.encode(task, result).contents)
    say(f"Wrote {output}")
