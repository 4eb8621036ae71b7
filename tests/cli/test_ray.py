import contextlib
import importlib.util
import os
import re
import signal
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from pyncnn_vk import DeviceError
from pyncnn_vk.cli.options import with_ray_address
from pyncnn_vk.cluster import Failure
from pyncnn_vk.cluster.gpus import device_for
from pyncnn_vk.cluster.worker import Tally, work_with_care
from support.processes import finish, start_python

MODEL = Path(__file__).parents[2] / "models" / "upscale2x.param"
DEVICES = [
    SimpleNamespace(index=index, name=kind, kind=kind, uuid=digit * 32)
    for index, (kind, digit) in enumerate(
        [("integrated", "1"), ("discrete", "c"), ("discrete", "b"), ("software", "0"), ("discrete", "a")]
    )
]
NVIDIA = [f"GPU-{d * 8}-{d * 4}-{d * 4}-{d * 4}-{d * 12}" for d in "ab"]


def test_ray_s_gpus_are_found_by_uuid_or_else_in_order():
    assert [device_for(gpu, DEVICES, NVIDIA).index for gpu in "012"] == [4, 2, 1]
    assert [device_for(gpu, DEVICES, []).index for gpu in "012"] == [1, 2, 4]
    assert [device_for(gpu, DEVICES, []).index for gpu in (NVIDIA[1], "GPU-aaaa")] == [2, 4]


@pytest.mark.parametrize(("gpu", "uuids"), [("3", NVIDIA), ("0", ["GPU-dddd"]), ("GPU-dddd", []), ("", [])])
def test_a_gpu_that_vulkan_lacks_is_not_replaced_by_another(gpu, uuids):
    with pytest.raises(DeviceError, match="none of Vulkan's devices"):
        device_for(gpu, DEVICES, uuids)


def test_the_address_is_optional():
    for address in ("auto", "head:6379", "[::1]:6379", "ray://head:10001"):
        assert with_ray_address(["--ray", address]) == ["--ray", address]
    for rest in ([], ["-o", "out"], ["m.param"], ["C:\\in"]):
        assert with_ray_address(["--ray", *rest]) == ["--ray=local", *rest]


def test_without_ray_the_error_says_how_to_get_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.data", None)
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    Image.new("RGB", (2, 2)).save("a.png")
    result = cli(f"upscale {MODEL} . -o out --ray")
    assert result.status == 1
    assert "pip install 'pyncnn-vk[ray]'" in result.err


def test_a_file_that_kills_every_worker_fails_alone():
    def work(tasks):
        return [sys.exit() if task == "deadly" else task.upper() for task in tasks]

    tally, results = Tally(), []
    for _ in range(5):  # as Ray does, but it never stops
        with contextlib.suppress(SystemExit):
            results = work_with_care(work, ["good", "deadly", "fine"], tally.add)
    assert results == ["GOOD", Failure("3 workers died while they worked on it"), "FINE"]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


@pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="ray is not installed")
@pytest.mark.slow
def test_two_workers_give_the_files_of_one_process_though_one_is_killed(cli, tmp_path):
    rng = np.random.default_rng(0)
    Path("in").mkdir()
    for number in range(60):
        Image.fromarray(rng.integers(0, 256, (40, 50 + number % 3, 3), np.uint8)).save(f"in/{number}.png")
    Path("in/bad.png").write_bytes(b"no picture")
    line = f"upscale {MODEL} in --device vulkan -o "
    assert cli(line + "alone").status == 1

    with tempfile.TemporaryDirectory() as home:  # a short path, as Ray's sockets lie under it
        process = start_python(
            f"import os; from pyncnn_vk.cli import main; os.chdir({str(tmp_path)!r})",
            f"main({(line + 'spread --ray --workers 2').split()!r})",
            HOME=home,
            CUDA_VISIBLE_DEVICES="",  # two workers, however many GPUs there are
            RAY_TMPDIR=home,
            PYTHONPATH=str(MODEL.parents[1]),
        )
        watchdog = threading.Timer(300, process.kill)
        watchdog.start()
        try:
            workers = (re.match(r"Worker: process (\d+)", text) for text in process.stdout)
            first = next(filter(None, workers), None)
            if first:
                os.kill(int(first[1]), signal.SIGKILL)
                done_by_then = len(list(Path("spread").glob("[!.]*")))
        finally:
            watchdog.cancel()
            result = finish(process)
        logs = [path.name for path in Path(home).glob("ray/session_latest/logs/*")]

    assert first, result.stderr
    assert done_by_then < 60
    assert "Worker: " in result.stdout
    assert result.stdout.endswith("Files: 60 done, 1 failed\n")
    assert result.returncode == 1
    assert re.search(r"^error: cannot read \S*bad.png as a picture", result.stderr, re.MULTILINE)
    assert "warning: Ray knows of no GPU" in result.stderr
    assert "Traceback" not in result.stderr
    assert contents("spread") == contents("alone")
    assert "raylet.out" in logs
    assert "dashboard.log" not in logs  # its process would look up cloud metadata
