import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.budget import few_examples, some_examples
from support.harness import check_layer, covers, run_layer
from support.strategies import shapes


@covers("Bias")
@some_examples
@given(st.data(), shapes())
def test_bias(data, shape):
    check_layer(data, "Bias", {0: shape[0]}, [shape])


@covers("Scale")
@some_examples
@given(st.data(), shapes(), st.integers(0, 1))
def test_scale(data, shape, bias_term):
    check_layer(data, "Scale", {0: shape[0], 1: bias_term}, [shape])


@covers("Scale")
@few_examples
@given(st.data(), shapes())
def test_scale_by_a_vector(data, shape):
    check_layer(data, "Scale", {0: -233}, [shape, shape[:1]])


@covers("Scale")
@few_examples
@given(st.data(), shapes(3))
def test_scale_by_a_pooled_blob(data, shape):
    # ncnn wrongly reads the padding between such a blob's channels as gains.
    check_layer(data, "Scale", {0: -233}, [shape, (shape[0], 1, 1)], expected=np.multiply)


@pytest.mark.parametrize(
    ("layer_type", "params", "input_shapes", "error", "message"),
    [
        ("Bias", {}, [3], ModelError, "bias_data_size"),
        ("Bias", {0: 2}, [(3, 1, 1)], InputError, "expected 2 channels"),
        ("Scale", {0: -1}, [3], ModelError, "scale_data_size"),
        ("Scale", {0: 2}, [3], InputError, "expected 2 channels"),
        ("Scale", {0: -233}, [3], ModelError, "second input"),
        ("Scale", {0: -233, 1: 1}, [3, 3], ModelError, "put a Bias layer"),
        ("Scale", {0: -233}, [(3, 2), 2], InputError, "expected 2 channels"),
    ],
)
def test_refusal(layer_type, params, input_shapes, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, *map(np.ones, input_shapes))
