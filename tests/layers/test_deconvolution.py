import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.filters import KERNEL_KEYS, PAD_KEYS, STRIDE_KEYS, filters, per_axis, spans, spelled_out
from support.harness import check_layer, covers, run_layer

TYPES = ("Deconvolution", "DeconvolutionDepthWise")
OUTPUT_PAD_KEYS = (19, 18)


def draw_case(data, layer_type):
    params, inputs = data.draw(filters(grouped=layer_type != "Deconvolution"))
    params |= data.draw(per_axis(OUTPUT_PAD_KEYS, st.integers(0, 3)))
    sizes = [data.draw(st.integers(1, 7)) for _ in range(2)]
    strides, extra = spelled_out(params, STRIDE_KEYS), spelled_out(params, OUTPUT_PAD_KEYS)
    whole = ((np.array(sizes) - 1) * strides + spans(params) + extra).tolist()
    if automatic := data.draw(st.sampled_from((0, 0, -233, -234))):
        params[4] = automatic
        if data.draw(st.sampled_from((True, True, False))):
            params[21], params[20] = [size - data.draw(st.integers(0, min(5, size - 1))) for size in whole]
    else:
        params |= data.draw(per_axis(PAD_KEYS, st.integers(0, min(4, (min(whole) - 1) // 2))))
    return params, (inputs, *sizes)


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
    weights = (shape[0], params[0] // params.get(7, 1), *spelled_out(params, KERNEL_KEYS))
    shapes = [shape, weights, (params[0],)][: 2 + params[5]]
    check_layer(data, layer_type, params | {28: 1}, shapes, values=(-0.5, 0.5))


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
