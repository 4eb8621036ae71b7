"""The targets for streams of changing shapes, of tokens and of frames. Each function fills in its record."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from benchmarks import changing_shapes, frames, tokens
from benchmarks.cases import Case
from benchmarks.measure import Bench
from pyncnn_vk.cli.terminal import show_table
from pyncnn_vk.gpu import choose_device

Figures = Iterator[tuple[str, float, str, float]]
_INPUTS, _INPUTS_ON_A_CPU = 1000, 40
_FRAMES = 200
_TOKEN_MS = dict(zip(tokens.PROMPTS, (0.85, 1.3), strict=True))


def _show(title: str, record: dict[str, dict[Any, float]]) -> None:
    rows = [[name, str(what), f"{x:.4g}"] for name, figures in record.items() for what, x in figures.items()]
    show_table([title, "", ""], rows)


def shapes(bench: Bench, case: Callable[[str], Case], record: dict[str, Any]) -> Figures:
    """A software driver has a target of its own, since it shares the cores with the calling thread."""
    on_a_cpu = choose_device(None).kind == "software"
    cases = {
        "lengths": bench.with_weights(changing_shapes.text_encoder(bench.scratch)),
        "widths": case("ppocrv5_mobile_rec"),
        "crops": case("mobilenet_v2"),
    }
    for kind, model in cases.items():
        series = changing_shapes.Series(model, kind, _INPUTS_ON_A_CPU if on_a_cpu else _INPUTS)
        figures = record[kind] = bench.run(changing_shapes.new_and_repeated, series)  # warms the disk cache
        if on_a_cpu:
            ratio = figures["new, CPU ms"] / figures["repeated, CPU ms"]
            yield f"{kind}: the thread's time for a new shape over a repeated one", ratio, "<=", 5
            continue
        figures["all, s"] = bench.run(changing_shapes.ours, series)
        bench.run(changing_shapes.peer, replace(series, count=1))  # warms the driver's disk cache for it too
        figures["ncnn, all, s"], figures["ncnn, loading, s"] = bench.run(changing_shapes.peer, series)
        yield (
            f"{kind}: a new shape over a repeated one",
            figures["new, ms"] / figures["repeated, ms"],
            "<=",
            1.5,
        )
        yield f"{kind}: {_INPUTS} inputs over ncnn", figures["ncnn, all, s"] / figures["all, s"], ">=", 3
    _show("shapes", record)


def decoder(bench: Bench, case: Case, record: dict[str, Any]) -> Figures:
    expected = bench.run(tokens.reference, case)
    contenders = {
        "resident": (tokens.resident, case, expected),
        "drop-in": (tokens.drop_in, case, expected),
        "ncnn on Vulkan": (tokens.peer, case, True),
        "ncnn on the CPU": (tokens.peer, case, False),
    }
    record |= bench.in_turn(contenders)
    _show("ms after a prompt of", record)
    ours = record["resident"]
    for prompt in tokens.PROMPTS:
        yield f"A token after {prompt}, ms", ours[prompt], "<=", _TOKEN_MS[prompt]
        yield "The same through the drop-in, over that", record["drop-in"][prompt] / ours[prompt], "<=", 2
    yield f"A prompt of {tokens.PROMPTS[-1]}, ms", ours["prompt"], "<=", 6
    yield f"Plans for a reply of {tokens.REPLY} tokens", ours["plans"], "<=", 10
    yield "Its growth of device memory, over its caches in fp16", ours["growth"], "<=", 1.3
    yield "Plans for a reply with arrays as caches", ours["plans with arrays"], "<=", 10


def video_frames(bench: Bench, case: Case, record: dict[str, Any]) -> Figures:
    case = replace(case, shapes=dict.fromkeys(case.shapes, (3, 720, 1280)))
    ours = record["ours"] = bench.run(frames.stream, case, _FRAMES)
    record["ncnn"] = {"the model alone": bench.run(frames.peer, case)}
    _show("ms a frame", record)
    yield "720p frames: the device's busy share", ours["kernels"] / ours["stream"], ">=", 0.9
