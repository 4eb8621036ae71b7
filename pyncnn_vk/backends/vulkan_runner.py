"""Runs a graph on a Vulkan device, and again in fp32 when fp16 cannot hold its values."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from .. import gpu
from ..array_types import Array, Shapes
from ..compiler.precision import FP32, Precision, Rung
from ..errors import DeviceError, collected_notices, warn
from ..options import Options
from ..plan.compiled import CacheForm, CompiledPlan, WeightSource
from ..runtime.device_array import DeviceArray
from ..runtime.interface import Argument, Build, Delivery, GraphKey, Result, Runner
from ..runtime.ranges import Positions, Variation
from ..runtime.vulkan.blocks import Region
from ..runtime.vulkan.executable import Executable
from ..runtime.vulkan.run import Run, run_now
from ..runtime.vulkan.workspace import ExecutionContext, Workspace
from .plan_finder import PlanFinder, StoredPlans
from .plan_store import PlanStore
from .precision_choice import PrecisionChoice

if TYPE_CHECKING:
    from ..ir import Tensor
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

    def precision_choice(self, key: GraphKey | None) -> PrecisionChoice | None: ...

    def store(self, model_digest: str) -> PlanStore | None: ...

    def stored_key(self, *parts: object) -> str: ...


class VulkanRunner(Runner):
    def __init__(
        self,
        backend: Owner,
        build: Build,
        delivery: Delivery,
        key: GraphKey | None = None,
        specialise: bool = True,
        checks_precision: bool = False,
    ) -> None:
        """Without `specialise`, the graph has fixed shapes, but gets pipelines that serve any."""
        self.backend, self._build, self._delivery = backend, build, delivery
        self._key, self._specialise = key, specialise
        self._variation = Variation()
        self.finders: dict[tuple[Rung, _Caches], PlanFinder] = {}
        self._wants_tuning = bool(backend.options.tune)
        self._choice = backend.precision_choice(key) if checks_precision else None
        self.rung = self._choice.rung if self._choice else Rung(backend.precision)

    def run(self, arguments: Sequence[Argument]) -> list[Result]:
        results, loss = self._locked(self._run, self.rung or self._settled(arguments), arguments)
        return self._checked(results, loss, arguments) if loss else results

    def start(self, arguments: Sequence[Argument]) -> _Started:
        return self._locked(self._start, self.rung or self._settled(arguments), arguments)

    def _settled(self, arguments: Sequence[Argument]) -> Rung:
        assert self._choice
        gpu.check_not_forked()  # before taking the choice's lock
        rung = self._choice.settle(_Subject(self, tuple([x.shape for x in arguments])), arguments)
        if self._choice.rung:
            self.rung = rung
            with self.backend.lock:  # the plans of the rungs that failed hold memory
                self.finders = {key: finder for key, finder in self.finders.items() if key[0] == rung}
        return rung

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
        self, workspace: Workspace, rung: Rung, arguments: Sequence[Argument]
    ) -> tuple[list[Result], str | None]:
        run, submission, meanwhile = self._prepare(rung, workspace, workspace.context, arguments)
        submission.run(meanwhile)
        return run.results(), run.loss()

    def _start(self, workspace: Workspace, rung: Rung, arguments: Sequence[Argument]) -> _Started:
        context = workspace.take_context()
        run, submission, _ = self._prepare(rung, workspace, context, arguments)
        try:
            submission.start()
            return _Started(self, run, submission, partial(workspace.give_back, context))
        except BaseException:
            submission.settle()
            raise

    def _checked(self, results: list[Result], loss: str, arguments: Sequence[Argument]) -> list[Result]:
        redone = self.backend.options.precision == "auto"
        if redone:
            results.clear()  # frees what was appended to caches
            results, _ = self._locked(self._run, Rung(FP32), arguments)
        _warn_of(loss, redone)
        return results

    def _prepare(
        self, rung: Rung, workspace: Workspace, context: ExecutionContext, arguments: Sequence[Any]
    ) -> tuple[Run, gpu.Submission, Callable[[], None] | None]:
        """Gives the run, its submission, and any work that the host can do while the device runs."""
        caches: _Caches = ()
        if DeviceArray in map(type, arguments):
            arguments, caches = self._on_device(arguments, workspace.device)
        if self._wants_tuning and not caches and rung == self.rung:
            self.backend.compiler.tune(workspace, self._build, self._delivery, rung, arguments)
            self._wants_tuning = False
            self.finders.clear()  # the precision check has left a plan with the untuned tiles
        finder = self.finders.get((rung, caches)) or self._add_finder(workspace, rung, caches)
        run = Run(finder.instance(tuple([x.shape for x in arguments])), workspace, context)
        meanwhile = partial(_between_tokens, run, finder) if caches else None
        return run, run.prepare(arguments).submission, meanwhile

    def _add_finder(self, workspace: Workspace, rung: Rung, caches: _Caches) -> PlanFinder:
        backend, build, delivery, specialise = self.backend, self._build, self._delivery, self._specialise

        def compile(shapes: Shapes, varying: Positions) -> tuple[CompiledPlan, WeightSource]:
            given = shapes if specialise else None
            return backend.compiler.compile(workspace, build, delivery, rung, caches, given, varying)[:2]

        stored = None
        if self._key and (store := backend.store(self._key.model)):
            form = delivery.batched, sorted(delivery.resident)
            stored = StoredPlans(store, partial(backend.stored_key, self._key.call, form, rung, caches))
        finder = PlanFinder(workspace, compile, self._variation, stored, backend.lock)
        return self.finders.setdefault((rung, caches), finder)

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


def _between_tokens(run: Run, finder: PlanFinder) -> None:
    run.wrap_caches()
    finder.anticipate()


class _Subject:
    """A runner's graph, as the precision check sees it. `shapes` are those of the call that is waiting."""

    def __init__(self, runner: VulkanRunner, shapes: Shapes) -> None:
        self._runner, self._shapes = runner, shapes
        self._device = runner._locked(lambda workspace: workspace.device)
        self.batched = runner._delivery.batched
        self.graph = cache(partial(_quietly, runner._build))

    def results(self, rung: Rung, arguments: Sequence[Any]) -> list[Array] | None:
        runner, shapes = self._runner, tuple([x.shape for x in arguments])
        if shapes == self._shapes and rung != Rung(FP32):  # the call will need this plan if it passes
            results, loss = runner._locked(runner._run, rung, arguments)
        else:
            results, loss = self._run_apart(rung, shapes, arguments)
        return None if loss else [np.asarray(x) for x in results]

    def _run_apart(
        self, rung: Rung, shapes: Shapes, arguments: Sequence[Any]
    ) -> tuple[list[Result], str | None]:
        """Runs a plan that is not stored, in memory of its own, which is freed at once.

        It takes no lock, since it may be called while the Net's own plan compiles.
        """
        runner, workspace, delivery = self._runner, Workspace(self._device), Delivery(self.batched)
        compiled = runner.backend.compiler.compile(workspace, runner._build, delivery, rung, (), shapes)
        instance = Executable(compiled.plan, compiled.weights, workspace).instance(shapes)
        assert instance
        run = run_now(instance, workspace, arguments)
        return run.results(), run.loss()


def _quietly(build: Build, shapes: Shapes) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """Builds without the layers' warnings, which the plan will give when it is first used."""
    with collected_notices():
        return build(shapes)


class _Started:
    def __init__(
        self, runner: VulkanRunner, run: Run, submission: gpu.Submission, give_back_context: partial[None]
    ) -> None:
        self._runner, self._give_back_context = runner, give_back_context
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
            results = self._runner._checked(results, loss, arguments)
        self._give_back_context()
        return results

    def abandon(self) -> None:
        run, self._run = self._run, None
        if run:
            run[1].settle()
            self._give_back_context()


def _warn_of(loss: str, redone: bool) -> None:
    if redone:
        advice = "The run was repeated in fp32; precision='fp32' does that from the start."
    else:
        advice = "The result may be wrong; use precision='auto' or 'fp32'."
    warn(f"{loss} {advice}")
