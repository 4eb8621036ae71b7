"""An upscaler's ends join its last convolution: the shuffle, the added input and the bytes."""

from dataclasses import replace

import numpy as np
import pytest

from pyncnn_vk import Picture, ir
from pyncnn_vk.compiler.precision import FP16_SUMS
from pyncnn_vk.compiler.target import Target
from pyncnn_vk.model import LayerSpec
from pyncnn_vk.pictures.resize import to_bytes
from support.gpus import H100, NVIDIA_FRAGMENTS
from support.harness import assert_close, build_model, half, load, random_array
from support.kernels import capabilities_of, compile_alone, launches_of, preferring

BYTES = {"in0": Picture(), "out0": Picture()}


def upscaler(factor, colours=3, mode=0):
    """A convolution and an activation, shuffled and added to the enlarged input."""
    channels = colours * factor**2
    keys = {0: channels, 1: 3, 4: 1, 5: 1, 6: channels * colours * 9}
    specs = [
        LayerSpec("Split", "split", ("in0",), ("x", "skip")),
        LayerSpec("Convolution", "conv", ("x",), ("a",), keys),
        LayerSpec("PReLU", "prelu", ("a",), ("b",), {0: channels}),
        LayerSpec("PixelShuffle", "shuffle", ("b",), ("detail",), {0: factor, 1: mode}),
        LayerSpec("Interp", "enlarge", ("skip",), ("base",), {0: 1, 1: float(factor), 2: float(factor)}),
        LayerSpec("Eltwise", "sum", ("detail", "base"), ("out0",), {0: 1, 1: [0.25, 1.0]}),
    ]
    return build_model(specs, ["in0"])


def layers_of_last_kernel(net):
    return launches_of(net)[-1].piece.group.layer_names()


@pytest.mark.vulkan
@pytest.mark.parametrize(("factor", "colours", "mode"), [(2, 3, 0), (3, 3, 1), (2, 4, 0)])
def test_the_last_convolution_stores_the_pictures_bytes(factor, colours, mode):
    model, rng = upscaler(factor, colours, mode), np.random.default_rng(0)
    net, cpu = load(*model, precision="fp32"), load(*model, device="cpu")
    for size in (5, 7), (6, 9):  # the second has a plan for a range of shapes
        pixels = rng.integers(0, 256, (*size, colours), np.uint8)
        result, expected = (each.extract("out0", pixels, pictures=BYTES) for each in (net, cpu))
        assert np.abs(result.astype(int) - expected).max() <= 1 and np.mean(result != expected) < 0.01
    capabilities = capabilities_of(net)
    if (capabilities.byte_storage or colours == 4) and capabilities.storage_buffers >= 8:
        assert {"conv", "shuffle", "enlarge", "sum"} <= set(layers_of_last_kernel(net))


@pytest.mark.vulkan
def test_a_batch_of_floats_is_shuffled_by_a_convolution_in_pieces():
    model, x = upscaler(2, 5), random_array(np.random.default_rng(0), (2, 5, 6, 7))
    capabilities = capabilities_of(load(*model))
    with preferring("", capabilities=replace(capabilities, cores=2, core_submission_flops=40_000)):
        net = load(*model, precision=half())
        result = net.extract("out0", x, batch=True)
    assert_close(result, load(*model, device="cpu").extract("out0", x, batch=True), half())
    if capabilities_of(net).storage_buffers >= 8:  # with fewer, one kernel cannot bind it all
        assert launches_of(net)[-1].piece.box and "conv" in layers_of_last_kernel(net)


@pytest.mark.vulkan
def test_a_blob_before_the_shuffle_keeps_its_order_of_channels():
    model, x = upscaler(2), {"in0": random_array(np.random.default_rng(0), (3, 4, 5))}
    results = load(*model, precision="fp32").run(x, ["a", "out0"])
    for name, expected in load(*model, device="cpu").run(x, ["a", "out0"]).items():
        assert_close(results[name], expected)


def test_nothing_follows_the_last_convolution_of_a_large_picture():
    def conv(x, channels):
        weights = ir.constant(np.zeros((1, channels, x.shape[1], 3, 3), np.float32))
        bias = ir.constant(np.ones((1, channels, 1, 1), np.float32))
        return ir.conv(x, weights, [ir.Window(3, before=1, after=1)] * 2) + bias

    pixels = ir.placeholder("x", (1, 720, 1280, 3), "uint8")
    y = conv(conv(ir.cast(ir.transpose(pixels, (0, 3, 1, 2)), "float32") * (1 / 255), 48), 12)
    y = ir.transpose(ir.reshape(y, (1, 3, 2, 2, 720, 1280)), (0, 1, 4, 2, 5, 3))
    result = ir.transpose(to_bytes(ir.reshape(y, (1, 3, 1440, 2560)) * 255.0), (0, 2, 3, 1))
    capabilities = replace(H100, binding_bytes=1 << 30)
    launches = compile_alone([result], Target(capabilities, FP16_SUMS, 16, matrix=NVIDIA_FRAGMENTS)).launches
    assert [launch.kernel.split()[0] for launch in launches] == [
        "pointwise",
        "contract_matrix",
        "contract_matrix",
    ]
