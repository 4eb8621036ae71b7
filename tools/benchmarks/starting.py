"""Short jobs as whole processes with warm caches, beside the floor. The programs are in `programs/`."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import jobs, upscaling
from benchmarks.cases import Case
from benchmarks.checking import check
from benchmarks.measure import Bench
from benchmarks.streams import Figures
from benchmarks.worker import Steps, WorkerError
from pyncnn_vk.cli.terminal import show_table

_PROGRAMS = Path(__file__).parent / "programs"
_SMALL = ("mobilenet_v2", "yolov8n", "realsr_rrdb_x4")
_LARGE = {"qwen3_0.6b_decoder": 1, "sd15_unet": 2}  # with the seconds that each may take
_ROUNDS = 3


class Program:
    """A Python program with caches of its own. As after `pip install`, the bytecode is cached too."""

    def __init__(self, bench: Bench) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=bench.scratch))
        places = ("PYNCNN_VK_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR")
        self._environment = {
            **os.environ,
            **dict.fromkeys(places, str(self.folder)),
            "PYTHONPATH": os.pathsep.join([str(_PROGRAMS.parents[2]), os.environ.get("PYTHONPATH", "")]),
            "PYTHONPYCACHEPREFIX": str(bench.scratch / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def run(self, *arguments: object) -> tuple[float, str]:
        """The seconds from its start to its exit, and what it printed."""
        start, line = time.perf_counter(), [sys.executable, *map(str, arguments)]
        ending = subprocess.run(line, env=self._environment, capture_output=True, text=True, check=False)
        if ending.returncode:
            raise WorkerError(ending.stderr[-500:] or f"exit status {ending.returncode}")
        return time.perf_counter() - start, ending.stdout


def _timed(runs: dict[str, Callable[[], float]], record: dict[str, float]) -> dict[str, float]:
    """First runs fill the caches, side by side. Then the programs take turns, and medians count."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda run: run(), runs.values()))
    rounds = [{name: run() for name, run in runs.items()} for _ in range(_ROUNDS)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in runs}
    show_table(["", "s"], [[name, f"{seconds:.3f}"] for name, seconds in medians.items()])
    record |= medians
    return medians


def _whole(program: Program, *arguments: object) -> Callable[[], float]:
    return lambda: program.run(*arguments)[0]


def _one_result(bench: Bench, case: Case, is_whole: bool) -> Callable[[], float]:
    """Times the whole process, or only from `Net.load` on. Every run's result is checked."""
    program, expected = Program(bench), bench.run(jobs.reference, case)
    (program.folder / "inputs").mkdir()
    for name, array in case.inputs().items():
        np.save(program.folder / "inputs" / name, array)

    def run() -> float:
        arguments = _PROGRAMS / "one_result.py", case.param, case.weights, program.folder, *expected
        seconds, printed = program.run(*arguments)
        check({name: np.load(program.folder / f"{n}.npy") for n, name in enumerate(expected)}, expected)
        return seconds if is_whole else float(printed)

    return run


def _results(
    bench: Bench, case_of: Callable[[str], Case], names: list[str], is_whole: bool
) -> dict[str, Callable[[], float]]:
    with ThreadPoolExecutor() as pool:
        return dict(
            zip(names, pool.map(lambda name: _one_result(bench, case_of(name), is_whole), names), strict=True)
        )


def first_results(bench: Bench, case_of: Callable[[str], Case], record: dict[str, float]) -> Figures:
    runs = {
        "floor": _whole(Program(bench), _PROGRAMS / "floor.py"),
        **_results(bench, case_of, [*_SMALL], True),
    }
    seconds = _timed(runs, record)
    for name in _SMALL:
        yield f"One result of {name}, s over the floor", seconds[name] - seconds["floor"], "<=", 0.15


def large_models(bench: Bench, case_of: Callable[[str], Case], record: dict[str, float]) -> Figures:
    for name, seconds in _timed(_results(bench, case_of, [*_LARGE], False), record).items():
        yield f"{name}, from loading to a result, s", seconds, "<=", _LARGE[name]


def one_picture(bench: Bench, sizes: upscaling.Sizes, record: dict[str, float]) -> Figures:
    folder = Path(tempfile.mkdtemp(dir=bench.scratch)) / "models"
    folder.mkdir()
    model, source, (pixels,) = (
        upscaling.write_model(folder, 2, sizes),
        folder / "in.png",
        upscaling.scenes(sizes, 1),
    )
    Image.fromarray(pixels).save(source)
    for_peer = model.with_stem("peer")  # it asks for these blobs by name
    for_peer.write_text(re.sub(r" out\b", " output", re.sub(r" b0\b", " data", model.read_text())))
    shutil.copy(model.with_suffix(".bin"), for_peer.with_suffix(".bin"))
    commands = {
        "pyncnn-vk": ("-m", "pyncnn_vk", "upscale", model, source, "-o"),
        "pyncnn-vk-realesrgan": (
            "-m",
            "pyncnn_vk.cli.realesrgan",
            "-m",
            folder,
            "-n",
            model.stem,
            "-s",
            2,
            "-i",
            source,
            "-o",
        ),
        "Real-ESRGAN's C++": (_PROGRAMS / "realesrgan_peer.py", for_peer, source),
    }
    runs = {name: _whole(Program(bench), *line, folder / f"{name}.png") for name, line in commands.items()}
    *ours, (_, peer) = _timed(runs, record).items()
    first, *others = (np.asarray(Image.open(folder / f"{name}.png")) for name in commands)
    upscaling.check_corner(model, sizes, pixels, first)
    for other in others:  # the C++ treats the borders otherwise
        upscaling.check("another command's picture", other, first, 1, np.mean)
    for name, seconds in ours:
        yield f"One PNG by {name}, s", seconds, "<=", 0.7
        yield "The same, over Real-ESRGAN's C++", peer / seconds, ">=", 2.5


def _check_lines(case: Case, saved: Path) -> Steps:
    with np.load(saved) as arrays:
        for name in [name for name in arrays if name.startswith("line")]:
            expected = jobs.on_the_cpu(case, {"in0": arrays[name]}, ["out0"], 2)
            check({"out0": arrays[name.replace("line", "result")]}, expected)
    yield True


def text_lines(bench: Bench, case: Case, record: dict[str, float]) -> Figures:
    """Each run has lines of its own, so the caches are warm from other pages."""
    program = Program(bench)
    run = partial(program.run, _PROGRAMS / "text_lines.py", case.param, case.weights, program.folder)
    figures = [[float(x) for x in run(seed)[1].split()] for seed in range(2 + _ROUNDS)]
    bench.run(_check_lines, case, program.folder / "lines.npz")
    show_table(
        ["run", "s", "longest call after the tenth, ms"],
        [[str(n), f"{s:.3f}", f"{1e3 * x:.1f}"] for n, (s, x) in enumerate(figures)],
    )
    seconds, longest = record["lines, s"], record["longest call, s"] = np.median(
        figures[-_ROUNDS:], 0
    ).tolist()
    yield "1,100 lines from loading on, s", seconds, "<=", 0.8
    yield "Their longest call after the tenth, ms", 1e3 * longest, "<=", 10
