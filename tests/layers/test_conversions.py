import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from pyncnn_vk.model import LayerSpec
from support.budget import few_examples, some_examples
from support.harness import build_model, check_layer, check_model, covers, half, load, run_layer
from support.strategies import shapes

FLOAT32, FLOAT16, INT8, BFLOAT16 = range(1, 5)


def there_and_back(layer_type, there, back):
    return [
        LayerSpec(layer_type, "there", ("in0",), ("converted",), there),
        LayerSpec(layer_type, "back", ("converted",), ("out0",), back),
    ]


def casts(via):
    return there_and_back("Cast", {0: FLOAT32, 1: via}, {0: via, 1: FLOAT32})


@covers("Cast")
@some_examples
@given(st.data(), shapes(), st.sampled_from((BFLOAT16, FLOAT16, FLOAT32)))
def test_cast(data, shape, via):
    check_model(data, casts(via), {"in0": np.random.default_rng(0).standard_normal(shape, "f")}, ["out0"])


def nearest(x, via):
    """Rounds `x` to the format `via`, with ties to even. In ncnn, ties depend on the CPU's instructions."""
    if via == FLOAT16:
        with np.errstate(over="ignore"):
            return x.astype(np.float16).astype(np.float32)
    bits = x.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


@covers("Cast")
@pytest.mark.parametrize("via", [FLOAT16, BFLOAT16])
def test_casts_round_to_the_nearest_value(via):
    # Around each power of two: its neighbours, ties of both formats, and whatever lies between.
    ties = [1 + odd * 2.0**-bits for odd in (-1, 1, 3) for bits in (8, 9, 11, 12)]
    fractions = [1, 1 + 2**-23, 1 - 2**-24, *ties, *np.random.default_rng(0).uniform(1, 2, 30)]
    x = np.float32([*np.outer(2.0 ** np.arange(-110, 128), fractions).ravel(), 0, 3.4e38, np.inf, np.nan])
    inputs = {"in0": np.stack([x, -x])}
    model = build_model(casts(via), inputs)
    wanted = nearest(inputs["in0"], via)
    for options in ({"device": "cpu"}, {"precision": half()}):
        np.testing.assert_array_equal(load(*model, **options).extract("out0", inputs), wanted)


@covers("Cast")
@few_examples
@given(st.data())
def test_cast_to_int8_rounds_and_saturates(data):
    # ncnn leaves this result unwritten.
    inputs = {"in0": np.float32([-300, -2.5, -0.25, 0.5, 1.5, 300])}
    check_model(data, casts(INT8), inputs, ["out0"], expected=lambda _: np.float32([-128, -3, 0, 1, 2, 127]))


@covers("Packing")
@some_examples
@given(st.data(), shapes(), st.sampled_from((4, 8, 1)))
def test_packing_keeps_the_values(data, shape, elempack):
    specs = there_and_back("Packing", {0: elempack, 2: FLOAT32, 3: FLOAT32}, {0: 1})
    check_model(data, specs, {"in0": np.random.default_rng(0).random(shape, "f")}, ["out0"])


@covers("Packing")
@few_examples
@given(st.data(), shapes(3))
def test_packing_with_padding_fills_up_with_zeros(data, shape):
    # ncnn leaves the added channels unwritten.
    spare = [(0, -shape[0] % 4), (0, 0), (0, 0)]
    check_layer(data, "Packing", {0: 4, 1: 1}, [shape], expected=lambda x: np.pad(x, spare))


@pytest.mark.parametrize(
    ("layer_type", "params", "error", "message"),
    [
        ("Cast", {0: 1, 1: 5}, ModelError, "4 .bfloat16."),
        ("Packing", {0: 0}, ModelError, "out_elempack"),
        ("Packing", {0: 2**30, 1: 1}, InputError, "at most"),
    ],
)
def test_refusal(layer_type, params, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, np.ones((2, 3)))
