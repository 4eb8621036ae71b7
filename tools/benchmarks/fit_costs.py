#!/usr/bin/env python3
"""Time many tiles in the corpus's models, and fit the kernels' default costs to those times.

`measure` writes a file of timings. Several may run at once, each with a file of its own: they take turns on
the device. `fit` prints each model's costs, to be put in the kernel's tiles.py, and how well they choose.
"""

import argparse
import fcntl
import pickle
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from benchmarks import encoders
from benchmarks.cases import add_corpus_option, select_cases
from pyncnn_vk import Net
from pyncnn_vk.autotune.tuning.fitting import Timings, fit_costs
from pyncnn_vk.autotune.tuning.tuner import Tuner
from pyncnn_vk.compiler.precision import Rung
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.net import planner_of
from pyncnn_vk.planning.request import Request
from pyncnn_vk.runtime.interface import Delivery

BATCH, NUDGES = 12, 1000


def measure(arguments: argparse.Namespace) -> None:
    end, name = time.monotonic() + arguments.seconds, arguments.model
    if name in encoders.ENCODERS:
        case = encoders.case_of(name, arguments.encoders)
    else:
        (case,) = select_cases(arguments.corpus, [name], False)
    weights = case.weights or random_weights(case.param)
    planner = planner_of(Net.load(case.param, weights, device="vulkan", precision=arguments.precision))
    backend, inputs = planner.backend, case.inputs()
    build = Request(planner.model, list(inputs), case.checked_blobs(), False, {}).build
    arrays = list(inputs.values())
    stopwatch = backend.compiler.stopwatch(
        backend.workspace(), build, Delivery(False), Rung(backend.precision), arrays
    )
    tuner = Tuner(stopwatch, {}, arguments.seed)
    while prepared := tuner.prepare(tuner.search.next_rounds(BATCH), lambda: end - time.monotonic()):
        with open(Path(tempfile.gettempdir(), "pyncnn_vk_fit_costs.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            tuner.time(prepared)
        arguments.output.write_bytes(pickle.dumps(list(tuner.search.timings(1))))


def regret(timings: list[Timings], costs: tuple[float, ...]) -> float:
    """The time of the timed tiles that the costs would choose, over that of the fastest."""
    return float(np.mean([t.cycles[t.space.cycles(costs).argmin()] / t.cycles.min() for t in timings]))


def nudged(timings: list[Timings], costs: Any) -> Any:
    """Least squares predict all tiles well, but only the choice counts. This seeks better ones nearby."""
    random, first = np.random.default_rng(0), np.array(costs)

    def loss(logs: np.ndarray) -> float:
        return regret(timings, type(costs)(*first * np.exp(logs))) + 0.002 * logs @ logs

    logs = np.zeros(len(costs))
    least = loss(logs)
    for _ in range(NUDGES):
        tried = logs + random.normal(0, 0.3, len(logs)) * (random.random(len(logs)) < 0.25)
        if (value := loss(tried)) < least:
            logs, least = tried, value
    return type(costs)(*first * np.exp(logs))


def fit(arguments: argparse.Namespace) -> None:
    by_model = defaultdict(list)
    for path in arguments.files:
        for space, seconds in pickle.loads(path.read_bytes()):
            by_model[space.costs].append(Timings(space, seconds * arguments.gigahertz * 1e9))
    for costs, timings in by_model.items():
        fitted = nudged(timings, fit_costs(timings, costs, steps=40))
        count = sum(len(t.cycles) for t in timings)
        print(f"{type(costs).__module__}: {count} tiles of {len(timings)} problems")
        for each in (costs, fitted):
            fields = ", ".join(f"{name}={value:.3g}" for name, value in each._asdict().items())
            print(f"  Costs({fields})  # {regret(timings, each):.3f} of the best")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    measuring, fitting = commands.add_parser("measure"), commands.add_parser("fit")
    measuring.set_defaults(command=measure)
    measuring.add_argument("model", help="of the corpus, or one of the benchmark's encoders")
    measuring.add_argument("-o", "--output", type=Path, required=True)
    measuring.add_argument("--seconds", type=float, default=60)
    measuring.add_argument("--precision", default="auto")
    measuring.add_argument("--seed", type=int, default=0)
    measuring.add_argument("--encoders", type=Path, default=Path("encoders"), help="as for the benchmark")
    add_corpus_option(measuring)
    fitting.set_defaults(command=fit)
    fitting.add_argument(
        "files", type=Path, nargs="+", help="from `measure`; they are pickles, so only your own"
    )
    fitting.add_argument("--gigahertz", type=float, default=1.755, help="the device's clock")
    arguments = parser.parse_args()
    arguments.command(arguments)


if __name__ == "__main__":
    main()
