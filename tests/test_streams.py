"""Net.stream."""

import itertools

import numpy as np
import pytest

from pyncnn_vk import InputError, RuntimeNotice, gpu
from pyncnn_vk.backends import vulkan as backend
from pyncnn_vk.compiler.precision import PRECISIONS
from pyncnn_vk.model import LayerSpec
from pyncnn_vk.net import planner_of
from pyncnn_vk.planning.streams import IN_FLIGHT
from support.harness import assert_close, build_model, half, load, random_array

pytestmark = pytest.mark.vulkan
MODEL = build_model(
    [
        LayerSpec("Convolution", "a", ("x",), ("a",), {0: 8, 1: 3, 4: 1, 6: 216}),
        LayerSpec("Convolution", "y", ("a",), ("y",), {0: 3, 1: 1, 6: 24}),
    ],
    ["x"],
)
on_both = pytest.mark.parametrize("device", ["vulkan", "cpu"])


def frames(*sides):
    return [random_array(np.random.default_rng(n), (3, side, side)) for n, side in enumerate(sides)]


def assert_as_run(net, items, results):
    for x, result in zip(items, results, strict=True):
        np.testing.assert_array_equal(np.asarray(result["y"]), net.extract("y", x))


@pytest.fixture
def slow_device(monkeypatch):
    """So that the stream fills up."""
    monkeypatch.setattr(gpu.Submission, "is_done", lambda _: False)


@on_both
@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.usefixtures("slow_device")
def test_results_come_in_order_while_shapes_and_memory_grow(device, resident):
    net, items = load(*MODEL, device=device), frames(6, 6, 9, 40, 7, 160, 160, 170, 160, 6)
    assert_as_run(net, items, list(net.stream(items, resident=resident)))


@pytest.mark.usefixtures("slow_device")
def test_the_producer_may_refill_one_buffer_and_is_never_far_ahead():
    net, items, made = load(*MODEL), frames(*[8] * 9), []

    def refilled(buffer=np.empty((3, 8, 8))):  # noqa: B008
        for x in items:
            buffer[:] = x
            made.append(x)
            yield buffer

    leads = []
    for n, result in enumerate(net.stream(refilled())):
        assert_as_run(net, [items[n]], [result])
        leads.append(len(made) - n)
    assert max(leads) == IN_FLIGHT


@on_both
@pytest.mark.parametrize("last", [lambda: [np.zeros((5, 8, 8))], lambda: (1 // 0 for _ in [0])])
@pytest.mark.usefixtures("slow_device")
def test_an_error_comes_in_its_place(device, last):
    net, items, results = load(*MODEL, device=device), frames(8, 8, 8, 8), []
    with pytest.raises((InputError, ZeroDivisionError)):
        for result in net.stream(itertools.chain(items, last(), items)):
            results.append(result)
    assert_as_run(net, items, results)


@pytest.mark.usefixtures("slow_device")
def test_leaving_early_leaves_the_net_usable_and_takes_no_more_memory():
    net, items = load(*MODEL), frames(8, 8, 8, 8, 8)
    allocated = []
    for _ in range(4):
        for _ in net.stream(itertools.cycle(items)):
            break
        allocated.append(planner_of(net).backend.device.allocated_bytes)
    assert allocated[-1] <= allocated[0]
    assert_as_run(net, items, list(net.stream(items)))


@pytest.mark.parametrize("method", ["start", "wait"])
@pytest.mark.usefixtures("slow_device")
def test_ctrl_c_leaves_the_net_usable(method, monkeypatch):
    net, items = load(*MODEL), frames(*[8] * 6)
    list(net.stream(items))
    real, calls = getattr(gpu.Submission, method), itertools.count()

    def interrupted(submission):
        if method == "start":
            real(submission)
        if next(calls) == 1:
            raise KeyboardInterrupt
        if method == "wait":
            real(submission)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(gpu.Submission, method, interrupted)
        list(net.stream(items))
    assert_as_run(net, items, list(net.stream(items)))


@pytest.mark.usefixtures("slow_device")
def test_two_streams_of_one_net_may_be_chained():
    net, items = load(*MODEL), frames(8, 9, 8, 9, 8)
    second = net.stream(result["y"] for result in net.stream(items, resident=True))
    assert_as_run(net, [net.extract("y", x) for x in items], list(second))


@pytest.mark.usefixtures("slow_device")
def test_one_item_that_overflows_is_redone_from_its_own_values(monkeypatch):
    monkeypatch.setattr(backend, "explicit_precision", lambda *_: PRECISIONS[half()])
    items, buffer = frames(*[8] * 5), np.empty((3, 8, 8), np.float32)
    items[1] *= 1e6
    with pytest.warns(RuntimeNotice, match="repeated in fp32") as caught:
        results = list(load(*MODEL).stream(np.positive(x, out=buffer) for x in items))
    assert len(caught) == 1
    for x, result in zip(items, results, strict=True):
        assert_close(result["y"], load(*MODEL, device="cpu").extract("y", x), half())


def test_one_item_is_no_stream():
    with pytest.raises(InputError, match="an iterable of what run takes"):
        load(*MODEL).stream({"x": frames(8)[0]})
