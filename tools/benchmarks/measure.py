"""Load a group of models side by side, then time them one at a time while the others sleep."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import jobs
from benchmarks.cases import Arrays, Case
from benchmarks.worker import Note, Steps, Worker, WorkerError
from pyncnn_vk.tolerances import TOLERANCES, relative_errors

OURS, PEER, GUARD, BASELINE = "pyncnn_vk", "ncnn", "guard", "baseline"
ROUNDS = 3  # each contender keeps its best median, so that a busy spell of the machine harms none
_CLEAN_UP_S = 5
WAKE_S = 1  # an idle GPU runs several times slower at first


@dataclass(frozen=True)
class Settings:
    precision: str
    seconds: float  # of each timing loop; 0 stops at the first result
    timeout: float
    contenders: tuple[str, ...] = (OURS, PEER)
    baseline: Path | None = None  # a checkout of another version


def tolerance(precision: str) -> float:
    """The largest relative L2 error that counts as right."""
    return TOLERANCES[precision].model


@dataclass
class Score:
    device: str
    first_result_s: float
    error: float | None = None  # the worst relative L2 error of the checked blobs
    milliseconds: float | None = None
    medians: list[dict[str, float]] = field(default_factory=list)  # of each round and variant


@dataclass
class Row:
    model: str
    scores: dict[str, Score] = field(default_factory=dict)  # by contender
    failures: dict[str, str] = field(default_factory=dict)  # by job

    @property
    def speed_up(self) -> float | None:
        """None unless both were timed and our result is known to be right."""
        ours, peer = self.scores.get(OURS), self.scores.get(PEER)
        if self.is_right and ours and peer and ours.milliseconds and peer.milliseconds:
            return peer.milliseconds / ours.milliseconds
        return None

    @property
    def is_right(self) -> bool:
        return self.failures.keys() <= {PEER}


def worst_error(results: Arrays, expected: Arrays) -> float:
    """The largest relative L2 error among the blobs that both have."""
    errors = [0.0]
    for name in results.keys() & expected.keys():
        result, wanted = results[name], expected[name]
        if result.size == wanted.size == 0:
            continue
        if result.shape != wanted.shape or not np.isfinite(wanted).all():
            return math.inf
        errors.append(relative_errors(result, wanted).l2)
    return max(errors)


class Bench:
    """What measurements share: a scratch folder, and each model's weights and right results."""

    def __init__(self, scratch: Path, jobs: int, progress: Callable[[str], None]) -> None:
        self.scratch, self.jobs, self.progress = scratch, jobs, progress
        self.weights: dict[str, Path] = {}
        self.expected: dict[str, Arrays] = {}

    def measure(self, cases: list[Case], settings: Settings, jobs: int | None = None) -> list[Row]:
        rows, jobs = [], jobs or self.jobs
        for first in range(0, len(cases), jobs):
            trials = [Trial(case, settings, self) for case in cases[first : first + jobs]]
            try:
                self.progress(f"loading {', '.join(trial.row.model for trial in trials)[:80]}")
                with ThreadPoolExecutor(len(trials)) as pool:
                    list(pool.map(Trial.load, trials))
                for number, trial in enumerate(trials * ROUNDS if settings.seconds else ()):
                    # One contender may leave the GPU mostly idle, so each warms it up for itself.
                    trial.time(wake=number < (len(trials) if len(settings.contenders) > 1 else 1))
            finally:
                _stop([worker for trial in trials for worker in trial.workers])
            rows += [trial.row for trial in trials]
        return rows

    def run(self, job: Callable[..., Steps], *arguments: object, timeout: float = 600) -> Any:
        """Returns the first thing that a job yields other than a `Note`, which is shown as progress."""
        worker = Worker(job, *arguments, scratch=self.scratch, timeout=timeout)
        try:
            while isinstance(reply := worker.receive(), Note):
                self.progress(reply)
                worker.resume()
            return reply
        finally:
            _stop([worker])

    @contextmanager
    def started(self, job: Callable[..., Steps], *arguments: object) -> Iterator[Worker]:
        """A worker that is killed when the block ends."""
        worker = Worker(job, *arguments, scratch=self.scratch, timeout=600)
        try:
            yield worker
        finally:
            worker.reap(0)

    def in_turn(self, jobs: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
        """Jobs prepare side by side up to their first yield. Then each in turn goes on to its second."""
        with ExitStack() as stack:
            workers = {name: stack.enter_context(self.started(*job)) for name, job in jobs.items()}
            for worker in workers.values():
                worker.receive()
            return {name: worker.resume() or worker.receive() for name, worker in workers.items()}

    def with_weights(self, case: Case) -> Case:
        if case.weights is None and case.name not in self.weights:
            path = Path(tempfile.mkdtemp(dir=self.scratch)) / "weights.bin"
            self.weights[case.name] = self.run(jobs.write_weights, case, path)
        return replace(case, weights=case.weights or self.weights[case.name])


class Trial:
    """One model's workers and results."""

    def __init__(self, case: Case, settings: Settings, bench: Bench) -> None:
        self.row = Row(case.name)
        self.workers: list[Worker] = []
        self._case, self._settings, self._bench = case, settings, bench
        self._contenders: dict[str, Worker] = {}

    def load(self) -> None:
        settings, bench = self._settings, self._bench
        try:
            case = bench.with_weights(self._case)
        except WorkerError as error:
            self.row.failures["weights"] = str(error)
            return
        for name in settings.contenders:
            job = {
                OURS: jobs.ours,
                PEER: jobs.peer,
                GUARD: jobs.with_and_without_guard,
                BASELINE: partial(jobs.beside_baseline, settings.baseline),
            }[name]
            arguments = case, settings.precision, settings.seconds
            worker = Worker(job, *arguments, scratch=bench.scratch, timeout=settings.timeout)
            self.workers.append(self._contenders.setdefault(name, worker))
        try:
            if case.name not in bench.expected:
                bench.expected[case.name] = bench.run(jobs.reference, case, timeout=settings.timeout)
        except WorkerError as error:
            self.row.failures["reference"] = str(error)
        for name, worker in self._contenders.items():
            try:
                loaded = worker.receive()
                self.row.scores[name] = Score(loaded.device, loaded.first_result_s)
                self._check(name, loaded.blobs)
            except WorkerError as error:
                self.row.failures[name] = str(error)

    def time(self, wake: bool) -> None:
        for name, score in self.row.scores.items():
            self._contenders[name].resume(WAKE_S if wake else 0)
            try:
                timed = self._contenders[name].receive()
                score.medians.append(timed.milliseconds)
                score.milliseconds = min(ms for variants in score.medians for ms in variants.values())
                self._check(name, timed.outputs)
            except WorkerError as error:
                self.row.failures[name] = str(error)

    def _check(self, name: str, blobs: Arrays) -> None:
        if (expected := self._bench.expected.get(self._case.name)) is None:
            return
        score, most = self.row.scores[name], tolerance(self._settings.precision)
        score.error = max(score.error or 0.0, worst_error(blobs, expected))
        if name != PEER and score.error > most:
            self.row.failures[name] = f"wrong result: the error is above {most:g}"


def _stop(workers: list[Worker]) -> None:
    for worker in workers:
        worker.dismiss()
    deadline = time.monotonic() + _CLEAN_UP_S
    for worker in workers:
        worker.reap(max(0.0, deadline - time.monotonic()))
