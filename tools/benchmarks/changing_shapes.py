"""Inputs of shuffled sizes, as users send them: sentences, lines of text and crops."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import jobs
from benchmarks.cases import Arrays, Case
from benchmarks.checking import check
from benchmarks.worker import Steps, usable_cores
from pyncnn_vk import Net, Picture, devices
from pyncnn_vk.model import LayerSpec, format_param
from pyncnn_vk.net import planner_of

_WIDTH, _HEADS, _BLOCKS, _WORDS, _POSITIONS = 384, 12, 6, 30522, 512  # as in all-MiniLM-L6-v2
_SIDE, _MEAN, _NORM = 224, 127.5, 1 / 127.5  # of a crop, as the classifier takes it
_CHECKED = 5  # inputs of a series


def text_encoder(folder: Path) -> Case:
    """The layers that pnnx makes of a small BERT."""
    layers: list[LayerSpec] = []

    def add(kind: str, *inputs: str, keys: dict[int, Any], outputs: int = 1) -> Any:
        names = tuple(f"{len(layers)}.{n}" for n in range(outputs))
        layers.append(LayerSpec(kind, str(len(layers)), inputs, names, keys))
        return names if outputs > 1 else names[0]

    def embed(ids: str, count: int) -> str:
        return add("Embed", ids, keys={0: _WIDTH, 1: count, 3: count * _WIDTH})

    def linear(x: str, width: int, result: int) -> str:
        return add("Gemm", x, keys={3: 1, 5: 1, 6: 1, 8: result, 9: width, 10: 4})

    def add_and_normalise(x: str, y: str) -> tuple[str, str]:
        total = add("LayerNorm", add("BinaryOp", x, y, keys={}), keys={0: _WIDTH, 1: 1e-12})
        return add("Split", total, keys={}, outputs=2)

    layers += [LayerSpec("Input", name, (), (name,), {}) for name in ("ids", "positions")]
    x, y = embed("ids", _WORDS), embed("positions", _POSITIONS)
    for _ in range(_BLOCKS):
        x, y = add_and_normalise(x, y)
        x, y = add_and_normalise(x, add("MultiHeadAttention", y, keys={0: _WIDTH, 1: _HEADS, 2: _WIDTH**2}))
        y = linear(add("GELU", linear(y, _WIDTH, 4 * _WIDTH), keys={}), 4 * _WIDTH, _WIDTH)
    last = add("LayerNorm", add("BinaryOp", x, y, keys={}), keys={0: _WIDTH, 1: 1e-12})
    (folder / "encoder.param").write_text(format_param(layers))
    return Case("text encoder", folder / "encoder.param", None, {"ids": [], "positions": []}, [last], {})


def _sentence(rng: np.random.Generator) -> list[np.ndarray]:
    length = rng.integers(4, 257)
    return [rng.integers(_WORDS, size=length, dtype=np.int32), np.arange(length, dtype=np.int32)]


def _line(rng: np.random.Generator) -> list[np.ndarray]:
    return [rng.random((3, 48, rng.integers(32, 641)), np.float32)]


def _crop(rng: np.random.Generator) -> list[np.ndarray]:
    return [rng.integers(256, size=(*rng.integers(32, 401, 2), 3), dtype=np.uint8)]


@dataclass(frozen=True)
class Series:
    case: Case
    kind: str  # "lengths", "widths" or "crops"
    count: int

    def inputs(self) -> list[Arrays]:
        rng = np.random.default_rng(0)
        draw = {"lengths": _sentence, "widths": _line, "crops": _crop}[self.kind]
        return [dict(zip(self.case.shapes, draw(rng), strict=True)) for _ in range(self.count)]

    def start(self, outputs: list[str]) -> tuple[Net, Callable[[Arrays], Arrays]]:
        net = Net.load(self.case.param, self.case.weights, device="vulkan")
        picture = Picture(size=(_SIDE, _SIDE), mean=_MEAN, norm=_NORM)
        pictures = dict.fromkeys(self.case.shapes, picture) if self.kind == "crops" else None
        return net, lambda inputs: net.run(inputs, outputs, pictures=pictures)

    def mats(self, inputs: Arrays) -> dict[str, Any]:
        """What a program for ncnn does with an input."""
        import ncnn

        if self.kind != "crops":
            return {name: ncnn.Mat(array) for name, array in inputs.items()}
        ((name, crop),) = inputs.items()
        mat = ncnn.Mat.from_pixels_resize(
            crop, ncnn.Mat.PixelType.PIXEL_RGB, *crop.shape[1::-1], _SIDE, _SIDE
        )
        mat.substract_mean_normalize([_MEAN] * 3, [_NORM] * 3)
        return {name: mat}

    def check(self, inputs: Arrays, results: Arrays) -> None:
        arrays = {name: mat.numpy().copy() for name, mat in self.mats(inputs).items()}
        exact = arrays if self.kind == "crops" else inputs
        check(results, jobs.on_the_cpu(self.case, exact, list(results), usable_cores()))


def new_and_repeated(series: Series) -> Steps:
    """Runs each input twice. The medians are over the inputs whose shapes had not come before."""
    net, run = series.start(series.case.outputs)
    seen, times = set(), []
    for inputs in (everything := series.inputs()):
        pair = []
        for _ in range(2):
            start = time.perf_counter(), time.thread_time()
            run(inputs)
            pair += [time.perf_counter() - start[0], time.thread_time() - start[1]]
        if (shapes := tuple(x.shape for x in inputs.values())) not in seen:
            seen.add(shapes)
            times.append(pair)
    medians = [1000 * statistics.median(column) for column in zip(*times, strict=True)]
    figures = dict(zip(("new, ms", "new, CPU ms", "repeated, ms", "repeated, CPU ms"), medians, strict=True))
    figures["plans"] = planner_of(net).backend.compilations
    if (blobs := series.case.checked_blobs()) != series.case.outputs:
        _, run = series.start(blobs)
        for inputs in everything[:_CHECKED]:
            series.check(inputs, run(inputs))
    yield figures


def _whole(series: Series, start: Callable[[], Callable[[Arrays], Arrays]]) -> tuple[float, list[Any]]:
    """The seconds from loading to the last result, and a few inputs with their results."""
    everything, samples = series.inputs(), []
    begun = time.perf_counter()
    run = start()
    for number, inputs in enumerate(everything, 1):
        results = run(inputs)
        if number % max(series.count // _CHECKED, 1) == 0:
            samples.append((inputs, results))
    return time.perf_counter() - begun, samples


def ours(series: Series) -> Steps:
    from pyncnn_vk.gpu import open_device

    open_device(devices()[0])  # neither contender's start of Vulkan is timed
    seconds, samples = _whole(series, lambda: series.start(series.case.outputs)[1])
    for inputs, results in samples:
        series.check(inputs, results)
    yield seconds


def peer(series: Series) -> Steps:
    """Also gives the seconds of its load, which is where ncnn compiles."""
    contender, loading = jobs.Peer("auto"), []

    def start() -> Callable[[Arrays], Arrays]:
        begun = time.perf_counter()
        net = contender.load(series.case, winograd=True, threads=contender.threads)
        loading.append(time.perf_counter() - begun)
        return lambda inputs: jobs.extract(net, series.mats(inputs), series.case.outputs)

    yield _whole(series, start)[0], *loading
