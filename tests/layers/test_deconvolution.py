import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.budget import some_examples
from support.filters import (
    check_reference,
    filters,
    per_axis,
    spans,
    spelled_out,
    window_keys,
)
from support.harness import check_layer, covers, run_layer

TYPES = ("Deconvolution", "DeconvolutionDepthWise")
TYPES_1D, TYPES_3D = ([name + suffix for name in TYPES] for suffix in ("1D", "3D"))
OUTPUT_PAD_KEYS = {1: (18,), 2: (19, 18), 3: (20, 19, 18)}
OUTPUT_SIZE_KEYS = {1: (20,), 2: (21, 20), 3: (27, 26, 25)}


def draw_case(data, layer_type):
    axes = {"1D": 1, "3D": 3}.get(layer_type[-2:], 2)
    _, _, stride_keys, pad_keys = window_keys(axes)
    params, inputs = data.draw(filters("DepthWise" in layer_type, axes))
    params |= data.draw(per_axis(OUTPUT_PAD_KEYS[axes], st.integers(0, 3)))
    sizes = [data.draw(st.integers(1, 14 // axes)) for _ in range(axes)]
    strides, extra = spelled_out(params, stride_keys), spelled_out(params, OUTPUT_PAD_KEYS[axes])
    whole = ((np.array(sizes) - 1) * strides + spans(params, axes) + extra).tolist()
    if automatic := data.draw(st.sampled_from((0, 0, -233, -234))):
        params[4] = automatic
        if data.draw(st.sampled_from((True, True, False))):
            for key, size in zip(OUTPUT_SIZE_KEYS[axes], whole, strict=True):
                params[key] = size - data.draw(st.integers(0, min(5, size - 1)))
    else:
        params |= data.draw(per_axis(pad_keys, st.integers(0, min(4, (min(whole) - 1) // 2))))
    return params, (inputs, *sizes)


def check_dynamic_weights(data, layer_type):
    params, shape = draw_case(data, layer_type)
    kernel = spelled_out(params, window_keys(len(shape) - 1)[0])
    shapes = [shape, (shape[0], params[0] // params.get(7, 1), *kernel), (params[0],)][: 2 + params[5]]
    check_layer(data, layer_type, params | {28: 1}, shapes, values=(-0.5, 0.5))


@covers(*TYPES)
@pytest.mark.parametrize("layer_type", TYPES)
@given(st.data())
def test_stored_weights(layer_type, data):
    params, shape = draw_case(data, layer_type)
    check_layer(data, layer_type, params, [shape])


@covers(*TYPES_1D, *TYPES_3D)
@pytest.mark.parametrize("layer_type", TYPES_1D + TYPES_3D)
@some_examples
@given(st.data())
def test_sequences_and_volumes(layer_type, data):
    params, shape = draw_case(data, layer_type)
    check_layer(data, layer_type, params, [shape])


@covers(*TYPES)
@given(st.data(), st.sampled_from(TYPES))
def test_dynamic_weights(data, layer_type):
    check_dynamic_weights(data, layer_type)


@covers(*TYPES_1D)
@some_examples
@given(st.data(), st.sampled_from(TYPES_1D))
def test_dynamic_weights_of_sequences(data, layer_type):
    check_dynamic_weights(data, layer_type)


@pytest.mark.parametrize("layer_type", TYPES_3D)
@pytest.mark.parametrize("change", [{14: 1, 24: 2, 19: 1}, {4: -234, 25: 6, 26: 4}], ids=str)
def test_defaults_and_odd_cuts_of_volumes(layer_type, change):
    check_reference(layer_type, {0: 2, 1: 3, 3: 2, 6: 108} | change, (2, 3, 3, 3))


@pytest.mark.parametrize(("change", "size"), [({4: 1, 20: 6}, 7), ({20: 9}, 9), ({4: -233, 20: 6, 21: 0}, 9)])
def test_output_sizes_without_effect(change, size):
    (y,) = run_layer("Deconvolution", {0: 2, 1: 3, 3: 2, 6: 18} | change, np.ones((4, 4)))
    assert y.shape == (2, size, size)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({18: -1}, ModelError, "output pads"),
        ({20: 8}, ModelError, "where to cut"),
        ({4: -233, 20: 10}, InputError, r"gives only \(9, 9\)"),
        ({3: 2**20}, InputError, "the limit is"),
        ({4: 5}, InputError, "leave nothing"),
        ({6: 36}, InputError, "expected 2 channels"),
    ],
)
def test_errors(change, error, message):
    with pytest.raises(error, match=message):
        run_layer("Deconvolution", {0: 2, 1: 3, 3: 2, 6: 18} | change, np.ones((1, 4, 4)))


def test_dynamic_weights_that_do_not_split_into_groups():
    with pytest.raises(InputError, match="2 groups"):
        run_layer("DeconvolutionDepthWise", {7: 2, 28: 1}, np.ones((3, 4, 4)), np.ones((3, 1, 2, 2)))
