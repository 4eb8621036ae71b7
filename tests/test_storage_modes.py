"""Images, the precisions, and the guard against fp16 overflow."""

import warnings

import numpy as np
import pytest

from pyncnn_vk import DeviceError, RuntimeNotice
from pyncnn_vk.backends import vulkan as backend
from pyncnn_vk.compiler.precision import PRECISIONS
from pyncnn_vk.model import LayerSpec, format_param, format_tagged
from pyncnn_vk.net import planner_of
from support.graphs import written_graph
from support.harness import assert_close, build_model, half, load, precisions, random_array, single_layer
from support.kernels import compilation_of

pytestmark = pytest.mark.vulkan

POOLS = [LayerSpec("Pooling", f"pool{n}", (f"b{n}",), (f"b{n + 1}",), {1: 3, 3: 1, 5: 1}) for n in range(5)]
# Maxima of an input might be ids, and stay in fp32. Means do not.
MEANS = [
    LayerSpec("Pooling", f"mean{n}", (f"b{n}",), (f"b{n + 1}",), {0: 1, 1: 3, 3: 1, 5: 1}) for n in range(2)
]


def program_of(net):
    (executable,) = planner_of(net).backend.executables()
    return compilation_of(executable).program


@pytest.mark.parametrize(("width", "images"), [(16, 2), (17, 0)])
def test_blobs_take_turns_in_images_or_stay_in_buffers(width, images, precision, monkeypatch):
    monkeypatch.setenv("PYNCNN_VK_LIMITS", "image_extent=16")
    model, x = build_model(POOLS, ["b0"]), random_array(np.random.default_rng(0), (9, 5, width))
    net = load(*model, storage="image", precision=precision)
    np.testing.assert_array_equal(net.extract("b5", x), load(*model, device="cpu").extract("b5", x))
    assert len(program_of(net).images) == images


def test_packed_halves_leave_elempack_1_in_fp32():
    x = np.full((4, 3, 3), 1.0001, np.float32)
    for elempack, expected in ((1, x), (4, np.ones_like(x))):
        net = load(*build_model(MEANS, ["b0"]), precision="fp16-packed", max_elempack=elempack)
        np.testing.assert_allclose(net.extract("b2", x), expected, rtol=1e-6)


def test_halves_are_rounded_to_the_nearest():
    x = np.random.default_rng(0).uniform(0.01, 60000, (64, 1, 1)).astype(np.float32)
    y = load(*build_model(MEANS, ["b0"]), precision=half()).extract("b2", x)
    np.testing.assert_allclose(y, x.astype(np.float16).astype(np.float32), rtol=1e-6)


@pytest.mark.parametrize(
    ("limit", "asked"), [("fp16_storage", "fp16"), ("fp16_arithmetic", "fp16-arithmetic")]
)
def test_what_the_device_lacks_is_refused(limit, asked, monkeypatch):
    monkeypatch.setenv("PYNCNN_VK_LIMITS", f"{limit}=0")
    with pytest.raises(DeviceError, match="has no"):
        load(*build_model(POOLS, ["b0"]), precision=asked)


def test_a_huge_pooling_window_is_right(precision):
    model = build_model([single_layer("Pooling", {0: 1, 1: 300})], ["in0"])
    x = random_array(np.random.default_rng(0), (2, 300, 301), (200, 400))
    expected = load(*model, device="cpu").extract("out0", x)
    assert_close(load(*model, precision=precision).extract("out0", x), expected, precision)


def amplifier(gain, precision):
    """Multiplies by `gain` and stores that, takes it back, and hides whatever happened behind a Sigmoid."""
    specs = [
        LayerSpec("Convolution", "grow", ("x",), ("a",), {0: 4, 1: 1, 6: 16}),
        LayerSpec("Pooling", "pool", ("a",), ("b",), {1: 2}),
        LayerSpec("BinaryOp", "shrink", ("b",), ("c",), {0: 3, 1: 1, 2: gain * 1000.0}),
        LayerSpec("Sigmoid", "hide", ("c",), ("y",), {}),
    ]
    return load(format_param(specs).encode(), format_tagged(np.eye(4) * gain), precision=precision)


@pytest.fixture
def auto_means_half(monkeypatch):
    """As it does on hardware."""
    monkeypatch.setattr(
        backend, "explicit_precision", lambda asked, _: PRECISIONS[half() if asked == "auto" else asked]
    )


def noticed(net, x):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return net.run(x), [str(w.message) for w in caught if w.category is RuntimeNotice]


@pytest.mark.usefixtures("auto_means_half")
def test_a_hidden_overflow_is_redone_in_fp32_call_by_call():
    net, exact = amplifier(100.0, "auto"), amplifier(100.0, "fp32")
    for value, overflows in ((500, False), (1000, True), (500, False), (1000, True)):
        x = np.full((4, 3, 3), value, np.float32)
        results, notices = noticed(net, x)
        assert_close(results["y"], exact.extract("y", x), "fp32" if overflows else "fp16")
        assert ["'grow'" in notice and "fp32" in notice for notice in notices] == [True] * overflows


@pytest.mark.usefixtures("auto_means_half")
@pytest.mark.parametrize(("gain", "value"), [(1e5, 0.5), (0.01, 1e5)], ids=["weight", "input"])
def test_weights_and_inputs_beyond_fp16_give_the_fp32_result(gain, value):
    x = np.full((4, 3, 3), value, np.float32)
    results, _ = noticed(amplifier(gain, "auto"), x)
    assert_close(results["y"], amplifier(gain, "fp32").extract("y", x), "fp16")


@pytest.mark.usefixtures("auto_means_half")
def test_infinities_that_are_fed_are_no_overflow():
    x = np.ones((4, 6, 6), np.float32)
    x[0, 0, 0], x[1, 2, 2] = np.inf, -np.inf
    results, notices = noticed(load(*build_model(POOLS, ["b0"])), x)
    assert notices == []
    assert results["b5"][0, 0, 0] == np.inf


@pytest.mark.usefixtures("auto_means_half")
@pytest.mark.parametrize("forbidden", [-np.inf, -1e9])
def test_a_mask_is_no_overflow(forbidden):
    model = build_model([single_layer("MultiHeadAttention", {0: 8, 1: 2, 2: 64, 5: 1}, 2)], ["in0", "in1"])
    x = random_array(np.random.default_rng(0), (5, 8))
    inputs = {"in0": x, "in1": np.triu(np.full((5, 5), forbidden), 1)}
    results, notices = noticed(load(*model), inputs)
    assert notices == []
    assert_close(results["out0"], load(*model, device="cpu").extract("out0", inputs), "fp16")


@pytest.mark.parametrize("lane", range(4))
def test_one_value_that_overflows_is_noticed_in_any_lane(lane):
    x = np.ones((4, 3, 3), np.float32)
    x[lane, 2, 1] = 1000
    _, (notice,) = noticed(amplifier(100.0, half()), x)
    assert "'grow'" in notice


def test_a_spare_lane_is_no_overflow():
    """The fourth lane of three channels has a sum of 0, which the epilogue makes 100,000."""
    param = written_graph(
        "Convolution 1 1 x a 0=3 1=1 6=9; BinaryOp 1 1 a b 0=7 1=1 2=100.0;"
        "BinaryOp 1 1 b c 0=2 1=1 2=1000.0; Pooling 1 1 c y 0=1 1=3"
    )
    net = load(param, format_tagged(np.eye(3)), precision=half())
    results, notices = noticed(net, np.full((3, 5, 5), 99, np.float32))
    assert notices == []
    np.testing.assert_allclose(results["y"], 1000, rtol=1e-3)


def test_an_explicit_half_precision_warns():
    for precision in sorted(set(precisions()) - {"fp32"}):
        _, (notice,) = noticed(amplifier(100.0, precision), np.full((4, 3, 3), 1000))
        assert "'grow'" in notice
        assert "may be wrong" in notice
