"""Runs a graph on a Vulkan device, and again in fp32 when fp16 cannot hold its values."""

from __future__ import annotations

import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from ... import gpu
from ...compiler.codegen.builder import History
from ...compiler.passes.caches import CacheForm
from ...compiler.passes.needs import with_needs
from ...compiler.precision import FP32, Precision
from ...compiler.target import Target, TooLargeError
from ...compiler.tunings import Choice, Task
from ...errors import DeviceError, OutOfMemoryError, warn
from ...ir import Tensor
from ...ir.symbolic import Shapes, Trace
from ..device_array import DeviceArray
from ..interface import Argument, Build, Delivery, Options, Plan, Result
from ..ranges import Ranges, Variation
from .blocks import Region
from .executable import Call, Executable, Instance
from .run import Run
from .trust import compile_trusted
from .tuning.stopwatch import Stopwatch
from .tuning.store import add_tunings
from .workspace import Lane, Workspace

_REPEATS_TO_SPECIALISE = 500  # of one shape in a row; by then another plan is likely to pay
_Outcome = TypeVar("_Outcome")
_Caches = tuple[tuple[int, CacheForm], ...]  # the arguments that are caches on the device


class Owner(Protocol):
    """What a plan asks of its back end."""

    options: Options
    precision: Precision
    lock: threading.Lock
    histories: dict[Precision, History]
    compilations: int
    tunings: dict[Task, Choice]

    def workspace(self) -> Workspace: ...


class VulkanPlan(Plan):
    def __init__(self, backend: Owner, build: Build, delivery: Delivery, specialise: bool = True) -> None:
        """Without `specialise`, even the first shape gets pipelines that serve any."""
        self.backend, self._build, self._delivery, self._specialise = backend, build, delivery, specialise
        self._variation = Variation()
        self.ranges: dict[tuple[str, _Caches], Ranges[Instance]] = {}  # by the precision's name
        self._wants_tuning = bool(backend.options.tune)
        self._last_shapes: Shapes = ()
        self._repeats = 0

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
        run = self._prepare(precision, workspace, workspace.lane, arguments)
        run.submission.run()
        return run.results(), run.loss()

    def _start(self, workspace: Workspace, arguments: Sequence[Argument]) -> _Started:
        lane = workspace.take_lane()
        run = self._prepare(self.backend.precision, workspace, lane, arguments)
        try:
            run.submission.start()
            return _Started(self, run, partial(workspace.give_back, lane))
        except BaseException:
            run.submission.settle()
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
    ) -> Run:
        caches: _Caches = ()
        if DeviceArray in map(type, arguments):
            arguments, caches = self._on_device(arguments, workspace.device)
        shapes = tuple([x.shape for x in arguments])
        if self._wants_tuning and not caches:
            self._tune(workspace, arguments)
        ranges = self.ranges.get((precision.name, caches))
        if ranges is None:
            ranges = self.ranges[precision.name, caches] = Ranges(self._variation)
        instance = ranges.find(shapes) or ranges.add(shapes, self._compiler(precision, workspace, caches))
        self._repeats, self._last_shapes = self._repeats + 1 if shapes == self._last_shapes else 0, shapes
        if self._repeats == _REPEATS_TO_SPECIALISE and instance.executable.follows_shapes:
            instance = ranges.specialise(shapes, self._compiler(precision, workspace, caches))
        return Run(instance, workspace, lane, arguments)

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

    def _compiler(
        self, precision: Precision, workspace: Workspace, caches: _Caches
    ) -> Callable[[Trace], Executable]:
        return partial(self._compile, precision, workspace, caches)

    def _compile(
        self, precision: Precision, workspace: Workspace, caches: _Caches, trace: Trace
    ) -> Executable:
        backend = self.backend
        inputs, outputs = self._build(trace.shapes)
        outputs, least_peaks = with_needs(outputs, precision)
        serves_one_shape = self._specialise and not trace.has_symbols
        history = None if serves_one_shape else backend.histories.setdefault(precision, {})
        call = Call(self._delivery, dict(caches), trace if self._specialise else None, least_peaks)
        build = partial(Executable, workspace, inputs, outputs, history=history, call=call)
        tunings = backend.tunings or None
        backend.compilations += 1
        return self._trusted(
            workspace, precision, outputs, lambda target: build(replace(target, tunings=tunings))
        )

    def _trusted(
        self,
        workspace: Workspace,
        precision: Precision,
        outputs: Sequence[Tensor],
        build: Callable[[Target], Executable],
    ) -> Executable:
        try:
            return compile_trusted(workspace.device, self.backend.options, precision, outputs, build)
        except TooLargeError as error:
            raise OutOfMemoryError(f"The run does not fit {workspace.device.info.name}: {error}.") from None

    def stopwatch(self, workspace: Workspace, arguments: Sequence[Argument]) -> Stopwatch:
        precision = self.backend.precision
        inputs, lowered = self._build(tuple([x.shape for x in arguments]))
        outputs = with_needs(lowered, precision).outputs
        build = partial(Executable, workspace, inputs, outputs, history=None, call=Call(self._delivery))
        target = self._trusted(workspace, precision, outputs, build).target
        return Stopwatch(
            workspace, lambda choices: build(replace(target, tunings=choices, chains=False)), arguments
        )

    def _tune(self, workspace: Workspace, arguments: Sequence[Argument]) -> None:
        from .tuning.tuner import Tuner  # its progress bar is slow to import

        backend, start = self.backend, time.monotonic()
        tuner = Tuner(self.stopwatch(workspace, arguments), backend.tunings)
        if found := tuner.tune(workspace, backend.options.tuning_seconds - (time.monotonic() - start)):
            add_tunings(workspace.device.info, found)
            backend.tunings |= found
        self._wants_tuning = False


class _Started:
    def __init__(self, plan: VulkanPlan, run: Run, give_back_lane: partial[None]) -> None:
        self._plan, self._give_back_lane = plan, give_back_lane
        self._run: Run | None = run

    def is_done(self) -> bool:
        return self._run is None or self._run.submission.is_done()

    def finish(self) -> list[Result]:
        run = self._run
        assert run
        run.submission.wait()
        results, loss = run.results(), run.loss()
        arguments = run.arguments_as_given() if loss else []
        self._run = None
        del run
        if loss:
            results = self._plan._checked(results, loss, arguments)
        self._give_back_lane()
        return results

    def abandon(self) -> None:
        run, self._run = self._run, None
        if run:
            run.submission.settle()
            self._give_back_lane()


def _warn_of(loss: str, redone: bool) -> None:
    if redone:
        advice = "The run was repeated in fp32; precision='fp32' does that from the start."
    else:
        advice = "The result may be wrong; use precision='auto' or 'fp32'."
    warn(f"{loss} {advice}")
