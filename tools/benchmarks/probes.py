"""The jobs that measure one thing about this package alone. Each checks its results."""

import statistics
import time
from functools import partial

import numpy as np

from benchmarks.cases import Arrays, Case
from benchmarks.checking import check
from benchmarks.jobs import median_ms, on_the_cpu
from benchmarks.worker import Steps, usable_cores
from pyncnn_vk import Net
from pyncnn_vk.compiler.pipeline import compile_plan
from pyncnn_vk.inspection.analysis import target_of
from pyncnn_vk.inspection.profiling import profile
from pyncnn_vk.layers.loading.lowering import lower
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model import LayerSpec, format_param
from pyncnn_vk.net import planner_of
from pyncnn_vk.options import Options

_WAKE_S = 1.0
_FIRST_FEW = 5


def _check_against_ncnn(case: Case, inputs: Arrays, results: Arrays) -> None:
    check(results, on_the_cpu(case, inputs, list(results), usable_cores()))


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32)


def kernels() -> Steps:
    """TFLOP/s of one layer, between two cheap ones that keep its operands in their working layout."""
    convolutions = [{0: 64, 1: 1, 6: 256}, {0: 64, 1: 3, 4: 1, 6: 64 * 64 * 9}, {0: 4, 1: 1, 6: 256}]
    products = [{0: 4096, 2: 4096 * 16}, {0: 4096, 2: 4096**2}, {0: 16, 2: 4096 * 16}]
    rates = []
    for kind, layers, x in (
        ("Convolution", convolutions, _noise(4, 512, 512)),
        ("InnerProduct", products, _noise(4096, 16)),
    ):
        specs = [LayerSpec(kind, str(n), (f"b{n}",), (f"b{n + 1}",), keys) for n, keys in enumerate(layers)]
        param = format_param(specs).encode()
        weights = random_weights(param)
        with Net.load(param, weights, device="vulkan") as net:
            median_ms(partial(net.run, x), _WAKE_S)
            step = max(profile(planner_of(net).backend), key=lambda step: step.flops)
            check(net.run(x), Net.load(param, weights, device="cpu").run(x))
        rates.append(step.flops / step.seconds / 1e12)
    yield rates


def batch(case: Case, count: int, seconds: float) -> Steps:
    """Pictures per second, one at a time and in batches."""
    ((name, shape),) = case.shapes.items()
    pictures = _noise(count, *shape)
    with Net.load(case.param, case.weights, device="vulkan") as net:
        together = partial(net.run, pictures, batch=True)
        blobs = case.checked_blobs()
        # Each has a Net of its own, since only a Net's first shape is specialised.
        with Net.load(case.param, case.weights, device="vulkan") as other:
            alone = partial(other.run, pictures[0])
            together(), alone()
            median_ms(together, _WAKE_S)
            rates = 1000 / median_ms(alone, seconds), 1000 * count / median_ms(together, seconds)
        last = {blob: array[-1] for blob, array in net.run(pictures, blobs, batch=True).items()}
    _check_against_ncnn(case, {name: pictures[-1]}, last)
    yield rates


def widths(case: Case, count: int, seconds: float) -> Steps:
    """Late pipelines, the median ms of a new width, and the ms of a repeated and of a specialised one."""
    ((name, (channels, height, _)),) = case.shapes.items()
    sizes = np.random.default_rng(0).choice(np.arange(64, 1024), count, replace=False)
    lines = [_noise(channels, height, width) for width in sizes]
    with Net.load(case.param, case.weights, device="vulkan") as net:
        device, durations, created = planner_of(net).backend.device, [], []
        for line in lines:
            start = time.perf_counter()
            results = net.run(line)
            durations.append(1000 * (time.perf_counter() - start))
            created.append(device.pipelines_created)
        with Net.load(case.param, case.weights, device="vulkan") as fresh:
            fresh.run(line)
            median_ms(partial(net.run, line), _WAKE_S)
            repeated, specialised = (median_ms(partial(each.run, line), seconds) for each in (net, fresh))
    _check_against_ncnn(case, {name: line}, results)
    late = created[-1] - created[_FIRST_FEW - 1]
    yield late, statistics.median(durations[_FIRST_FEW:]), repeated, specialised


def memory(case: Case, sides: list[int], seconds: float) -> Steps:
    """For each side of a square picture: ms, the bytes of the arenas, and the most bytes alive at once."""
    ((name, (channels, *_)),) = case.shapes.items()
    figures = []
    for side in sides:
        x = _noise(channels, side, side)
        with Net.load(case.param, case.weights, device="vulkan") as net:
            results = net.run(x)
            median_ms(partial(net.run, x), _WAKE_S / 2)
            arenas = [
                b.size
                for (kind, _), b in planner_of(net).backend.workspace().buffers.items()
                if kind == "device"
            ]
            inputs, outputs = lower(planner_of(net).model, {name: (1, *x.shape)}, net.output_names)
            target = target_of(planner_of(net).backend.device.info, Options())
            program = compile_plan(inputs, outputs, target).program
            lives, waves = program.lifetimes.items(), range(len(program.waves) + 1)
            alive = max(sum(s.nbytes for s, (first, last) in lives if first <= n <= last) for n in waves)
            figures.append((median_ms(partial(net.run, x), seconds), sum(arenas), alive))
        _check_against_ncnn(case, {name: x}, results)
    yield figures
