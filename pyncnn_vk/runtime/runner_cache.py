"""A bounded cache of the most recently used runners."""

from __future__ import annotations

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable

from .collector import collector_paused
from .interface import Runner

CAPACITY = 64

_caches: weakref.WeakSet[RunnerCache] = weakref.WeakSet()


class RunnerCache:
    """Any thread may use it. Neither a hit nor clearing waits for a runner that is being built."""

    def __init__(self) -> None:
        self._runners: OrderedDict[Hashable, Runner] = OrderedDict()
        self._make_locks()
        _caches.add(self)

    def _make_locks(self) -> None:
        self._table_lock = threading.Lock()
        self._build_lock = threading.Lock()

    def find(self, key: Hashable) -> Runner | None:
        with self._table_lock:
            runners = self._runners
            runner = runners.get(key)
            if runner is not None:
                runners.move_to_end(key)
            return runner

    def find_or_build(self, key: Hashable, build: Callable[[], Runner]) -> Runner:
        with self._build_lock:
            runner = self.find(key)
            if runner is None:
                # If the cache is cleared meanwhile, the new runner is dropped with the old ones.
                runners = self._runners
                with collector_paused():
                    runner = build()
                with self._table_lock:
                    runners[key] = runner
                    evicted = runners.popitem(last=False) if len(runners) > CAPACITY else None
                del evicted  # freeing a runner may wait for the device, so it happens outside the lock
            return runner

    def clear(self) -> None:
        self._runners = OrderedDict()


def _recover_from_fork() -> None:
    """The threads that were building runners do not exist in the child, so they will release nothing."""
    for cache in _caches:
        cache._make_locks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recover_from_fork)
