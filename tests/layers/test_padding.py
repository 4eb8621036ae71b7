import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.harness import check_layer, covers, run_layer
from support.strategies import eighths, shapes

CONSTANT, EDGE, REFLECT = range(3)
KEYS_FROM_WIDTH_OUTWARDS = ((2, 3), (0, 1), (7, 8))


def draw_pads(data, shape, pad_type):
    pads = {}
    for keys, extent in zip(KEYS_FROM_WIDTH_OUTWARDS, reversed(shape), strict=False):
        most = min(extent - 1, 8) if pad_type == REFLECT else 8
        pads |= {key: data.draw(st.integers(0, most)) for key in keys}
    return pads


@covers("Padding")
@pytest.mark.parametrize("pad_type", [CONSTANT, EDGE, REFLECT])
@given(st.data(), shapes(), eighths(-4, 4))
def test_padding(pad_type, data, shape, value):
    check_layer(data, "Padding", draw_pads(data, shape, pad_type) | {4: pad_type, 5: value}, [shape])


@covers("Padding")
@given(st.data(), shapes())
def test_a_value_for_each_channel(data, shape):
    pads = draw_pads(data, shape, CONSTANT)
    count = shape[0] + (pads[7] + pads[8] if len(shape) == 3 else 0)
    check_layer(data, "Padding", pads | {5: 1.5, 6: count}, [shape])


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({4: 3}, ModelError, "key 4"),
        ({0: -1}, ModelError, "Crop"),
        ({6: -1}, ModelError, "negative"),
        ({0: 2, 4: REFLECT}, InputError, "too small to reflect"),
        ({7: 1, 6: 3}, InputError, "values for 3 channels"),
    ],
)
def test_refusal(params, error, message):
    with pytest.raises(error, match=message):
        run_layer("Padding", params, np.ones((3, 2, 2)))
