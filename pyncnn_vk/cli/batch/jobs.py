"""What a command does to a file, in three stages, and the loop that overlaps them over many files."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from pyncnn_vk.errors import Error
from pyncnn_vk.net import Net

# Compressing a result can take longer than computing it. Each waiting file holds its pixels in memory.
_READ_AHEAD = 2
_ENCODERS = min(os.cpu_count() or 1, 4)


@dataclass(frozen=True)
class Task:
    source: Path
    output: Path | None


@dataclass(frozen=True)
class Outcome:
    task: Task
    contents: bytes = b""  # of the output
    lines: tuple[str, ...] = ()  # to be printed
    error: str | None = None


class Job(Protocol):
    """Only `compute` uses the device. The other two run on threads."""

    def read(self, task: Task) -> Any: ...

    def compute(self, data: Any) -> Any: ...

    def encode(self, task: Task, result: Any) -> Outcome: ...


JobMaker = Callable[[Net], Job]
Outcomes = Generator[Outcome, None, None]


def work_through(job: Job, tasks: Iterable[Task]) -> Outcomes:
    """An outcome for each task, in order. A failure is an outcome too."""
    waiting = deque(tasks)
    reading: deque[tuple[Task, Future[Any]]] = deque()
    encoding: deque[Future[Outcome]] = deque()
    threads = ThreadPoolExecutor(_READ_AHEAD + _ENCODERS)
    try:
        while waiting or reading:
            while waiting and len(reading) <= _READ_AHEAD:
                task = waiting.popleft()
                reading.append((task, threads.submit(job.read, task)))
            encoding.append(_compute(job, *reading.popleft(), threads))
            while encoding and (encoding[0].done() or len(encoding) > _ENCODERS):
                yield encoding.popleft().result()
        while encoding:
            yield encoding.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)


def _compute(job: Job, task: Task, data: "Future[Any]", threads: ThreadPoolExecutor) -> "Future[Outcome]":
    try:
        result = job.compute(data.result())
    except (Error, OSError, MemoryError) as error:
        return threads.submit(Outcome, task, error=_describe(error))
    return threads.submit(_encode, job, task, result)


def _encode(job: Job, task: Task, result: Any) -> Outcome:
    try:
        return job.encode(task, result)
    except (Error, OSError, MemoryError) as error:
        return Outcome(task, error=_describe(error))


def _describe(error: Exception) -> str:
    return "out of memory" if isinstance(error, MemoryError) else str(error)
