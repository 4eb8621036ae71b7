import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.budget import few_examples
from support.harness import check_layer, covers, run_layer
from support.strategies import axes, eighths, shapes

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


SIMPLE_PARAMETERS = {
    "ELU": {0: eighths(-1, 2)},
    "SELU": {0: eighths(-1, 2), 1: eighths(-1, 2)},
    "CELU": {0: eighths(0, 2)},
    "Softplus": {},
    "BNLL": {},
    "Threshold": {0: eighths(-1, 1)},
    "Shrink": {0: eighths(-1, 1), 1: eighths(-1, 1)},
}


@covers(*SIMPLE_PARAMETERS)
@pytest.mark.parametrize("layer_type", SIMPLE_PARAMETERS)
@few_examples
@given(st.data(), shapes(), st.sampled_from((2.0, 50.0)))
def test_simple_activation(layer_type, data, shape, reach):
    params = data.draw(st.just({}) | st.fixed_dictionaries(SIMPLE_PARAMETERS[layer_type]))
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


@covers("GLU")
@given(st.data(), shapes(smallest=2))
def test_glu(data, shape):
    check_layer(data, "GLU", {0: data.draw(axes(max(len(shape), 2)))}, [shape])


def test_glu_needs_two_halves():
    with pytest.raises(InputError, match="too short"):
        run_layer("GLU", {}, np.ones((1, 4)))


@covers("Softplus")
@few_examples
@given(st.data(), shapes())
def test_softplus_of_large_values(data, shape):
    # ncnn overflows for inputs of 89 and more.
    check_layer(data, "Softplus", {}, [shape], values=(-500, 500), expected=lambda x: np.logaddexp(x, 0))


def test_the_edges_of_steps():
    x = np.array([-1, -0.5, 0, 0.5, 1])
    assert run_layer("Threshold", {0: 0.5}, x)[0].tolist() == [0, 0, 0, 0, 1]
    assert run_layer("Shrink", {0: 0.25}, x)[0].tolist() == [-0.75, 0, 0, 0, 0.75]
