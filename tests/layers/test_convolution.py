import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from pyncnn_vk.model import format_tagged
from support.filters import DILATION_KEYS, KERNEL_KEYS, STRIDE_KEYS, activations, filters, padded, spelled_out
from support.harness import build_model, check_layer, covers, load, run_layer, single_layer
from support.strategies import channels, eighths

TYPES = ("Convolution", "ConvolutionDepthWise")


def draw_case(data, layer_type):
    params, inputs = data.draw(filters(grouped=layer_type != "Convolution"))
    params, extents = data.draw(padded(params))
    if min(spelled_out(params, DILATION_KEYS)) > 1 and spelled_out(params, STRIDE_KEYS) == [1, 1]:
        extents = [extent + 6 for extent in extents]  # ncnn crashes on an output smaller than the dilation
    params[18] = data.draw(st.just(0.0) | eighths(-2, 2))
    return params, (inputs, *extents)


@covers(*TYPES)
@pytest.mark.parametrize("layer_type", TYPES)
@given(st.data())
def test_stored_weights(layer_type, data):
    params, shape = draw_case(data, layer_type)
    check_layer(data, layer_type, params, [shape])


@covers(*TYPES)
@given(st.data())
def test_dynamic_weights(data):
    layer_type = data.draw(st.sampled_from(TYPES))
    params, shape = draw_case(data, layer_type)
    weights = (params[0], shape[0] // params.get(7, 1), *spelled_out(params, KERNEL_KEYS))
    if weights[1] == 1 and data.draw(st.booleans()):
        weights = weights[:1] + weights[2:]
    shapes = [shape, weights, (params[0],)][: 2 + params[5]]
    check_layer(data, layer_type, params | {19: 1}, shapes, values=(-0.5, 0.5))


@covers("Convolution")
@given(st.data())
def test_a_vector_is_the_channels_of_a_1x1_kernel(data):
    inputs, outputs = data.draw(channels), data.draw(channels)
    params = {0: outputs, 1: 1, 5: 1, 6: inputs * outputs} | data.draw(activations())
    check_layer(data, "Convolution", params, [(inputs,)])


@covers(*TYPES)
@given(st.data(), st.sampled_from(TYPES), st.sampled_from(((7,), (5, 6), (1, 1, 4, 5))))
def test_a_blob_without_channels_is_one_map(data, layer_type, shape):
    check_layer(data, layer_type, {0: 4, 1: 3, 11: 1, 6: 12}, [shape])


@pytest.mark.parametrize(("pad", "expected"), [(-233, [[4, 8], [3, 5]]), (-234, [[0, 2], [7, 11]])])
def test_automatic_pads_never_crop(pad, expected):
    # The height needs one more row, while the last column is left over.
    x = np.array([[[0, 9, 2, 9], [4, 9, 6, 9], [3, 9, 5, 9]]], np.float32)
    (y,) = run_layer("Convolution", {3: 2, 4: pad, 19: 1}, x, np.ones((1, 1, 2, 1), np.float32))
    np.testing.assert_array_equal(y, [expected])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({0: 0}, "num_output"),
        ({11: 0}, "kernel size is 0 x 3"),
        ({2: 0}, "dilation"),
        ({13: -1}, "stride"),
        ({4: -233, 15: 1}, "pads"),
        ({6: 35}, "multiple of 36"),
        ({6: 0}, "weight_data_size"),
        ({7: 0}, "group"),
        ({7: 3}, "must divide the 4 outputs"),
        ({8: 3}, "int8_scale_term"),
        ({9: 7}, "activation type"),
        ({9: 3, 10: [0.0]}, "needs 2"),
        ({19: 1, 5: 1}, "call for 3"),
    ],
)
def test_senseless_parameters(change, message):
    with pytest.raises(ModelError, match=message):
        run_layer("ConvolutionDepthWise", {0: 4, 1: 3, 6: 36, 7: 4} | change, np.ones((4, 5, 5)))


def test_int8_weights_without_scales():
    param, _ = build_model([single_layer("Convolution", {0: 4, 1: 1, 6: 4})], ["in0"])
    with pytest.raises(ModelError, match="stored as int8"):
        load(param, format_tagged(np.ones(4, np.int8)), device="cpu")


@pytest.mark.parametrize(
    ("change", "shapes", "message"),
    [
        ({}, [(3, 5, 5)], "expected 2 channels"),
        ({}, [(2, 2, 5)], r"at least \(3, 3\)"),
        ({}, [(2, 2, 5, 5)], r"shape \(c, h, w\)"),
        ({1: 1, 6: 8}, [(3,)], "expected 2 channels"),
        ({19: 1}, [(2, 5, 5), (4, 3, 3, 3)], "expected 3 channels"),
        ({19: 1, 5: 1}, [(2, 5, 5), (4, 2, 3, 3), (3,)], "expected 4 biases"),
    ],
)
def test_inputs_that_do_not_fit(change, shapes, message):
    with pytest.raises(InputError, match=message):
        run_layer("Convolution", {0: 4, 1: 3, 6: 72} | change, *map(np.ones, shapes))
