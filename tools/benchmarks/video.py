"""Whole videos beside their slowest stage, and frame interpolation beside RIFE's C++.

The peer is the rife-ncnn-vulkan-python-tntwise wheel. Every job checks what it makes.
"""

import importlib
import itertools
import math
import shutil
import sys
import threading
import types
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.jobs import median_ms
from benchmarks.upscaling import Sizes, check, on_all_cores, scenes, timed, write_model
from benchmarks.worker import Note, Steps
from pyncnn_vk import Net, interpolate, process_video, upscale
from pyncnn_vk.interpolation.interpolator import Interpolator
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.upscaling.chain import Chain
from pyncnn_vk.upscaling.output_size import OutputSize
from pyncnn_vk.upscaling.upscaler import Settings, Upscaler

FULL_HD = Sizes(1920, 1080, frames=120, seconds=1)
FILM = Sizes(frames=480)  # the result has two segments
STAGES = "decoding", "the models", "encoding"
_RATE = Fraction(24)
_ROUNDS = 2
_PEERS_THREADS = (1, 2, 4)  # its command has 2 by default
_DISTINCT = 4  # frames that the timing loops go round
_CHECKED_SIZE = 96  # NumPy computes a corner of this side
_SEEN_SIZE = 256  # where that corner is compared with a whole frame's, RIFE gets this much around it


def rife_in(folder: Path, graph: Path) -> Path:
    """Copies a model, with seeded weights if it has none, to a folder that the peer takes for RIFE 4."""
    (param := folder / "rife-v4" / "flownet.param").parent.mkdir(exist_ok=True)
    shutil.copy(graph, param)
    own = graph.with_suffix(".bin")
    param.with_suffix(".bin").write_bytes(own.read_bytes() if own.exists() else random_weights(graph))
    return param


def psnr(result: np.ndarray, truth: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / max(np.mean((result.astype(np.float32) - truth) ** 2), 1e-6)))


def _triples(sizes: Sizes) -> list[list[np.ndarray]]:
    """Each has two frames of a pan, with the true frame between them."""
    frames = scenes(sizes, 2 * _DISTINCT + 1)
    return [frames[n : n + 3] for n in range(0, 2 * _DISTINCT, 2)]


def ours(param: Path, sizes: Sizes) -> Steps:
    """Bytes to bytes: the milliseconds of a frame, and the frames."""
    triples = _triples(sizes)
    with Net.load(param, device="vulkan") as net:
        made = [interpolate(net, first, second) for first, _, second in triples]
        call = median_ms(lambda: interpolate(net, triples[0][0], triples[0][2]), sizes.seconds)
        pairs = [(triples[n % _DISTINCT][0], triples[n % _DISTINCT][2], 0.5) for n in range(sizes.frames)]

        def streamed() -> np.ndarray:
            return deque(Interpolator(net).stream(pairs), maxlen=1)[0]

        seconds, last = min((timed(streamed) for _ in range(_ROUNDS + 1)), key=lambda pair: pair[0])
        check("the stream's last frame", last, made[(sizes.frames - 1) % _DISTINCT], 0)
        first, _, second = (x[:_CHECKED_SIZE, :_CHECKED_SIZE] for x in triples[0])
        expected = interpolate(Net.load(param, device="cpu"), first, second)
        check("the interpolated frame", interpolate(net, first, second), expected, 1, np.mean)
    yield {"one call, ms": call, "a stream, ms": 1000 * seconds / sizes.frames}, made


def peer(param: Path, sizes: Sizes) -> Steps:
    """The same from the C++, through its thinnest layer, and with as many threads as suit it best."""
    # The wheel imports these two, and has no use for them here.
    sys.modules.update(cv2=types.ModuleType("cv2"), torch=types.ModuleType("torch"))
    wheel = importlib.import_module("rife_ncnn_vulkan_python.rife_ncnn_vulkan")
    rife, triples = wheel.Rife(0, str(param.parent))._rife_object, _triples(sizes)

    def image(pixels: np.ndarray) -> tuple[Any, bytearray]:
        data = bytearray(pixels.tobytes())
        return wheel.wrapped.Image(data, sizes.width, sizes.height, 3), data

    pairs = [(image(first), image(second)) for first, _, second in triples]

    def work(numbers: Iterable[int], into: tuple[Any, bytearray]) -> None:
        for n in numbers:
            rife.process(pairs[n % _DISTINCT][0][0], pairs[n % _DISTINCT][1][0], 0.5, into[0])

    results = [image(triples[0][0]) for _ in range(max(_DISTINCT, *_PEERS_THREADS))]
    for n in range(_DISTINCT):
        work([n], results[n])
    made = [
        np.frombuffer(bytes(data), np.uint8).reshape(triples[0][0].shape) for _, data in results[:_DISTINCT]
    ]
    call = median_ms(partial(work, [0], results[0]), sizes.seconds)

    def on_threads(count: int) -> None:
        shares = (range(n, sizes.frames, count) for n in range(count))
        threads = [threading.Thread(target=work, args=x) for x in zip(shares, results, strict=False)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)

    seconds = min(timed(partial(on_threads, count))[0] for count in _PEERS_THREADS)
    yield {"one call, ms": call, "a stream, ms": 1000 * seconds / sizes.frames}, made


def quality(made: list[np.ndarray], sizes: Sizes) -> float:
    """The mean PSNR of `ours` or `peer` against the true frames. Only trained weights give it a meaning."""
    return float(np.mean([psnr(x, truth) for x, (_, truth, _) in zip(made, _triples(sizes), strict=True)]))


def _subsampled(pixels: np.ndarray, look: Any) -> np.ndarray:
    """Takes RGB through the frames' pixel format, as happens after each model."""
    from pyncnn_vk.video.colours import Converter

    look = replace(look, size=pixels.shape[1::-1])
    converter = Converter(look, look, look.size, False)
    return converter.to_rgb(converter.from_rgb(pixels))


def whole(folder: Path, sizes: Sizes, rife: Path | None = None) -> Steps:
    """Times a video at 2x, with `rife` also at twice the rate, and then each of its stages alone.

    The whole includes what every video costs once, which a video of one frame shows by itself.
    The encoder alone is one unbroken run on the very frames that it gets in the whole, ready in memory.
    """
    import av

    from pyncnn_vk.video.colours import Converter
    from pyncnn_vk.video.encoders import choose_encoder
    from pyncnn_vk.video.looks import LIMITED, Look
    from pyncnn_vk.video.sampling import Tags
    from pyncnn_vk.video.settings import VideoSettings

    each, model = 2 if rife else 1, write_model(folder, 2, sizes)
    source, output = folder / "small.mkv", folder / "large.mkv"
    small = Look((sizes.width, sizes.height), "yuv420p", 1, LIMITED, "left")
    large = replace(small, size=(2 * sizes.width, 2 * sizes.height))
    to_small, to_large = (Converter(look, look, look.size, False) for look in (small, large))

    def encode(path: Path, look: Look, rate: Fraction, frames: list[Any]) -> None:
        encoder = choose_encoder(VideoSettings(), "matroska", [look], Tags(), look, rate, path)
        with av.open(path, "w") as container:
            stream = encoder.add_to(container)
            for number, frame in enumerate(frames):
                frame.pts, frame.time_base, frame.pict_type = number, 1 / rate, 0
                container.mux(stream.encode(frame))
            container.mux(stream.encode())

    def decoded(path: Path) -> Iterable[Any]:
        with av.open(path) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            yield from container.decode()

    yield Note(f"making a clip of {sizes.frames // each} frames")
    pixels = scenes(sizes, sizes.frames // each)
    encode(source, small, _RATE / each, on_all_cores(to_small.from_rgb, pixels))
    del pixels
    seconds = {}
    seconds["decoding"], frames = timed(lambda: list(decoded(source)))
    planes, yuv = list(map(to_small.to_yuv420, frames)), small.on_device()
    yield Note("compiling the models, and making the frames for the encoder alone")
    net, between = Net.load(model, device="vulkan"), rife and Net.load(rife, device="vulkan")
    enlarge = Chain([Upscaler(net, Settings())]).whole_stream(small.size, yuv, yuv, OutputSize(large.size))

    def models(planes: list[np.ndarray]) -> Iterable[np.ndarray]:
        if not between:
            return enlarge(planes)
        pairs = zip(planes, [*planes[1:], planes[-1]], [0.5] * len(planes), strict=True)
        middles = Interpolator(between).yuv_stream(pairs, small.size, yuv, resident=True)
        return enlarge(frame for pair in zip(planes, middles, strict=True) for frame in pair)

    enlarged = list(map(to_large.from_yuv420, models(planes)))
    yield Note("timing the models alone")
    spent, count = timed(lambda: sum(1 for _ in models(planes[: len(planes) // 2])))
    seconds["the models"] = spent * sizes.frames / count
    job = partial(process_video, source, output, upscale=net, interpolate=between)
    yield Note("timing a video of one frame")
    fixed, _ = min((timed(partial(job, end=float(each / _RATE))) for _ in range(_ROUNDS)), key=itemgetter(0))
    runs = {"the whole": job, "encoding": partial(encode, folder / "alone.mkv", large, _RATE, enlarged)}
    for number, what in itertools.product(range(_ROUNDS), runs):
        yield Note(f"timing {what}, round {number + 1} of {_ROUNDS}")
        seconds[what] = min(timed(runs[what])[0], seconds.get(what, math.inf))

    yield Note("checking the video")
    count, late = 0, sizes.frames - 2 * each + 1  # the last frame that a model made, if any is interpolated
    for count, frame in enumerate(decoded(output), 1):
        if abs(frame.time - (count - 1) / _RATE) > 0.002:
            raise RuntimeError(f"frame {count} has the time {frame.time}")
        if count - 1 == late:
            written = to_large.to_rgb(frame)
    if count != sizes.frames:
        raise RuntimeError(f"the video has {count} of {sizes.frames} frames")
    check("a late frame of the video", written, to_large.to_rgb(enlarged[late]), 4, np.mean)  # it is lossy
    # NumPy computes a corner of that frame, which spares the device the plans for another pixel format.
    before, fed = (to_small.to_rgb(frame)[:_SEEN_SIZE, :_SEEN_SIZE] for frame in frames[-2:])
    fed = _subsampled(interpolate(Net.load(rife, device="cpu"), before, fed), small) if rife else fed
    expected = _subsampled(upscale(Net.load(model, device="cpu"), fed[:_CHECKED_SIZE, :_CHECKED_SIZE]), large)
    corner = np.s_[:_CHECKED_SIZE, :_CHECKED_SIZE]  # the result's other parts see the edges of what was fed
    check("the models' result", to_large.to_rgb(enlarged[late])[corner], expected[corner], 2, np.mean)
    rates = {f"{what}, frames/s": sizes.frames / spent for what, spent in seconds.items()}
    yield rates | {"the whole, s": seconds["the whole"], "a video of one frame, s": fixed}
