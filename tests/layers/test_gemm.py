import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError, RuntimeNotice
from pyncnn_vk.model import format_tagged
from support.harness import build_model, check_layer, covers, load, run_layer, single_layer
from support.strategies import channels, eighths

flags = st.integers(0, 1)
factors = st.just(1.0) | eighths(-2, 2)


def without_ties(data, shapes):
    """Inputs that avoid ties in int8 rounding.

    A coarse random value is often half of its row's peak. It scales to 63.5, where the scale's last bit
    decides the result.
    """
    rng = np.random.default_rng(data.draw(st.integers(0, 999), label="input seed"))
    return [rng.uniform(-2, 2, shape).astype(np.float32) for shape in shapes]


@covers("Gemm")
@pytest.mark.parametrize(("constant_a", "constant_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@given(data=st.data(), m=channels, n=channels, k=channels)
def test_gemm(data, constant_a, constant_b, m, n, k):
    params = {0: data.draw(factors), 1: data.draw(factors), 4: constant_a, 5: constant_b, 7: m, 8: n, 9: k}
    params |= {key: data.draw(flags) for key in (2, 3, 11, 14)} | {18: data.draw(st.sampled_from((0, 2)))}
    inputs = []
    for is_constant, is_transposed, shape in (constant_a, params[2], (m, k)), (constant_b, params[3], (k, n)):
        rows, columns = shape[::-1] if is_transposed else shape
        if not is_constant:
            inputs.append(data.draw(st.sampled_from([(rows, columns), (rows, 1, columns)])))
    c = data.draw(st.sampled_from(("constant", "input", "none"))) if inputs else "input"
    if c == "constant":
        params |= {6: 1, 10: data.draw(st.sampled_from((4, 3, 2, 1, 0, -1)))}
    elif c == "input":
        inputs.append(data.draw(st.sampled_from([(n,), (m,), (1,), (m, 1), (1, n), (m, n), (1, 1)])))
    check_layer(data, "Gemm", params, None, values=without_ties(data, inputs))


@covers("Gemm")
@given(st.data(), channels, channels)
def test_a_vector_is_one_row(data, n, k):
    check_layer(data, "Gemm", {3: 1, 5: 1, 6: 1, 8: n, 9: k, 10: 4}, [(k,)])


@covers("Gemm")
@pytest.mark.parametrize("bits", [4, 6, 8])
@settings(max_examples=max(1, settings().max_examples // 3))
@given(data=st.data(), m=channels, n=channels, k=st.sampled_from((70, 3, 32, 128, 131)))
def test_block_quantised_weights(bits, data, m, n, k):
    term = bits * 100 + data.draw(flags) * 10 + data.draw(st.integers(0, 2))
    params = {0: data.draw(factors), 1: data.draw(factors), 3: 1, 5: 1, 6: 1, 7: m, 8: n, 9: k, 18: term}
    params[10] = data.draw(st.sampled_from((4, 3, -1)))
    if bits == 8:  # ncnn refuses these with fewer bits
        params |= {key: data.draw(flags) for key in (2, 11, 14)}
    check_layer(data, "Gemm", params, None, values=without_ties(data, [(k, m) if params.get(2) else (m, k)]))


def test_block_quantised_weights_behind_the_tag_of_older_converters():
    param, weights = build_model([single_layer("Gemm", {3: 1, 5: 1, 8: 2, 9: 5, 18: 600})], ["in0"])
    tagged = format_tagged(np.zeros(0, np.int8)) + weights
    new, old = [load(param, each, device="cpu").extract("out0", np.eye(5)) for each in (weights, tagged)]
    np.testing.assert_array_equal(old, new)


@pytest.mark.vulkan
@pytest.mark.parametrize("size", [0.0, 1e-6, 1e6])
def test_scales_found_at_run_time_survive_fp16(size):
    model = build_model([single_layer("Gemm", {5: 1, 8: 8, 9: 8, 18: 2})], ["in0"])
    x = np.random.default_rng(0).uniform(-size, size, (5, 8))
    expected = load(*model, device="cpu").extract("out0", x)
    y = load(*model, precision="fp16-packed").extract("out0", x)
    np.testing.assert_allclose(y, expected, rtol=1e-4, equal_nan=False)


def test_c_of_a_square_product_is_a_row_and_alpha_scales_it_too():
    (y,) = run_layer("Gemm", {0: 2.0, 1: 10.0}, np.eye(2), np.eye(2), np.array([1, 2]))
    assert y.tolist() == [[22, 40], [20, 42]]


def test_a_half_precision_c_is_scaled_in_float32():
    param, _ = build_model([single_layer("Gemm", {1: 4.0, 6: 1}, 2)], ["in0", "in1"])
    net = load(param, format_tagged(np.array([60000], np.float16)), device="cpu")
    assert net.extract("out0", {"in0": np.ones((1, 1)), "in1": np.ones((1, 1))}).tolist() == [[240001]]


def test_int8_weights_without_scales_are_refused():
    param, _ = build_model([single_layer("Gemm", {5: 1, 8: 2, 9: 2})], ["in0"])
    with pytest.raises(ModelError, match="stored as int8"):
        load(param, format_tagged(np.ones(4, np.int8)), device="cpu")


@pytest.mark.parametrize(
    ("params", "input_count", "message"),
    [
        ({}, 1, "leave 2 or 3"),
        ({5: 1, 6: 1, 8: 2, 9: 2}, 2, "leave 1"),
        ({5: 1, 8: 2}, 1, "constant B is K x N = 0 x 2"),
        ({4: 1, 7: -2, 9: -2}, 1, "constant A"),
        ({6: 1, 10: 4}, 2, "constant C"),
        ({6: 1, 10: 5}, 2, "broadcast type"),
        ({18: 5}, 2, "quantize_term"),
        ({18: 420}, 2, "three digits"),
        ({18: 400}, 2, "constant, transposed B"),
    ],
)
def test_senseless_parameters(params, input_count, message):
    with pytest.raises(ModelError, match=message):
        run_layer("Gemm", params, *[np.ones((2, 2))] * input_count)


@pytest.mark.parametrize(
    ("params", "shapes", "message"),
    [
        ({}, [(2, 3), (2, 3)], "cannot multiply"),
        ({}, [(2, 2, 2, 3), (3, 4)], "A must have the shape"),
        ({}, [(2, 3), (3, 4), (3,)], "does not broadcast"),
        ({}, [(2, 3), (3, 4), (2, 1, 4)], "C must have 1 or 2 axes"),
        ({6: 1, 7: 5, 10: 1}, [(1, 3), (3, 4)], "does not broadcast"),
    ],
)
def test_inputs_that_do_not_fit(params, shapes, message):
    with pytest.raises(InputError, match=message):
        run_layer("Gemm", params, *map(np.ones, shapes))


@covers("Gemm")
@given(st.data())
def test_a_stack_of_matrices_is_read_as_ncnn_reads_it(data):
    with pytest.warns(RuntimeNotice, match="one row of each channel"):
        check_layer(data, "Gemm", {}, [(9, 1, 5), (9, 4, 2)])


def test_the_search_for_advice_warns_of_no_shape_that_it_tries(recwarn):
    with pytest.raises(InputError):
        run_layer("Gemm", {}, np.ones((3, 5, 7)), np.ones((2, 4)))
    assert {str(notice.message).partition(". ")[0] for notice in recwarn} <= {
        "A Gemm has an operand of shape (3, 5, 7)"
    }


def test_a_stack_takes_only_the_first_rows_of_a_taller_b():
    a, b = np.arange(32 * 8 * 2.0).reshape(32, 8, 2), np.arange(32 * 3.0).reshape(32, 3)
    with pytest.warns(RuntimeNotice, match="no more of B"):
        (result,) = run_layer("Gemm", {}, a, b)
    np.testing.assert_array_equal(result, a[:, 0] @ b[:2])
