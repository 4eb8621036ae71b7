"""A bounded cache of the most recently used plans."""

from __future__ import annotations

import gc
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from .interface import Runner

CAPACITY = 64

_pausing: set[object] = set()  # has a member while this module keeps the collector off
_caches: weakref.WeakSet[RunnerCache] = weakref.WeakSet()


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


class RunnerCache:
    """Safe for threads. Neither a hit nor clearing waits for a plan that another thread is building."""

    def __init__(self) -> None:
        self._plans: OrderedDict[Hashable, Runner] = OrderedDict()
        self._make_locks()
        _caches.add(self)

    def _make_locks(self) -> None:
        self._table_lock = threading.Lock()
        self._build_lock = threading.Lock()

    def find(self, key: Hashable) -> Runner | None:
        with self._table_lock:
            plans = self._plans
            plan = plans.get(key)
            if plan is not None:
                plans.move_to_end(key)
            return plan

    def find_or_build(self, key: Hashable, build: Callable[[], Runner]) -> Runner:
        with self._build_lock:
            plan = self.find(key)
            if plan is None:
                plans = self._plans  # if the cache is cleared meanwhile, the new plan goes with the old ones
                with collector_paused():
                    plan = build()
                with self._table_lock:
                    plans[key] = plan
                    evicted = plans.popitem(last=False) if len(plans) > CAPACITY else None
                del evicted  # freeing a plan may wait for the device, so it happens outside the lock
            return plan

    def clear(self) -> None:
        self._plans = OrderedDict()


def _recover_from_fork() -> None:
    """The threads that were building plans do not exist in the child, so they will release nothing."""
    for cache in _caches:
        cache._make_locks()
    if _pausing:
        _pausing.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recover_from_fork)
