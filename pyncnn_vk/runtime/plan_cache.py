"""A bounded cache of the most recently used plans."""

from __future__ import annotations

import gc
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from .interface import Plan

CAPACITY = 64


@contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes many objects and few cycles. Searching for those would take half as long again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class PlanCache:
    """Safe for threads. A hit does not wait for a plan that another thread is building."""

    def __init__(self) -> None:
        self._plans: OrderedDict[Hashable, Plan] = OrderedDict()
        self._table_lock = threading.Lock()
        self._build_lock = threading.Lock()

    def find(self, key: Hashable) -> Plan | None:
        with self._table_lock:
            plan = self._plans.get(key)
            if plan is not None:
                self._plans.move_to_end(key)
            return plan

    def find_or_build(self, key: Hashable, build: Callable[[], Plan]) -> Plan:
        with self._build_lock:
            plan = self.find(key)
            if plan is None:
                with collector_paused():
                    plan = build()
                with self._table_lock:
                    self._plans[key] = plan
                    evicted = self._plans.popitem(last=False) if len(self._plans) > CAPACITY else None
                del evicted  # freeing a plan may wait for the device, so it happens outside the lock
            return plan

    def clear(self) -> None:
        with self._build_lock:
            with self._table_lock:
                evicted, self._plans = self._plans, OrderedDict()
            evicted.clear()
