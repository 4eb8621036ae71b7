"""One plan serves a range of shapes, and gives the bits of a Net that has seen no other."""

import numpy as np
import pytest

from pyncnn_vk import InputError, Picture, background, custom, resize
from pyncnn_vk.backends import plan_finder
from pyncnn_vk.model import LayerSpec
from pyncnn_vk.net import planner_of
from pyncnn_vk.pictures.resize import _open
from pyncnn_vk.planning import request
from support.decoders import DECODERS, decoder, step, tokens
from support.harness import assert_close, build_model, load, random_array, single_layer

pytestmark = pytest.mark.vulkan
UNET = build_model(
    [
        LayerSpec("Convolution", "a", ("in0",), ("a",), {0: 8, 1: 3, 4: 1, 6: 216, 9: 1}),
        LayerSpec("Split", "split", ("a",), ("skip", "like", "b"), {}),
        LayerSpec("Convolution", "down", ("b",), ("down",), {0: 8, 1: 3, 3: 2, 4: -233, 6: 576}),
        LayerSpec("Pooling", "pool", ("down",), ("pool",), {0: 1, 1: 3, 2: 2, 3: 1}),
        LayerSpec("Interp", "up", ("pool", "like"), ("up",), {0: 2, 5: 1}),
        LayerSpec("Concat", "join", ("skip", "up"), ("join",), {}),
        LayerSpec("ConvolutionDepthWise", "out0", ("join",), ("out0",), {0: 16, 1: 3, 4: 1, 6: 144, 7: 16}),
    ],
    ["in0"],
)


@pytest.fixture
def lowerings(monkeypatch):
    calls, real = [], request.lower
    monkeypatch.setattr(request, "lower", lambda *arguments: calls.append(1) or real(*arguments))
    return calls


@pytest.mark.parametrize("device", ["vulkan", "cpu"])
def test_heights_widths_and_batches_share_a_few_plans(device, lowerings):
    net, rng, calls = load(*UNET, device=device, precision="fp32"), np.random.default_rng(0), []
    for _ in range(60):
        x = random_array(rng, (rng.integers(2, 5), 3, *rng.integers(12, 30, 2)))
        calls.append((x, net.extract("out0", x, batch=True)))
    assert len(lowerings) <= 12
    for x, result in calls[-3:]:
        fresh = load(*UNET, device=device, precision="fp32")
        np.testing.assert_array_equal(result, fresh.extract("out0", x, batch=True))


def test_a_shape_that_settles_gets_a_plan_of_its_own(monkeypatch):
    monkeypatch.setattr(plan_finder, "_REPEATS_TO_SPECIALISE", 3)
    monkeypatch.setattr(plan_finder, "_SECONDS_BEFORE_COMPILING", 0)
    net, x = load(*UNET, precision="fp32"), random_array(np.random.default_rng(0), (3, 14, 15))
    net.extract("out0", x[:, 1:])
    backend, first, counts = planner_of(net).backend, net.extract("out0", x), []
    for _ in range(5):
        np.testing.assert_array_equal(net.extract("out0", x), first)
        background.wait()
        counts.append(backend.compilations)
    assert counts == [2, 2, 3, 3, 3]


def test_a_short_job_compiles_no_plan_for_its_repeated_shape(monkeypatch):
    monkeypatch.setattr(plan_finder, "_REPEATS_TO_SPECIALISE", 2)
    monkeypatch.setattr(plan_finder, "_SECONDS_BEFORE_COMPILING", 3600)
    net, x = load(*UNET, precision="fp32"), random_array(np.random.default_rng(0), (3, 14, 15))
    for each in (x[:, 1:], *[x] * 5):
        net.extract("out0", each)
        background.wait()
    assert planner_of(net).backend.compilations == 2


def test_a_shape_that_does_not_fit_is_refused_after_others_that_did():
    net = load(*build_model([single_layer("Convolution", {0: 4, 1: 5, 6: 300})], ["in0"]))
    for side in (9, 8, 7):
        net.extract("out0", np.ones((3, side, 9)))
    for shape, message in (((3, 4, 9), "at least"), ((2, 8, 9), "expected 3 channels"), ((8, 9), "channels")):
        with pytest.raises(InputError, match=message):
            net.extract("out0", np.ones(shape))


@pytest.mark.parametrize("settings", [{}, {"letterbox": True}, {"antialias": True}, {"method": "nearest"}])
def test_crops_and_the_sizes_of_pictures_share_plans(settings, lowerings):
    model = build_model([single_layer("AbsVal", {})], ["in0"])
    net, rng, calls = load(*model, precision="fp32"), np.random.default_rng(0), []
    for _ in range(50):
        crop = rng.integers(0, 256, (*rng.integers(41, 59, 2), 3), np.uint8)
        pictures = {"in0": Picture(size=(int(rng.integers(31, 40)), 30), **settings)}
        calls.append((crop, pictures, net.extract("out0", crop, pictures=pictures)))
    assert len(lowerings) <= 16
    for crop, pictures, result in calls[-2:]:
        fresh = load(*model, precision="fp32")
        np.testing.assert_array_equal(result, fresh.extract("out0", crop, pictures=pictures))


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_a_side_that_fits_needs_no_plan_of_its_own(method, lowerings):
    net = load(*build_model([single_layer("AbsVal", {})], ["in0"]), precision="fp32")
    rng, pictures = np.random.default_rng(0), {"in0": Picture(size=(30, 30), method=method, norm=1)}
    crops = [rng.integers(0, 256, (h, w, 3), np.uint8) for h, w in ((41, 43), (25, 27), (30, 27), (25, 30))]
    results = [net.extract("out0", crop, pictures=pictures) for crop in crops]
    assert len(lowerings) == 2
    for crop, result in zip(crops, results, strict=True):
        expected = resize(np.float32(crop), (30, 30), method=method, device="cpu").clip(0, 255)
        np.testing.assert_allclose(result, expected.transpose(2, 0, 1), atol=1e-3)


def test_resize_shares_plans_too():
    (backend, _), rng = _open("vulkan"), np.random.default_rng(0)
    earlier = backend.compilations
    for n in range(20):
        x, size = random_array(rng, (50 + n, 80 - n, 3)), (20 + n, 17)
        assert_close(
            resize(x, size, method="bicubic", device="vulkan"),
            resize(x, size, method="bicubic", device="cpu"),
        )
    assert backend.compilations - earlier <= 6


def test_a_users_layer_gets_plain_ints():
    class Count(custom.Layer):
        def lower(self, x):
            assert all(type(extent) is int for extent in x.shape)
            return x + float(x.size)

    net = load(b"7767517\n2 2\nInput x 0 1 x\nCount y 1 1 x y\n", b"", layers={"Count": Count})
    assert [net.extract("y", np.zeros(n))[0] for n in (3, 4, 5)] == [3, 4, 5]


def test_decoding_soon_makes_no_pipeline(precision):
    net, caches, pipelines = load(*decoder(DECODERS["MultiHeadAttention"]), precision=precision), {}, []
    for x in tokens(40):
        _, caches = step(net, x[None], caches, resident=False)
        pipelines.append(planner_of(net).backend.device.pipelines_created)
    assert pipelines[-1] == pipelines[19], pipelines


def test_the_passes_of_one_layer_do_not_share_a_tile_that_fits_only_one():
    """A large window goes axis by axis, and only the pass down the columns can stack its results."""
    params = {0: 1, 1: 5, 2: 1, 3: 0, 5: 3, 13: 1, 14: 0, 15: 1, 16: 4, 23: 4}
    model = build_model([single_layer("Pooling3D", params)], ["in0"])
    net, reference = load(*model, precision="fp32"), load(*model, device="cpu")
    for width in (11, 12, 13):
        x = random_array(np.random.default_rng(0), (16, 14, 9, width))
        assert_close(net.extract("out0", x), reference.extract("out0", x))
