"""Lets a thread do other work during the seconds that the driver takes to create a plan's pipelines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from ..errors import Error

_job: ContextVar[Callable[[], object] | None] = ContextVar("job", default=None)


@contextmanager
def in_spare_time(job: Callable[[], object]) -> Iterator[None]:
    """The job runs once if this thread compiles a plan within the block, and otherwise not at all.

    Its result and its errors are dropped. So give a cached function, and call it again after the block.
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
