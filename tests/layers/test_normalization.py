import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.budget import few_examples, some_examples
from support.harness import assert_close, build_model, check_layer, covers, load, run_layer, single_layer
from support.strategies import eighths, shapes, spellings

epsilons = st.sampled_from((1e-3, 1e-5, 0.25))


@covers("BatchNorm")
@given(st.data(), shapes(), eighths(0, 1))
def test_batch_norm(data, shape, eps):
    check_layer(data, "BatchNorm", {0: shape[0], 1: eps}, [shape])


def test_batch_norm_survives_a_variance_of_zero():
    param, _ = build_model([single_layer("BatchNorm", {0: 2})], ["in0"])
    slope, mean, variance, bias = [2, 2], [1, 1], [0, 4], [3, 3]
    net = load(param, np.array([slope, mean, variance, bias], "<f4").tobytes(), device="cpu")
    assert_close(net.extract("out0", np.array([2, 2])), np.array([20003.0, 4.0]))


@covers("LayerNorm", "RMSNorm")
@pytest.mark.parametrize("layer_type", ["LayerNorm", "RMSNorm"])
@given(st.data(), shapes(smallest=2), epsilons, st.booleans())
def test_norm_over_the_last_axes(layer_type, data, shape, eps, affine):
    axes = data.draw(st.integers(1, max(1, len(shape) - 1)))
    size = math.prod(shape[-axes:]) if affine or data.draw(st.booleans()) else 0
    check_layer(data, layer_type, {0: size, 1: eps, 2: int(affine)}, [shape])


@covers("GroupNorm")
@given(st.data(), shapes(smallest=2), epsilons, st.booleans())
def test_group_norm(data, shape, eps, affine):
    channels = shape[0]
    groups = data.draw(st.sampled_from([n for n in range(channels, 0, -1) if channels % n == 0]))
    # A group of one value normalises to exactly 0, where ncnn leaves a rounding error.
    expected = np.zeros_like if groups == math.prod(shape) and not affine else None
    check_layer(
        data, "GroupNorm", {0: groups, 1: channels, 2: eps, 3: int(affine)}, [shape], expected=expected
    )


@covers("InstanceNorm")
@some_examples
@given(st.data(), shapes(smallest=2), epsilons, st.booleans())
def test_instance_norm(data, shape, eps, affine):
    check_layer(data, "InstanceNorm", {0: shape[0], 1: eps, 2: int(affine)}, [shape])


@covers("MVN")
@some_examples
@given(st.data(), shapes(smallest=2), epsilons, st.sampled_from((1, 0)), st.integers(0, 1))
def test_mvn(data, shape, eps, normalize_variance, across_channels):
    check_layer(data, "MVN", {0: normalize_variance, 1: across_channels, 2: eps}, [shape])


@covers("Normalize")
@pytest.mark.parametrize("eps_mode", [0, 1, 2])
@few_examples
@given(st.data(), shapes(), st.sampled_from((1e-4, 4.0)), st.integers(0, 1))
def test_normalize(eps_mode, data, shape, eps, shared):
    spatial, channel = data.draw(st.sampled_from([(0, 1), (1, 1), (1, 0), (0, 0)]))
    params = {0: spatial, 4: channel, 1: shared, 2: eps, 3: 1 if shared else shape[0], 9: eps_mode}
    check_layer(data, "Normalize", params, [shape])


@covers("Normalize", "MVN")
@pytest.mark.parametrize(("layer_type", "params"), [("Normalize", {3: 8}), ("MVN", {0: 1})])
@few_examples
@given(st.data())
def test_lengths_whose_squares_overflow_fp16(layer_type, params, data):
    check_layer(data, layer_type, params, [(8, 3, 4)], values=(-900.0, 900.0))


@covers("LRN")
@given(st.data(), st.sampled_from((3, 3, 2, 1)), st.sampled_from((0, 1)), st.integers(1, 9))
def test_lrn(data, rank, region, size):
    alpha, beta, bias = [data.draw(eighths(0.5, 2)) for _ in range(3)]
    check_layer(data, "LRN", {0: region, 1: size, 2: alpha, 3: beta, 4: bias}, [data.draw(shapes(rank))])


@covers("LRN")
@given(st.data())
def test_lrn_of_values_whose_squares_overflow_fp16(data):
    check_layer(data, "LRN", {2: 1e-4}, [(8, 3, 4)], values=(200.0, 900.0))


def test_lrn_costs_no_more_for_a_window_far_beyond_the_blob():
    size = 2**30 + 1
    (y,) = run_layer("LRN", {1: size, 2: float(size), 3: 1.0}, np.ones((3, 1, 1)))
    assert_close(y, np.full((3, 1, 1), 0.25))


@covers("Softmax")
@given(st.data(), shapes(), st.sampled_from((2.0, 200.0)))
def test_softmax(data, shape, reach):
    axis = data.draw(spellings(data.draw(st.integers(0, len(shape) - 1)), len(shape)))
    params = {0: axis, 1: 1} if axis else {}
    check_layer(data, "Softmax", params, [shape], values=(-reach, reach))


@pytest.mark.parametrize(
    ("layer", "params", "message"),
    [
        ("BatchNorm", {}, "channels"),
        ("LayerNorm", {}, "affine_size"),
        ("GroupNorm", {0: 0, 1: 4}, "at least 1"),
        ("GroupNorm", {0: 3, 1: 4}, "must divide"),
        ("LRN", {0: 2}, "region_type"),
        ("LRN", {1: 0}, "local_size"),
        ("RMSNorm", {}, "affine_size"),
        ("InstanceNorm", {}, "channels"),
        ("Normalize", {}, "scale_data_size"),
        ("Normalize", {3: 4, 9: 3}, "eps_mode"),
    ],
)
def test_senseless_parameters(layer, params, message):
    with pytest.raises(ModelError, match=message):
        run_layer(layer, params, np.ones((4, 2, 3)))


@pytest.mark.parametrize(
    ("layer", "params", "shape", "message"),
    [
        ("BatchNorm", {0: 4}, (1, 2, 3), "expected 4 channels"),
        ("BatchNorm", {0: 1}, (4, 3), "expected 1 channels"),
        ("GroupNorm", {0: 2, 1: 4, 3: 0}, (6, 3), "expected 4 channels"),
        ("LayerNorm", {0: 24}, (4, 2, 3), "hold 24 values"),
        ("LayerNorm", {0: 6}, (2, 3), "hold 6 values"),
        ("RMSNorm", {0: 4}, (2, 3), "hold 4 values"),
        ("InstanceNorm", {0: 4}, (3, 2, 2), "expected 4 channels"),
        ("Normalize", {3: 1}, (3, 2, 2), "expected 1 channels"),
        ("LRN", {}, (4, 2, 2, 3), "at most 3 axes"),
        ("Softmax", {0: 2, 1: 1}, (2, 3), "axis 2 does not exist"),
    ],
)
def test_inputs_that_do_not_fit(layer, params, shape, message):
    with pytest.raises(InputError, match=message):
        run_layer(layer, params, np.ones(shape))
