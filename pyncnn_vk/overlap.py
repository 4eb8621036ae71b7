"""Overlaps the stages of work on a sequence, such as decoding, computing and encoding."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_BYTES = 512 << 20  # of the items that one stage holds, unless a single one is larger


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(
    function: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int,
    ahead: int,
    *,
    nbytes: Callable[[_Item], int] = lambda _: 0,
    eager: bool = False,
) -> Generator[_Result, None, None]:
    """`map` on threads, at most `ahead` items ahead of the caller, whose thread also draws the items.

    A stage keeps that lead, so that a result is ready when asked for; an `eager` one gives each up as soon
    as it can. With one thread, the calls are made in order. None is still running once this is closed.
    """
    pending: deque[tuple[Future[_Result], int]] = deque()
    pool = ThreadPoolExecutor(threads, "pyncnn_vk-stage")

    def must_yield() -> bool:
        is_heavy = len(pending) > 1 and sum(size for _, size in pending) > _MOST_BYTES
        return len(pending) > ahead or is_heavy or (eager and pending[0][0].done())

    try:
        for item in items:
            pending.append((pool.submit(function, item), nbytes(item)))
            del item  # or it would stay in memory while the next is made
            while pending and must_yield():
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)


def with_fallback(
    stream: Callable[[Iterable[_Item]], Generator[_Result, None, None]],
    alone: Callable[[_Item], _Result],
    items: Iterable[_Item],
    errors: type[Exception] | tuple[type[Exception], ...],
) -> Generator[_Result, None, None]:
    """`stream(items)`. After one of the `errors`, the items under way go to `alone`, and it resumes."""
    remaining, begun = iter(items), deque[_Item]()

    def drawn() -> Iterator[_Item]:
        for item in remaining:
            begun.append(item)
            yield item

    while True:
        try:
            with closing(stream(drawn())) as results:
                for result in results:
                    begun.popleft()
                    yield result
            return
        except errors:
            if not begun:
                raise
        while begun:
            yield alone(begun.popleft())
