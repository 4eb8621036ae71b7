"""A stream of video frames through an upscaler, as bytes."""

import time

import numpy as np

from benchmarks import jobs
from benchmarks.cases import Case
from benchmarks.checking import check
from benchmarks.worker import Steps, usable_cores
from pyncnn_vk import Net, Picture
from pyncnn_vk.inspection.profiling import profile
from pyncnn_vk.net import planner_of

_DISTINCT = 4


def stream(case: Case, count: int) -> Steps:
    """The ms of a frame: in the device's kernels, in `stream`, and with one `run` after another."""
    ((name, (channels, height, width)),) = case.shapes.items()
    (output,) = case.outputs
    frames = np.random.default_rng(0).integers(256, size=(_DISTINCT, height, width, channels), dtype=np.uint8)
    pictures = {name: Picture(), output: Picture()}
    with Net.load(case.param, case.weights, device="vulkan") as net:
        alone = [net.extract(output, frame, pictures=pictures) for frame in frames]
        in_turn = jobs.median_ms(lambda: net.extract(output, frames[0], pictures=pictures), 0.5)
        busy = sum(step.seconds for step in profile(planner_of(net).backend) if step.kernel != "copy")
        for timed in (4 * _DISTINCT, count):  # the first makes the staging buffers
            start = time.perf_counter()
            for number, results in enumerate(
                net.stream((frames[n % _DISTINCT] for n in range(timed)), [output], pictures=pictures)
            ):
                is_checked = timed != count or number == count - 1
                if is_checked and not np.array_equal(results[output], alone[number % _DISTINCT]):
                    raise RuntimeError(f"frame {number} of the stream is not what run gives")
            seconds = time.perf_counter() - start
    fed = {name: np.ascontiguousarray(frames[0].transpose(2, 0, 1) / 255, np.float32)}
    expected = jobs.on_the_cpu(case, fed, [output], usable_cores())[output].clip(0, 1)
    check({output: alone[0].transpose(2, 0, 1) / 255}, {output: expected})
    yield {"kernels": 1000 * busy, "stream": 1000 * seconds / count, "run": in_turn}


def peer(case: Case) -> Steps:
    """The ms of ncnn's better variant, from floats to floats."""
    rounds = jobs.peer(case, "auto", 0.2)
    next(rounds)
    yield min(rounds.send(0).milliseconds.values())
