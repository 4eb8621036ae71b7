"""A job in a process of its own, which may crash or hang without harm to the rest.

A job is a generator. It starts at once, and sleeps after each `yield` until it is resumed, on another core.
"""

import contextlib
import itertools
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Generator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Steps = Generator[Any, Any, None]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _move_to_core(number: int) -> None:
    """A busy thread stays on its core, and the one that takes the GPU's interrupts slows every run."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[number % len(cores)]])
        os.sched_setaffinity(0, cores)


class Note(str):
    """A job may yield these before its result, to say what it is about to do."""


class WorkerError(Exception):
    """The job raised, crashed or took too long."""


class Worker:
    def __init__(self, job: Callable[..., Steps], *arguments: object, scratch: Path, timeout: float) -> None:
        # A forked child would inherit locks and driver state.
        context = multiprocessing.get_context("spawn")
        self._timeout = timeout
        self._log = Path(tempfile.mkdtemp(dir=scratch)) / "log"
        self._log.touch()
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, self._log, job, arguments), daemon=True)
        self._process.start()
        far_end.close()

    def receive(self) -> Any:
        """What the job yields next."""
        if not self._pipe.poll(self._timeout):
            self._process.kill()
            raise WorkerError(f"no answer in {self._timeout:g} s")
        try:
            reply = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(self._timeout)
            last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise WorkerError(f"exit status {self._process.exitcode}: {last_words}") from None
        if isinstance(reply, WorkerError):
            raise reply
        return reply

    def resume(self, message: object = None) -> None:
        with contextlib.suppress(OSError):  # if it has died, `receive` says how
            self._pipe.send(message)

    def dismiss(self) -> None:
        """Let the job clean up and exit."""
        self._pipe.close()

    def reap(self, patience: float) -> None:
        self._process.join(patience)
        self._process.kill()
        self._process.join()


def _serve(pipe: Connection, log: Path, job: Callable[..., Steps], arguments: tuple[object, ...]) -> None:
    with log.open("wb") as file:  # ncnn and drivers write to the descriptors directly
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        with contextlib.closing(job(*arguments)) as steps:
            message = None
            for core in itertools.count(os.getpid()):
                pipe.send(steps.send(message))
                message = pipe.recv()
                _move_to_core(core)
    except (StopIteration, EOFError):
        pass
    except Exception as error:
        pipe.send(WorkerError(f"{type(error).__name__}: {error}"))
