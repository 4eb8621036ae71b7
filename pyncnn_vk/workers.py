"""Threads for host work that NumPy does without the interpreter's lock."""

import contextlib
import functools
import hashlib
import math
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .array_types import Array
from .integers import ceil_div

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_THREADS = min(os.cpu_count() or 1, 16)
_COPYING_THREADS = min(_THREADS, 8)  # more threads find no bandwidth left
PIECE_BYTES = 2 << 20  # a large file is read and hashed in pieces of this size, on all cores
_WAKING_BYTES = 320_000  # copying so much takes as long as waking a thread
_LEAST_SHARED_BYTES = 2_500_000  # a smaller copy gains less from threads than waiting for them costs
# Jobs here write into the caller's arrays, so none may outlive its call. A ThreadPoolExecutor can promise
# that only by shutting down, and starting threads for every copy would cost more than they gain.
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
    """Maps `function` over the items, on this thread and the helpers. No call outlasts this one."""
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

    locks = [threading.Lock() for _ in range(min(len(items) - 1, _helper_count()) if len(items) > 1 else 0)]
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


def side_by_side(first: Callable[[], _Item], second: Callable[[], _Result]) -> tuple[_Item, _Result]:
    """Runs two jobs at once. Either may be on another thread, so neither may need the caller's locks."""
    one, other = in_parallel(lambda job: job(), list[Callable[[], Any]]([first, second]))
    return one, other


def piece_digests(views: Sequence[memoryview]) -> list[bytes]:
    return in_parallel(lambda view: hashlib.sha256(view).digest(), views)


def digests_of(contents: Sequence[bytes | memoryview]) -> list[bytes]:
    """A hash of each, made from the SHA-256 of its pieces so that all cores can work on one."""
    views = [memoryview(each).cast("B") for each in contents]
    pieces = [
        [view[start : start + PIECE_BYTES] for start in range(0, len(view), PIECE_BYTES)] for view in views
    ]
    hashed = iter(piece_digests([piece for own in pieces for piece in own]))
    return [hashlib.sha256(b"".join([next(hashed) for _ in own])).digest() for own in pieces]


def copy(pairs: Sequence[tuple[Array, Array]]) -> None:
    """Copies into each contiguous target from a source of its size, with any strides and any real dtype."""
    nbytes = 0
    for target, _ in pairs:
        nbytes += target.nbytes
    if nbytes < _LEAST_SHARED_BYTES or _THREADS == 1:
        for target, source in pairs:
            target[...] = source
        return
    # Threads are woken one after another, so the best number grows with the root of the work.
    share = nbytes / min(math.isqrt(nbytes // _WAKING_BYTES), _COPYING_THREADS)
    parts = [part for pair in pairs for part in _cut(*pair, round(pair[0].nbytes / share))]
    parts.sort(key=lambda part: -part[0].nbytes)
    in_parallel(lambda part: part[0].__setitem__(..., part[1]), parts)


def copy_of(array: Array) -> Array:
    """A contiguous copy. For a large one, threads share the time that first touching its pages takes."""
    result = np.empty(array.shape, array.dtype)
    copy([(result, array)])
    return result


def _cut(target: Array, source: Array, count: int) -> list[tuple[Array, Array]]:
    if count < 2:
        return [(target, source)]
    if source.flags.c_contiguous:
        source = source.reshape(-1)
    target, axis = target.reshape(source.shape), source.shape.index(max(source.shape))
    step = ceil_div(source.shape[axis], count)
    parts = [
        (*[slice(None)] * axis, slice(start, start + step)) for start in range(0, source.shape[axis], step)
    ]
    return [(target[part], source[part]) for part in parts]
