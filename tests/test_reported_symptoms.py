"""What users of ncnn report, or its Python wheel does: each gives the right answer, or names its cause.

Symptoms that belong to one topic are tested there: arrays in test_input_arrays.py, blob names and devices in
test_net.py, files in model/, old layer forms and fixed sizes of single layers in layers/.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyncnn_vk import InputError, ModelError, Net, RuntimeNotice
from pyncnn_vk.layers.loading.random_weights import random_weights
from support.harness import assert_close, load, precisions, random_array

on_vulkan = pytest.mark.vulkan
MIXING = np.arange(-6, 6, dtype="<f4").reshape(4, 3)


def param(*lines):
    return "\n".join(["7767517", f"{len(lines) + 1} 20", "Input in 0 1 x", *lines]).encode()


POINTWISE = param("Convolution conv 1 1 x y 0=4 1=1 6=12"), bytes(4) + MIXING.tobytes()


def noise(*shape):
    return random_array(np.random.default_rng(0), shape)


@on_vulkan
def test_channels_are_not_skewed_when_their_size_is_no_multiple_of_four():
    net = load(*POINTWISE, precision="fp32")
    for size in (5, 33, 227):
        x = noise(3, size, size)
        assert_close(net.extract("y", x), np.tensordot(MIXING, x, 1))


@on_vulkan
def test_a_temporary_input_is_not_read_after_it_is_freed():
    class Temporary:
        def __array__(self, dtype=None, copy=None):
            return noise(3, 5, 5)

    class Overwriting:
        def __array__(self, dtype=None, copy=None):
            return sum(np.full((3, 5, 5), 100, np.float32) for _ in range(50))

    net = load(param("Input other 0 1 b", "BinaryOp add 2 1 x b y"), precision="fp32")
    assert_close(net.extract("y", {"x": Temporary(), "b": Overwriting()}), noise(3, 5, 5) + 5000)


@on_vulkan
def test_later_frames_are_not_scrambled_by_a_layer_that_works_on_a_constant():
    graph = param("MemoryData m 0 1 m 0=5 1=5 2=3", "BinaryOp add 2 1 m x sum", "ReLU relu 1 1 sum y")
    stored, x = noise(3, 5, 5)[::-1], noise(3, 5, 5)
    net = load(graph, stored.astype("<f4").tobytes(), precision="fp32")
    for frame in range(4):
        results = net.run(x + frame, ["y", "m"])
        assert_array_equal(results["y"], (stored + (x + frame)).clip(0))
        results["m"][...] = 0


@on_vulkan
@pytest.mark.filterwarnings("ignore:.*overflow")
def test_results_do_not_vary_with_what_the_buffers_held_before():
    graph = param(
        "Convolution a 1 1 x a 0=5 1=3 4=1 6=135",
        "Convolution b 1 1 a b 0=7 1=3 4=1 6=315",
        "Softmax s 1 1 b y",
    )
    net, x = load(graph, random_weights(graph), precision=precisions()[-1]), noise(3, 7, 7)
    net.run(np.full((3, 12, 12), np.nan))
    first = net.extract("y", x)
    assert np.isfinite(first).all()
    for litter in (np.full((3, 12, 12), np.inf), np.full(x.shape, np.nan), x * 100):
        net.run(litter)
        assert_array_equal(net.extract("y", x), first)


@on_vulkan
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("pooling", ["0=1 4=1", "0=1 1=48"], ids=["global", "window"])
def test_averaging_a_large_map_does_not_overflow_fp16(pooling):
    net = load(param(f"Pooling pool 1 1 x y {pooling}"), precision=precisions()[-1])
    assert_close(net.extract("y", np.full((4, 48, 48), 1000)).ravel(), np.full(4, 1000.0))


@pytest.mark.parametrize("size", [4, 8])
def test_a_model_tied_to_one_size_names_the_layer_that_ties_it(size):
    net = Net.load(param("ReLU relu 1 1 x r", "Reshape to_anchors 1 1 r y 0=36 1=3"), device="cpu")
    with pytest.raises(InputError, match=rf"line 5, Reshape 'to_anchors'.*36.*\(3, {size}, {size}\)"):
        net.run(noise(3, size, size))
    assert net.extract("y", noise(3, 6, 6)).shape == (3, 36)


def test_a_list_of_frames_is_a_batch():
    frames = list(noise(2, 3, 5, 5))
    results = Net.load(*POINTWISE, device="cpu").extract("y", frames, batch=True)
    assert_close(results, np.stack([np.tensordot(MIXING, frame, 1) for frame in frames]))


@on_vulkan
def test_the_work_does_not_stay_on_the_cpu(monkeypatch):
    monkeypatch.setattr("pyncnn_vk.ir.Conv.evaluate", None)
    net, x = load(*POINTWISE, precision="fp32"), noise(3, 5, 5)
    assert net.device != "cpu"
    assert_close(net.extract("y", x), np.tensordot(MIXING, x, 1))


def test_a_model_opens_from_a_chinese_folder_by_any_kind_of_path(tmp_path):
    path = tmp_path / "模型" / "网络.param"
    path.parent.mkdir()
    path.write_bytes(POINTWISE[0])
    path.with_suffix(".bin").write_bytes(POINTWISE[1])
    for source in (path, str(path)):
        assert_array_equal(Net.load(source, device="cpu").extract("y", np.eye(3)[:, None])[:, 0], MIXING)


def test_a_rife_model_loads_without_a_custom_layer():
    net = Net.load(param("Input flow 0 1 flow", "rife.Warp warp 2 1 x flow y"), device="cpu")
    x = noise(3, 4, 5)
    assert_close(net.extract("y", {"x": x, "flow": np.zeros((2, 4, 5))}), x)


def test_torch_operators_left_by_the_converter_are_listed_with_their_lines():
    with pytest.raises(ModelError, match=r"'torch.topk' at line 4\n.*'aten::exp' at line 5"):
        Net.load(param("torch.topk top 1 1 x t", "aten::exp exp 1 1 t y"), device="cpu")


def test_what_a_newer_converter_adds_is_named():
    with pytest.warns(RuntimeNotice, match="line 4, ReLU 'relu': key 9 is unknown"):
        Net.load(param("ReLU relu 1 1 x y 9=1"), device="cpu")
    with pytest.raises(ModelError, match=r"line 4, UnaryOp 'new'.*op_type.*99"):
        Net.load(param("UnaryOp new 1 1 x y 0=99"), device="cpu")
