"""How well large convolutions fill the matrix units: one layer, and trained upscalers on a 720p frame."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.checking import check
from benchmarks.jobs import median_ms
from benchmarks.measure import WAKE_S, Bench
from benchmarks.programs.realesrgan_peer import Peer
from benchmarks.upscaling import Sizes, scenes
from benchmarks.video import psnr
from benchmarks.worker import Steps, WorkerError
from pyncnn_vk import Net, upscale
from pyncnn_vk.inspection.profiling import profile
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model import LayerSpec, format_param
from pyncnn_vk.net import planner_of

# For each model of the catalogue, the most milliseconds that `upscale` may take on an H200. The last two are
# two thirds of release 4f64620's.
UPSCALERS = {"realesr-animevideov3-x2": 3.2, "realesrgan-x4plus-anime": 40.8, "span-x2": 2.69}
LEAST_PSNR = 58
_LEAST_LIKENESS = 35  # in dB; the peer treats the borders of the picture and of its tiles otherwise
_IN_A_ROW = 5  # as in a model; the first takes a tenth longer than those after it
_CHECKED_SIDE = 48  # of the corner that NumPy computes


def one_layer(precision: str, sizes: Sizes) -> Steps:
    """The median microseconds of a few 3x3 convolutions, between two cheap ones that keep them packed."""
    n = sizes.channels
    timed = {0: n, 1: 3, 4: 1, 5: 1, 6: 9 * n * n, 9: 1}
    layers, out = [{0: n, 1: 1, 6: 4 * n}, *[timed] * _IN_A_ROW, {0: 4, 1: 1, 6: 4 * n}], f"b{_IN_A_ROW + 2}"
    specs = [
        LayerSpec("Convolution", str(i), (f"b{i}",), (f"b{i + 1}",), keys) for i, keys in enumerate(layers)
    ]
    param = format_param(specs).encode()
    weights = random_weights(param)
    x = np.random.default_rng(0).standard_normal((4, sizes.height, sizes.width), np.float32)
    with Net.load(param, weights, device="vulkan", precision=precision) as net:
        result = net.run(x)[out]
        median_ms(partial(net.run, x), 2 * WAKE_S)
        steps = sorted(profile(planner_of(net).backend), key=lambda step: step.flops)[-_IN_A_ROW:]
    corner = np.s_[:, -_CHECKED_SIDE:, -_CHECKED_SIDE:]
    expected = Net.load(param, weights, device="cpu").run(x[corner])[out]
    check({out: result[corner][:, _IN_A_ROW:, _IN_A_ROW:]}, {out: expected[:, _IN_A_ROW:, _IN_A_ROW:]})
    yield float(np.median([step.seconds for step in steps])) * 1e6


def frame(param: Path, sizes: Sizes) -> Steps:
    """The milliseconds of `upscale` with default settings, its PSNR against fp32, and its result."""
    (pixels,) = scenes(sizes, 1)
    with Net.load(param, device="vulkan", precision="fp32") as net:
        expected = upscale(net, pixels)
    with Net.load(param, device="vulkan") as net:
        run = partial(upscale, net, pixels)
        result = run()
        yield  # the other models are timed in turn
        milliseconds = _best_ms(run, sizes)
    yield milliseconds, psnr(result, expected), result


def peer_at_its_best(bench: Bench, param: Path, sizes: Sizes, ours: np.ndarray) -> tuple[float, int]:
    """The milliseconds of Real-ESRGAN's C++ for the same frame, and the side of its tiles.

    Larger tiles are faster, but it gives a wrong picture if they are too large for a model.
    """
    for tile in (sizes.width, sizes.height, sizes.width // 2, sizes.height // 2):
        if milliseconds := bench.run(_peer_frame, param, sizes, tile, ours):
            return milliseconds, tile
    raise WorkerError(f"{param.stem}: our frame and the C++'s differ, whatever its tiles")


def _peer_frame(param: Path, sizes: Sizes, tile: int, ours: np.ndarray) -> Steps:
    """Its milliseconds, or None if its result is not like ours."""
    (pixels,) = scenes(sizes, 1)
    peer = Peer(str(param), Image.fromarray(pixels), len(ours) // len(pixels), tile)
    peer.process()
    is_alike = psnr(np.asarray(peer.result()), ours) >= _LEAST_LIKENESS
    yield _best_ms(peer.process, sizes) if is_alike else None


def _best_ms(run: Callable[[], object], sizes: Sizes) -> float:
    median_ms(run, WAKE_S)
    return min(median_ms(run, sizes.seconds) for _ in range(2))
