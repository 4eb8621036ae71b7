"""Threads for host work that NumPy does without the interpreter's lock."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from ..ir import Array

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_THREADS = min(os.cpu_count() or 1, 8)
_BYTES_PER_THREAD = 2 << 20  # copying less takes no longer than waking a thread
_pool = ThreadPoolExecutor(_THREADS, "pyncnn_vk-host")


def in_parallel(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """The calling thread takes the first item. No call is still running when this ends."""
    jobs = []
    try:
        for item in items[1:]:
            try:
                jobs.append(_pool.submit(function, item))
            except RuntimeError:  # the pool has shut down, as it does when the main thread ends
                break
        first = [function(item) for item in items[:1]]
        return [*first, *(job.result() for job in jobs), *map(function, items[1 + len(jobs) :])]
    finally:
        for job in jobs:
            if not job.cancel():
                job.exception()


def copy(target: Array, source: Array) -> None:
    """Copies into a contiguous array of the same size, from any strides and any real dtype."""
    parts = min(target.nbytes // _BYTES_PER_THREAD, _THREADS)
    if parts < 2:
        target[...] = source
        return
    if source.flags.c_contiguous:
        source = source.reshape(-1)
    target, axis = target.reshape(source.shape), int(np.argmax(source.shape))
    step = -(-source.shape[axis] // parts)

    def copy_part(start: int) -> None:
        part = (*[slice(None)] * axis, slice(start, start + step))
        target[part] = source[part]

    in_parallel(copy_part, range(0, source.shape[axis], step))
