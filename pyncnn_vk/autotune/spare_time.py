"""Lends a thread's wait for the driver, which takes seconds over a plan's pipelines, to other work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from ..errors import Error

_job: ContextVar[Callable[[], object] | None] = ContextVar("job", default=None)


@contextmanager
def in_spare_time(job: Callable[[], object]) -> Iterator[None]:
    """The job runs once if this thread compiles a plan within the block, and otherwise not at all.

    Its errors are dropped, so it should fill a cache which the caller then asks.
    """
    token = _job.set(job)
    try:
        yield
    finally:
        _job.reset(token)


def use_spare_time() -> None:
    if job := _job.get():
        _job.set(None)
        with suppress(Error, MemoryError):
            job()
