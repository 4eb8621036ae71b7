"""Tuning from a cost model that is deliberately wrong."""

import os
import time
from functools import partial

import numpy as np

from benchmarks.cases import Case
from benchmarks.checking import check
from benchmarks.jobs import median_ms
from benchmarks.worker import Steps
from pyncnn_vk import Net
from pyncnn_vk.kernels.gemm import tiles

_MOST_FACTOR = 10.0
_WAKE_S = 0.7


def timed(case: Case, cache: str, wrong: bool, tune: bool) -> Steps:
    """The seconds of the first run, and the milliseconds of later ones."""
    os.environ["PYNCNN_VK_CACHE_DIR"] = cache
    for name in ("MATRIX_COSTS", "MATMUL_COSTS", "PLAIN_COSTS") if wrong else ():
        costs = getattr(tiles, name)
        factors = _MOST_FACTOR ** np.random.default_rng(4).uniform(-1, 1, len(costs))
        setattr(tiles, name, tiles.Costs(*np.multiply(costs, factors).tolist()))
    inputs, start = case.inputs(), time.perf_counter()
    net = Net.load(case.param, case.weights, device="vulkan", tune=tune)
    run = partial(net.run, inputs, case.checked_blobs()[-1:])
    results = run()
    seconds = time.perf_counter() - start
    expected = yield None
    check(results, expected)
    median_ms(run, _WAKE_S)
    yield seconds, min(median_ms(run, 0.2) for _ in range(3))
