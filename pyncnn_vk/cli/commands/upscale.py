"""`pyncnn-vk upscale`."""

import time
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Annotated, cast

import typer

from pyncnn_vk import video
from pyncnn_vk.cli import options
from pyncnn_vk.cli.batch.folders import (
    FolderOptions,
    Overwrite,
    SkipExisting,
    options_in_results,
    process_folder,
)
from pyncnn_vk.cli.batch.jobs import Outcome, Task
from pyncnn_vk.cli.delivery import delivering
from pyncnn_vk.cli.outputs import check_writable, drafting
from pyncnn_vk.cli.scaling import scaling_from
from pyncnn_vk.cli.terminal import format_shape, format_time, say
from pyncnn_vk.cli.upscale_job import UpscaleJob
from pyncnn_vk.errors import InputError, warn
from pyncnn_vk.extras import require
from pyncnn_vk.net import Net
from pyncnn_vk.pictures.files import PIPE, picture_format, readable_suffixes
from pyncnn_vk.pictures.tiff import has_several_pages
from pyncnn_vk.progress import progress_bar
from pyncnn_vk.upscaling.alpha import Alpha
from pyncnn_vk.upscaling.upscaler import Settings, Upscaler


def upscale(
    context: typer.Context,
    model: options.Model,
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A picture, a video, a folder, or - for standard input.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="A file, a folder to write into, or -.")],
    scale: Annotated[
        float | None,
        typer.Option(metavar="S", help="Resize the result to S times the input. Default: the model's own."),
    ] = None,
    tile: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="A tile's side in input pixels. Default: from free memory."),
    ] = None,
    tta: Annotated[bool, typer.Option("--tta", help="Average over eight flips and turns.")] = False,
    add_input: Annotated[
        bool | None, typer.Option(help="The model gives only a correction. Default: flat pictures tell.")
    ] = None,
    alpha: Annotated[
        str, typer.Option(help="What enlarges alpha: model or bicubic; or data, if it is no transparency.")
    ] = "model",
    codec: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For video: h264, hevc, av1, vp9, ffv1, prores or FFmpeg's name."),
    ] = None,
    quality: Annotated[
        int | None, typer.Option(metavar="CRF", help="For video: lower is better and larger. h264 has 18.")
    ] = None,
    file_format: options.Format = None,
    overwrite: Overwrite = False,
    skip_existing: SkipExisting = False,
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
    tune: options.Tune = False,
    device: options.DeviceName = "auto",
    precision: options.PrecisionName = "auto",
    storage: options.StorageName = "buffer",
) -> None:
    """Enlarge a picture, a video, or a folder of them, with a super-resolution model.

    The scale comes from the model. Large pictures go through in overlapping tiles. Transparency, animation,
    depth and metadata are kept, and so are a video's sound and subtitles. A rerun on a folder skips the
    files that are done.

    \b
    Examples:
      pyncnn-vk upscale bundled:upscale2x.param photo.jpg -o large.png
      pyncnn-vk upscale model.param film.mkv -o large.mkv --codec hevc
      pyncnn-vk upscale model-x4.param photos -o large --scale 2 --format jpg
      pyncnn-vk upscale model.param - -o - --format webp < photo.jpg > large.webp
    """
    source = options.input_path(source)
    if source != PIPE and not source.exists():
        raise InputError(f"there is no input file or folder {source}")
    is_folder = source != PIPE and source.is_dir()
    folder = FolderOptions(
        file_format, ray, workers, device, overwrite, skip_existing, options_in_results(context)
    )
    folder.check(is_folder)
    settings = Settings(scale, tile, scaling_from(mean, norm, bgr), blob, tta, add_input, cast(Alpha, alpha))
    encoding, protected = video.Encoding(codec, quality), options.model_files(model, weights)
    if is_folder:
        suffixes = _folder_suffixes(source, folder)
        suffix = suffixes[".png"]
    else:
        output = _single_output(source, output, folder)
        suffix = folder.suffix_of_one(output, ".png")
        _check_kinds(source, output, suffix, encoding)
        check_writable(output, [source, *protected])
    written_as = picture_format(".png" if suffix in video.CONTAINERS else suffix)
    if written_as is None:
        raise InputError(f"cannot tell what to write to {output}: choose a type such as .png, .jpg or .mkv")
    make_job = partial(UpscaleJob, written_as, settings)

    with ExitStack() as stack:
        deliver = stack.enter_context(delivering(output))

        @cache
        def net_on(name: str) -> Net:
            return stack.enter_context(
                options.load_net(model, weights, name, precision, storage, allow_unused_weights, tune)
            )

        net = net_on(folder.own_device)
        job = make_job(net)
        if not ray:
            say(f"Device: {net.device}")
        say(f"Model: {_describe(job.upscaler)}")
        if is_folder:

            def stream(task: Task) -> None:
                assert task.output
                task.output.parent.mkdir(parents=True, exist_ok=True)
                _upscale_video(Upscaler(net_on(device), settings), task.source, task.output, encoding)

            streamers = dict.fromkeys(video.DEFAULT_SUFFIXES, stream)
            process_folder(
                net, make_job, source, output, suffixes, protected, folder, streamers, keeps_pages=True
            )
        elif suffix in video.CONTAINERS:
            _upscale_video(job.upscaler, source, output, encoding)
            say(f"Wrote {output}")
        else:
            deliver(_upscale_picture(job, Task(source, output)))


def _folder_suffixes(source: Path, folder: FolderOptions) -> dict[str, str]:
    """By the input's suffix. --format is for the pictures or for the videos, whichever it names a type of."""
    asked = folder.suffix(".png")
    is_video = asked in video.CONTAINERS
    pictures = dict.fromkeys(readable_suffixes() - set(video.DEFAULT_SUFFIXES), ".png" if is_video else asked)
    try:
        _require_pyav()
    except InputError as error:
        if is_video:
            raise
        if any(path.suffix.lower() in video.DEFAULT_SUFFIXES for path in source.rglob("*")):
            warn(f"the videos in {source} are left out: {error}")
        return pictures
    return pictures | (dict.fromkeys(video.DEFAULT_SUFFIXES, asked) if is_video else video.DEFAULT_SUFFIXES)


def _single_output(source: Path, output: Path, folder: FolderOptions) -> Path:
    if output == PIPE or not output.is_dir():
        return output
    if source == PIPE:
        raise InputError(f"standard input has no name to use in {output}; give -o a file")
    usual = source.suffix if has_several_pages(source) else ".png"
    output /= source.stem + folder.suffix(video.DEFAULT_SUFFIXES.get(source.suffix.lower(), usual))
    if output.exists() and not folder.overwrite:  # the user did not name it, so it may be an unrelated file
        raise InputError(f"{output} exists; to replace it, give that name to -o")
    return output


def _check_kinds(source: Path, output: Path, suffix: str, encoding: video.Encoding) -> None:
    """The output's type decides, so a GIF may become a video."""
    if suffix in video.CONTAINERS:
        if PIPE in (source, output):
            raise InputError("'-' is for one picture; a video must be a file")
        _require_pyav()
    elif source.suffix.lower() in video.DEFAULT_SUFFIXES:
        raise InputError(f"{source} is a video, so the output must be one too: {', '.join(video.CONTAINERS)}")
    elif encoding != video.Encoding():
        raise InputError("--codec and --quality are for videos")


def _require_pyav() -> None:
    require("av", "video", "upscaling a video")


def _describe(upscaler: Upscaler) -> str:
    scales = dict.fromkeys(axis.scale for axis in (upscaler.geometry.columns, upscaler.geometry.rows))
    factors = " by ".join(f"{float(factor):g}x" for factor in scales)
    return factors + (", a correction that is added to the input" if upscaler.adds_input else "")


def _upscale_picture(job: UpscaleJob, task: Task) -> Outcome:
    picture = job.read(task)
    say(
        f"Input: {format_shape(picture.size)}" + (f", {len(picture.frames)} frames" if picture.timing else "")
    )
    start = time.perf_counter()
    with progress_bar("tiles") as show:
        result = job.compute(picture, show)
    say(f"Time: {format_time(time.perf_counter() - start)} (which includes compiling)")
    say(f"Output: {format_shape(result.size)}")
    return job.encode(task, result)


def _upscale_video(upscaler: Upscaler, source: Path, output: Path, encoding: video.Encoding) -> None:
    from pyncnn_vk.video.transcode import upscale_video

    start = time.perf_counter()
    with drafting(output) as draft, progress_bar("frames") as show:
        done = upscale_video(upscaler, source, output, draft, encoding, show)
    seconds = time.perf_counter() - start
    say(f"Input: {format_shape(done.source_size)}, {done.frames} frames")
    say(f"Time: {format_time(seconds)}, {done.frames / seconds:.1f} frames/s")
    say(f"Output: {format_shape(done.size)}, {done.encoder.name}, {done.encoder.pixel_format.name}")
