import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from pyncnn_vk.model import LayerSpec
from support.budget import few_examples, some_examples
from support.harness import build_model, check_layer, covers, half, load, run_layer, single_layer
from support.strategies import axes, eighths, shapes

SUM, ASUM, SUMSQ, MEAN, MAX, MIN, PROD, L1, L2, LOG_SUM, LOG_SUM_EXP = range(11)
DOMAINS = {PROD: (0.9, 1.1), LOG_SUM: (0.1, 2.0)}


def on_device(specs, x, **options):
    """The outputs at the lowest precision that the device has."""
    net = load(*build_model(specs, ["in0"]), precision=half(), **options)
    return net.run({"in0": x})


@covers("Reduction")
@pytest.mark.parametrize("operation", range(11))
@few_examples
@given(st.data(), shapes(), st.integers(0, 1), st.just(1.0) | eighths(-2, 2))
def test_reduction(operation, data, shape, keepdims, coeff):
    chosen = tuple(data.draw(st.lists(axes(len(shape)), min_size=1, max_size=3)))
    where = data.draw(st.sampled_from([{1: 0, 3: chosen, 5: 1}] * 4 + [{}, {1: 0}, {3: chosen, 5: 1}]))
    params = {0: operation, 2: coeff, 4: keepdims} | where
    check_layer(data, "Reduction", params, [shape], values=DOMAINS.get(operation))


@covers("Reduction")
@few_examples
@given(st.data())
def test_log_sum_exp_of_extreme_values(data):
    # ncnn overflows for inputs of 89 and more.
    x = np.float32([[500, 499, 0], [-500, -501, -np.inf], [-np.inf] * 3, [np.inf, 0, 1]])
    wanted = np.logaddexp.reduce(x, 1)
    params = {0: LOG_SUM_EXP, 1: 0, 3: (1,), 5: 1}
    check_layer(data, "Reduction", params, None, values=[x], expected=lambda _: wanted, vary=False)


@covers("Reduction")
def test_squares_may_outgrow_fp16():
    result = on_device([single_layer("Reduction", {0: L2})], np.full((4, 2, 2), 1000.0))
    np.testing.assert_allclose(result["out0"], [4000], rtol=1e-5)


@covers("CumulativeSum")
@given(st.data(), shapes(), st.sampled_from((None, 17, 300)))
def test_cumulative_sum(data, shape, length):
    axis = data.draw(axes(len(shape)))
    shape = list(shape)
    shape[axis] = length or shape[axis]
    check_layer(data, "CumulativeSum", {0: axis}, [shape])


@covers("CumulativeSum")
@pytest.mark.parametrize("fuse", [True, False])
def test_running_sums_stay_exact_at_fp16(fuse):
    x = np.random.default_rng(0).integers(0, 200, (3, 5000))
    result = on_device([single_layer("CumulativeSum", {0: 1})], x, fuse=fuse)
    np.testing.assert_array_equal(result["out0"], x.cumsum(1))


def test_an_infinity_does_not_reach_earlier_sums():
    x = np.ones(40)
    x[20] = np.inf
    np.testing.assert_array_equal(run_layer("CumulativeSum", {}, x)[0], x.cumsum())


def arg_max(x, topk, with_values):
    """The reference, as the ncnn wheel lacks this layer. In its source, the last of equal values wins."""
    order = np.argsort(x, None, kind="stable")[::-1][:topk]
    return np.float32([x.ravel()[order], order] if with_values else [order])


@covers("ArgMax")
@some_examples
@given(st.data(), shapes(), st.sampled_from((1, 3, 5, 40)), st.integers(0, 1), st.integers(0, 999))
def test_arg_max(data, shape, topk, with_values, seed):
    x = np.random.default_rng(seed).integers(-20, 20, shape).astype(np.float32)
    topk = min(topk, x.size)
    params = {0: with_values, 1: topk}
    check_layer(data, "ArgMax", params, None, values=[x], expected=lambda x: arg_max(x, topk, with_values))


@covers("ArgMax")
@pytest.mark.parametrize("fuse", [True, False])
def test_indices_stay_exact_at_fp16(fuse):
    x = 1 + np.random.default_rng(0).permutation(5001).astype(np.float32) / 2**20  # few differ in fp16
    specs = [
        LayerSpec("AbsVal", "abs", ("in0",), ("scores",), {}),
        LayerSpec("ArgMax", "top", ("scores",), ("both",), {0: 1, 1: 9}),
        LayerSpec("Slice", "rows", ("both",), ("values", "indices"), {0: (1, 1)}),
    ]
    result = on_device(specs, x, fuse=fuse)
    np.testing.assert_array_equal(np.vstack([result["values"], result["indices"]]), arg_max(x, 9, True))


@covers("ArgMax")
def test_arg_max_of_values_that_are_not_finite():
    x = np.full(70, -np.inf, np.float32)
    x[[3, 40]] = np.nan, 1
    assert run_layer("ArgMax", {1: 4}, x)[0].tolist() == [[3, 40, 69, 68]]
    assert on_device([single_layer("ArgMax", {1: 4})], x)["out0"].tolist() == [[3, 40, 69, 68]]


@pytest.mark.parametrize(
    ("layer_type", "params", "shape", "error", "message"),
    [
        ("Reduction", {0: 11}, 3, ModelError, "0 to 10"),
        ("Reduction", {1: 0, 3: (2,), 5: 1}, (2, 3), InputError, "axis 2 does not exist"),
        ("CumulativeSum", {0: -3}, (2, 3), InputError, "axis -3 does not exist"),
        ("ArgMax", {1: 0}, 3, ModelError, "topk"),
        ("ArgMax", {1: 4}, 3, InputError, "has 3 values"),
        ("ArgMax", {1: 10**5}, 10**5, InputError, "at most"),
    ],
)
def test_refusal(layer_type, params, shape, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, np.ones(shape))
