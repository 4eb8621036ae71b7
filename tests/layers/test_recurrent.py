import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from pyncnn_vk.model import format_param, format_tagged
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
from support.oracle import oracle

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
each_type = pytest.mark.parametrize("layer_type", GATES)


def parameters(layer_type, outputs, features, direction, units=None):
    size = (1 + direction // 2) * GATES[layer_type] * (units or outputs) * features
    return {0: outputs, 1: size, 2: direction} | ({3: units} if units else {})


@covers(*GATES)
@each_type
@settings(max_examples=max(settings().max_examples * 2 // 3, 1))
@given(st.data(), st.sampled_from((5, 1, 8, 19)), st.integers(1, 9), st.integers(0, 2), st.integers(1, 9))
def test_with_and_without_states(layer_type, data, outputs, features, direction, steps):
    units = data.draw(st.none() | st.integers(1, 12)) if layer_type == "LSTM" else None
    sizes = [outputs, units or outputs] if layer_type == "LSTM" else [outputs]
    states = [(1 + direction // 2, size) for size in sizes]
    takes, gives = data.draw(st.sampled_from([(True, True), (False, False), (False, True)]))
    params = parameters(layer_type, outputs, features, direction, units)
    check_layer(data, layer_type, params, [(steps, features), *states * takes], 1 + len(states) * gives)


@pytest.mark.vulkan
@pytest.mark.parametrize(("outputs", "steps"), [(16, 300), (600, 4)])
def test_long_and_wide_sequences(outputs, steps):
    model = build_model([single_layer("LSTM", parameters("LSTM", outputs, 3, 1))], ["in0"])
    x = random_array(np.random.default_rng(0), (steps, 3))
    expected = oracle.run(*model, {"in0": x}, ["out0"])["out0"]
    assert_close(load(*model, precision="fp32").extract("out0", x), expected)


@pytest.mark.vulkan
@each_type
@pytest.mark.parametrize("steps", [1, 4])
def test_int8_weights(layer_type, steps):
    rng, rows = np.random.default_rng(1), 2 * GATES[layer_type] * 6
    spec = single_layer(layer_type, parameters(layer_type, 6, 5, 2) | {8: 2})
    from_input, from_hidden = (rng.integers(-127, 128, rows * n, np.int8) for n in (5, 6))
    biases = random_array(rng, 2 * 6 * (1 if layer_type == "RNN" else 4))
    scales = random_array(rng, 2 * rows, (200, 300))
    model = format_param([spec]).encode(), b"".join(map(format_tagged, (from_input, biases, from_hidden)))
    model = model[0], model[1] + scales.tobytes()
    x = random_array(rng, (steps, 5))
    expected = oracle.run(*model, {"in0": x}, ["out0"])["out0"]
    for device in ("cpu", "vulkan"):
        assert_close(load(*model, device=device, precision="fp32").extract("out0", x), expected)


def test_a_state_of_the_wrong_size_is_refused():
    with pytest.raises(InputError, match=r"state of shape \(1, 4\)"):
        run_layer("GRU", parameters("GRU", 4, 3, 0), np.zeros((2, 3)), np.zeros((1, 5)))


def test_weights_that_do_not_divide_are_refused():
    with pytest.raises(ModelError, match="multiple of 16"):
        run_layer("LSTM", {0: 4, 1: 20}, np.zeros((2, 3)))
