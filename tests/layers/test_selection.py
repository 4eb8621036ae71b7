"""The layers that ncnn lacks. NumPy's own functions stand in for the wheel."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from pyncnn_vk.model import LayerSpec
from support.budget import few_examples, some_examples
from support.harness import build_model, check_layer, covers, half, load, random_array, run_layer
from support.strategies import axes, shapes, with_extent

COMPARISONS = operator.lt, operator.gt, operator.le, operator.ge, operator.eq, operator.ne


def whole_numbers(shape, low, high, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(np.float32)


@covers("CompareOp")
@some_examples
@given(st.data(), shapes(), st.integers(0, 5))
def test_compare(data, shape, op_type):
    values = whole_numbers(shape, 3000, 3003), whole_numbers(shape[-1:], 3000, 3003, 1)
    expected = lambda a, b: np.float32(COMPARISONS[op_type](a, b))  # noqa: E731
    check_layer(data, "CompareOp", {0: op_type}, None, values=values, expected=expected)


@pytest.mark.parametrize("op_type", range(6))
def test_a_comparison_with_a_scalar_treats_nan_and_infinity_as_ieee_does(op_type):
    x = np.float32([0, 1, 2, np.nan, np.inf, -np.inf])
    (result,) = run_layer("CompareOp", {0: op_type, 1: 1, 2: 1.0}, x)
    np.testing.assert_array_equal(result, COMPARISONS[op_type](x, 1))


@covers("Where")
@few_examples
@given(st.data(), shapes())
def test_where(data, shape):
    values = whole_numbers(shape[-2:], 0, 2), whole_numbers(shape, -9, 9), np.float32([-np.inf])
    check_layer(data, "Where", {}, None, values=values, expected=np.where)


@covers("Gather", "GatherElements")
@some_examples
@given(st.data(), shapes(), st.sampled_from(("Gather", "GatherElements")), st.integers(1, 6))
def test_gather(data, shape, name, count):
    axis = data.draw(axes(len(shape)))
    picked = with_extent([max(n - 1, 1) for n in shape], axis, count)
    values = whole_numbers(shape, -99, 99), whole_numbers(picked, -shape[axis], shape[axis])

    def expected(x, indices):
        return np.take_along_axis(
            x[with_extent(map(slice, picked), axis, slice(None))], np.intp(indices), axis
        )

    check_layer(data, name, {0: axis}, None, values=values, expected=expected)


@covers("IndexSelect")
@some_examples
@given(st.data(), shapes(), st.integers(1, 6))
def test_index_select(data, shape, count):
    axis = data.draw(axes(len(shape)))
    values = whole_numbers(shape, -99, 99), whole_numbers([count], -shape[axis], shape[axis])
    expected = lambda x, indices: x.take(np.intp(indices), axis)  # noqa: E731
    check_layer(data, "IndexSelect", {0: axis}, None, values=values, expected=expected)


@covers("TopK")
@some_examples
@given(st.data(), shapes(), st.booleans())
def test_top_k_puts_the_first_of_equal_values_first(data, shape, largest):
    axis = data.draw(axes(len(shape)))
    count = data.draw(st.integers(1, min(shape[axis], 4)))

    def expected(x):
        indices = np.argsort(-x if largest else x, axis, kind="stable").take(range(count), axis)
        return np.take_along_axis(x, indices, axis), np.float32(indices)

    params, values = {0: axis, 1: int(largest), 3: count}, [whole_numbers(shape, -4, 4)]
    check_layer(data, "TopK", params, None, 2, values=values, expected=expected)


def test_top_k_sorts_if_its_count_is_the_length():
    x = random_array(np.random.default_rng(0), (3, 70))
    np.testing.assert_array_equal(run_layer("TopK", {1: 0, 6: "0w"}, x)[0], np.sort(x))


@covers("Expand")
@few_examples
@given(st.data(), shapes(3))
def test_expand(data, shape):
    expected = lambda x, like: np.broadcast_to(x, (2, *like.shape))  # noqa: E731
    check_layer(data, "Expand", {6: "1w,1,1c,2"}, [(shape[1], 1), shape], expected=expected)


@covers("Range", "Shape")
def test_positions_and_sizes_stay_exact_in_fp16():
    specs = [
        LayerSpec("Range", "count", ["in0"], ["positions"], {6: "*(0w,2)"}),
        LayerSpec("Shape", "sizes", ["in0"], ["sizes"], {6: "0h,+(0w,1)"}),
        LayerSpec("IndexSelect", "pick", ["in1", "positions"], ["picked"], {0: 0}),
    ]
    net = load(*build_model(specs, ["in0", "in1"]), precision=half())
    for length in (1500, 3000, 2500):
        table = whole_numbers([2 * length], -99, 99)
        results = net.run({"in0": np.ones((2, length)), "in1": table}, ["positions", "sizes", "picked"])
        np.testing.assert_array_equal(results["positions"], np.arange(2 * length))
        np.testing.assert_array_equal(results["sizes"], [2, length + 1])
        np.testing.assert_array_equal(results["picked"], table)


@pytest.mark.parametrize("name", ["Gather", "IndexSelect", "TopK", "Expand", "Range", "Shape"])
def test_an_operator_that_a_converter_left_without_arguments_is_refused(name):
    with pytest.raises(ModelError, match=r"Convert .* again"):
        run_layer(name, {}, np.ones(4), np.ones(4))


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("Gather", {0: 0}, "do not fit"),
        ("IndexSelect", {0: 0}, "vector of indices"),
        ("TopK", {3: 5}, "best 5 of 4"),
        ("Expand", {6: "3"}, "do not broadcast"),
        ("Range", {6: "-(0w,9)"}, "cannot count to -5"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(name, params, message):
    with pytest.raises(InputError, match=message):
        run_layer(name, params, np.ones((2, 4)), np.ones((2, 5)))
