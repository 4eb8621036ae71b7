"""Times a model's kernels in place, on the caller's inputs, so that the caches are as in real use."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .... import gpu
from ....compiler.codegen.builder import Launch
from ....compiler.kernels.chooser import Posed, offers
from ....compiler.tunings import Task, Tunings
from ...interface import Argument
from ..executable import Executable
from ..run import Run
from ..workspace import Workspace
from .search import Spaces

_WAKE_SECONDS = 1.0  # an idle H100 runs four times slower for more than 0.4 s
_MOST_RUNS, _ENOUGH_SECONDS = 5, 0.02
_RIVAL = 4  # a kernel that is thought to cost so many times the cheapest is not tried


def posed_in(launch: Launch) -> Posed | None:
    origin = launch.piece.group.domain.origin
    return origin.posed if origin and launch.piece.group.anchor else None


def spaces_of(posed: Sequence[Posed]) -> Spaces:
    spaces = {}
    for task, t, target in posed:
        offered = [(c, c.cost(t, target) or 0) for c in offers(t, target)]
        own = {
            c.name: c.tiles(t, target) for c, cost in offered if c.tiles and cost <= _RIVAL * offered[0][1]
        }
        if own := {kernel: space for kernel, space in own.items() if len(space.tiles)}:
            spaces[task] = own
    return spaces


class Rehearsal(NamedTuple):
    """An executable's commands, without the copying out."""

    run: Run  # holds the memory
    launches: Sequence[Launch]
    timed: gpu.Recording
    submission: gpu.Submission

    def seconds(self) -> dict[Task | None, float]:
        """Of the kernels of each task. None has all the others."""
        runs, start = list[list[int]](), time.perf_counter()
        while len(runs) < 2 or (len(runs) < _MOST_RUNS and time.perf_counter() - start < _ENOUGH_SECONDS):
            self.submission.run()
            runs.append([end - begin for begin, end in self.timed.times()])
        totals: dict[Task | None, float] = defaultdict(float)
        for launch, nanoseconds in zip(self.launches, np.median(runs[1:], 0).tolist(), strict=True):
            posed = posed_in(launch)
            totals[posed.task if posed else None] += nanoseconds / 1e9
        return totals

    def wake(self) -> None:
        start = time.perf_counter()
        while time.perf_counter() - start < _WAKE_SECONDS:
            self.submission.run()


class Stopwatch:
    """`build` compiles the model with some choices."""

    def __init__(
        self, workspace: Workspace, build: Callable[[Tunings], Executable], arguments: Sequence[Argument]
    ) -> None:
        self._workspace, self._build, self._arguments = workspace, build, arguments

    def rehearsal(self, choices: Tunings) -> Rehearsal:
        workspace, executable = self._workspace, self._build(choices)
        run = Run(executable.instance(executable.dims), workspace, workspace.lane, self._arguments)
        first = next((n for n, c in enumerate(run.commands) if isinstance(c, gpu.Dispatch)), 0)
        # A barrier behind each dispatch keeps its time apart from the others'.
        work = [x for c in run.commands if isinstance(c, gpu.Dispatch | gpu.Cut) for x in (c, gpu.Barrier())]
        device = workspace.device
        timed = device.record(work, timestamps=True)
        submission = device.submission([device.record(run.commands[:first]), timed])
        return Rehearsal(run, executable.launches, timed, submission)
