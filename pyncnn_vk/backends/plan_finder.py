"""Finds the executable for a call's shapes: one that is loaded, one that is stored, or else a new one."""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .. import background, gpu
from ..array_types import Shapes
from ..autotune.targets import named_off
from ..autotune.verdicts import announce_among
from ..errors import OutOfMemoryError, warn
from ..plan.compiled import CompiledPlan, WeightSource
from ..plan.formulas import Evaluator
from ..runtime.collector import collector_paused
from ..runtime.ranges import CAPACITY, Positions, Ranges, Variation
from ..runtime.vulkan.executable import Executable, Instance
from ..runtime.vulkan.replay import recorder_of
from ..runtime.vulkan.workspace import Workspace
from .plan_store import MOST_PREFETCHED, PlanStore
from .weight_files import DamagedWeights

# After so many runs of one shape in a row, a plan for that shape alone is likely to pay.
_REPEATS_TO_SPECIALISE = 500
_REPEATS_OF_THE_ONLY_SHAPE = 16
# Compiling competes with the calls for the interpreter, which a short job would never earn back.
_SECONDS_BEFORE_COMPILING = 2.0
# Once earlier processes have stored plans for so many other shapes, the next is compiled for a range.
_STORED_SHAPES_TO_GENERALISE = 2
_MOST_PREFETCHED_BYTES = 256 << 20


class StoredPlans(NamedTuple):
    """Where the plans of one kind of call are stored."""

    store: PlanStore
    key: Callable[[], str]  # it changes when a fast path fails or tuning finds a faster tile


class _Stored:
    """A plan's file, which a call or the background thread reads and loads, whichever comes first."""

    def __init__(self, store: PlanStore, path: Path) -> None:
        self._store, self._path, self._lock = store, path, threading.Lock()
        self._is_read = False
        self._plan: CompiledPlan | None = None
        self._executable: Executable | None = None

    def plan(self) -> CompiledPlan | None:
        with self._lock:
            if not self._is_read:
                self._is_read, self._plan = True, self._store.read(self._path)
            return self._plan

    def serves(self, shapes: Shapes) -> bool:
        if self._executable:
            return self._executable.instance(shapes) is not None
        plan = self.plan()
        return plan is not None and Evaluator(plan.formulas, plan.functions)(shapes) is not None

    def executable(self, workspace: Workspace) -> Executable | None:
        """None if the plan or one of its weights is missing or damaged."""
        plan = self.plan()
        with self._lock:
            if plan and not self._executable and (weights := self._store.weights_of(plan)) is not None:
                try:
                    self._executable = _loaded(plan, weights, workspace, self._store, self._path)
                except (DamagedWeights, gpu.ShaderFailed):
                    self._plan = None
            return self._executable


def _loaded(
    plan: CompiledPlan, weights: WeightSource, workspace: Workspace, store: PlanStore, path: Path
) -> Executable:
    executable = Executable(plan, weights, workspace)
    weakref.finalize(executable, store.update, path, plan)
    return executable


class PlanFinder:
    """Serves one kind of call at one precision, on one workspace. `instance` needs the Net's `lock`."""

    def __init__(
        self,
        workspace: Workspace,
        compile: Callable[[Shapes, Positions], tuple[CompiledPlan, WeightSource]],
        variation: Variation,
        stored_plans: StoredPlans | None,
        lock: threading.Lock,
    ) -> None:
        self._workspace, self._compile, self._variation = workspace, compile, variation
        self._stored_plans, self._lock = stored_plans, lock
        self._ranges: Ranges[Instance] = Ranges()
        self._stored_ranges: list[_Stored] | None = None  # the stored ranges that no call has used yet
        self._is_prefetching = False
        self._to_prefetch: list[_Stored] = []
        self._loaded = weakref.WeakSet[Executable]()
        self._last_shapes: Shapes | None = None
        self._earlier_shapes: Shapes | None = None  # the shapes before the last change
        self._repeats_left = _REPEATS_OF_THE_ONLY_SHAPE
        self._time_to_compile = math.inf
        self._specialised: Executable | None = None  # a plan for one shape, from the background thread

    def instance(self, shapes: Shapes) -> Instance:
        if self._specialised:
            executable, self._specialised = self._specialised, None
            self._ranges.add(executable.plan.shapes, executable.instance)
        instance = self._ranges.find(shapes) or self._add(shapes)
        if shapes != self._last_shapes:
            if self._last_shapes is not None:
                self._repeats_left = _REPEATS_TO_SPECIALISE
                if not self._is_prefetching:
                    self._start_prefetching()
            self._earlier_shapes, self._last_shapes = self._last_shapes, shapes
            self._time_to_compile = time.monotonic() + _SECONDS_BEFORE_COMPILING
        elif instance.executable.plan.formulas.symbols:
            self._count_repeat(shapes)
        return instance

    def _count_repeat(self, shapes: Shapes) -> None:
        """A shape that keeps repeating gets a plan of its own: a stored one at once, a new one later."""
        self._repeats_left -= 1
        may_compile = self._repeats_left <= 0 and time.monotonic() >= self._time_to_compile
        if may_compile:
            self._time_to_compile = math.inf
        if may_compile or not self._repeats_left:
            background.later(partial(_if_alive, weakref.WeakMethod(self._specialise), shapes, may_compile))

    def anticipate(self) -> None:
        """Works out the sizes for the next shapes, if they grow as much again. It compiles nothing."""
        if self._earlier_shapes is None or self._last_shapes is None:
            return
        steps, following = list(zip(self._earlier_shapes, self._last_shapes, strict=True)), {}
        for earlier, last in set(steps):
            if len(earlier) != len(last) or any(a > b for a, b in zip(earlier, last, strict=True)):
                return
            following[earlier, last] = tuple([2 * b - a for a, b in zip(earlier, last, strict=True)])
        self._ranges.find(tuple([following[step] for step in steps]))

    def _add(self, shapes: Shapes) -> Instance:
        with collector_paused():
            executable = self._stored_exact(shapes) or self._stored_range(shapes)
            if executable is None:
                self._learn_from_stored_shapes()
                executable = self._compiled_to_fit(shapes)
            elif self._to_prefetch:
                # This call has had to wait already. If it loads the other plans too, no later call will.
                with suppress(OutOfMemoryError):
                    recorder_of([executable, *self._loaded, *self._likely_executables()], self._workspace)()
        self._loaded.add(executable)
        self._variation.note(shapes)
        announce_among(self._workspace.device.info, set(executable.plan.fast_paths) - named_off())
        for notice in executable.plan.notices:
            warn(notice)
        return self._ranges.add(shapes, executable.instance)

    def _stored_exact(self, shapes: Shapes) -> Executable | None:
        if self._stored_plans is None:
            return None
        store, key = self._stored_plans
        stored = _Stored(store, store.exact_path(key(), shapes))
        return stored.executable(self._workspace)

    def _unused_ranges(self) -> list[_Stored]:
        if self._stored_ranges is None:
            self._stored_ranges = []
            if self._stored_plans:
                store, key = self._stored_plans
                self._stored_ranges = [
                    _Stored(store, path) for path in store.paths(key(), "range")[:CAPACITY]
                ]
        return self._stored_ranges

    def _stored_range(self, shapes: Shapes) -> Executable | None:
        for stored in self._unused_ranges():
            with suppress(OutOfMemoryError):  # a plan for a smaller range may still fit
                if stored.serves(shapes) and (executable := stored.executable(self._workspace)):
                    self._unused_ranges().remove(stored)
                    return executable
        return None

    def _learn_from_stored_shapes(self) -> None:
        """A command sees one shape in each process, so only the store shows which extents vary."""
        if self._stored_plans is None:
            return
        store, key = self._stored_plans
        plans = [stored.plan() for stored in self._unused_ranges()]
        if self._variation.is_new:
            exact = store.paths(key(), "exact")
            if plans or len(exact) >= _STORED_SHAPES_TO_GENERALISE:
                plans += map(store.read, exact[:_STORED_SHAPES_TO_GENERALISE])
        for plan in filter(None, plans):
            self._variation.note(plan.shapes)

    def _compiled_to_fit(self, shapes: Shapes) -> Executable:
        """A plan for a range reserves room to grow. On a device without that room, one shape must do."""
        if varying := self._variation.varying(shapes):
            with suppress(OutOfMemoryError):
                return self._compiled(shapes, varying)
        return self._compiled(shapes, frozenset())

    def _compiled(self, shapes: Shapes, varying: Positions) -> Executable:
        plan, weights = self._compile(shapes, varying)
        plan.functions.has_learnt = False
        if self._stored_plans:
            store, key = self._stored_plans
            # Reading the weights back is much quicker than packing them a second time.
            if (path := store.write(key(), plan, weights)) and (
                written := store.weights_of(plan)
            ) is not None:
                try:
                    return _loaded(plan, written, self._workspace, store, path)
                except DamagedWeights:
                    pass
        return Executable(plan, weights, self._workspace)

    def _specialise(self, shapes: Shapes, may_compile: bool) -> None:
        with collector_paused():
            executable = self._stored_exact(shapes)
            if executable is None and may_compile:
                executable = self._compiled(shapes, frozenset())
        if executable:
            self._record_ahead([executable])
            self._specialised = executable

    def _start_prefetching(self) -> None:
        """Shapes have begun to change, so the stored plans of other ranges are likely to be needed."""
        self._is_prefetching = True
        self._to_prefetch = self._unused_ranges()[:MOST_PREFETCHED]
        if self._to_prefetch:
            background.later(partial(_if_alive, weakref.WeakMethod(self._prefetch), [*self._loaded]))

    def _prefetch(self, in_use: Sequence[Executable]) -> None:
        self._record_ahead([*in_use, *self._likely_executables()])

    def _likely_executables(self) -> list[Executable]:
        """Loads the plans to prefetch. If a call and the background thread both do, each is loaded once."""
        executables: list[Executable] = []
        for stored in self._to_prefetch:
            background.check_not_stopping()
            plan = stored.plan()
            if plan and self._workspace.needed_bytes(plan) <= _MOST_PREFETCHED_BYTES:
                plan.functions.calls()  # imports their modules
                with suppress(OutOfMemoryError):  # no call needs this plan yet
                    executables += filter(None, [stored.executable(self._workspace)])
        self._to_prefetch = []
        return executables

    def _record_ahead(self, executables: Sequence[Executable]) -> None:
        """On the background thread, this spares their first runs the time to record their dispatches."""
        with self._lock:
            record = recorder_of(executables, self._workspace)
        record()


def _if_alive(method: weakref.WeakMethod[Callable[..., None]], *arguments: object) -> None:
    """A job that waits in the queue must not keep a Net that is gone."""
    if alive := method():
        alive(*arguments)
