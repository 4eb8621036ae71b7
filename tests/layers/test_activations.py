import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.harness import check_layer, covers, run_layer
from support.strategies import eighths, shapes

GATE = {0: eighths(0.125, 1), 1: eighths(-1, 1)}
PARAMETERS = {
    "ReLU": {0: st.sampled_from((0.0, 0.1, 1.5, -0.5))},
    "Clip": {0: eighths(-3, 0), 1: eighths(0, 3)},
    "Sigmoid": {},
    "TanH": {},
    "Swish": {},
    "Mish": {},
    "HardSigmoid": GATE,
    "HardSwish": GATE,
    "GELU": {0: st.integers(0, 1)},
}


@covers(*PARAMETERS)
@pytest.mark.parametrize("layer_type", PARAMETERS)
@given(st.data(), shapes(), st.sampled_from((2.0, 8.0, 200.0)))
def test_activation(layer_type, data, shape, reach):
    params = data.draw(st.fixed_dictionaries({}, optional=PARAMETERS[layer_type]))
    check_layer(data, layer_type, params, [shape], values=(-reach, reach))


@covers("PReLU")
@given(st.data(), shapes(), st.booleans())
def test_prelu(data, shape, shared):
    check_layer(data, "PReLU", {0: 1 if shared else shape[0]}, [shape])


def test_the_upper_of_crossed_bounds_wins():
    (clipped,) = run_layer("Clip", {0: 1.0, 1: -1.0}, np.array([-2, 0, 2]))
    assert clipped.tolist() == [-1, -1, -1]


def test_prelu_needs_one_slope_or_one_per_channel():
    with pytest.raises(ModelError, match="num_slope"):
        run_layer("PReLU", {}, np.ones(3))
    with pytest.raises(InputError, match="expected 4 channels"):
        run_layer("PReLU", {0: 4}, np.ones((3, 2, 2)))
