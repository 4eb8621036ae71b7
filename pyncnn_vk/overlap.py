"""Overlaps the stages of work on a sequence, such as decoding, computing and encoding."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Tag = TypeVar("_Tag")

_MOST_BYTES = 512 << 20  # one stage holds no more, unless a single item is larger
_MOST_PASSING = 4  # after so many items in a row have passed a stream by, it gives up the results that it has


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
    """Works as `map` does, on threads, at most `ahead` items ahead of the caller, who draws the items.

    A stage keeps that lead, so that a result is ready when asked for; an `eager` one gives each up as soon
    as it can. With one thread, the calls are made in order. No call is still running once this is closed.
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
    """Gives `stream(items)`. After one of the `errors`, the items under way go to `alone`, and it resumes."""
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


def drawn_ahead(items: Iterator[_Item], ahead: int) -> Generator[_Item, None, None]:
    """Gives the items, none of which is None, while a thread of its own draws the next ones."""
    with closing(in_order(lambda _: next(items, None), itertools.count(), 1, ahead)) as drawn:
        while (item := next(drawn)) is not None:
            yield item


def tagged(
    stream: Callable[[Iterable[_Item]], Generator[_Result, None, None]],
    items: Iterable[tuple[_Tag, _Item | None]],
) -> Generator[tuple[_Tag, _Result | None], None, None]:
    """Sends items through a stream that gives one result for each, and pairs each result with its tag.

    An item that is None passes the stream by, and keeps its place in the order.
    """
    remaining, waiting = iter(items), deque[tuple[_Tag, bool]]()

    def drawn(first: _Item) -> Iterator[_Item]:
        yield first
        passing = 0
        for tag, item in remaining:
            waiting.append((tag, item is not None))
            if item is not None:
                passing = 0
                yield item
            elif (passing := passing + 1) == _MOST_PASSING:
                return

    for tag, item in remaining:
        waiting.append((tag, item is not None))
        if item is not None:
            with closing(stream(drawn(item))) as results:
                for result in results:
                    while not waiting[0][1]:
                        yield waiting.popleft()[0], None
                    yield waiting.popleft()[0], result
        while waiting:
            yield waiting.popleft()[0], None
