"""`Net.submit` gives a Future of what `run` gives."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pyncnn_vk
from pyncnn_vk import DeviceArray, InputError, Picture
from support.graphs import written_graph
from support.harness import load

DOUBLING = written_graph("BinaryOp 1 1 x y 0=2 1=1 2=2.0")


@pytest.fixture(params=["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def net(request):
    return load(DOUBLING, device=request.param, precision="fp32")


def test_the_inputs_are_copied_before_it_returns(net):
    buffer, futures = np.empty(5, np.float32), []
    for number in range(20):
        buffer[:] = number
        futures.append(net.submit(buffer[: 2 + number % 3]))
    assert [future.result(60)["y"].tolist() for future in futures] == [
        [2 * n] * (2 + n % 3) for n in range(20)
    ]


def test_a_caller_may_wait_for_each_answer(net):
    x = np.ones(3)
    for _ in range(5):
        x = net.submit(x, resident=True).result(60)["y"]
    assert isinstance(x, DeviceArray) and np.asarray(x).tolist() == [32] * 3


def test_it_takes_the_keywords_of_run(net):
    future = net.submit(
        {"x": np.full((2, 1, 1, 3), 7, np.uint8)}, "y", batch=True, pictures={"x": Picture(norm=1)}
    )
    np.testing.assert_array_equal(future.result(60)["y"], np.full((2, 3, 1, 1), 14))


def test_an_error_belongs_to_its_own_future(net):
    futures = [net.submit(x) for x in (np.ones(2), {"z": np.ones(2)}, np.ones((1,) * 6), "text", np.ones(2))]
    assert [type(future.exception(60)) for future in futures] == [type(None), *[InputError] * 3, type(None)]


def test_it_serves_asyncio_and_many_threads(net):
    async def answers():
        return await asyncio.gather(*(asyncio.wrap_future(net.submit(np.full(2, n))) for n in range(9)))

    assert [result["y"][0] for result in asyncio.run(answers())] == list(range(0, 18, 2))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: net.submit(np.full(2, n)).result(60)["y"][0], range(40))
        assert list(results) == list(range(0, 80, 2))


def test_waiting_calls_can_be_cancelled_and_the_others_outlive_close():
    started, go_on = threading.Event(), threading.Event()

    def slow(x):
        started.set()
        assert go_on.wait(60)
        return x + 1

    with load(written_graph("Slow 1 1 x y"), device="cpu", layers={"Slow": slow}) as net:
        first, second, third = (net.submit(np.full(2, n)) for n in range(3))
        assert started.wait(60) and second.cancel() and not first.cancel()
    assert isinstance(net.submit(np.ones(2)).exception(60), InputError)
    go_on.set()
    assert (first.result(60)["y"][0], third.result(60)["y"][0]) == (1, 3)
    with pytest.raises(InputError, match="closed"):
        net.run(np.ones(2))


@pytest.mark.vulkan
def test_the_exit_waits_for_submitted_calls():
    script = f"""import pyncnn_vk
net = pyncnn_vk.Net.load({DOUBLING!r}, device="vulkan", precision="fp32")
net.submit([21.0]).add_done_callback(lambda future: print(future.result()["y"][0]))"""
    root = Path(pyncnn_vk.__file__).parent.parent
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True, cwd=root, timeout=120) == "42.0\n"
    )
