"""Compiles plans for a Net. Only a call that finds no stored plan imports this, and with it the compiler."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from .. import background
from ..array_types import Shapes
from ..autotune.spare_time import use_spare_time
from ..autotune.trust import assembler, compile_trusted, trial_pipelines
from ..autotune.tuning.stopwatch import Stopwatch
from ..autotune.tuning.store import add_tunings
from ..compiler.codegen.builder import History
from ..compiler.pipeline import Call, Compilation, compile_plan
from ..compiler.precision import Precision, Rung
from ..compiler.target import Target, TooLargeError
from ..compiler.tunings import Choice, Task, Tunings
from ..errors import OutOfMemoryError, collected_notices
from ..ir.symbolic import Trace
from ..options import Options
from ..plan.compiled import CacheForm, CompiledPlan
from ..runtime.interface import Argument, Build, Delivery
from ..runtime.ranges import Positions
from ..runtime.vulkan.workspace import Workspace


class Compiler:
    """What the compilations of one Net share."""

    def __init__(self, options: Options, tunings: dict[Task, Choice]) -> None:
        self._options, self._tunings = options, tunings
        self._histories: dict[Precision, History] = {}
        self.count = 0

    def compile(
        self,
        workspace: Workspace,
        build: Build,
        delivery: Delivery,
        rung: Rung,
        caches: Sequence[tuple[int, CacheForm]],
        shapes: Shapes | None,
        varying: Positions = frozenset(),
    ) -> Compilation:
        """Without `shapes`, the graph has fixed ones, but its pipelines will serve other graphs too."""
        trace = None if shapes is None else Trace(shapes, varying)
        with collected_notices() as notices:
            inputs, outputs = build(trace.shapes if trace else ())
        history = self._histories.setdefault(rung.precision, {}) if not trace or trace.has_symbols else None

        def compile_for(target: Target) -> Compilation:
            nonlocal inputs, outputs, trace
            if trace and not trace.is_open:  # an earlier try has ended it
                trace = trace.again()
                with collected_notices():
                    inputs, outputs = build(trace.shapes)
            call = Call(
                delivery.batched,
                delivery.resident,
                dict(caches),
                trace,
                history,
                fp32_layers=rung.fp32_layers,
            )
            with background.abandonable() as end:

                def assemble_to_the_end(sources: Sequence[str], plan: CompiledPlan) -> Sequence[bytes]:
                    end()
                    trials = trial_pipelines(workspace.device, target, rung.precision)
                    assemble = assembler(workspace, background.check_not_stopping, trials, use_spare_time)
                    return assemble(sources, plan)

                tuned = replace(target, tunings=self._tunings or None)
                return compile_plan(inputs, outputs, tuned, call, assemble_to_the_end)

        self.count += 1
        try:
            compilation = compile_trusted(
                workspace.device, self._options, rung.precision, outputs, compile_for
            )
        except TooLargeError as error:
            raise OutOfMemoryError(f"The run does not fit {workspace.device.info.name}: {error}.") from None
        return compilation._replace(plan=compilation.plan._replace(notices=tuple(dict.fromkeys(notices))))

    def stopwatch(
        self,
        workspace: Workspace,
        build: Build,
        delivery: Delivery,
        rung: Rung,
        arguments: Sequence[Argument],
    ) -> Stopwatch:
        shapes = tuple([x.shape for x in arguments])
        target = self.compile(workspace, build, delivery, rung, (), shapes).target
        inputs, outputs = build(shapes)

        def compile_with(choices: Tunings) -> Compilation:
            tuned = replace(target, tunings=choices, tunables=[], chains=False)
            call = Call(
                delivery.batched, delivery.resident, trace=Trace(shapes, ()), fp32_layers=rung.fp32_layers
            )
            return compile_plan(inputs, outputs, tuned, call, assembler(workspace))

        return Stopwatch(workspace, compile_with, arguments)

    def tune(
        self,
        workspace: Workspace,
        build: Build,
        delivery: Delivery,
        rung: Rung,
        arguments: Sequence[Argument],
    ) -> None:
        from ..autotune.tuning.tuner import Tuner  # its progress bar is slow to import

        start = time.monotonic()
        tuner = Tuner(self.stopwatch(workspace, build, delivery, rung, arguments), self._tunings)
        if found := tuner.tune(workspace, self._options.tuning_seconds - (time.monotonic() - start)):
            add_tunings(workspace.device.info, found)
            self._tunings |= found
