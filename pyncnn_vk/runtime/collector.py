"""Keeps Python's cycle collector off while a plan is compiled, loaded or recorded."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pausing: set[object] = set()  # has a member while this module keeps the collector off


@contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes many objects and few cycles. Searching for those would take half as long again."""
    if not gc.isenabled():
        yield
        return
    token = object()
    try:
        _pausing.add(token)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausing.discard(token)


def _recover_from_fork() -> None:
    """A thread that had paused the collector does not exist in the child, so it will not resume it."""
    if _pausing:
        _pausing.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recover_from_fork)
