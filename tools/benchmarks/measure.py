"""Load a group of models side by side, then time them one at a time while the others sleep."""

import math
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import jobs
from benchmarks.cases import Arrays, Case
from benchmarks.worker import Steps, Worker, WorkerError

OURS, PEER = "pyncnn_vk", "ncnn"
_CLEAN_UP_S = 5


@dataclass(frozen=True)
class Settings:
    precision: str
    seconds: float
    timeout: float
    with_peer: bool


def tolerance(precision: str) -> float:
    """Of the relative L2 error."""
    return 1e-3 if precision == "fp32" else 2e-2


@dataclass
class Score:
    device: str
    first_result_s: float
    error: float | None = None  # the worst relative L2 error of the checked blobs
    milliseconds: float | None = None
    variants: dict[str, float] = field(default_factory=dict)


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
        result, wanted = results[name].astype(np.float64), expected[name].astype(np.float64)
        if result.size == wanted.size == 0:
            continue
        if result.shape != wanted.shape or not (np.isfinite(result).all() and np.isfinite(wanted).all()):
            return math.inf
        # Not np.linalg.norm: BLAS threads would go on spinning into the next timing.
        errors.append(math.sqrt(np.square(result - wanted).sum() / max(np.square(wanted).sum(), 1e-60)))
    return max(errors)


class Trial:
    """One model's workers and results."""

    def __init__(self, case: Case, settings: Settings, scratch: Path) -> None:
        self.row = Row(case.name)
        self.workers: list[Worker] = []
        self._case, self._settings, self._scratch = case, settings, scratch
        self._contenders: dict[str, Worker] = {}
        self._expected: Arrays | None = None

    def load(self) -> None:
        case, settings = self._case, self._settings
        if case.weights is None:
            path = Path(tempfile.mkdtemp(dir=self._scratch)) / "weights.bin"
            try:
                case = replace(case, weights=self._finish(self._start(jobs.write_weights, case, path)))
            except WorkerError as error:
                self.row.failures["weights"] = str(error)
                return
        contenders = {OURS: jobs.ours, PEER: jobs.peer} if settings.with_peer else {OURS: jobs.ours}
        for name, job in contenders.items():
            self._contenders[name] = self._start(job, case, settings.precision, settings.seconds)
        try:
            self._expected = self._finish(self._start(jobs.reference, case))
        except WorkerError as error:
            self.row.failures["reference"] = str(error)
        for name, worker in self._contenders.items():
            try:
                loaded = worker.receive()
                self.row.scores[name] = Score(loaded.device, loaded.first_result_s)
                self._check(name, loaded.blobs)
            except WorkerError as error:
                self.row.failures[name] = str(error)

    def time(self) -> None:
        for name, score in self.row.scores.items():
            self._contenders[name].resume()
            try:
                timed = self._contenders[name].receive()
                score.variants, score.milliseconds = timed.milliseconds, min(timed.milliseconds.values())
                self._check(name, timed.outputs)
            except WorkerError as error:
                self.row.failures[name] = str(error)

    def _start(self, job: Callable[..., Steps], *arguments: object) -> Worker:
        self.workers.append(Worker(job, *arguments, scratch=self._scratch, timeout=self._settings.timeout))
        return self.workers[-1]

    @staticmethod
    def _finish(worker: Worker) -> Any:
        reply = worker.receive()
        worker.dismiss()
        worker.reap(_CLEAN_UP_S)
        return reply

    def _check(self, name: str, blobs: Arrays) -> None:
        if self._expected is None:
            return
        score, most = self.row.scores[name], tolerance(self._settings.precision)
        score.error = max(score.error or 0.0, worst_error(blobs, self._expected))
        if name == OURS and score.error > most:
            self.row.failures[name] = f"wrong result: the error is above {most:g}"


def measure(cases: list[Case], settings: Settings, progress: Callable[[str], None]) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        trials = [Trial(case, settings, Path(scratch)) for case in cases]
        try:
            progress(f"loading {len(trials)} model(s)")
            with ThreadPoolExecutor(len(trials)) as pool:
                list(pool.map(Trial.load, trials))
            progress("timing")
            for trial in trials:
                trial.time()
        finally:
            _stop([worker for trial in trials for worker in trial.workers])
    return [trial.row for trial in trials]


def _stop(workers: list[Worker]) -> None:
    for worker in workers:
        worker.dismiss()
    deadline = time.monotonic() + _CLEAN_UP_S
    for worker in workers:
        worker.reap(max(0.0, deadline - time.monotonic()))
