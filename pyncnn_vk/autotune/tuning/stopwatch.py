"""Times a model's kernels in place, on the caller's inputs, so that the caches are as in real use."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ... import gpu
from ...compiler.kernels.chooser import offers
from ...compiler.pipeline import Compilation
from ...compiler.target import Tunable
from ...compiler.tunings import Task, Tunings
from ...runtime.interface import Argument
from ...runtime.vulkan.run import Run
from ...runtime.vulkan.workspace import Workspace
from ..trust import instance_of
from .search import Spaces

_WAKE_SECONDS = 1.0  # an idle H100 runs four times slower for more than 0.4 s
_MOST_RUNS, _ENOUGH_SECONDS = 5, 0.02
_RIVAL = 4  # a kernel that is thought to cost so many times the cheapest is not tried


def _tunables_of(compilation: Compilation) -> list[Tunable | None]:
    """For each dispatch, the tunable primitive that it computes, if any."""
    groups = [launch.piece.group for launch in compilation.launches]
    numbers = [
        group.domain.origin.tunable if group.anchor and group.domain.origin else None for group in groups
    ]
    return [None if number is None else compilation.target.tunables[number] for number in numbers]


def spaces_of(tunables: Sequence[Tunable]) -> Spaces:
    spaces = {}
    for task, t, target in tunables:
        offered = [(c, c.cost(t, target) or 0) for c in offers(t, target)]
        own = {
            c.name: c.tiles(t, target) for c, cost in offered if c.tiles and cost <= _RIVAL * offered[0][1]
        }
        if own := {kernel: space for kernel, space in own.items() if len(space.tiles)}:
            spaces[task] = own
    return spaces


class TimedRun(NamedTuple):
    """An executable's commands, without the copying out."""

    run: Run  # holds the memory
    tunables: Sequence[Tunable | None]  # for each dispatch
    timed: gpu.Recording
    submission: gpu.Submission

    def seconds(self) -> dict[Task | None, float]:
        """The time of each task's kernels. The key None sums the kernels that cannot be tuned."""
        runs, start = list[list[int]](), time.perf_counter()
        while len(runs) < 2 or (len(runs) < _MOST_RUNS and time.perf_counter() - start < _ENOUGH_SECONDS):
            self.submission.run()
            runs.append([end - begin for begin, end in self.timed.times()])
        totals: dict[Task | None, float] = defaultdict(float)
        for tunable, nanoseconds in zip(self.tunables, np.median(runs[1:], 0).tolist(), strict=True):
            totals[tunable.task if tunable else None] += nanoseconds / 1e9
        return totals

    def wake(self) -> None:
        start = time.perf_counter()
        while time.perf_counter() - start < _WAKE_SECONDS:
            self.submission.run()


class Stopwatch:
    """Makes timed runs of one model. `build` compiles it with some choices."""

    def __init__(
        self, workspace: Workspace, build: Callable[[Tunings], Compilation], arguments: Sequence[Argument]
    ) -> None:
        self._workspace, self._build, self._arguments = workspace, build, arguments

    def timed_run(self, choices: Tunings) -> TimedRun:
        workspace, compilation = self._workspace, self._build(choices)
        run = Run(instance_of(compilation, workspace), workspace, workspace.context)
        commands = run.prepare(self._arguments).commands
        first = next((n for n, c in enumerate(commands) if isinstance(c, gpu.Dispatch)), 0)
        # A barrier behind each dispatch keeps its time apart from the others'.
        work = [x for c in commands if isinstance(c, gpu.Dispatch | gpu.Cut) for x in (c, gpu.Barrier())]
        device = workspace.device
        timed = device.record(work, timestamps=True)
        submission = device.submission([device.record(commands[:first]), timed])
        return TimedRun(run, _tunables_of(compilation), timed, submission)
