"""What `upscale` and `interpolate` do once their options are read: a picture, a video, a pipe or a folder."""

import io
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from pyncnn_vk.cli.batch.cluster import cluster_at
from pyncnn_vk.cli.batch.folders import FolderOptions, process_folder
from pyncnn_vk.cli.batch.jobs import JobMaker, Outcome, Task
from pyncnn_vk.cli.delivery import delivering
from pyncnn_vk.cli.outputs import check_writable
from pyncnn_vk.cli.picture_reader import PictureReader
from pyncnn_vk.cli.terminal import format_shape, format_time, say
from pyncnn_vk.cli.upscale_job import PictureJob
from pyncnn_vk.errors import DeviceError, Error, InputError, OutOfMemoryError, warn
from pyncnn_vk.interpolation.interpolator import Interpolator
from pyncnn_vk.net import Net
from pyncnn_vk.pictures.files import PIPE, picture_format, readable_suffixes
from pyncnn_vk.pictures.tiff import has_several_pages
from pyncnn_vk.progress import progress_bar
from pyncnn_vk.upscaling.upscaler import Upscaler
from pyncnn_vk.video import require_pyav
from pyncnn_vk.video.settings import CONTAINERS, DEFAULT_SUFFIXES, Y4M, Models, VideoSettings

_ANIMATIONS = (".gif", ".webp", ".apng", ".avif")


def enhance(
    source: Path,
    output: Path,
    load: Callable[[str], Models],
    model_files: Sequence[Path],
    settings: VideoSettings,
    folder: FolderOptions,
    takes_stills: bool,
) -> None:
    """`load` puts the models on the device of that name."""
    if source != PIPE and not source.exists():
        raise InputError(f"there is no input file or folder {source}")
    is_folder, is_video = source != PIPE and source.is_dir(), False
    if is_folder:
        folder.check(is_folder)
        suffixes = _folder_suffixes(source, folder, takes_stills)
        suffix = suffixes[".gif"]
    else:
        output = _single_output(source, output, folder, takes_stills)
        is_a_video = source.suffix.lower() in DEFAULT_SUFFIXES or (
            source == PIPE and _is_y4m(sys.stdin.buffer)
        )
        suffix = folder.suffix_of_one(output, Y4M if is_a_video else ".png")
        is_video = _check_kinds(source, output, suffix, is_a_video, settings)
        folder.check(is_folder, is_video)
        check_writable(output, [source, *model_files])
    written_as = "PNG" if is_video else picture_format(suffix)
    if written_as is None:
        raise InputError(f"cannot tell what to write to {output}: choose a type such as .png, .jpg or .mkv")

    reader = PictureReader()
    if not is_video:
        reader.begin(source, written_as)
    pipe = sys.stdout  # `delivering` sends all else to standard error
    with ExitStack() as stack:
        deliver = stack.enter_context(delivering(output))
        stack.callback((models := load(folder.own_device)).close)
        if not folder.ray:
            say(f"Device: {models.first.device}")
        _describe(models)
        if is_folder:
            make_job: JobMaker = partial(_job_with, written_as, settings, models)
            if folder.ray:
                make_job = partial(_job_on_a_worker, written_as, settings, models.loader())

            def stream(task: Task) -> None:
                nonlocal models
                assert task.output
                task.output.parent.mkdir(parents=True, exist_ok=True)
                try:
                    _process_video(task.source, task.output, models, settings, folder, None)
                except DeviceError as error:
                    if not isinstance(error, OutOfMemoryError):  # the next video needs a device that works
                        stack.callback((models := load(folder.own_device)).close)
                    raise
                except (Error, OSError, MemoryError):
                    raise
                except Exception as error:  # PyAV raises all kinds for files that it did not expect
                    raise InputError(f"{type(error).__name__}: {error}") from error

            streamers = dict.fromkeys(DEFAULT_SUFFIXES, stream)
            process_folder(
                models.first, make_job, source, output, suffixes, model_files, folder, streamers, takes_stills
            )
        elif is_video:
            _process_video(source, output, models, settings, folder, pipe.buffer if output == PIPE else None)
            if output != PIPE:
                say(f"Wrote {output}")
        else:
            job = PictureJob(
                written_as, settings, models, needs_motion=settings.pace is not None, reader=reader
            )
            deliver(_process_picture(job, Task(source, output)))


def _job_with(file_format: str, settings: VideoSettings, models: Models, _first: Net) -> PictureJob:
    return PictureJob(file_format, settings, models, needs_motion=not models.upscalers)


def _job_on_a_worker(
    file_format: str, settings: VideoSettings, load: Callable[..., Models], first: Net
) -> PictureJob:
    return _job_with(file_format, settings, load(first), first)


def _folder_suffixes(source: Path, folder: FolderOptions, takes_stills: bool) -> dict[str, str]:
    """The output's suffix for each input's. --format is for the pictures or the videos, whichever it fits."""
    asked = folder.suffix("")
    is_video = asked in CONTAINERS
    readable = readable_suffixes() - set(DEFAULT_SUFFIXES) if takes_stills else _ANIMATIONS
    pictures = {x: asked if asked and not is_video else ".png" if takes_stills else x for x in readable}
    try:
        require_pyav()
    except InputError as error:
        if is_video:
            raise
        if any(path.suffix.lower() in DEFAULT_SUFFIXES for path in source.rglob("*")):
            warn(f"the videos in {source} are left out: {error}")
        return pictures
    return pictures | (dict.fromkeys(DEFAULT_SUFFIXES, asked) if is_video else DEFAULT_SUFFIXES)


def _single_output(source: Path, output: Path, folder: FolderOptions, takes_stills: bool) -> Path:
    if output == PIPE or not output.is_dir():
        return output
    if source == PIPE:
        raise InputError(f"standard input has no name to use in {output}; give -o a file")
    usual = source.suffix if not takes_stills or has_several_pages(source) else ".png"
    output /= source.stem + folder.suffix(DEFAULT_SUFFIXES.get(source.suffix.lower(), usual))
    if output.exists() and not folder.overwrite:  # the user did not name it, so it may be an unrelated file
        raise InputError(f"{output} exists; to replace it, give that name to -o")
    return output


def _is_y4m(pipe: IO[bytes]) -> bool:
    """Y4M begins with YUV4MPEG2, and no picture with a Y."""
    return isinstance(pipe, io.BufferedReader) and pipe.peek(1).startswith(b"Y")


def _check_kinds(source: Path, output: Path, suffix: str, is_a_video: bool, settings: VideoSettings) -> bool:
    """Returns whether the output is a video. Its type decides, so a GIF may become one."""
    if output == PIPE and suffix != Y4M and (is_a_video or suffix in CONTAINERS):
        raise InputError("'-' is for one picture, or for a video as Y4M; any other video must be a file")
    if suffix in CONTAINERS or (output, suffix) == (PIPE, Y4M):
        require_pyav()
        return True
    if is_a_video:
        name = "standard input" if source == PIPE else source
        raise InputError(
            f"{name} is a video, so the output must be one too: {', '.join(CONTAINERS)}, or - for Y4M"
        )
    if replace(settings, pace=None, output_size=None) != VideoSettings():
        raise InputError("--codec and --quality are for videos, and so are --start, --end and --deinterlace")
    return False


def _describe(models: Models) -> None:
    """Says what each model does, which also refuses one of the wrong kind before any work."""
    if models.interpolator:
        Interpolator(models.interpolator)
        say("Model: frames between frames")
    for upscaler in (Upscaler(*each) for each in models.upscalers):
        scales = dict.fromkeys(axis.scale for axis in (upscaler.geometry.columns, upscaler.geometry.rows))
        factors = " by ".join(f"{float(factor):g}x" for factor in scales)
        say(
            f"Model: {factors}" + (", a correction that is added to the input" if upscaler.adds_input else "")
        )


def _process_picture(job: PictureJob, task: Task) -> Outcome:
    picture, _ = data = job.read(task)
    say(
        f"Input: {format_shape(picture.size)}" + (f", {len(picture.frames)} frames" if picture.timing else "")
    )
    start = time.perf_counter()
    with progress_bar("tiles") as show:
        result = job.compute(data, show)
    say(f"Time: {format_time(time.perf_counter() - start)} (which includes compiling)")
    has_more = len(result.frames) != len(picture.frames)
    say(f"Output: {format_shape(result.size)}" + (f", {len(result.frames)} frames" if has_more else ""))
    return job.encode(task, result)


def _process_video(
    source: Path,
    output: Path,
    models: Models,
    settings: VideoSettings,
    folder: FolderOptions,
    pipe: IO[bytes] | None,
) -> None:
    from pyncnn_vk.video.job import run_job

    cluster = cluster_at(folder.ray, folder.workers, folder.device) if folder.ray else None
    start, is_first = time.perf_counter(), True
    with progress_bar("frames") as show:

        def report(done: int, total: int) -> None:
            nonlocal is_first
            if is_first and done:
                say(f"Resuming: {done} of {total} frames were made by an earlier run")
            is_first = False
            show(done, total or done)

        done = run_job(source, output, models, settings, report, cluster, pipe)
    seconds = time.perf_counter() - start
    say(f"Input: {format_shape(done.source_size)}")
    say(f"Time: {format_time(seconds)}, {(done.frames - done.resumed) / seconds:.1f} frames/s")
    say(f"Output: {format_shape(done.size)}, {done.codec}, {done.pixel_format}, {done.frames} frames")
