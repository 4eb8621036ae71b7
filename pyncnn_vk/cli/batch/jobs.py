"""What a command does to a file, in three stages, and the loop that overlaps them over many files."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from pyncnn_vk.errors import Error
from pyncnn_vk.net import Net
from pyncnn_vk.overlap import in_order, usable_cores, with_fallback


@dataclass(frozen=True)
class Task:
    source: Path
    output: Path | None


@dataclass(frozen=True)
class Outcome:
    task: Task
    contents: bytes | None = b""  # of the output, or None if that is written already
    lines: tuple[str, ...] = ()  # to be printed
    error: str | None = None
    digest: str = ""  # of the input, for a folder's ledger


class Job(Protocol):
    """Only `compute` and `stream` use the device. The other two run on threads."""

    def read(self, task: Task) -> Any: ...

    def compute(self, data: Any) -> Any: ...

    def stream(self, items: Iterable[Any]) -> Generator[Any, None, None]:
        """What `compute` gives for each, with several under way. It ends at the first failure."""

    def encode(self, task: Task, result: Any) -> Outcome: ...


JobMaker = Callable[[Net], Job]
Outcomes = Generator[Outcome, None, None]
_Step = tuple[Task, Any]  # a task, and what the last stage made of it
_FAILURES = Error, OSError, MemoryError  # these fail one file, and the others go on


def work_through(
    job: Job,
    tasks: Iterable[Task],
    threads: int = 1,
    readers: int | None = None,
    encoders: int | None = None,
) -> Outcomes:
    """An outcome for each task, in order. A failure is an outcome too.

    So many `threads` compute at once. Compressing a result can take far longer than
    computing it, so by default it has every core.
    """
    cores = usable_cores()
    readers, encoders = readers or max(cores // 4, 2), encoders or cores
    compute = partial(_attempt, lambda _, data: job.compute(data))
    with ExitStack() as stack:
        steps: Iterable[_Step] = ((task, None) for task in tasks)
        read = partial(_attempt, lambda task, _: job.read(task))
        steps = stack.enter_context(closing(in_order(read, steps, readers, readers)))
        if threads == 1:  # on this thread, which Ctrl-C reaches
            steps = stack.enter_context(
                closing(with_fallback(partial(_streamed, job), compute, steps, _FAILURES))
            )
        else:
            steps = stack.enter_context(closing(in_order(compute, steps, threads, 2 * threads, eager=True)))
        encode = partial(_attempt, job.encode)
        # The few spare results keep the threads busy while the oldest is awaited.
        encoded = in_order(encode, steps, encoders, encoders + encoders // 2, nbytes=_nbytes, eager=True)
        for _, outcome in stack.enter_context(closing(encoded)):
            yield outcome


def _streamed(job: Job, steps: Iterable[_Step]) -> Generator[_Step, None, None]:
    """The files that could not be read keep their places."""
    begun: deque[_Step] = deque()

    def readable() -> Iterator[Any]:
        for step in steps:
            begun.append(step)
            if not isinstance(step[1], Outcome):
                yield step[1]

    with closing(job.stream(readable())) as results:
        for result in results:
            while isinstance(begun[0][1], Outcome):
                yield begun.popleft()
            yield begun.popleft()[0], result
    yield from begun


def _nbytes(step: _Step) -> int:
    return getattr(step[1], "nbytes", 0)


def _attempt(stage: Callable[[Task, Any], Any], step: _Step) -> _Step:
    """An outcome passes through the later stages."""
    task, data = step
    if isinstance(data, Outcome):
        return step
    try:
        return task, stage(task, data)
    except _FAILURES as error:
        return task, failure(task, error)


def failure(task: Task, error: Exception) -> Outcome:
    return Outcome(task, error="out of memory" if isinstance(error, MemoryError) else str(error))
