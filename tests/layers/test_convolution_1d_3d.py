import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError
from support.budget import some_examples
from support.filters import check_reference, filters, padded
from support.harness import check_layer, covers, run_layer
from support.strategies import eighths

TYPES_1D = ("Convolution1D", "ConvolutionDepthWise1D")
TYPES_3D = ("Convolution3D", "ConvolutionDepthWise3D")


def draw_case(data, layer_type):
    axes = 1 if layer_type in TYPES_1D else 3
    params, inputs = data.draw(filters("DepthWise" in layer_type, axes))
    params, extents = data.draw(padded(params, axes))
    return params | {18: data.draw(st.just(0.0) | eighths(-2, 2))}, (inputs, *extents)


@covers(*TYPES_1D, *TYPES_3D)
@pytest.mark.parametrize("layer_type", TYPES_1D + TYPES_3D)
@some_examples
@given(st.data())
def test_stored_weights(layer_type, data):
    params, shape = draw_case(data, layer_type)
    check_layer(data, layer_type, params, [shape])


@covers(*TYPES_1D)
@some_examples
@given(st.data(), st.sampled_from(TYPES_1D))
def test_dynamic_weights(data, layer_type):
    params, shape = draw_case(data, layer_type)
    shapes = [shape, (params[0], shape[0] // params.get(7, 1), params[1]), (params[0],)][: 2 + params[5]]
    check_layer(data, layer_type, params | {19: 1}, shapes, values=(-0.5, 0.5))


@pytest.mark.parametrize("layer_type", TYPES_3D)
@pytest.mark.parametrize("pads", [{14: 1, 24: 2}, {4: -234}], ids=["defaults", "the depth's odd pad trails"])
def test_pads_of_volumes(layer_type, pads):
    check_reference(layer_type, {0: 2, 1: 2, 6: 32} | pads, (2, 3, 4, 5))


@pytest.mark.parametrize(("layer_type", "shape"), [("Convolution1D", (5,)), ("Convolution3D", (1, 4, 5))])
def test_missing_axes_have_extent_1(layer_type, shape):
    check_reference(layer_type, {0: 2, 1: 1, 6: 2}, shape)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((2, 2, 5), r"shape \(h, w\)"), ((3, 5), "expected 2 channels"), ((2, 2), "at least")],
)
def test_inputs_that_do_not_fit(shape, message):
    with pytest.raises(InputError, match=message):
        run_layer("Convolution1D", {0: 4, 1: 3, 6: 24}, np.ones(shape))
