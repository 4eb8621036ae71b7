import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.filters import activations
from support.harness import check_layer, covers, run_layer
from support.strategies import channels, shapes


def draw_params(data, width):
    outputs = data.draw(channels)
    return {0: outputs, 1: data.draw(st.integers(0, 1)), 2: outputs * width} | data.draw(activations())


@covers("InnerProduct")
@given(st.data(), shapes())
def test_a_whole_blob(data, shape):
    check_layer(data, "InnerProduct", draw_params(data, math.prod(shape)), [shape])


@covers("InnerProduct")
@given(st.data(), channels, channels)
def test_row_by_row(data, rows, width):
    check_layer(data, "InnerProduct", draw_params(data, width), [(rows, width)])


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({2: 12}, ModelError, "num_output"),
        ({0: 5, 2: 12}, ModelError, "multiple of 5"),
        ({0: 2, 2: 10}, InputError, "expected 5 values"),
    ],
)
def test_errors(params, error, message):
    with pytest.raises(error, match=message):
        run_layer("InnerProduct", params, np.ones((2, 3)))
