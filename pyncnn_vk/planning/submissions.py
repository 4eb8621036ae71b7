"""The calls of `Net.submit`. A thread starts them in order, a few at a time, and sets their futures."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, reporting_memory_errors
from ..options import CallOptions
from ..runtime.interface import Pending
from .planner import Inputs, Planner
from .streams import IN_FLIGHT

# The thread stays so long for another call. It is no daemon, so the exit waits for all submitted calls.
_LINGER_SECONDS = 0.02


class _Call(NamedTuple):
    future: Future[dict[str, Any]]
    wanted: tuple[str, ...]
    start: Callable[[], Pending]


class Submissions:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._changed = threading.Condition()
        self._waiting: deque[_Call] = deque()
        self._thread: threading.Thread | None = None
        self._unfinished = 0
        self._is_closed = False

    def submit(self, inputs: Inputs, options: CallOptions) -> Future[dict[str, Any]]:
        future: Future[dict[str, Any]] = Future()
        try:
            with reporting_memory_errors("The run"):
                runner, arguments = self._planner.find(inputs, options)
                copies = [x.copy() if type(x) is np.ndarray else x for x in arguments]
            self._enqueue(_Call(future, options.wanted, partial(runner.start, copies)))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        """Waiting here could hang a signal handler, so the last submitted call closes the planner."""
        self._is_closed = True
        if not self._unfinished:
            self._planner.close()

    def _enqueue(self, call: _Call) -> None:
        with self._changed:
            if self._is_closed:
                raise InputError("This Net is closed. Load the model again to run it.")
            if self._thread is None or not self._thread.is_alive():  # a forked child has lost the thread
                thread = threading.Thread(target=self._serve, name="pyncnn_vk-submit")
                thread.start()
                self._thread = thread
            self._unfinished += 1
            self._waiting.append(call)
            self._changed.notify()

    def _serve(self) -> None:
        started: deque[tuple[_Call, Pending]] = deque()
        while self._start_next(started) or started:
            while started and (not self._waiting or len(started) == IN_FLIGHT or started[0][1].is_done()):
                self._finish(*started.popleft())

    def _start_next(self, started: deque[tuple[_Call, Pending]]) -> bool:
        """Returns False if no call came. If none is in flight either, the thread must then end."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiting, 0 if started else _LINGER_SECONDS):
                self._thread = self._thread if started else None
                return False
            call = self._waiting.popleft()
        if not call.future.set_running_or_notify_cancel():
            self._count_as_finished()
            return True
        try:
            with reporting_memory_errors("The run"):
                started.append((call, call.start()))
        except Exception as error:
            self._count_as_finished()
            call.future.set_exception(error)
        return True

    def _finish(self, call: _Call, pending: Pending) -> None:
        try:
            with reporting_memory_errors("The run"):
                settle = partial(
                    call.future.set_result, dict(zip(call.wanted, pending.finish(), strict=True))
                )
        except Exception as error:
            pending.abandon()
            settle = partial(call.future.set_exception, error)
        self._count_as_finished()
        settle()

    def _count_as_finished(self) -> None:
        with self._changed:
            self._unfinished -= 1
        if self._is_closed and not self._unfinished:
            self._planner.close()
