"""Tuning from a cost model that is deliberately wrong."""

import os
import tempfile
import time
from contextlib import ExitStack
from functools import partial

import numpy as np

from benchmarks.cases import Arrays, Case
from benchmarks.checking import check
from benchmarks.jobs import median_ms
from benchmarks.measure import ROUNDS, Bench
from benchmarks.worker import Steps
from pyncnn_vk import Net
from pyncnn_vk.compiler.kernels.gemm import tiles

_MOST_FACTOR = 10.0
_WAKE_S = 0.7
# Whether the costs are wrong, and whether the model is tuned.
_WAYS = {"usual costs": (False, False), "wrong costs": (True, False), "wrong, tuned": (True, True)}


def timed(case: Case, cache: str, wrong: bool, tune: bool) -> Steps:
    """The seconds of the first run. Then, whenever it is resumed, the milliseconds of a later one."""
    os.environ["PYNCNN_VK_CACHE_DIR"] = cache
    for name in ("MATRIX_COSTS", "MATMUL_COSTS", "PLAIN_COSTS") if wrong else ():
        costs = getattr(tiles, name)
        factors = _MOST_FACTOR ** np.random.default_rng(4).uniform(-1, 1, len(costs))
        setattr(tiles, name, tiles.Costs(*np.multiply(costs, factors).tolist()))
    inputs, start = case.inputs(), time.perf_counter()
    net = Net.load(case.param, case.weights, device="vulkan", tune=tune)
    run = partial(net.run, inputs, case.checked_blobs()[-1:])
    results = run()
    expected = yield time.perf_counter() - start
    check(results, expected)
    while True:
        median_ms(run, _WAKE_S)
        yield median_ms(run, 0.2)


def compare(bench: Bench, case: Case, expected: Arrays) -> dict[str, tuple[float, float]]:
    """Each way's figures. They take turns, as a host's pace drifts by more than the target allows."""
    workers, firsts = {}, {}
    with ExitStack() as stack:
        for way, flags in _WAYS.items():  # one after another, as tuning needs the device to itself
            cache = tempfile.mkdtemp(dir=bench.scratch)
            workers[way] = stack.enter_context(bench.started(timed, case, cache, *flags))
            firsts[way] = workers[way].receive()
        rounds = [
            {way: worker.resume(expected) or worker.receive() for way, worker in workers.items()}
            for _ in range(ROUNDS)
        ]
    return {way: (firsts[way], min(each[way] for each in rounds)) for way in workers}
