"""Results that stay on the device."""

import copy
import pickle

import numpy as np
import pytest

from pyncnn_vk import DeviceArray, DeviceError, InputError, Picture, gpu
from pyncnn_vk.model import LayerSpec
from pyncnn_vk.net import planner_of
from support.harness import build_model, load, random_array

pytestmark = pytest.mark.vulkan
MODEL = build_model(
    [
        LayerSpec("Convolution", "a", ("x",), ("a",), {0: 3, 1: 3, 4: 1, 6: 81}),
        LayerSpec("Sigmoid", "y", ("a",), ("y",), {}),
    ],
    ["x"],
)
on_both = pytest.mark.parametrize("device", ["vulkan", "cpu"])


def picture(side, seed=0):
    return random_array(np.random.default_rng(seed), (3, side, side + 1))


@on_both
def test_they_are_values_that_outlive_later_calls_and_their_net(device):
    net = load(*MODEL, device=device)
    inputs = [picture(side, seed) for seed, side in enumerate((5, 5, 5, 9, 200, 7))]
    held = [net.run(x, ["x", "a", "y"], resident=True) for x in inputs]
    expected = [net.run(x, ["x", "a", "y"]) for x in inputs]
    net.close()
    for x in inputs:
        x[:] = 0
    for results, arrays in zip(held, expected, strict=True):
        for name, array in arrays.items():
            assert isinstance(results[name], DeviceArray)
            assert (results[name].shape, results[name].dtype) == (array.shape, array.dtype)
            np.asarray(results[name])[:] = 0
            np.testing.assert_array_equal(np.asarray(results[name]), array, strict=True)


@on_both
@pytest.mark.parametrize("source", ["vulkan", "cpu"])
def test_any_net_takes_them(source, device):
    first, second = load(*MODEL, device=source), load(*MODEL, device=device)
    for side in (5, 9, 120, 6):
        held = first.extract("y", picture(side), resident=True)
        np.testing.assert_array_equal(second.extract("y", held), second.extract("y", np.asarray(held)))


def test_a_chain_never_visits_the_host_and_soon_records_nothing(monkeypatch):
    net, x = load(*MODEL), picture(8)
    expected = x
    for _ in range(9):
        expected = net.extract("y", expected)
    with monkeypatch.context() as patch:
        patch.delattr(gpu.Device, "download")
        for n in range(9):
            if n == 4:
                patch.delattr(gpu.Device, "record")
            x = net.extract("y", x, resident=True)
    np.testing.assert_array_equal(np.asarray(x), expected)


@on_both
def test_pictures_and_batches_stay_too(device):
    net, pictures = load(*MODEL, device=device), {"x": Picture(), "y": Picture()}
    pixels = np.random.default_rng(0).integers(0, 256, (2, 5, 7, 3), np.uint8)
    held = net.extract("y", pixels, batch=True, pictures=pictures, resident=["y"])
    assert (held.shape, held.dtype) == (pixels.shape, np.uint8)
    twice = [net.extract("y", y, batch=True, pictures=pictures) for y in (held, np.asarray(held))]
    np.testing.assert_array_equal(*twice)
    np.testing.assert_array_equal(net.extract("x", {"x": held}), np.asarray(held, np.float32), strict=True)


def test_they_pass_through_host_layers():
    param = b"7767517\n3 3\nInput x 0 1 x\nTwice a 1 1 x a\nAbsVal y 1 1 a y\n"
    net = load(param, b"", layers={"Twice": lambda x: 2 * x}, precision="fp32")
    held = net.extract("y", net.extract("y", picture(4), resident=True), resident=True)
    np.testing.assert_array_equal(np.asarray(held), abs(4 * picture(4)))


def test_a_copy_is_the_same_value_and_a_pickle_is_an_array():
    held = load(*MODEL).extract("y", picture(4), resident=True)
    assert copy.deepcopy(held) is held
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(held)), np.asarray(held), strict=True)


@pytest.mark.parametrize(
    ("resident", "message"), [(["a"], "'a', which is not asked for"), (1.5, "True, False or")]
)
def test_resident_names_results(resident, message):
    with pytest.raises(InputError, match=message):
        load(*MODEL).extract("y", picture(4), resident=resident)


def test_after_a_device_loss_they_raise_and_the_net_goes_on():
    net = load(*MODEL)
    held, expected = net.extract("y", picture(4), resident=True), net.extract("y", picture(4))
    planner_of(net).backend.device._context.lost = True
    for use in (
        np.asarray,
        lambda x: net.extract("y", x),
        lambda x: load(*MODEL, device="cpu").extract("y", x),
    ):
        with pytest.raises(DeviceError, match="was lost"):
            use(held)
    np.testing.assert_array_equal(net.extract("y", picture(4)), expected)


@pytest.mark.vulkan
def test_small_arrays_share_allocations():
    net = load(*build_model([LayerSpec("AbsVal", "y", ("x",), ("y",), {})], ["x"]))
    held = [net.extract("y", np.float32([-n, n]), resident=True) for n in range(100)]
    assert len({x._residence.memory.buffer for x in held}) == 1
    assert [np.asarray(x).tolist() for x in held] == [[n, n] for n in range(100)]
