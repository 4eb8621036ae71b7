"""A folder in, a folder out, in this process or on Ray."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import click

from pyncnn_vk.cli.batch.jobs import JobMaker, Outcome, Outcomes, Task, failure, work_through
from pyncnn_vk.cli.batch.ledger import Ledger, digest_of
from pyncnn_vk.cli.batch.listing import Listing, list_folder
from pyncnn_vk.cli.outputs import write_atomically
from pyncnn_vk.cli.parameters import Option
from pyncnn_vk.cli.terminal import complain, say
from pyncnn_vk.errors import Error, InputError
from pyncnn_vk.net import Net
from pyncnn_vk.overlap import in_order, usable_cores
from pyncnn_vk.pictures.files import PIPE, picture_format
from pyncnn_vk.progress import progress_bar

Overwrite = Annotated[
    bool, Option("--overwrite", help="For a folder: replace outputs that something else made.")
]
SkipExisting = Annotated[
    bool, Option("--skip-existing", help="For a folder: keep every output, whatever made it.")
]

# These parameters name files, which the ledger knows by their contents, or say where and how the work is
# done. Every other parameter is taken to change the results, so a new one is safe without being listed.
_NOT_IN_RESULTS = {
    *("model", "weights", "allow_unused_weights", "source", "inputs", "output", "file_format"),
    *("device", "storage", "tune", "tile", "ray", "workers", "overwrite", "skip_existing"),
}
_ONLY_IN_VIDEOS = ("codec", "quality", "start", "end", "deinterlace")


def options_in_results(context: click.Context) -> dict[str, str]:
    """The command's options that shape its outputs. Defaults are left out, so a release may add options."""
    defaults = {parameter.name: parameter.default for parameter in context.command.params}
    return {
        name: str(value)
        for name, value in context.params.items()
        if name not in _NOT_IN_RESULTS and value not in (defaults[name], None, (), [])
    }


@dataclass(frozen=True)
class FolderOptions:
    file_format: str | None
    ray: str | None
    workers: int | None
    device: str
    overwrite: bool = False
    skip_existing: bool = False
    in_results: Mapping[str, str] = field(default_factory=dict)  # from `options_in_results`

    def check(self, is_folder: bool, is_video: bool = False) -> None:
        if not (is_folder or is_video) and self.ray:
            raise InputError("--ray is for a folder of inputs, or for a video")
        if self.overwrite and self.skip_existing:
            raise InputError("--overwrite and --skip-existing contradict each other")
        if not is_folder and self.skip_existing:
            raise InputError("--skip-existing is for a folder of inputs")
        if self.workers and not self.ray:
            raise InputError("--workers needs --ray")
        if self.ray and self.device not in ("auto", "vulkan", "cpu"):
            raise InputError("Ray gives each worker its GPU, so --device can only be auto, vulkan or cpu")

    @property
    def own_device(self) -> str:
        """With Ray, this process loads the model only to check it and to send it."""
        return "cpu" if self.ray else self.device

    def suffix(self, default: str) -> str:
        return "." + self.file_format.lower().lstrip(".") if self.file_format else default

    def suffix_of_one(self, output: Path, default: str) -> str:
        """The type of a single output. Its own name tells, unless it is a pipe."""
        if output == PIPE:
            return self.suffix(default)
        own = output.suffix.lower()
        asked = self.suffix(own)
        if asked != own and (picture_format(asked) or asked) != picture_format(own):
            raise InputError(f"--format is for a folder of inputs or for '-o -', and {output} says otherwise")
        return own


def process_folder(
    net: Net,
    make_job: JobMaker,
    folder: Path,
    output: Path | None,
    suffixes: Mapping[str, str],
    protected: Collection[Path],
    settings: FolderOptions,
    streamers: Mapping[str, Callable[[Task], None]] | None = None,
    keeps_pages: bool = False,
) -> None:
    """Exits with status 1 if any file failed. Only this thread writes, so an interruption leaves no part.

    `streamers`, by suffix, are for files too large for memory. They come last, and write their own outputs.
    With `keeps_pages`, a TIFF of several pages gives a TIFF, unless the user chose another type.
    """
    if output == PIPE:
        raise InputError(f"{folder} is a folder, so the output must be one too")
    keeps_pages = keeps_pages and not picture_format(settings.suffix(""))
    listing = list_folder(folder, output, suffixes, protected, keeps_pages)
    streamers, destination, skipped = streamers or {}, _Destination(), 0
    if output:
        output.mkdir(parents=True, exist_ok=True)
        destination = _Destination(Ledger(output, protected), settings.in_results, streamers)
        skipped = _settle_existing(listing, destination, settings)
        make_job = partial(_DigestingJob, make_job)
    done, failed = 0, sum(not destination.deliver(outcome) for outcome in listing.refused)
    left = len(listing.tasks)
    try:
        with (
            progress_bar("files") as show,
            closing(_outcomes(net, make_job, listing.tasks, settings, streamers)) as outcomes,
        ):
            show(0, left)
            for outcome in outcomes:
                succeeded = destination.deliver(outcome)
                done, failed, left = done + succeeded, failed + (not succeeded), left - 1
                show(len(listing.tasks) - left, len(listing.tasks))
    finally:
        counts = {"skipped" if settings.skip_existing else "done before": skipped, "failed": failed}
        counts |= {"left for a rerun": left, "of other kinds ignored": listing.others}
        say(", ".join([f"Files: {done} done", *(f"{n} {what}" for what, n in counts.items() if n)]))
    if failed:
        raise click.exceptions.Exit(1)


def _outcomes(
    net: Net,
    make_job: JobMaker,
    tasks: list[Task],
    settings: FolderOptions,
    streamers: Mapping[str, Callable[[Task], None]],
) -> Outcomes:
    large = [task for task in tasks if task.source.suffix.lower() in streamers]
    tasks = [task for task in tasks if task.source.suffix.lower() not in streamers]
    if settings.ray is None:
        yield from work_through(make_job(net), tasks)
    elif tasks:
        from pyncnn_vk.cli.batch.cluster import spread

        yield from spread(net, make_job, tasks, settings.ray, settings.workers, settings.device)
    for task in large:
        try:
            digest = digest_of(task.source)
            streamers[task.source.suffix.lower()](task)
            outcome = Outcome(task, None, digest=digest)
        except (Error, OSError, MemoryError) as error:
            outcome = failure(task, error)
        yield outcome


class _DigestingJob:
    """Adds the input's digest to each outcome of a job. The threads that read the files compute it."""

    def __init__(self, make_job: JobMaker, net: Net) -> None:
        self._job = make_job(net)
        self._digests: dict[Task, str] = {}

    def read(self, task: Task) -> Any:
        self._digests[task] = digest_of(task.source)
        return self._job.read(task)

    def compute(self, data: Any) -> Any:
        return self._job.compute(data)

    def stream(self, items: Iterable[Any]) -> Generator[Any, None, None]:
        return self._job.stream(items)

    def encode(self, task: Task, result: Any) -> Outcome:
        return replace(self._job.encode(task, result), digest=self._digests.pop(task))


@dataclass(frozen=True)
class _Destination:
    """The output folder. There is no ledger if the results are only printed."""

    ledger: Ledger | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    video_suffixes: Collection[str] = ()

    def difference(self, task: Task) -> str | None:
        assert self.ledger and task.output
        try:
            return self.ledger.difference(task.source, task.output, self._options_for(task))
        except OSError as error:
            return f"cannot be checked ({error})"

    def deliver(self, outcome: Outcome) -> bool:
        """Writes and reports the outcome, and returns whether all went well."""
        source, output, problem = outcome.task.source, outcome.task.output, outcome.error
        if output and self.ledger and problem is None:
            try:
                # The entry comes first, so that an interruption leaves no output without one.
                self.ledger.record(outcome.digest, output, outcome.contents, self._options_for(outcome.task))
                if outcome.contents is not None:
                    output.parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(output, outcome.contents)
            except (InputError, OSError) as error:
                problem = str(error)
        if problem is not None:
            complain("error", problem if str(source) in problem else f"{source}: {problem}")
            return False
        for line in (f"Input: {source}", *outcome.lines) if outcome.lines else ():
            say(line)
        if output:
            say(f"Wrote {output}")
        return True

    def _options_for(self, task: Task) -> dict[str, str]:
        is_video = task.source.suffix.lower() in self.video_suffixes
        return {name: x for name, x in self.options.items() if is_video or name not in _ONLY_IN_VIDEOS}


def _settle_existing(listing: Listing, destination: _Destination, settings: FolderOptions) -> int:
    """Skips, redoes or refuses each file whose output exists, and returns how many are skipped."""
    if settings.skip_existing:
        return len(listing.existing)
    skipped, threads = 0, usable_cores()
    with closing(in_order(destination.difference, listing.existing, threads, 2 * threads)) as differences:
        for task, difference in zip(listing.existing, differences, strict=True):
            if difference is None:
                skipped += 1
            elif settings.overwrite:
                listing.tasks.append(task)
            else:
                ways = "--overwrite replaces it, and --skip-existing keeps it"
                listing.refused.append(Outcome(task, error=f"{task.output} {difference}; {ways}"))
    listing.tasks.sort(key=lambda task: task.source)
    return skipped
