"""Times every layer type and every interface once, small and large, and ranks them by their gap to a floor.

A floor is the longer of two times: that of moving the fewest possible bytes, and that of the arithmetic. It
is never under the time of an empty dispatch, call or process. The device's rates are measured first. All
results are held against NumPy.
"""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.checking import check
from benchmarks.jobs import median_ms
from benchmarks.measure import WAKE_S, Bench
from benchmarks.sweep_layers import SIZES, Size, Subject, subjects
from benchmarks.worker import Steps, usable_cores
from pyncnn_vk import Net, Picture, bundled, compat, ir, resize, upscale
from pyncnn_vk.cli.terminal import show_table
from pyncnn_vk.inspection.profiling import Step, profile
from pyncnn_vk.layers.loading.lowering import lower
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model import LayerSpec, format_param
from pyncnn_vk.net import planner_of

SIDES = {"small": (96, 64), "large": (1920, 1080)}  # of the pictures that go through the interfaces
_CHECKOUT = Path(__file__).resolve().parents[2]
_SWEPT = "swept"  # the name of the layer that is timed
_VALUE_BYTES = 2
_ITEMS = 8  # in a batch or a stream
_LOOP_S = 0.1
_CORNER = 16  # the side of what NumPy computes of a picture


class Rates(NamedTuple):
    """The best that this device and host are seen to do."""

    dispatch_s: float
    device_bytes_per_s: float
    flops: float
    call_s: float
    host_bytes_per_s: float


class Timing(NamedTuple):
    name: str
    size: str
    seconds: float
    floor: float

    @property
    def gap(self) -> float:
        return self.seconds / self.floor


def _load(specs: Sequence[LayerSpec], inputs: Sequence[str], device: str) -> Net:
    param = format_param([*(LayerSpec("Input", x, (), (x,)) for x in inputs), *specs]).encode()
    return Net.load(param, random_weights(param), device=device)


def _copying(blob: str, result: str, channels: int) -> LayerSpec:
    """A cheap layer that leaves a map in the layout that it has inside a model."""
    keys = {0: channels, 1: 1, 6: channels, 7: channels}
    return LayerSpec("ConvolutionDepthWise", result, (blob,), (result,), keys)


class _Trial:
    """One layer on the device, checked and ready to be timed."""

    def __init__(self, subject: Subject, size: Size) -> None:
        rng = np.random.default_rng(0)
        self.inputs = {
            f"x{n}": rng.uniform(*subject.values, shape).astype(np.float16).astype(np.float32)
            for n, shape in enumerate(subject.shapes)
        }
        fed, self.outputs = list(self.inputs), [f"y{n}" for n in range(subject.outputs)]
        specs = [LayerSpec(subject.type, _SWEPT, fed, self.outputs, subject.params)]
        bare = _load(specs, fed, "cpu")
        self.on_host = planner_of(bare).model.layers[-1].runs_on_host
        self.nbytes, self.flops = sum(x.nbytes for x in self.inputs.values()), 0
        if not self.on_host:
            shapes = {name: (1, *x.shape) for name, x in self.inputs.items()}
            placeholders, results = lower(planner_of(bare).model, shapes, self.outputs)
            self._count_work(placeholders, results)
            specs = self._inside_a_model(specs[0], subject, size, results)
        # A chain would put the neighbours' time into the layer's dispatch.
        with mock.patch.dict(os.environ, PYNCNN_VK_KERNELS_OFF="chains"):
            self.net = _load(specs, fed, "vulkan")
            self.run = partial(self.net.run, self.inputs, self.outputs)
            check(self.run(), _load(specs, fed, "cpu").run(self.inputs, self.outputs))

    def _count_work(self, placeholders: list[ir.Tensor], results: list[ir.Tensor]) -> None:
        order = ir.topological(results)
        stored = [*placeholders, *results, *(t for t in order if isinstance(t.op, ir.Constant))]
        self.nbytes = _VALUE_BYTES * sum(t.size for t in stored)
        self.flops = sum(t.op.flops(t) for t in order if not t.is_constant)

    def _inside_a_model(
        self, spec: LayerSpec, subject: Subject, size: Size, results: list[ir.Tensor]
    ) -> list[LayerSpec]:
        """Maps come from a layer and go to one, so that the host's layout plays no part."""
        before, after, inputs, outputs = [], [], list(spec.inputs), list(spec.outputs)
        rounds = subject.type in ("ArgMax", "Dequantize", "Quantize", "Requantize") or "int8" in subject.name
        for n, shape in enumerate(subject.shapes):
            if len(shape) == 3 and shape[0] == size.channels and subject.values[0] < 0 and not rounds:
                inputs[n] = f"in{n}"
                before.append(_copying(spec.inputs[n], inputs[n], shape[0]))
        for n, t in enumerate(results):
            if t.rank == 4 and t.shape[1] > 1 and before:
                outputs[n] = f"out{n}"
                after.append(_copying(outputs[n], spec.outputs[n], t.shape[1]))
        return [*before, LayerSpec(spec.type, spec.name, inputs, outputs, spec.params), *after]

    def steps(self) -> list[Step]:
        """The dispatches that the layer has a part in. One that is fused shares its neighbour's."""
        self.run()
        return [step for step in profile(planner_of(self.net).backend) if _SWEPT in step.layers]

    def seconds(self) -> float:
        if self.on_host:
            return median_ms(self.run, _LOOP_S / 4) / 1000
        return sum(step.seconds for step in self.steps())

    def floor(self, rates: Rates) -> float:
        if self.on_host:
            return max(self.nbytes / rates.host_bytes_per_s, rates.call_s)
        return max(self.nbytes / rates.device_bytes_per_s, self.flops / rates.flops, rates.dispatch_s)


def measure_rates(size: Size) -> Steps:
    n, w = 4 * size.tokens, 4 * size.width
    empty = _Trial(Subject("ReLU", {}, ((4,),)), size)
    moving = _Trial(Subject("ReLU", {}, ((n, w),)), size)
    multiplying = _Trial(Subject("InnerProduct", {0: w // 2, 2: w * w // 4}, ((n, w // 2),)), size)
    median_ms(multiplying.run, WAKE_S)
    (copy,), product = moving.steps(), max(multiplying.steps(), key=lambda step: step.flops)
    (source,) = moving.inputs.values()
    yield Rates(
        empty.seconds(),
        copy.nbytes / copy.seconds,
        product.flops / product.seconds,
        median_ms(empty.run, _LOOP_S) / 1000,
        source.nbytes / median_ms(partial(np.copyto, source.copy(), source), _LOOP_S) * 1000,
    )


def layers(chosen: Sequence[tuple[str, Size, Subject]], rates: Rates) -> Steps:
    """It compiles while other workers do, and measures when it is resumed."""
    trials = []
    for label, size, subject in chosen:
        try:
            trials.append((subject.name, label, _Trial(subject, size)))
        except Exception as error:
            raise RuntimeError(f"{subject.name}, {label}: {error}") from error
    yield None
    yield [Timing(name, label, trial.seconds(), trial.floor(rates)) for name, label, trial in trials]


def _through_the_drop_in(model: Path) -> Callable[[np.ndarray], np.ndarray]:
    net = compat.Net()
    net.opt.use_vulkan_compute = True
    net.load_param(str(model))
    net.load_model(str(model.with_suffix(".bin")))

    def run(x: np.ndarray) -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input(net.input_names()[0], compat.Mat(x))
            return extractor.extract(net.output_names()[0])[1].numpy()

    return run


def _command_s(*arguments: object) -> float:
    """The better of two runs, the first of which fills the caches."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], cwd=_CHECKOUT, capture_output=True, check=True)
        times.append(time.perf_counter() - start)
    return min(times)


def _calls(model: Path, pixels: np.ndarray) -> dict[str, tuple[Callable[[], Any], np.ndarray, int]]:
    """Each interface's call, which gives one result; then its input, and the items that it works on."""
    load = partial(Net.load, model, device="vulkan")
    plain, batched, in_bytes, streamed, upscaler = (load() for _ in range(5))
    (fed,), (wanted,) = plain.input_names, plain.output_names
    x = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32) / 255
    stack, pictures = np.stack([x] * _ITEMS), {fed: Picture(), wanted: Picture()}

    def last_of_a_stream() -> np.ndarray:
        for results in streamed.stream([pixels] * _ITEMS, pictures=pictures):
            last = results[wanted]
        return last

    return {
        "run": (partial(plain.extract, wanted, x), x, 1),
        "a batch": (lambda: batched.extract(wanted, stack, batch=True)[-1], x, _ITEMS),
        "the drop-in": (partial(_through_the_drop_in(model), x), x, 1),
        "pictures": (partial(in_bytes.extract, wanted, pixels, pictures=pictures), pixels, 1),
        "stream": (last_of_a_stream, pixels, _ITEMS),
        "upscale": (partial(upscale, upscaler, pixels), pixels, 1),
    }


def interfaces(folder: Path, sides: dict[str, tuple[int, int]], rates: Rates) -> Steps:
    """The bundled upscaler through each. The floor is its kernels' time, or that of copying its ends."""
    model, timings = bundled("upscale2x.param"), []
    on_numpy = Net.load(model, device="cpu")
    (wanted,) = on_numpy.output_names
    idle_s = _command_s("-c", "import pyncnn_vk; pyncnn_vk.devices()")

    def floor(kernels_s: float, *ends: np.ndarray) -> float:
        return max(kernels_s, sum(x.nbytes for x in ends) / rates.host_bytes_per_s, rates.call_s)

    def check_corner(name: str, result: np.ndarray, expected: np.ndarray) -> None:
        planes = result.transpose(2, 0, 1) / 255 if result.dtype == np.uint8 else result.clip(0, 1)
        check({name: planes[:, :_CORNER, :_CORNER]}, {name: expected[:, :_CORNER, :_CORNER].clip(0, 1)})

    for label, (width, height) in sides.items():
        with Image.open(bundled("sample.png")) as sample:
            image = sample.convert("RGB").resize((width, height))
        pixels = np.asarray(image)
        expected = on_numpy.extract(wanted, pixels[: 3 * _CORNER, : 3 * _CORNER].transpose(2, 0, 1) / 255)
        with Net.load(model, device="vulkan") as net:
            median_ms(partial(net.run, pixels.transpose(2, 0, 1) / 255), _LOOP_S)
            kernels_s = sum(s.seconds for s in profile(planner_of(net).backend) if s.kernel != "copy")
        for name, (call, given, items) in _calls(model, pixels).items():
            result = call()
            check_corner(name, result, expected)
            seconds = median_ms(call, _LOOP_S) / 1000 / items
            timings.append(Timing(name, label, seconds, floor(kernels_s, given, result)))

        enlarge = partial(resize, pixels, (2 * width, 2 * height), device="vulkan")
        check({"resize": enlarge() / 255}, {"resize": enlarge(device="cpu") / 255})
        timings.append(Timing("resize", label, median_ms(enlarge, _LOOP_S) / 1000, floor(0, pixels, result)))

        image.save(source := folder / f"{label}.png")
        for command in ("run", "upscale"):
            output = folder / f"{label}-{command}.png"
            line = "-m", "pyncnn_vk", command, model, source, "-o", output, "--device", "vulkan"
            seconds = _command_s(*line)
            with Image.open(output) as written:
                check_corner(command, np.asarray(written), expected)
            timings.append(Timing(f"pyncnn-vk {command}", label, seconds, idle_s + kernels_s))
    yield timings


def _show(title: str, timings: list[Timing]) -> None:
    rows = [
        [t.name, t.size, f"{1e6 * t.seconds:.1f}", f"{1e6 * t.floor:.1f}", f"{t.gap:.1f}"]
        for t in sorted(timings, key=lambda t: -t.gap)
    ]
    show_table([title, "size", "µs", "floor, µs", "over the floor"], rows)


def sweep(bench: Bench, record: dict[str, Any]) -> Iterator[tuple[str, float, str, float]]:
    rates = bench.run(measure_rates, SIZES["large"])
    record["rates"] = rates._asdict()
    chosen = [(label, size, subject) for label, size in SIZES.items() for subject in subjects(size)]
    workers = usable_cores()
    shares = bench.in_turn({str(n): (layers, chosen[n::workers], rates) for n in range(workers)})
    by_layer = [timing for share in shares.values() for timing in share]
    by_interface = bench.run(interfaces, bench.scratch, SIDES, rates)
    for title, timings, most in (("layer", by_layer, 3), ("interface", by_interface, 3)):
        record[title] = [timing._asdict() for timing in timings]
        _show(title, timings)
        gaps = [timing.gap for timing in timings if timing.seconds]
        mean = math.exp(np.mean(np.log(gaps)))
        yield f"Each {title} over its floor, geometric mean of {len(gaps)}", mean, "<=", most
