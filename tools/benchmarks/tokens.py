"""A reply of a language model of the corpus, token after token, through each way of keeping its caches."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import jobs
from benchmarks.cases import Arrays, Case
from benchmarks.checking import check
from benchmarks.measure import WAKE_S
from benchmarks.worker import Steps, usable_cores
from pyncnn_vk import Net, compat
from pyncnn_vk.cli.timing import time_calls
from pyncnn_vk.model import read_graph
from pyncnn_vk.net import planner_of

PROMPTS = (32, 1024)
REPLY = 2000
_TIMED, _SLOWLY_TIMED = 64, 6  # tokens after a prompt; the second where each takes tens of ms or more

# From the inputs of some more tokens, and the caches so far, to their output and the new caches.
Step = Callable[[Arrays, dict[str, Any]], tuple[np.ndarray, dict[str, Any]]]


class Text:
    """Seeded tokens. The model's inputs are their embeddings, the mask, and the cosines and sines."""

    def __init__(self, case: Case) -> None:
        self._names = list(case.shapes)
        (_, width), _, (_, pairs), _ = case.shapes.values()
        count = PROMPTS[0] + REPLY
        angles = np.arange(count)[:, None] * 1e6 ** (-np.arange(pairs) / pairs)
        embeddings = np.random.default_rng(0).uniform(-1, 1, (count, width))
        self._rows = [np.float32(x) for x in (embeddings, np.cos(angles), np.sin(angles))]
        (self.output,) = case.outputs
        self.kept = {
            name: f"out_{name}" for name in read_graph(case.param).input_names if name not in case.shapes
        }

    def inputs(self, first: int, end: int) -> Arrays:
        mask = np.triu(np.full((end - first, end), -np.inf, np.float32), first + 1)
        embeddings, cosines, sines = (x[first:end] for x in self._rows)
        return dict(zip(self._names, (embeddings, mask, cosines, sines), strict=True))


def native(net: Net, text: Text, resident: bool) -> Step:
    wanted, kept = [text.output, *text.kept.values()], list(text.kept.values()) if resident else False

    def step(inputs: Arrays, caches: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        results = net.run(inputs | caches, wanted, resident=kept)
        return results[text.output], {name: results[out] for name, out in text.kept.items()}

    return step


def as_for_ncnn(module: Any, net: Any, text: Text) -> Step:
    """One program for the wheel and for the drop-in."""

    def step(inputs: Arrays, caches: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        with net.create_extractor() as extractor:
            for name, mat in ({name: module.Mat(x).clone() for name, x in inputs.items()} | caches).items():
                extractor.input(name, mat)
            caches = {name: extractor.extract(out, type=1)[1] for name, out in text.kept.items()}
            return np.array(extractor.extract(text.output)[1]), caches

    return step


def reply(step: Step, text: Text, prompt: int, count: int) -> tuple[float, np.ndarray, dict[str, Any]]:
    """The median ms of a token, the output of each, and the last caches."""
    _, caches = step(text.inputs(0, prompt), {})
    durations, rows = [], []
    for n in range(prompt, prompt + count):
        inputs = text.inputs(n, n + 1)
        start = time.perf_counter()
        row, caches = step(inputs, caches)
        durations.append(time.perf_counter() - start)
        rows.append(row)
    return 1000 * statistics.median(durations), np.concatenate(rows), caches


def reference(case: Case) -> Steps:
    """One causal pass of ncnn on the CPU gives every token's output."""
    inputs = Text(case).inputs(0, PROMPTS[-1] + _TIMED)
    yield from jobs.on_the_cpu(case, inputs, case.outputs, usable_cores()).values()


def _check(rows: np.ndarray, expected: np.ndarray, first: int) -> None:
    for number, (row, wanted) in enumerate(zip(rows, expected[first:], strict=False), first):
        check({f"token {number}": row}, {f"token {number}": wanted})


def _timed(step: Step, text: Text, expected: np.ndarray, prompt: int, count: int = _TIMED) -> float:
    milliseconds, rows, _ = reply(step, text, prompt, count)
    _check(rows, expected, prompt)
    return milliseconds


def _wake(step: Step, text: Text) -> None:
    time_calls(lambda: reply(step, text, PROMPTS[0], 2), WAKE_S)


def resident(case: Case, expected: np.ndarray) -> Steps:
    """It loads while others do, and measures when it is resumed."""
    text, net = Text(case), Net.load(case.param, case.weights, device="vulkan")
    backend, step = planner_of(net).backend, native(net, text, True)
    reply(step, text, PROMPTS[0], 4)
    yield None
    before = backend.device.allocated_bytes
    _, rows, caches = reply(step, text, PROMPTS[0], REPLY)
    _check(rows, expected, PROMPTS[0])
    halves = sum(2 * np.prod(cache.shape) for cache in caches.values())
    figures = {"plans": backend.compilations, "growth": (backend.device.allocated_bytes - before) / halves}
    del caches
    figures |= {prompt: _timed(step, text, expected, prompt) for prompt in PROMPTS}
    longest = text.inputs(0, PROMPTS[-1])
    time_calls(lambda: step(longest, {}), WAKE_S)
    figures["prompt"] = jobs.median_ms(lambda: step(longest, {}), 0.2)
    _check(step(longest, {})[0], expected, 0)
    before = backend.compilations
    figures["arrays"] = _timed(native(net, text, False), text, expected, PROMPTS[0], _TIMED // 2)
    yield figures | {"plans with arrays": backend.compilations - before}


def drop_in(case: Case, expected: np.ndarray) -> Steps:
    text, net = Text(case), compat.Net()
    net.opt.use_vulkan_compute = True
    net.load_param(case.param)
    net.load_model(case.weights)
    step = as_for_ncnn(compat, net, text)
    reply(step, text, PROMPTS[0], 4)
    yield None
    _wake(step, text)
    yield {prompt: _timed(step, text, expected, prompt) for prompt in PROMPTS}


def peer(case: Case, on_vulkan: bool) -> Steps:
    import ncnn

    text, contender = Text(case), jobs.Peer("auto")
    net = contender.load(case, winograd=True, threads=contender.threads, on_vulkan=on_vulkan)
    net.opt.kvcache_allocator = _pool = ncnn.UnlockedPoolAllocator()  # lets it append in place
    net.opt.kvcache_max_seqlen_hint = PROMPTS[-1] + _SLOWLY_TIMED
    step = as_for_ncnn(ncnn, net, text)
    yield None
    _wake(step, text)
    yield {prompt: reply(step, text, prompt, _SLOWLY_TIMED)[0] for prompt in PROMPTS}
