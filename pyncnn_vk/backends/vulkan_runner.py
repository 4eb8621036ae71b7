"""Runs a graph on a Vulkan device, and again in fp32 when fp16 cannot hold its values."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from .. import gpu
from ..compiler.precision import FP32, Precision
from ..errors import DeviceError, warn
from ..ir.symbolic import Trace
from ..options import Options
from ..plan.compiled import CacheForm, CompiledPlan, WeightSource
from ..runtime.device_array import DeviceArray
from ..runtime.interface import Argument, Build, Delivery, Plan, PlanKey, Result
from ..runtime.ranges import Variation
from ..runtime.vulkan.blocks import Region
from ..runtime.vulkan.executable import Executable
from ..runtime.vulkan.run import Run
from ..runtime.vulkan.workspace import Lane, Workspace
from .plan_finder import PlanFinder, StoredPlans
from .plan_store import PlanStore

if TYPE_CHECKING:
    from .compiling import Compiler

_Outcome = TypeVar("_Outcome")
_Caches = tuple[tuple[int, CacheForm], ...]  # the arguments that are caches on the device


class Owner(Protocol):
    """What a runner asks of its back end."""

    options: Options
    precision: Precision
    lock: threading.Lock

    @property
    def compiler(self) -> Compiler: ...

    def workspace(self) -> Workspace: ...

    def store(self, model_digest: str) -> PlanStore | None: ...

    def stored_key(self, *parts: object) -> str: ...

    def record_ahead(self, workspace: Workspace, executable: Executable) -> None: ...


class VulkanPlan(Plan):
    def __init__(
        self,
        backend: Owner,
        build: Build,
        delivery: Delivery,
        key: PlanKey | None = None,
        specialise: bool = True,
    ) -> None:
        """Without `specialise`, the graph has fixed shapes, but gets pipelines that serve any."""
        self.backend, self._build, self._delivery = backend, build, delivery
        self._key, self._specialise = key, specialise
        self._variation = Variation()
        self.finders: dict[tuple[Precision, _Caches], PlanFinder] = {}
        self._wants_tuning = bool(backend.options.tune)

    def run(self, arguments: Sequence[Argument]) -> list[Result]:
        results, loss = self._locked(self._run, self.backend.precision, arguments)
        return self._checked(results, loss, arguments) if loss else results

    def start(self, arguments: Sequence[Argument]) -> _Started:
        return self._locked(self._start, arguments)

    def _locked(self, work: Callable[..., _Outcome], *arguments: Any) -> _Outcome:
        gpu.check_not_forked()  # before taking the lock, which a forked child may have inherited locked
        try:
            with self.backend.lock:
                return work(self.backend.workspace(), *arguments)
        except DeviceError as error:
            # A handler that tries again needs the memory that the failed call's frames refer to.
            traceback.clear_frames(error.__traceback__)
            raise

    def _run(
        self, workspace: Workspace, precision: Precision, arguments: Sequence[Argument]
    ) -> tuple[list[Result], str | None]:
        run, submission = self._prepare(precision, workspace, workspace.lane, arguments)
        submission.run()
        return run.results(), run.loss()

    def _start(self, workspace: Workspace, arguments: Sequence[Argument]) -> _Started:
        lane = workspace.take_lane()
        run, submission = self._prepare(self.backend.precision, workspace, lane, arguments)
        try:
            submission.start()
            return _Started(self, run, submission, partial(workspace.give_back, lane))
        except BaseException:
            submission.settle()
            raise

    def _checked(self, results: list[Result], loss: str, arguments: Sequence[Argument]) -> list[Result]:
        redone = self.backend.options.precision == "auto"
        if redone:
            results.clear()  # frees what was appended to caches
            results, _ = self._locked(self._run, FP32, arguments)
        _warn_of(loss, redone)
        return results

    def _prepare(
        self, precision: Precision, workspace: Workspace, lane: Lane, arguments: Sequence[Any]
    ) -> tuple[Run, gpu.Submission]:
        caches: _Caches = ()
        if DeviceArray in map(type, arguments):
            arguments, caches = self._on_device(arguments, workspace.device)
        if self._wants_tuning and not caches:
            self.backend.compiler.tune(
                workspace, self._build, self._delivery, self.backend.precision, arguments
            )
            self._wants_tuning = False
        finder = self.finders.get((precision, caches)) or self._add_finder(workspace, precision, caches)
        run = Run(finder.instance(tuple([x.shape for x in arguments])), workspace, lane)
        return run, run.prepare(arguments).submission

    def _add_finder(self, workspace: Workspace, precision: Precision, caches: _Caches) -> PlanFinder:
        backend, build, delivery, specialise = self.backend, self._build, self._delivery, self._specialise

        def compile(trace: Trace) -> tuple[CompiledPlan, WeightSource]:
            given = trace if specialise else None
            return backend.compiler.compile(workspace, build, delivery, precision, caches, given)[:2]

        stored = None
        if self._key and (store := backend.store(self._key.model)):
            form = delivery.batched, sorted(delivery.resident)
            stored = StoredPlans(store, partial(backend.stored_key, self._key.call, form, precision, caches))
        finder = PlanFinder(workspace, compile, self._variation, stored, backend.record_ahead)
        return self.finders.setdefault((precision, caches), finder)

    def _on_device(self, arguments: Sequence[Any], device: gpu.Device) -> tuple[list[Any], _Caches]:
        """DeviceArrays that this device cannot take as they are come through the host."""
        usable, caches, cache_rank = list(arguments), [], 3 + self._delivery.batched
        for number, array in enumerate(arguments):
            if type(array) is DeviceArray:
                region = array._residence
                if type(region) is not Region or region.device is not device:
                    usable[number] = np.asarray(array)
                elif region.form and len(array._shape) == cache_rank:
                    caches.append((number, region.form))
                elif region.form:
                    usable[number] = np.asarray(array)
        return usable, tuple(caches)


class _Started:
    def __init__(
        self, plan: VulkanPlan, run: Run, submission: gpu.Submission, give_back_lane: partial[None]
    ) -> None:
        self._plan, self._give_back_lane = plan, give_back_lane
        self._run: tuple[Run, gpu.Submission] | None = run, submission

    def is_done(self) -> bool:
        return self._run is None or self._run[1].is_done()

    def finish(self) -> list[Result]:
        assert self._run
        run, submission = self._run
        submission.wait()
        results, loss = run.results(), run.loss()
        arguments = run.arguments_as_given() if loss else []
        self._run = None
        del run, submission
        if loss:
            results = self._plan._checked(results, loss, arguments)
        self._give_back_lane()
        return results

    def abandon(self) -> None:
        run, self._run = self._run, None
        if run:
            run[1].settle()
            self._give_back_lane()


def _warn_of(loss: str, redone: bool) -> None:
    if redone:
        advice = "The run was repeated in fp32; precision='fp32' does that from the start."
    else:
        advice = "The result may be wrong; use precision='auto' or 'fp32'."
    warn(f"{loss} {advice}")
