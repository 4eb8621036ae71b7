"""Keeps a few runs in flight, so that the host's work on one item overlaps the device's on another."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

from ..runtime.interface import Pending, Result

_Item = TypeVar("_Item")
# The device works on one run, another waits for it, and the host fills or reads a third.
IN_FLIGHT = 3


def in_order(
    items: Iterator[_Item], start: Callable[[_Item], Pending]
) -> Generator[list[Result], None, None]:
    """An error in getting or starting an item is raised in its place, after the results before it."""
    started: deque[Pending] = deque()
    failure: Exception | None = None
    try:
        while True:
            # A finished result does not wait for the next item, which a camera may be slow to give.
            while started and (len(started) == IN_FLIGHT or started[0].is_done()):
                yield _finish_first(started)
            try:
                started.append(start(next(items)))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
        while started:
            yield _finish_first(started)
        if failure:
            raise failure
    finally:
        failure = None  # its traceback refers to this frame
        for run in started:
            run.abandon()


def _finish_first(started: deque[Pending]) -> list[Result]:
    results = started[0].finish()
    started.popleft()
    return results
