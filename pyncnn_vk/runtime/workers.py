"""Threads for host work that NumPy does without the interpreter's lock."""

import contextlib
import functools
import math
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ..ir import Array

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_THREADS = min(os.cpu_count() or 1, 8)
_WAKING_BYTES = 300_000  # copying so much takes as long as waking a thread
# Not a ThreadPoolExecutor: Ctrl-C in `submit` can leave a job that nobody awaits, or block the exit.
_calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()


def _serve() -> None:
    while True:
        _calls.get()()


@functools.cache
def _helper_count() -> int:
    started = 0
    with contextlib.suppress(RuntimeError):  # no thread can start, as when the interpreter is exiting
        while started < _THREADS - 1:
            threading.Thread(target=_serve, name="pyncnn_vk-host", daemon=True).start()
            started += 1
    return started


def in_parallel(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """The calling thread takes items too. No call is still running when this ends."""
    pending = deque(enumerate(items))
    results: dict[int, _Result] = {}
    errors: list[BaseException] = []

    def work() -> None:
        while True:
            try:
                number, item = pending.popleft()
            except IndexError:
                return
            results[number] = function(item)

    def assist(busy: "threading.Lock") -> None:
        with busy:
            try:
                work()
            except BaseException as error:
                errors.append(error)

    locks = [threading.Lock() for _ in range(min(len(items) - 1, _helper_count()))]
    try:
        for busy in locks:
            _calls.put(functools.partial(assist, busy))
        work()
    finally:
        pending.clear()  # a helper that comes late finds nothing to do
        for busy in locks:
            with busy:
                pass
    if errors:
        raise errors.pop()
    return [results.pop(number) for number in range(len(items))]


def copy(target: Array, source: Array) -> None:
    """Copies into a contiguous array of the same size, from any strides and any real dtype."""
    if target.nbytes < 4 * _WAKING_BYTES or _THREADS == 1:
        target[...] = source
        return
    # Threads are woken one after another, so the best number grows with the root of the work.
    parts = min(math.isqrt(target.nbytes // _WAKING_BYTES), _THREADS)
    if source.flags.c_contiguous:
        source = source.reshape(-1)
    target, axis = target.reshape(source.shape), int(np.argmax(source.shape))
    step = -(-source.shape[axis] // parts)

    def copy_part(start: int) -> None:
        part = (*[slice(None)] * axis, slice(start, start + step))
        target[part] = source[part]

    in_parallel(copy_part, range(0, source.shape[axis], step))
