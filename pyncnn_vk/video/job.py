"""One video from its scan to its join."""

import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO

import av

from ..cluster import Cluster
from ..errors import InputError, warn
from ..pictures.files import PIPE
from ..sources import sources_digest
from ..upscaling.upscaler import Progress
from .animations import source_of
from .encoders import choose_encoder
from .feeds import Feed, FileFeed, PipeFeed
from .joining import Joiner
from .making import Maker
from .scan import scan
from .settings import CONTAINERS, Models, Summary, VideoSettings
from .timeline import Window
from .work_folder import WorkFolder
from .y4m import look_for_a_pipe, write_pipe


class _Counter:
    """Counts frames for the caller's `progress`. A pipe's length is not known, so its total is 0."""

    def __init__(self, progress: Progress, total: int, done: int = 0) -> None:
        self._progress, self._total, self.done = progress, total, done
        self.add(0)

    def add(self, count: int = 1) -> None:
        self.done += count
        self._progress(self.done, self._total and max(self._total, self.done))


def run_job(
    source: Path,
    output: Path,
    models: Models,
    settings: VideoSettings,
    progress: Progress,
    cluster: Cluster | None = None,
    pipe: IO[bytes] | None = None,
) -> Summary:
    """Makes one video. `pipe`, if given, replaces standard output."""
    _check_paths(source, output, settings, cluster)
    try:
        with ExitStack() as stack:
            feed: Feed
            if source == PIPE:
                feed = PipeFeed(sys.stdin.buffer, settings)
            else:
                feed = FileFeed(scan(stack.enter_context(source_of(source))), settings)
            if output == PIPE:
                return _to_pipe(feed, models, progress, pipe or sys.stdout.buffer)
            return _to_file(feed, models, progress, output, cluster)
    except BrokenPipeError:
        raise InputError("the program that reads standard output has ended") from None
    except (av.FFmpegError, OSError) as error:
        name = "standard input" if source == PIPE else source
        raise InputError(f"cannot make {output} of {name}: {error.strerror or error}") from error


def _check_paths(source: Path, output: Path, settings: VideoSettings, cluster: Cluster | None) -> None:
    if source != PIPE and not source.is_file():
        raise InputError(f"there is no file {source}; a pipe is named '-'")
    if cluster and PIPE in (source, output):
        raise InputError("a video that is shared out on Ray must be a file, and so must its result")
    if output == PIPE:
        if (settings.codec, settings.quality) != (None, None):
            raise InputError("a pipe carries Y4M, which has no codec and no quality")
    elif output.suffix.lower() not in CONTAINERS:
        raise InputError(f"a video's output must be one too: {', '.join(CONTAINERS)}, or - for Y4M")
    elif not output.parent.is_dir() or output.is_dir():
        raise InputError(
            f"{output} is a folder" if output.is_dir() else f"there is no folder {output.parent}"
        )
    elif source != PIPE and output.exists() and output.samefile(source):
        raise InputError(f"{output} is an input; choose another output")


def _to_pipe(feed: Feed, models: Models, progress: Progress, pipe: IO[bytes]) -> Summary:
    spec = feed.spec
    look = look_for_a_pipe(spec.looks, spec.tags, spec.result(models))
    renderer, counter = spec.renderer(models, look), _Counter(progress, feed.expected_frames)
    # A picture that starts after its sound is shown from the start, as that is where the sound will begin.
    start = spec.first if spec.settings.start else spec.first % (1 / spec.rate)
    with closing(feed.orders(range(feed.segments))) as orders, closing(renderer.frames(orders)) as frames:
        write_pipe(frames, look, start, spec.rate, pipe, counter.add)
    return Summary(spec.canvas.size, look.size, counter.done, 0, "y4m", look.pixel_format)


def _to_file(
    feed: Feed, models: Models, progress: Progress, output: Path, cluster: Cluster | None
) -> Summary:
    spec, muxer = feed.spec, CONTAINERS[output.suffix.lower()]
    settings, result = spec.settings, spec.result(models)
    encoder = choose_encoder(settings, muxer, spec.looks, spec.tags, result, spec.rate, output)
    maker, origin = Maker(feed, models, encoder), spec.first if settings.start else 0
    window = Window(float(origin), float(settings.end - origin)) if settings.end else Window(float(origin))
    work = [feed.identity, models.identity(), encoder, sources_digest(), av.library_versions]
    with WorkFolder(output, repr(work) if all(work) else None) as folder:
        joiner = Joiner(feed.scan, encoder, window, folder, output)
        kept = [folder.frames_kept(number) for number in range(feed.segments)]
        resumed = sum(filter(None, kept))
        if not resumed and folder.holds_other_work():
            warn(f"the unfinished {output} is of another input, model or options, so it is not used")
        counter = _Counter(progress, feed.expected_frames, resumed)
        if missing := [number for number, frames in enumerate(kept) if frames is None]:
            if cluster:
                maker.share(missing, cluster, folder, counter.add)
            else:
                maker.make(missing, folder.file_of, folder.keep, counter.add)
        frames = joiner.join(range(feed.segments))
        with folder.draft.open("r+b") as file:  # the segments go only once the result is safe
            os.fsync(file.fileno())
        folder.draft.replace(output)
    look = encoder.look
    return Summary(spec.canvas.size, look.size, frames, resumed, encoder.name, look.pixel_format)
