"""Tunes one model for one shape of its inputs, within a budget of time."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ... import gpu, ir
from ...compiler.pipeline import Call
from ...compiler.target import Tunable
from ...compiler.tunings import UNTUNED, Choice, Task, Tunings
from ...errors import warn
from ...ir import Array
from ...progress import progress_bar
from ...runtime.vulkan.workspace import Workspace
from ..trials import noise
from ..trust import compile_and_run, mismatch
from .search import Search
from .stopwatch import Stopwatch, TimedRun, spaces_of

# Each phase ends at this share of the budget. The rest is for compiling the model with the winners.
_SEARCH_END, _FINALS_END, _CHECKS_END = 0.68, 0.8, 0.9
_BATCH, _MOST_ROUNDS = 6, 120
_FINALISTS, _MOST_HEATS = 3, 3
_RUNS_IN_A_ROUND = 4  # a round runs the usual choices at least twice, and its own too
_GAIN = 0.98  # a winner takes less than this share of the time of the cost models' choice
_NOISE_PERIOD = 10007

Times = Mapping[Task | None, float]


class Tuner:
    def __init__(self, stopwatch: Stopwatch, known: Tunings, seed: int = 0) -> None:
        """The `known` tasks are not tuned again."""
        self._stopwatch, self._usual = stopwatch, stopwatch.timed_run({})
        self._usual_times: Times = {}
        self._compile_seconds = self._timing_seconds = 0.0  # what the last round took
        layers = {p.tensor: p for p in self._usual.tunables if p and p.task not in known}
        self.tunables = {p.task: p for p in layers.values()}
        self.search = Search(
            spaces_of([*self.tunables.values()]), Counter(p.task for p in layers.values()), seed
        )

    def tune(self, workspace: Workspace, budget: float) -> dict[Task, Choice]:
        """The choice for each task. A task is left out if there was no time to check its winner."""
        start, outcomes = time.monotonic(), dict.fromkeys(self.tunables, UNTUNED)
        if not self.search.spaces:
            return outcomes
        with progress_bar("seconds of tuning", rate=False) as show:

            def seconds_until(share: float) -> float:
                spent = time.monotonic() - start
                show(int(min(spent, budget)), int(budget))
                return share * budget - spent

            self._search(partial(seconds_until, _SEARCH_END))
            for task, choice in self._winners(partial(seconds_until, _FINALS_END)).items():
                if seconds_until(_CHECKS_END) <= 0:
                    del outcomes[task]
                elif _is_right(workspace, self.tunables[task], choice):
                    outcomes[task] = choice
        if not self._usual_times:
            warn("Tuning had no time to try a single tile. Give tune= more seconds, or use a smaller input.")
            return {}
        return outcomes

    def _search(self, seconds_left: Callable[[], float]) -> None:
        if seconds_left() > 0:
            self._timing_seconds = _RUNS_IN_A_ROUND * sum(self._usual.seconds().values())
        for _ in range(_MOST_ROUNDS // _BATCH):
            if seconds_left() <= 0 or not self.time(
                self.prepare(self.search.next_rounds(_BATCH), seconds_left)
            ):
                break

    def prepare(
        self, rounds: Sequence[Tunings], seconds_left: Callable[[], float]
    ) -> list[tuple[Tunings, TimedRun]]:
        """Compiles as many rounds as can then be timed. On a small GPU, one run may take seconds."""
        prepared: list[tuple[Tunings, TimedRun]] = []
        for choices in rounds:
            if seconds_left() <= self._compile_seconds + (len(prepared) + 1) * self._timing_seconds:
                break
            start = time.monotonic()
            with suppress(gpu.ShaderFailed):  # a driver may refuse a tile that nothing needs
                prepared.append((choices, self._stopwatch.timed_run(choices)))
            self._compile_seconds = time.monotonic() - start
        return prepared

    def time(self, prepared: Sequence[tuple[Tunings, TimedRun]]) -> list[Times]:
        """A GPU's clock varies, so each time is scaled by that of the usual choices just before."""
        results: list[Times] = []
        if prepared:
            self._usual.wake()
        for choices, timed_run in prepared:
            start, usual = time.monotonic(), self._usual.seconds()
            self._usual_times = self._usual_times or usual
            scale = sum(self._usual_times.values()) / sum(usual.values())
            results.append({task: scale * seconds for task, seconds in timed_run.seconds().items()})
            for task, choice in choices.items():
                self.search.note(task, choice, results[-1][task])
            self._timing_seconds = time.monotonic() - start
        return results

    def _finals(
        self, ranked: Mapping[Task, Sequence[Choice]], seconds_left: Callable[[], float]
    ) -> tuple[list[Tunings], list[Times]]:
        """The entrants, with the usual choices first, and their times, heat after heat.

        The fastest of many was partly lucky, so the best few are timed again.
        """
        finals = [{task: best[n % len(best)] for task, best in ranked.items()} for n in range(_FINALISTS)]
        prepared = self.prepare([{}, *finals], seconds_left)
        if len(prepared) <= 1:  # with runs this long, luck plays little part
            searched: Times = {task: self.search.seconds[task][x] for task, x in finals[0].items()}
            return [{}, finals[0]], [self._usual_times, searched]
        times: list[Times] = []
        for _ in range(_MOST_HEATS):
            times += self.time(prepared)
            if seconds_left() <= len(prepared) * self._timing_seconds:
                break
        return [choices for choices, _ in prepared], times

    def _winners(self, seconds_left: Callable[[], float]) -> dict[Task, Choice]:
        """The choices that beat the usual ones, the largest gain first."""
        ranked = {task: best for task in self.search.spaces if (best := self.search.fastest(task))}
        if not ranked:
            return {}
        entrants, times = self._finals(ranked, seconds_left)
        winners, gains = {}, {}
        for task in ranked:
            seconds = np.median(np.reshape([each[task] for each in times], (-1, len(entrants))), 0)
            if seconds.min() < _GAIN * seconds[0]:
                winners[task], gains[task] = entrants[int(seconds.argmin())][task], seconds[0] - seconds.min()
        return dict(sorted(winners.items(), key=lambda item: -gains[item[0]]))


def _is_right(workspace: Workspace, tunable: Tunable, choice: Choice) -> bool:
    """Runs the primitive alone on noise, and compares the choice's result with the usual kernel's."""
    task, t, target = tunable
    fed = {x: ir.placeholder(str(n), x.shape, x.dtype) for n, x in enumerate(t.inputs) if not x.is_constant}
    alone = t.with_inputs(tuple([fed.get(x, x) for x in t.inputs]))
    arrays = [np.resize(noise((_NOISE_PERIOD,), 1000 * n, x.dtype), x.shape) for n, x in enumerate(fed)]

    def result(tunings: Tunings) -> Array:
        tuned = replace(target, tunings=tunings, tunables=[])
        run = compile_and_run(workspace, [*fed.values()], [alone], tuned, Call(finds_needs=False), arrays)
        return np.asarray(run.results()[0])

    if problem := mismatch(result({task: choice}), result({}), target.precision):
        layer = t.origin.name if t.origin else ""
        warn(f"Tuning drops the fastest tile of {choice.kernel!r} for layer {layer!r}: {problem} are wrong.")
    return not problem
