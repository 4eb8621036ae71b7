"""Any array gives the right result, and one in the wrong layout an error that says how to mend it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyncnn_vk import InputError, Net, workers
from pyncnn_vk.layers.loading.random_weights import random_weights

PICTURE = "Input in 0 1 x 0=8 1=6 2=3"
CONVOLUTION = "Convolution conv 1 1 x y 0=4 1=1 6=12"
# These take as many values in any order, so only the Input layer can tell that the order is wrong.
PERCEPTRON = [PICTURE, "InnerProduct fc 1 1 x y 0=2 2=288"]
UPSCALER = [PICTURE, "Interp up 1 1 x y 0=1 1=2.0 2=2.0"]
ON_THE_HOST = [PICTURE, "Negate host 1 1 x y"]


def load(lines, device="cpu"):
    param = "\n".join(["7767517", f"{len(lines)} 9", *lines]).encode()
    layers = {"Negate": lambda x: np.negative(x, out=x)}
    return Net.load(
        param, random_weights(param, layers=layers), device=device, precision="fp32", layers=layers
    )


def variants(x):
    """Arrays of the shape of `x`, which holds whole numbers that every dtype has."""
    yield x
    yield np.ascontiguousarray(x.transpose(1, 2, 0)).transpose(2, 0, 1)
    yield np.asfortranarray(x)
    yield np.pad(x, 2)[2:-2, 2:-2, 2:-2]
    yield np.repeat(x, 2, 2)[::-1, ::-1, ::-2]
    yield np.broadcast_to(x[:1, :, :1], x.shape)
    yield np.frombuffer(b"?" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)  # unaligned and read-only
    yield from (x.astype(dtype) for dtype in ("f8", "f2", ">f4", ">i2", "i8", "i1", "?"))
    yield np.abs(x * 2).astype("u1").transpose(1, 2, 0).copy()[..., ::-1].transpose(2, 0, 1)  # from OpenCV


@pytest.mark.parametrize("shape", [(3, 5, 7), (3, 701, 503)], ids=["small", "copied on threads"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def test_any_strides_and_any_real_dtype_go_in_and_are_never_written(device, shape, monkeypatch):
    monkeypatch.setattr(workers, "_THREADS", 2)
    monkeypatch.setattr(workers, "_COPYING_THREADS", 2)
    lines = ["Input in 0 1 x", "Split s 1 2 x a b", "ReLU relu 1 1 a y", "Negate host 1 1 b z"]
    net = load(lines, device)
    for array in variants(np.random.default_rng(0).integers(-127, 128, shape).astype(np.float32)):
        values = np.array(array, np.float32)
        assert_array_equal(net.extract("y", array), values.clip(0), strict=True)
        assert_array_equal(net.extract("z", array), -values, strict=True)
        assert_array_equal(array, values)


@pytest.mark.vulkan
def test_inputs_of_unlike_sizes_are_copied_together(monkeypatch):
    monkeypatch.setattr(workers, "_THREADS", 4)
    monkeypatch.setattr(workers, "_COPYING_THREADS", 4)
    shapes = {"a": (3, 701, 503), "b": (1,), "c": (5, 200, 301), "d": (7, 9)}
    lines = [line for x in shapes for line in (f"Input {x} 0 1 {x}", f"ReLU r{x} 1 1 {x} y{x}")]
    rng = np.random.default_rng(0)
    inputs = {x: rng.integers(-127, 128, shape[::-1]).astype(np.float32).T for x, shape in shapes.items()}
    results = load(lines, "vulkan").run(inputs)
    for x, array in inputs.items():
        assert_array_equal(results[f"y{x}"], array.clip(0), strict=True)


def test_nested_lists_go_in():
    assert load(["Input in 0 1 x", "ReLU relu 1 1 x y"]).extract("y", [[-1, 2]]).tolist() == [[0, 2]]


@pytest.mark.parametrize("lines", [["Input in 0 1 x", CONVOLUTION], PERCEPTRON, UPSCALER, ON_THE_HOST])
@pytest.mark.parametrize(
    ("shape", "batch", "advice"),
    [
        ((6, 8, 3), False, r"transpose\(2, 0, 1\)"),
        ((2, 6, 8, 3), True, r"transpose\(2, 0, 1\)"),
        ((1, 3, 6, 8), False, "batch=True"),
        ((2, 3, 6, 8), False, "batch=True"),
        ((1, 6, 8, 3), False, r"batch=True.*transpose\(0, 3, 1, 2\)"),
        ((3, 0, 8), False, "'x' is empty"),
    ],
)
def test_a_picture_in_the_wrong_layout_is_refused_with_the_fix(lines, shape, batch, advice):
    with pytest.raises(InputError, match=advice):
        load(lines).run(np.ones(shape), batch=batch)


@pytest.mark.parametrize("channels", [1, 4])
def test_a_wrong_channel_count_is_refused_with_the_right_one(channels):
    with pytest.raises(InputError, match=rf"'conv': expected 3 channels, got shape \({channels}, 6, 8\)"):
        load([PICTURE, CONVOLUTION]).run(np.ones((channels, 6, 8)))


@pytest.mark.parametrize("shape", [(3, 20, 10), (3, 6, 3), (5, 6, 8), (6, 8)])
def test_a_declared_shape_leaves_other_sizes_free(shape):
    assert load([PICTURE, "ReLU relu 1 1 x y"]).extract("y", np.ones(shape)).shape == shape


def test_the_layers_overrule_a_wrong_declaration():
    takes_channels_last = load([PICTURE, "Permute p 1 1 x t 0=4", CONVOLUTION.replace(" x ", " t ")])
    assert takes_channels_last.extract("y", np.ones((6, 8, 3))).shape == (4, 6, 8)
    declared_backwards = load(["Input in 0 1 x 0=3 1=8 2=6", CONVOLUTION])
    assert declared_backwards.extract("y", np.ones((3, 6, 8))).shape == (4, 6, 8)
    with pytest.raises(InputError, match="transpose"):
        declared_backwards.run(np.ones((6, 8, 3)))


def test_a_cache_that_is_appended_to_may_start_empty():
    net = load(["Input in 0 2 past new", "Split s 1 1 past kept", "Concat append 2 1 kept new y 0=1"])
    new = np.ones((2, 1, 4), np.float32)
    assert_array_equal(net.extract("y", {"past": np.ones((2, 0, 4)), "new": new}), new, strict=True)
