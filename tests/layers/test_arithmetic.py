import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.budget import few_examples, some_examples
from support.harness import check_layer, covers, random_array, run_layer
from support.strategies import eighths, shapes

ADD, SUB, MUL, DIV, MAX, MIN, POW, RSUB, RDIV, RPOW = range(10)
ATAN2, RATAN2, FMOD, RFMOD, LOGADDEXP, FLOOR_DIVIDE, RFLOOR_DIVIDE, REMAINDER, RREMAINDER = range(10, 19)
PRODUCT, SUM, MAXIMUM = range(3)

# By op_type, a range of inputs in which the function is defined and well conditioned.
POSITIVE, WITHIN_ONE = (0.05, 4.0), (-0.95, 0.95)
UNARY_DOMAINS = {
    **dict.fromkeys((5, 6, 8, 15, 17), POSITIVE),
    **dict.fromkeys((11, 12, 13, 26, 27), WITHIN_ONE),
    25: (1.05, 5.0),
}


@st.composite
def broadcastable_shapes(draw):
    full = draw(shapes())

    def thinned(shape):
        return tuple(draw(st.sampled_from((size, size, 1))) for size in shape)

    rank = draw(st.integers(1, len(full)))
    smaller = draw(st.sampled_from((full, thinned(full[:rank]), full[-1:])))
    larger = thinned(full) if len(smaller) == len(full) else full
    return draw(st.permutations([larger, smaller]))


def away_from_zero(rng, shape, signed):
    return random_array(rng, shape, (0.25, 3.0)) * rng.choice(np.float32([1, -1] if signed else [1]), shape)


@covers("BinaryOp")
@settings(max_examples=settings().max_examples * 3)
@given(st.data(), st.sampled_from((SUB, ADD, MUL)), broadcastable_shapes())
def test_broadcasting(data, op_type, pair):
    check_layer(data, "BinaryOp", {0: op_type}, pair)


@covers("BinaryOp")
@pytest.mark.parametrize("op_type", range(19))
@few_examples
@given(st.data(), broadcastable_shapes(), st.none() | eighths(0.25, 3), st.integers(0, 999))
def test_binary_operation(op_type, data, pair, scalar, seed):
    rng = np.random.default_rng(seed)
    operands = [away_from_zero(rng, shape, signed=op_type not in (POW, RPOW)) for shape in pair]
    if op_type >= FMOD and op_type != LOGADDEXP:
        # ncnn's division is inexact, so the operands are primes, whose quotients avoid whole and half
        # numbers.
        primes = ((7, 11, 13, 29, 43), (5, 17, 19, 31, 47))
        operands = [
            np.sign(x) * rng.choice(np.float32(p), x.shape) / 16
            for x, p in zip(operands, primes, strict=True)
        ]
        scalar = scalar and 23 / 16
    if scalar is None:
        check_layer(data, "BinaryOp", {0: op_type}, pair, values=operands)
    else:
        check_layer(data, "BinaryOp", {0: op_type, 1: 1, 2: scalar}, pair[:1], values=operands[:1])


@covers("BinaryOp")
@given(st.data(), shapes(), st.integers(0, 5))
def test_whole_powers_of_negative_numbers(data, shape, exponent):
    params = {0: POW, 1: 1, 2: float(exponent)}
    check_layer(data, "BinaryOp", params, [shape], expected=lambda x: x**exponent)


@covers("BinaryOp")
@given(st.data(), st.sampled_from((FMOD, FLOOR_DIVIDE, REMAINDER)))
def test_exact_multiples_and_ties(data, op_type):
    a, b = np.meshgrid(np.arange(-50, 51, dtype=np.float32), np.float32([1, 2, 3, 6, 7, 41, -2, -7]))
    functions = {FMOD: np.fmod(a, b), FLOOR_DIVIDE: a // b, REMAINDER: a - b * np.round(a / b)}
    wanted = functions[op_type]
    check_layer(data, "BinaryOp", {0: op_type}, None, values=[a, b], expected=lambda *_: wanted, vary=False)


def test_a_vector_goes_along_the_outer_axis_if_it_fits_there():
    (total,) = run_layer("BinaryOp", {}, np.zeros((2, 2)), np.array([1, 2]))
    assert total.tolist() == [[1, 1], [2, 2]]


@covers("UnaryOp")
@pytest.mark.parametrize("op_type", range(28))
@few_examples
@given(st.data(), shapes())
def test_unary_operation(op_type, data, shape):
    check_layer(data, "UnaryOp", {0: op_type}, [shape], values=UNARY_DOMAINS.get(op_type, (-4.0, 4.0)))


def test_halves_round_to_even():
    (rounded,) = run_layer("UnaryOp", {0: 18}, np.array([-1.5, -0.5, 0.5, 1.5, 2.5]))
    assert rounded.tolist() == [-2, 0, 0, 2, 2]


@covers("AbsVal", "Erf", "Dropout")
@pytest.mark.parametrize(
    ("layer_type", "params"), [("AbsVal", {}), ("Erf", {}), ("Dropout", {}), ("Dropout", {0: 0.75})]
)
@few_examples
@given(st.data(), shapes())
def test_plain_function(layer_type, params, data, shape):
    check_layer(data, layer_type, params, [shape])


FIRST_PARAMETERS = {"Exp": (2.0, -1.0, 0.5), "Log": (10.0, -1.0, 0.5), "Power": (2.0, -0.75, 1.0, 0.0, 3.0)}


@covers(*FIRST_PARAMETERS)
@pytest.mark.parametrize("layer_type", FIRST_PARAMETERS)
@some_examples
@given(st.data(), shapes())
def test_function_of_a_scaled_input(layer_type, data, shape):
    keys = {0: st.sampled_from(FIRST_PARAMETERS[layer_type]), 1: eighths(0.25, 1.5), 2: eighths(0, 1)}
    params = data.draw(st.just({}) | st.fixed_dictionaries(keys))
    check_layer(data, layer_type, params, [shape], values=POSITIVE)


@covers("Power")
@few_examples
@given(st.data(), shapes())
def test_an_odd_power_keeps_the_sign(data, shape):
    check_layer(data, "Power", {0: 3.0, 1: -0.5}, [shape])


@covers("Eltwise")
@pytest.mark.parametrize("op_type", [PRODUCT, SUM, MAXIMUM])
@given(st.data(), shapes(), st.sampled_from((2, 3, 5, 9, 40)), st.booleans())
def test_eltwise(op_type, data, shape, count, weighted):
    params = {0: op_type}
    if weighted:
        params[1] = tuple(data.draw(st.lists(eighths(-2, 2), min_size=count, max_size=count)))
    check_layer(data, "Eltwise", params, [shape] * count, values=(-1.5, 1.5))


def test_eltwise_of_one_input():
    assert run_layer("Eltwise", {0: SUM, 1: (3.0,)}, np.array([1, 2]))[0].tolist() == [3, 6]


@pytest.mark.parametrize(
    ("layer_type", "params", "input_shapes", "error", "message"),
    [
        ("BinaryOp", {0: 19}, [3, 3], ModelError, "0 to 18"),
        ("BinaryOp", {}, [3], ModelError, "with_scalar"),
        ("BinaryOp", {}, [(2, 3), (2, 4)], InputError, "broadcast"),
        ("UnaryOp", {0: -1}, [3], ModelError, "0 to 27"),
        ("Log", {0: 1.0}, [3], ModelError, "base"),
        ("Eltwise", {0: 3}, [3, 3], ModelError, "0 to 2"),
        ("Eltwise", {0: SUM, 1: (1.0,)}, [3, 3], ModelError, "coeffs"),
        ("Eltwise", {}, [(2, 3), (1, 3)], InputError, "one shape"),
    ],
)
def test_refusal(layer_type, params, input_shapes, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, *map(np.ones, input_shapes))
