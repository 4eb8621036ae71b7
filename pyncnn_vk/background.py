"""A thread for work that only makes later calls faster, so that no call has to wait for it."""

import atexit
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .errors import Error

# A run gives up the interpreter's lock several times, and by default waits 5 ms each time to get it back.
_SWITCH_SECONDS = 1e-4


class Stopped(Exception):
    """The interpreter is exiting."""


class _Worker:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.jobs: deque[Callable[[], None]] = deque()
        self.thread: threading.Thread | None = None
        self.busy = threading.Lock()  # the exit must wait while a job holds it
        self.is_stopping = False
        self.usual_switch_seconds = 0.0

    def serve(self) -> None:
        while job := self._next_job():
            try:
                with self.busy:
                    job()
            except (Error, MemoryError, Stopped):
                pass  # a call that needs what the job would have made will meet the error itself
            except Exception:
                sys.excepthook(*sys.exc_info())
            del job  # the variable would keep a Net's memory alive

    def _next_job(self) -> Callable[[], None] | None:
        with self.lock:
            if self.jobs and not self.is_stopping:
                return self.jobs.popleft()
            self.thread = None
            sys.setswitchinterval(self.usual_switch_seconds)
            return None


_worker = _Worker()


def later(job: Callable[[], None]) -> None:
    """Queues a job for the background thread, which runs them one at a time, in order."""
    worker = _worker
    with worker.lock:
        if worker.thread is None:
            thread = threading.Thread(target=worker.serve, name="pyncnn_vk-plans", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # no thread can start, as when the interpreter is exiting
                return
            worker.thread, worker.usual_switch_seconds = thread, sys.getswitchinterval()
            sys.setswitchinterval(min(worker.usual_switch_seconds, _SWITCH_SECONDS))
        worker.jobs.append(job)


@contextmanager
def abandonable() -> Iterator[Callable[[], None]]:
    """Lets the interpreter exit without waiting for the job, which must call neither driver nor glslang.

    It yields a function that ends this state early.
    """
    worker = _worker
    is_released = threading.current_thread() is worker.thread
    if is_released:
        worker.busy.release()

    def end() -> None:
        nonlocal is_released
        if is_released:
            is_released = False
            worker.busy.acquire()

    try:
        yield end
    finally:
        end()


def check_not_stopping() -> None:
    """A long job calls this between its steps, so that the exit need not wait for all of it."""
    if _worker.is_stopping and threading.current_thread() is _worker.thread:
        raise Stopped


def wait() -> None:
    """Returns once there is no job left."""
    while thread := _worker.thread:
        thread.join()


@atexit.register
def stop() -> None:
    """Waits for the running job. Within the driver or the compiler, it would crash as they are unloaded."""
    if not _worker.is_stopping:
        _worker.is_stopping = True
        _worker.busy.acquire()


def _forget_thread() -> None:
    global _worker
    if _worker.thread:
        sys.setswitchinterval(_worker.usual_switch_seconds)
    _worker = _Worker()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_thread)
