"""`resize` and `Picture`. tools/checks/check_resize.py holds the same cases against PyTorch and OpenCV."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import pyncnn_vk
from pyncnn_vk import InputError, Picture, resize
from pyncnn_vk.model import LayerSpec
from pyncnn_vk.net import planner_of
from pyncnn_vk.pictures.resize import _open
from support.harness import assert_close, build_model, load, single_layer
from support.oracle import oracle

pytestmark = pytest.mark.vulkan
each_device = pytest.mark.parametrize("device", ["cpu", "vulkan"])
METHODS = ("nearest", "bilinear", "bicubic")
sides = st.integers(4, 13)


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@settings(max_examples=settings().max_examples * 2)
@given(
    st.sampled_from(METHODS[1:]),
    st.booleans(),
    sides,
    sides,
    sides,
    sides,
    st.sampled_from((1, 3, 4)),
    st.booleans(),
)
def test_resize_agrees_with_ncnn(method, align, h, w, height, width, channels, as_bytes):
    x = pixels(2, h, w, channels)
    spec = single_layer("Interp", {0: METHODS.index(method) + 1, 3: height, 4: width, 6: int(align)})
    planes = np.float32(x).transpose(0, 3, 1, 2).reshape(-1, h, w)
    expected = oracle.run(*build_model([spec], ["in0"]), {"in0": planes}, ["out0"])["out0"]
    expected = expected.reshape(2, channels, height, width).transpose(0, 2, 3, 1)
    y = resize(
        x if as_bytes else np.float64(x), (width, height), method=method, align_corners=align, device="vulkan"
    )
    assert y.dtype == (np.uint8 if as_bytes else np.float32)
    np.testing.assert_allclose(
        y, expected.clip(0, 255) if as_bytes else expected, atol=0.501 if as_bytes else 1e-3
    )


@each_device
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "nearest"}, [0, 0, 30, 60, 60]),
        ({"method": "nearest", "sampling": "top-left"}, [0, 0, 30, 30, 60]),
        ({"method": "nearest", "align_corners": True}, [0, 30, 30, 60, 60]),
        ({}, [0, 12, 30, 48, 60]),
        ({"sampling": "top-left"}, [0, 18, 36, 54, 60]),
    ],
)
def test_where_samples_lie(options, expected, device):
    assert resize(np.uint8([[0, 30, 60]]), (5, 1), device=device, **options).tolist() == [expected]


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize(
    ("device", "size"), [("vulkan", (9, 40)), ("cpu", (9, 40)), ("cpu", (1, 2)), ("cpu", (47, 30))]
)
def test_antialiasing_is_pillows(device, size, method):
    x, options = pixels(31, 47, 3), {"method": method, "antialias": True}
    as_pillow = Image.Resampling[method.upper()]
    floats = np.float32(x[..., 0])
    expected = Image.fromarray(floats).resize(size, as_pillow)
    np.testing.assert_allclose(resize(floats, size, device=device, **options), expected, atol=1e-3)

    expected = np.int16(Image.fromarray(x).resize(size, as_pillow))
    net = load(*build_model([single_layer("ReLU", {})], ["in0"]), device=device, precision="fp32")
    fed = net.extract("out0", x, pictures={"in0": Picture(norm=1, size=size, **options)})
    for y in (resize(x, size, device=device, **options), fed.transpose(1, 2, 0)):
        assert np.abs(y - expected).max() <= 1
        assert np.mean(y != expected) < 0.02  # a tie may round the other way


def test_a_picture_pickled_without_antialias_has_none():
    old = Picture(size=(3, 2))
    del vars(old)["antialias"]
    picture = pickle.loads(pickle.dumps(old))
    assert {picture} == {Picture(size=(3, 2))}
    net, x = load(*build_model([single_layer("ReLU", {})], ["in0"]), device="cpu"), pixels(9, 9)
    y = net.extract("out0", x, pictures={"in0": picture})
    np.testing.assert_allclose(y[0] * 255, resize(np.float32(x), (3, 2), device="cpu"), rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_resize_and_its_elementwise_chain_are_one_dispatch(method, dtype):
    x = pixels(3, 9, 7).astype(dtype)
    options = {"method": method, "channels_first": True, "then": lambda t: (255 - t) * 0.5}
    y = resize(x, (20, 11), device="vulkan", **options)
    np.testing.assert_allclose(
        y, resize(x, (20, 11), device="cpu", **options), atol=1 if dtype == np.uint8 else 1e-3
    )
    assert len(_open("vulkan")[0].executables()[-1].plan.dispatches) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: resize(pixels(4, 4), (0, 3)), "width, height"),
        (lambda: resize(pixels(4, 4), 3), "width, height"),
        (lambda: resize(pixels(4), (3, 3)), "2 to 4 axes"),
        (lambda: resize(pixels(4, 4), (3, 3), method="lanczos"), "bicubic"),
        (lambda: resize(pixels(4, 4), (10**6, 10**6), device="cpu"), "Cannot resize"),
        (lambda: Picture(mean=(1, 2)), "mean must be"),
        (lambda: Picture(letterbox=True), "needs a size"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()


CONVOLUTION = [single_layer("Convolution", {0: 3, 1: 3, 4: 1, 5: 1, 6: 81})]


@each_device
@pytest.mark.parametrize("batch", [False, True])
def test_a_picture_is_swapped_letterboxed_and_normalised(device, batch):
    net, x = (
        load(*build_model(CONVOLUTION, ["in0"]), device=device, precision="fp32"),
        pixels(2, 10, 42, 3)[:, :, ::2],
    )
    picture = Picture(mean=(10, 20, 30), norm=(0.01, 0.02, 0.03), swap_rb=True, size=(14, 12), letterbox=True)
    assert picture.placement(21, 10) == (0, 2, 14, 7)
    canvas = np.full((2, 12, 14, 3), 114.0)
    canvas[:, 2:9] = resize(np.float32(x), (14, 7), device="cpu")[..., ::-1]
    expected = net.extract("out0", ((canvas - picture.mean) * picture.norm).transpose(0, 3, 1, 2), batch=True)
    result = net.extract("out0", x if batch else x[0], batch=batch, pictures={"in0": picture})
    assert_close(result, expected if batch else expected[0])


@pytest.mark.parametrize("side", [5, 301])
def test_a_picture_comes_back_as_bytes(side, precision):
    # No bias: with Vulkan's minimum of four bindings, that would be a dispatch of its own in fp16.
    model = build_model([single_layer("Convolution", {0: 3, 1: 3, 4: 1, 6: 81})], ["in0"])
    net, x = load(*model, precision=precision), pixels(side, side, 3)
    both = dict.fromkeys(("in0", "out0"), Picture(swap_rb=True))
    y = net.run(x, pictures=both)["out0"]
    assert len(planner_of(net).backend.executables()[0].plan.dispatches) <= 3
    floats = net.extract("out0", x[..., ::-1].transpose(2, 0, 1) / 255)
    assert y.dtype == np.uint8
    np.testing.assert_allclose(y, (floats * 255).clip(0, 255).transpose(1, 2, 0)[..., ::-1], atol=1)


def test_pictures_pass_through_a_model_with_host_layers():
    specs = [LayerSpec("Invert", "invert", ("in0",), ("out0",), {})]
    param = pyncnn_vk.model.format_param(specs).encode()
    net, x = load(param, layers={"Invert": lambda x: 1 - x}), pixels(4, 5, 1)
    y = net.extract("out0", x, pictures={"in0": Picture(), "out0": Picture()})
    np.testing.assert_array_equal(y, 255 - x, strict=True)


@pytest.mark.parametrize(
    ("x", "pictures", "message"),
    [
        (np.zeros((4, 4, 3)), {"in0": Picture()}, "uint8"),
        (pixels(3, 8, 8), {"in0": Picture()}, "1, 3 or 4 channels"),
        (pixels(4, 4, 3), {"in": Picture()}, "neither fed nor"),
        (pixels(4, 4, 3), Picture(), "dict of Picture"),
    ],
)
def test_what_is_no_picture_is_refused(x, pictures, message):
    with pytest.raises(InputError, match=message):
        load(*build_model(CONVOLUTION, ["in0"]), device="cpu").run(x, pictures=pictures)


def test_a_net_pickles_with_its_files_and_options(tmp_path):
    for name, contents in zip(("m.param", "m.bin"), build_model(CONVOLUTION, ["in0"]), strict=True):
        (tmp_path / name).write_bytes(contents)
    net, x = load(tmp_path / "m.param", precision="fp16-packed"), np.float32(pixels(3, 4, 5))
    pickled = pickle.dumps(net)
    (tmp_path / "m.bin").unlink()
    np.testing.assert_array_equal(pickle.loads(pickled).extract("out0", x), net.extract("out0", x))
