"""One video from its scan to its join, in this process or with its segments shared out on Ray."""

import hashlib
import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import IO, Any

import av

from ..cluster import Cluster, Failure
from ..errors import Error, InputError, warn
from ..overlap import drawn_ahead
from ..pictures.files import PIPE
from ..upscaling.upscaler import Progress
from .animations import source_of
from .carrying import Window
from .encoders import Encoder, choose_encoder
from .joining import Joiner
from .plan import Plan
from .reading import Reader
from .rendering import Order, Renderer
from .scan import Scan, scan
from .segments import Segment, WorkFolder, write_segments
from .settings import CONTAINERS, Models, Summary, VideoSettings
from .y4m import PipeReader, look_for_a_pipe, write_pipe

_ORDERS_AHEAD = 6  # of the models
_FORMAT = 1  # of the work folder's files; it goes up when their meaning changes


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
    """`pipe` stands for standard output."""
    _check_paths(source, output, settings, cluster)
    name = "standard input" if source == PIPE else str(source)
    try:
        with ExitStack() as stack:
            if source == PIPE:
                found, reader = None, PipeReader(sys.stdin.buffer)
                first = -(-(settings.start or 0) * reader.rate // 1) / reader.rate
                plan = Plan.of(settings, [reader.look], reader.tags, reader.rate, True, first)
                orders = stack.enter_context(
                    closing(drawn_ahead(plan.orders(reader.frames()), _ORDERS_AHEAD))
                )
            else:
                found = scan(stack.enter_context(source_of(source)))
                plan, orders = Plan.for_file(found, settings), None
            if output == PIPE:
                return _to_pipe(plan, found, orders, models, progress, pipe or sys.stdout.buffer)
            return _to_file(plan, found, orders, models, progress, output, cluster)
    except BrokenPipeError:
        raise InputError("the program that reads standard output has ended") from None
    except (av.FFmpegError, OSError) as error:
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


def _to_pipe(
    plan: Plan,
    found: Scan | None,
    orders: Iterable[Order] | None,
    models: Models,
    progress: Progress,
    pipe: IO[bytes],
) -> Summary:
    look = look_for_a_pipe(plan.looks, plan.tags, plan.result(models))
    renderer, counter = (
        plan.renderer(models, look),
        _Counter(progress, plan.segments(found)[1] if found else 0),
    )
    with ExitStack() as stack:
        if found:
            orders = stack.enter_context(closing(_Orders(plan, found, []).of_segments([0])))
        frames = stack.enter_context(closing(renderer.frames(orders or ())))
        write_pipe(frames, look, plan.rate, pipe, counter.add)
    return Summary(plan.canvas.size, look.size, counter.done, 0, "y4m", look.pixel_format)


def _to_file(
    plan: Plan,
    found: Scan | None,
    orders: Iterable[Order] | None,
    models: Models,
    progress: Progress,
    output: Path,
    cluster: Cluster | None,
) -> Summary:
    settings, muxer = plan.settings, CONTAINERS[output.suffix.lower()]
    encoder = choose_encoder(settings, muxer, plan.looks, plan.tags, plan.result(models), plan.rate, output)
    renderer = plan.renderer(models, encoder.look)
    bounds, total = plan.segments(found) if found else ([], 0)
    origin = plan.first if settings.start else 0
    window = Window(float(origin), float(settings.end - origin)) if settings.end else Window(float(origin))
    with _work_folder(output, _fingerprint(plan, found, encoder, models, bounds)) as folder:
        joiner = Joiner(found, encoder, window, folder, output)
        numbers = range(len(bounds) + 1)
        kept = [folder.frames_kept(number) for number in numbers]
        missing = [number for number in numbers if kept[number] is None]
        resumed = sum(filter(None, kept))
        if not resumed and folder.holds_other_work():
            warn(f"the unfinished {output} is of another input, model or options, so it is not used")
        counter = _Counter(progress, total, resumed)
        if found and cluster and missing:
            opening = partial(_Worker, models.loader(), plan, found, encoder, bounds)
            _gather(cluster.spread(opening, missing), folder, counter)
        elif missing:
            with ExitStack() as stack:
                if found:
                    orders = stack.enter_context(closing(_Orders(plan, found, bounds).of_segments(missing)))
                _encode(
                    plan,
                    found,
                    renderer,
                    encoder,
                    orders or (),
                    missing,
                    folder.file_of,
                    folder.keep,
                    counter.add,
                )
        frames = joiner.join(numbers)
        with folder.draft.open("r+b") as file:  # the segments go only once the result is safe
            os.fsync(file.fileno())
        folder.draft.replace(output)
    return Summary(
        plan.canvas.size, encoder.look.size, frames, resumed, encoder.name, encoder.look.pixel_format
    )


def _gather(results: Generator[tuple[int, Any], None, None], folder: WorkFolder, counter: _Counter) -> None:
    """Keeps the segments that Ray's workers send."""
    with closing(results):
        for number, result in results:
            if isinstance(result, Failure):
                raise InputError(f"segment {number} failed: {result.message}")
            segment, contents = result
            folder.file_of(number).write_bytes(contents)
            folder.keep(segment)
            counter.add(len(segment.times))


@contextmanager
def _work_folder(output: Path, fingerprint: str) -> Iterator[WorkFolder]:
    folder, is_finished = WorkFolder(output, fingerprint), False
    try:
        yield folder
        is_finished = True
    finally:
        if not is_finished and folder.has_own_work():
            warn(
                f"the finished part of {output} is kept in {folder.path}; the same command goes on from there"
            )
        folder.close(is_finished)


def _fingerprint(
    plan: Plan, found: Scan | None, encoder: Encoder, models: Models, bounds: list[Fraction]
) -> str:
    """A hash of all that goes into the segments. A pipe's is new each time, as it cannot be read again."""
    source = (
        [found.digest, found.looks, hashlib.sha256(found.cadence.times.tobytes()).hexdigest()]
        if found
        else os.urandom(16)
    )
    parts = _FORMAT, av.library_versions, source, models.identity(), plan, encoder, bounds
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class _Orders:
    """Reads the source for whichever segments are asked for. It goes back to the start only if it must."""

    def __init__(self, plan: Plan, found: Scan, bounds: Sequence[Fraction]) -> None:
        self._plan, self._scan, self._starts = plan, found, [plan.first, *bounds]
        self._reader = Reader(found)
        self._orders, self._next_segment = plan.orders(self._reader.frames()), 0
        self._waiting: list[Order] = []  # the first order beyond the last segment

    def of_segments(self, numbers: Sequence[int]) -> Generator[Order, None, None]:
        """A thread of its own decodes ahead."""
        if numbers[0] < self._next_segment:
            self.__init__(self._plan, self._scan, self._starts[1:])  # type: ignore[misc]
        orders = itertools.chain.from_iterable(map(self._of_segment, numbers))
        with closing(drawn_ahead(orders, _ORDERS_AHEAD)) as drawn:
            try:
                for order in drawn:  # noqa: UP028  (`yield from` would close it before the reader is stopped)
                    yield order
            except BaseException:
                self._reader.stop()  # or closing would wait for it to skip through much of a film
                self._next_segment = len(self._starts)
                raise
        if count := self._reader.damaged:
            self._reader.damaged = 0
            warn(f"{self._scan.source.name} is damaged: {count} frame(s) are missing or patched up")

    def _of_segment(self, number: int) -> Iterator[Order]:
        start, *later = self._starts[number : number + 2]
        self._reader.skip_to(start)
        self._next_segment, waiting, self._waiting = number + 1, self._waiting, []
        for order in itertools.chain(waiting, self._orders):
            if later and order.step.time >= later[0]:
                self._waiting = [order]
                return
            if not number or order.step.time >= start:
                yield replace(order, segment=number)


def _encode(
    plan: Plan,
    found: Scan | None,
    renderer: Renderer,
    encoder: Encoder,
    orders: Iterable[Order],
    numbers: Sequence[int],
    file_of: Callable[[int], Path],
    keep: Callable[[Segment], None],
    count_frame: Callable[[], None],
) -> None:
    """Calls `keep` for each of the segments, even one that has no frames."""
    empty = set(numbers)

    def kept(segment: Segment) -> None:
        keep(segment)
        empty.discard(segment.number)

    # Each frame carries the captions of one frame of the source, which needs at least as many frames.
    in_band = encoder.holds_captions and not (found and plan.rate < found.cadence.rate)
    with closing(renderer.frames(orders)) as frames:
        write_segments(frames, encoder, in_band, file_of, kept, count_frame)
    for number in empty:
        keep(Segment(number))


class _Worker:
    """Makes segments on Ray, and returns each with the contents of its file."""

    def __init__(
        self,
        load: Callable[[int | str], Models],
        plan: Plan,
        found: Scan,
        encoder: Encoder,
        bounds: list[Fraction],
        device: int | str,
    ) -> None:
        models = load(device)
        self.device = models.first.device
        self._orders = _Orders(plan, found, bounds)
        self._encode = partial(_encode, plan, found, plan.renderer(models, encoder.look), encoder)

    def __call__(self, tasks: list[int]) -> list[Any]:
        (number,), made = tasks, list[Segment]()
        try:
            with (
                tempfile.TemporaryDirectory() as folder,
                closing(self._orders.of_segments(tasks)) as orders,
            ):
                path = Path(folder, str(number))
                self._encode(orders, tasks, lambda _: path, made.append, lambda: None)
                return [(made[0], path.read_bytes() if made[0].times else b"")]
        except (Error, av.FFmpegError, OSError) as error:
            return [Failure(str(error))]
