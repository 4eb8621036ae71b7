"""Winograd's convolution, and products in packed fp16."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import ir
from pyncnn_vk.compiler.kernels.shared_gemm.kernel import SharedGemm
from pyncnn_vk.compiler.precision import FP16, FP16_SUMS, FP32
from pyncnn_vk.compiler.target import Target
from pyncnn_vk.model.weights import format_tagged
from support.budget import some_examples
from support.gpus import H100
from support.harness import assert_close, build_model, half, load, precisions, random_array, single_layer
from support.kernels import any_tiles, capabilities_of, compile_alone, preferring, shaders_of

KERNELS = {"winograd": "fp32", "gemm-packed": "fp16-arithmetic"}
every_kernel = pytest.mark.parametrize("kernel", KERNELS)


def precision_for(kernel):
    if KERNELS[kernel] not in precisions():
        pytest.skip("the device has no fp16 arithmetic")
    return KERNELS[kernel]


def run_with(kernel, model, x, precision):
    with preferring(kernel, matrix=None, elempack=4):
        net = load(*model, precision=precision)
        y = net.extract("out0", x)
    assert "shared_gemm" in shaders_of(net)
    return y, net


def convolution(inputs, outputs, height=3, width=3, keys=()):
    params = {0: outputs, 1: width, 11: height, 5: 1, 6: inputs * outputs * height * width, **dict(keys)}
    return build_model([single_layer("Convolution", params)], ["in0"])


@pytest.mark.vulkan
@every_kernel
@some_examples
@given(data=st.data())
def test_any_tile_gives_the_convolution(kernel, data):
    def draw(*values):
        return data.draw(st.sampled_from(values))

    precision = draw("fp32", half()) if kernel == "winograd" else precision_for(kernel)
    inputs, width = draw(21, 16, 40), 3 if kernel == "winograd" else draw(3, 1, 2)
    keys = {4: draw(1, 0, 2), 14: draw(1, 0), 13: draw(1, 1, 2), 9: draw(0, 1)}
    model = convolution(inputs, draw(19, 8, 36), draw(3, 3, 1, 2), width, keys)
    seed = data.draw(st.integers(0, 999))
    x = random_array(np.random.default_rng(seed), (inputs, draw(11, 3), draw(13, 4, 18)))
    with any_tiles(seed):
        y, _ = run_with(kernel, model, x, precision)
    assert_close(y, load(*model, device="cpu").extract("out0", x), precision)


@pytest.mark.vulkan
@pytest.mark.parametrize(
    ("kernel", "layer", "params", "shape"),
    [
        ("winograd", "Convolution1D", {0: 9, 1: 3, 4: 1, 6: 9 * 17 * 3}, (17, 23)),
        ("winograd", "Convolution3D", {0: 9, 1: 3, 4: 1, 6: 9 * 17 * 27}, (17, 3, 4, 7)),
        ("gemm-packed", "InnerProduct", {0: 22, 2: 22 * 70}, (9, 70)),
    ],
)
def test_other_ranks(kernel, layer, params, shape):
    model, x = (
        build_model([single_layer(layer, params)], ["in0"]),
        random_array(np.random.default_rng(0), shape),
    )
    y, _ = run_with(kernel, model, x, precision_for(kernel))
    assert_close(y, load(*model, device="cpu").extract("out0", x), KERNELS[kernel])


@pytest.mark.vulkan
@every_kernel
def test_an_infinity_stays_within_its_window_and_large_sums_are_right(kernel):
    precision, param = precision_for(kernel), convolution(16, 8, keys={5: 0})[0]
    model, x = (
        (param, format_tagged(np.full(16 * 8 * 9, 0.75, np.float32))),
        np.full((16, 6, 12), 30_000, np.float32),
    )
    x[3, 2, 5] = np.inf
    assert_close(
        run_with(kernel, model, x, precision)[0], load(*model, device="cpu").extract("out0", x), precision
    )


@pytest.mark.vulkan
@pytest.mark.slow
@every_kernel
def test_other_shapes_and_pieces_have_the_same_bits(kernel, monkeypatch):
    precision, model, rng = precision_for(kernel), convolution(16, 16, keys={4: 1}), np.random.default_rng(0)
    x = random_array(rng, (16, 21, 26))
    fresh, _ = run_with(kernel, model, x, precision)
    with preferring(kernel, matrix=None, elempack=4):
        net = load(*model, precision=precision)
        for shape in ((16, 9, 9), (16, 23, 25)):
            net.run(random_array(rng, shape))
        np.testing.assert_array_equal(net.extract("out0", x), fresh)
    flops = 500_000 // capabilities_of(net).cores
    monkeypatch.setenv("PYNCNN_VK_LIMITS", f"core_submission_flops={flops}", prepend=",")
    pieces, net = run_with(kernel, model, x, precision)
    assert shaders_of(net).count("shared_gemm") > 2
    np.testing.assert_array_equal(pieces, fresh)


@pytest.mark.parametrize(("precision", "halves"), [(FP32, False), (FP16, False), (FP16_SUMS, True)])
def test_a_gpu_takes_it_for_a_large_layer_and_adds_in_fp16_only_where_it_may(precision, halves):
    def tiles(channels, capabilities=H100):
        x = ir.placeholder("x", (1, channels, 256, 256))
        y = ir.conv(x, ir.constant(np.ones((1, 64, channels, 3, 3), np.float32)), [ir.Window(3)] * 2)
        anchors = [
            piece.group.domain
            for w in compile_alone([y], Target(capabilities, precision)).program.waves
            for piece in w
        ]
        return [t.op.tile for t in anchors if isinstance(t.op, SharedGemm)]

    (tile,) = tiles(64)
    assert tile.width > 1 and tile.form.halves == halves
    assert not tiles(3) and not tiles(64, replace(H100, tile_registers=64))


def test_a_small_map_of_many_channels_takes_winograd():
    """On an H200 that layer takes 40 µs, and 73 without."""
    x, weights = ir.placeholder("x", (1, 512, 16, 16)), ir.constant(np.ones((1, 512, 512, 3, 3), np.float32))
    program = compile_alone([ir.conv(x, weights, [ir.Window(3)] * 2)], Target(H100, FP32)).program
    assert any(isinstance(piece.group.domain.op, SharedGemm) for wave in program.waves for piece in wave)
