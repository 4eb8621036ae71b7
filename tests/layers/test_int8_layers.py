"""Quantize, Dequantize and Requantize, the int8 convolutions and InnerProduct, and blobs between them."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from pyncnn_vk.capabilities import Capabilities
from pyncnn_vk.compiler.target import Target
from pyncnn_vk.layers import HostLayer
from pyncnn_vk.layers.loading.loader import load_layers
from pyncnn_vk.layers.loading.lowering import lower
from pyncnn_vk.model import LayerSpec, format_tagged, open_weights, read_graph
from support.filters import activations, filters, padded
from support.harness import (
    assert_close,
    build_model,
    check_layer,
    covers,
    load,
    random_array,
    run_layer,
    single_layer,
)
from support.kernels import compile_alone
from support.oracle import oracle
from support.strategies import channels, eighths, shapes

MAPS = {"in0": random_array(np.random.default_rng(0), (8, 6, 5))}


def floats(*values):
    return np.array(values, np.float32).tobytes()


def run_with_weights(layer_type, params, weights, x):
    param, _ = build_model([single_layer(layer_type, params)], ["in0"])
    return load(param, weights, device="cpu").extract("out0", x)


def counts(shape):
    return st.sampled_from((shape[0], 1))


def draw_sums(data, shape):
    return [np.random.default_rng(data.draw(st.integers(0, 999))).integers(-400, 400, shape)]


@covers("Quantize")
@given(st.data(), shapes())
def test_quantize(data, shape):
    check_layer(data, "Quantize", {0: data.draw(counts(shape))}, [shape], values=(-5, 5))


@covers("Dequantize")
@given(st.data(), shapes())
def test_dequantize(data, shape):
    params = {0: data.draw(counts(shape)), 1: data.draw(counts(shape) | st.just(0))}
    check_layer(data, "Dequantize", params, None, values=draw_sums(data, shape))


@covers("Requantize")
@given(st.data(), shapes(), activations())
def test_requantize(data, shape, activation):
    params = {key: data.draw(counts(shape)) for key in (0, 1)} | {2: data.draw(counts(shape) | st.just(0))}
    params |= {key - 6: value for key, value in activation.items()}
    check_layer(data, "Requantize", params, None, values=draw_sums(data, shape))


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def test_halves_round_away_from_zero_and_the_range_is_symmetric(device):
    # ncnn's own conversion wraps beyond the range of int32.
    x = np.array([0.5, -0.5, 1.5, 2.5, -2.5, 0.49, 127.5, -128, 1e20, -np.inf])
    param, _ = build_model([single_layer("Quantize", {})], ["in0"])
    y = load(param, floats(1), device=device).extract("out0", x)
    assert y.tolist() == [1, -1, 2, 3, -3, 0, 127, -127, 127, -127]


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def test_scaling_and_adding_the_bias_round_once(device):
    step, bias = np.float32(0.0123), np.float32(0.0456)
    sums = np.arange(-4000, 4000) * 37
    param, _ = build_model([single_layer("Dequantize", {1: 1})], ["in0"])
    y = load(param, floats(step, bias), device=device).extract("out0", sums)
    np.testing.assert_array_equal(y, (sums * float(step) + float(bias)).astype(np.float32))


@covers("Convolution", "ConvolutionDepthWise")
@pytest.mark.parametrize("layer_type", ["Convolution", "ConvolutionDepthWise"])
@given(st.data())
def test_convolutions(layer_type, data):
    params, inputs = data.draw(filters(grouped=layer_type != "Convolution"))
    params, extents = data.draw(padded(params))
    params |= {8: data.draw(st.sampled_from((101, 2, 1, 102))), 18: data.draw(st.just(0.0) | eighths(-9, 9))}
    check_layer(data, layer_type, params, [(inputs, *extents)])


@covers("InnerProduct")
@given(st.data(), shapes(), channels, activations())
def test_inner_product(data, shape, outputs, activation):
    width = shape[1] if len(shape) == 2 else math.prod(shape)
    params = {0: outputs, 1: data.draw(st.integers(0, 1)), 2: outputs * width, 8: 2} | activation
    check_layer(data, "InnerProduct", params, [shape])


@pytest.mark.parametrize("stored_as", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("layer_type", "params", "scales"),
    [
        ("Convolution", {0: 2, 1: 3, 6: 144, 8: 2}, (50, 0)),
        ("ConvolutionDepthWise", {0: 4, 1: 3, 6: 144, 7: 2, 8: 1}, (50, 90)),
        ("ConvolutionDepthWise", {0: 4, 1: 3, 6: 144, 7: 2, 8: 2}, (50,)),
        ("InnerProduct", {0: 2, 2: 480, 8: 2}, (0, 90)),
    ],
)
def test_float_weights_are_quantised_on_loading(layer_type, params, scales, stored_as):
    values = random_array(np.random.default_rng(1), params.get(6) or params[2]).astype(stored_as)
    weights = format_tagged(values) + floats(*scales, 40)
    param, _ = build_model([single_layer(layer_type, params)], ["in0"])
    expected = oracle.run(param, weights, MAPS, ["out0"])["out0"]
    assert_close(run_with_weights(layer_type, params, weights, MAPS), expected)


@pytest.mark.vulkan
def test_sums_beyond_fp16_and_beyond_float32s_whole_numbers_are_exact():
    weights = np.r_[np.full(2001, 127), np.full(2000, -127)].astype(np.int8)
    param, _ = build_model([single_layer("InnerProduct", {0: 1, 2: 4001, 8: 2})], ["in0"])
    net = load(param, format_tagged(weights) + floats(1, 1), precision="fp16-packed")
    assert net.extract("out0", np.full(4001, 127)).tolist() == [127 * 127]


@pytest.mark.parametrize(
    ("layer_type", "params", "shape"),
    [
        ("Convolution", {0: 16, 1: 3, 6: 2304, 8: 2}, (16, 5, 5)),
        ("ConvolutionDepthWise", {0: 64, 1: 5, 6: 1600, 7: 64, 8: 1}, (64, 5, 5)),
        ("InnerProduct", {0: 32, 2: 1024, 8: 2}, (32,)),
        ("Gemm", {5: 1, 8: 32, 9: 32, 18: 2}, (3, 32)),
        ("MultiHeadAttention", {0: 32, 2: 1024, 18: 2}, (3, 32)),
        ("Embed", {0: 32, 1: 32, 3: 1024, 18: 2}, (3,)),
    ],
)
def test_weights_stay_8_bit_on_the_device(layer_type, params, shape):
    param, weights = build_model([single_layer(layer_type, params)], ["in0"])
    model = load_layers(read_graph(param), open_weights(weights, param))
    _, results = lower(model, {"in0": (1, *shape)}, ["out0"])
    placements = compile_alone(results, Target(Capabilities(storage_buffers=8))).program.placements
    assert {p.layout.element for t, p in placements.items() if t.is_constant and t.size >= 1024} == {"i8"}


def between_convolutions(layer_type, params, inputs=8, uses=1):
    """A graph in which the layer reads the int8 blob `a` and writes `b`, between int8 convolutions."""
    copies = tuple(f"a{n}" for n in range(uses))
    return [
        LayerSpec("Convolution", "first", ("in0",), ("a",), {0: 8, 1: 1, 5: 1, 6: 64, 8: 102}),
        LayerSpec("Split", "split", ("a",), copies, {}),
        LayerSpec(layer_type, "layer", copies, ("b",), params),
        LayerSpec("Convolution", "last", ("b",), ("y",), {0: 4, 1: 1, 6: 4 * inputs, 8: 2}),
    ]


@pytest.mark.vulkan
@pytest.mark.parametrize(
    "specs",
    [
        between_convolutions("ReLU", {}),
        between_convolutions("Padding", {0: 1, 2: 2, 5: -3.75}),
        between_convolutions("Crop", {0: 1, 2: 3, 3: 3, 4: 4, 5: 5}, inputs=5),
        between_convolutions("Concat", {}, inputs=16, uses=2),
        [
            *between_convolutions("Flatten", {})[:3],
            LayerSpec("InnerProduct", "last", ("b",), ("y",), {0: 4, 2: 960, 8: 2}),
        ],
    ],
    ids=lambda specs: specs[2].type,
)
def test_a_blob_stays_int8_through_a_layer(specs):
    model = build_model(specs, MAPS)
    expected = oracle.run(*model, MAPS, ["b", "y"])
    for device, precision in (("cpu", "fp32"), ("vulkan", "fp16-packed")):
        for name, result in load(*model, device=device, precision=precision).run(MAPS, expected).items():
            assert_close(result, expected[name], label=f"{name} on {device}")


@pytest.mark.parametrize(
    ("layer_type", "params", "expected"),
    [
        ("Pooling", {4: 1}, lambda a: a.max((1, 2))),
        (
            "Pooling",
            {0: 1, 1: 5},
            lambda a: np.stack([a[:, :5], a[:, 1:]], 1).mean((2, 3)).round()[..., None],
        ),
        ("Reshape", {0: 3, 1: 5, 2: 16}, lambda a: a.reshape(16, 5, 3)),
        ("ShuffleChannel", {0: 2}, lambda a: a[[0, 4, 1, 5, 2, 6, 3, 7]]),
        ("Permute", {0: 1}, lambda a: a.swapaxes(1, 2)),
        ("UnaryOp", {0: 4}, lambda a: a * a),
    ],
)
def test_layers_that_ncnn_has_no_int8_form_of_see_whole_numbers(layer_type, params, expected):
    """An average is rounded. A layer that changes the scale, as a square does, gives floats."""
    net = load(*build_model(between_convolutions(layer_type, params)[:3], MAPS), device="cpu")
    a, b = net.run(MAPS, ["a", "b"]).values()
    assert_close(b, expected(a))


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def test_an_int8_blob_is_fed_as_it_is_extracted(device):
    net = load(*build_model(between_convolutions("ReLU", {}), MAPS), device=device)
    b, y = net.run(MAPS, ["b", "y"]).values()
    for fed in (b.astype(np.int8), b - 0.25):
        np.testing.assert_array_equal(net.extract("y", {"b": fed}), y)


def test_a_blob_stays_int8_across_a_host_layer():
    class Copy(HostLayer):
        def forward(self, x):
            return x

    param, weights = build_model(between_convolutions("ReLU", {0: 1.0}), MAPS)
    expected = load(param, weights, device="cpu").extract("y", MAPS)
    staged = param.replace(b"ReLU", b"DeepCopy")
    net = load(staged, weights, device="cpu", layers={"DeepCopy": Copy})
    np.testing.assert_array_equal(net.extract("y", MAPS), expected)


def test_stored_sums_are_read_as_int32():
    specs = [LayerSpec("MemoryData", "sums", (), ("in0",), {0: 3}), single_layer("Dequantize", {})]
    weights = np.array([3, -40, 70000], np.int32).tobytes() + floats(0.5)
    net = load(build_model(specs, [])[0], weights, device="cpu")
    assert net.extract("out0", {}).tolist() == [1.5, -20, 35000]


def test_random_scales_use_the_range_of_int8_through_a_deep_model():
    layer = {0: 16, 1: 3, 4: 1, 5: 1, 6: 2304, 8: 102, 9: 1}
    specs = [LayerSpec("Convolution", f"c{n}", (f"in{n}",), (f"in{n + 1}",), layer) for n in range(12)]
    net = load(*build_model(specs, ["in0"]), device="cpu")
    blobs = net.run(random_array(np.random.default_rng(0), (16, 24, 24)), [s.outputs[0] for s in specs])
    for blob in blobs.values():
        assert blob.max() > 24
        assert np.mean(blob == 127) < 0.1


@pytest.mark.parametrize(
    ("layer_type", "params", "error", "message"),
    [
        ("Quantize", {0: 0}, ModelError, "scale_data_size"),
        ("Quantize", {0: 3}, InputError, "for 3 channels"),
        ("Dequantize", {0: -1}, ModelError, "scale_data_size"),
        ("Dequantize", {1: -1}, ModelError, "bias_data_size"),
        ("Requantize", {1: 0}, ModelError, "scale_out_data_size"),
        ("Requantize", {3: 2}, ModelError, "needs 1"),
        ("Convolution", {0: 1, 1: 1, 6: 8, 8: 2, 18: 300.0}, ModelError, "pad_value"),
    ],
)
def test_errors(layer_type, params, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, MAPS["in0"])
