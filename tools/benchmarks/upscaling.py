"""What the host adds to an upscaler's own time: in `upscale()`, and on a folder of PNGs.

It makes its own models and pictures. Results are held against NumPy at fp32.
"""

import io
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.jobs import median_ms
from benchmarks.worker import Steps, usable_cores
from pyncnn_vk import Net, Picture, upscale
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model import LayerSpec, format_param
from pyncnn_vk.pictures.files import read_unpacked

_CHECKOUT = Path(__file__).resolve().parents[2]
_BYTES = {"b0": Picture(), "out": Picture()}
_CHECKED_SIDE = 24  # of the corner that NumPy computes
_PAN = 3  # pixels a frame


@dataclass(frozen=True)
class Sizes:
    width: int = 1280
    height: int = 720
    pictures: int = 60
    frames: int = 300
    channels: int = 64
    layers: int = 18
    seconds: float = 0.5  # of a timing loop


def write_model(folder: Path, scale: int, sizes: Sizes) -> Path:
    """Convolutions with random weights, whose result is a faint detail on the enlarged input."""
    widths = [3, *[sizes.channels] * (sizes.layers - 1), 3 * scale**2]
    specs = [LayerSpec("Input", "in", (), ("b0",)), LayerSpec("Split", "split", ("b0",), ("skip", "p0"))]
    for n in range(1, len(widths)):
        keys = {0: widths[n], 1: 3, 4: 1, 5: 1, 6: widths[n - 1] * widths[n] * 9}
        specs.append(LayerSpec("Convolution", f"c{n}", (f"p{n - 1}",), (f"c{n}",), keys))
        specs.append(LayerSpec("PReLU", f"p{n}", (f"c{n}",), (f"p{n}",), {0: widths[n]}))
    specs[-1] = LayerSpec("PixelShuffle", "shuffle", (f"c{sizes.layers}",), ("detail",), {0: scale})
    specs.append(
        LayerSpec("Interp", "enlarge", ("skip",), ("base",), {0: 2, 1: float(scale), 2: float(scale)})
    )
    specs.append(LayerSpec("Eltwise", "sum", ("base", "detail"), ("out",), {0: 1, 1: [1.0, 0.01]}))
    path = folder / f"x{scale}.param"
    path.write_text(format_param(specs))
    path.with_suffix(".bin").write_bytes(random_weights(path.read_bytes()))
    return path


def scenes(sizes: Sizes, count: int) -> list[np.ndarray]:
    """A pan over noise that has, like a photo, less of each finer octave."""
    random, width, height = np.random.default_rng(0), sizes.width + _PAN * count, sizes.height
    scene = np.full((height, width, 3), 128, np.float32)
    for octave in range(8):
        shape = max(height >> octave, 2), max(width >> octave, 2)
        noise = (random.integers(0, 192, (*shape, 1)) + random.integers(0, 64, (*shape, 3))).astype(np.uint8)
        smooth = np.asarray(Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC))
        scene += (smooth - np.float32(128)) * (0.04 * 1.4**octave)
    pixels = scene.clip(0, 255).astype(np.uint8)
    return [np.ascontiguousarray(pixels[:, _PAN * n :][:, : sizes.width]) for n in range(count)]


def check(
    what: str, result: np.ndarray, expected: np.ndarray, most: float, of: Callable[..., Any] = np.max
) -> None:
    error = of(np.abs(result.astype(np.int16) - expected)) if result.shape == expected.shape else np.inf
    if error > most:
        raise RuntimeError(f"{what} is wrong by {error:g} levels")


def check_corner(model: Path, sizes: Sizes, source: np.ndarray, result: np.ndarray) -> None:
    seen, kept = _CHECKED_SIDE + sizes.layers, _CHECKED_SIDE * len(result) // len(source)
    expected = Net.load(model, device="cpu").extract("out", source[:seen, :seen], pictures=_BYTES)
    check("the model's result", result[:kept, :kept], expected[:kept, :kept], 2)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def on_all_cores(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(function, items))


def call(folder: Path, sizes: Sizes) -> Steps:
    """The model's own run takes and gives bytes too, which is its quickest."""
    model, (pixels,) = write_model(folder, 3, sizes), scenes(sizes, 1)
    with Net.load(model, device="vulkan") as net:
        runs = {
            "the model's own run, ms": partial(net.extract, "out", pixels, pictures=_BYTES),
            "upscale(), ms": partial(upscale, net, pixels),
            "upscale(scale=2), ms": partial(upscale, net, pixels, scale=2),
        }
        own, natural, resized = (run() for run in runs.values())
        check_corner(model, sizes, pixels, own)
        check("upscale()", natural, own, 1)
        expected = Image.fromarray(own).resize((2 * sizes.width, 2 * sizes.height), Image.Resampling.LANCZOS)
        check("upscale(scale=2)", resized, np.asarray(expected), 2)
        rounds = [{what: median_ms(run, sizes.seconds / 2) for what, run in runs.items()} for _ in range(2)]
    yield {what: min(times[what] for times in rounds) for what in runs}


def pngs(folder: Path, sizes: Sizes) -> Steps:
    """The command from its start to its exit, with its shaders and, as pip leaves it, its bytecode cached."""
    model, frames = write_model(folder, 2, sizes), scenes(sizes, sizes.pictures)
    names = [f"{n:03}.png" for n in range(len(frames))]
    (folder / "small").mkdir()
    on_all_cores(lambda n: Image.fromarray(frames[n]).save(folder / "small" / names[n]), range(len(names)))

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")

    def command(*arguments: object) -> float:
        line = [sys.executable, "-m", "pyncnn_vk", *map(str, arguments)]
        seconds, ending = timed(partial(subprocess.run, line, cwd=_CHECKOUT, capture_output=True, text=True))
        if ending.returncode:
            raise RuntimeError(ending.stderr)
        return seconds

    one = partial(
        command, "upscale", model, folder / "small" / names[0], "-o", folder / "one.png", "--device", "vulkan"
    )
    figures = {
        "one picture, first time, s": one(),
        "importing, s": command("--version"),
        "one picture, s": one(),
    }
    figures["all PNGs, s"] = command(
        "upscale", model, folder / "small", "-o", folder / "large", "--device", "vulkan"
    )

    figures["reading a PNG, s"], _ = timed(partial(read_unpacked, folder / "small" / names[0], "PNG"))
    results = on_all_cores(lambda name: read_unpacked(folder / "large" / name, "PNG"), names)
    figures["writing a PNG, s"], _ = timed(partial(results[0].encode, "PNG", ""))
    for frame, result in zip(frames, results, strict=True):  # each is of its own picture
        check("a PNG", result.pixels[::16, ::16], frame[::8, ::8], 6, np.mean)
    check_corner(model, sizes, frames[-1], results[-1].pixels)

    def growth(n: int) -> float:
        usual = io.BytesIO()
        results[n].to_image().save(usual, "PNG")
        return (folder / "large" / names[n]).stat().st_size / usual.tell()

    yield figures | {"size over Pillow's default": max(on_all_cores(growth, range(0, len(names), 8)))}
