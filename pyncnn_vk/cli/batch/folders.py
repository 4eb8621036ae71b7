"""A folder in, a folder out, in this process or on Ray."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import typer

from pyncnn_vk.cli.batch.jobs import JobMaker, Outcome, Outcomes, Task, failure, work_through
from pyncnn_vk.cli.batch.listing import list_folder
from pyncnn_vk.cli.outputs import write_atomically
from pyncnn_vk.cli.terminal import complain, say
from pyncnn_vk.errors import Error, InputError
from pyncnn_vk.net import Net
from pyncnn_vk.pictures.files import PIPE
from pyncnn_vk.progress import progress_bar


@dataclass(frozen=True)
class FolderOptions:
    file_format: str | None
    ray: str | None
    workers: int | None
    device: str

    def check(self, is_folder: bool) -> None:
        if not is_folder and self.ray:
            raise InputError("--ray is for a folder of inputs")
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
        """For a single output, whose own name tells its type unless it is a pipe."""
        if output == PIPE:
            return self.suffix(default)
        own = output.suffix.lower()
        if self.suffix(own) != own:
            raise InputError(f"--format is for a folder of inputs or for '-o -', and {output} says otherwise")
        return own


def process_folder(
    net: Net,
    make_job: JobMaker,
    folder: Path,
    output: Path | None,
    suffixes: Mapping[str, str],
    protected: Iterable[Path],
    settings: FolderOptions,
    streamers: Mapping[str, Callable[[Task], None]] | None = None,
) -> None:
    """Exits with status 1 if any file failed. Only this thread writes, so an interruption leaves no part.

    `streamers`, by suffix, are for files too large for memory. They come last, and write their own outputs.
    """
    if output == PIPE:
        raise InputError(f"{folder} is a folder, so the output must be one too")
    listing = list_folder(folder, output, suffixes, protected)
    if output:
        output.mkdir(parents=True, exist_ok=True)
    done, failed = 0, sum(not _deliver(outcome) for outcome in listing.refused)
    left = len(listing.tasks)
    try:
        with (
            progress_bar("files") as show,
            closing(_outcomes(net, make_job, listing.tasks, settings, streamers or {})) as outcomes,
        ):
            show(0, left)
            for outcome in outcomes:
                succeeded = _deliver(outcome)
                done, failed, left = done + succeeded, failed + (not succeeded), left - 1
                show(len(listing.tasks) - left, len(listing.tasks))
    finally:
        counts = {"done before": listing.finished, "failed": failed, "left for a rerun": left}
        counts["of other kinds ignored"] = listing.others
        say(", ".join([f"Files: {done} done", *(f"{n} {what}" for what, n in counts.items() if n)]))
    if failed:
        raise typer.Exit(1)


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
            streamers[task.source.suffix.lower()](task)
            outcome = Outcome(task, None)
        except (Error, OSError, MemoryError) as error:
            outcome = failure(task, error)
        yield outcome


def _deliver(outcome: Outcome) -> bool:
    """Writes and reports it, and returns whether all went well."""
    source, output, problem = outcome.task.source, outcome.task.output, outcome.error
    if output and problem is None and outcome.contents is not None:
        try:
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
