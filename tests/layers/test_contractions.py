import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError, ir
from pyncnn_vk.layers.loading.loader import load_layers
from pyncnn_vk.layers.loading.lowering import lower
from pyncnn_vk.layers.loading.random_weights import RandomWeights
from pyncnn_vk.model import LayerSpec, read_graph
from support.budget import few_examples
from support.harness import build_model, check_layer, check_model, covers, run_layer, single_layer
from support.strategies import channels, ranks, shape_params

extents = st.sampled_from((3, 2, 5, 1, 8))


def codes(equation):
    return {0: tuple(map(ord, equation))}


@st.composite
def matmul_shapes(draw, a_rank, b_rank, trans_b):
    stack = [draw(st.integers(2, 3)) for _ in range(2)]
    rows, depth, columns = draw(channels), draw(channels), draw(channels)

    def shape(rank, matrix):
        own = [draw(st.sampled_from((extent, extent, 1))) for extent in stack]
        return (depth,) if rank == 1 else (*own, *matrix)[-rank:]

    return shape(a_rank, (rows, depth)), shape(b_rank, (columns, depth) if trans_b else (depth, columns))


@covers("MatMul")
@pytest.mark.parametrize("a_rank", [1, 2, 3, 4])
@few_examples
@given(st.data(), ranks, st.integers(0, 1))
def test_matmul(a_rank, data, b_rank, trans_b):
    check_layer(data, "MatMul", {0: trans_b}, data.draw(matmul_shapes(a_rank, b_rank, trans_b)))


@covers("MatMul")
@few_examples
@given(st.data(), ranks, ranks, st.integers(0, 1))
def test_matmul_with_a_stored_operand(data, a_rank, b_rank, stored):
    pair = data.draw(matmul_shapes(a_rank, b_rank, False))
    data_layer = LayerSpec("MemoryData", "data", (), (f"in{stored}",), shape_params(pair[stored]))
    fed = {f"in{1 - stored}": np.random.default_rng(0).random(pair[1 - stored], np.float32)}
    check_model(data, [data_layer, single_layer("MatMul", {}, 2)], fed, ["out0"])


@st.composite
def equations(draw):
    """Equations as ncnn needs them: the letters run from i without a gap, and the result's come first."""
    operands = draw(st.lists(st.text("abcde", min_size=1, max_size=4), min_size=1, max_size=3))
    used = draw(st.permutations(sorted(set("".join(operands)))))
    text = ",".join(operands).translate(str.maketrans(dict(zip(used, "ijklm", strict=False))))
    return f"{text}->{'ijkl'[: draw(st.integers(1, min(len(used), 4)))]}"


def draw_shapes(data, equation):
    sizes = {letter: data.draw(extents) for letter in sorted(set(equation)) if letter.isalpha()}
    return [[sizes[letter] for letter in operand] for operand in equation.split("->")[0].split(",")]


@covers("Einsum")
@given(st.data(), equations())
def test_einsum(data, equation):
    check_layer(data, "Einsum", codes(equation), draw_shapes(data, equation))


@covers("Einsum")
@pytest.mark.parametrize(
    "equation", ["ii", "ijl,kl->ijk", "ilj,ilk->ijk", "imnj,kmln->ijkl", "ik,jkl,il->ij"]
)
@settings(max_examples=2)
@given(st.data())
def test_common_equations(equation, data):
    check_layer(data, "Einsum", codes(equation), draw_shapes(data, equation))


@pytest.mark.parametrize(
    ("equation", "input_shapes"),
    [
        ("ij->ji", [(2, 3)]),
        ("ab,ab->", [(2, 3), (2, 3)]),
        ("ijk,ikl->ijl", [(1, 2, 3), (4, 3, 5)]),
        ("ik,kj->ij", [(2, 1), (3, 2)]),
    ],
)
def test_equations_that_the_wheel_refuses_or_misreads(equation, input_shapes):
    operands = [np.arange(np.prod(shape)).reshape(shape) for shape in input_shapes]
    (result,) = run_layer("Einsum", codes(equation), *operands)
    assert result.tolist() == np.atleast_1d(np.einsum(equation, *operands)).tolist()


def test_a_contraction_is_a_matrix_product():
    param, _ = build_model([single_layer("Einsum", codes("ijl,ikl->ijk"), 2)], ["in0", "in1"])
    model = load_layers(read_graph(param), RandomWeights(0))
    _, outputs = lower(model, {"in0": (1, 2, 3, 4), "in1": (1, 2, 5, 4)}, ["out0"])
    assert {type(t.op) for t in ir.topological(outputs)} == {ir.Input, ir.Transpose, ir.MatMul}


@pytest.mark.parametrize(
    ("layer_type", "params", "input_shapes", "error", "message"),
    [
        ("MatMul", {}, [(2, 3), (2, 3)], InputError, "cannot multiply"),
        ("MatMul", {0: 1}, [(2, 2, 3), (3, 2, 3)], InputError, "transpose of"),
        ("Einsum", {}, [3], ModelError, "must be like"),
        ("Einsum", {0: (-1, 2**30)}, [3], ModelError, "must be like"),
        ("Einsum", codes("ijk,lm->ijklm"), [3, 3], ModelError, "at most 4 letters"),
        ("Einsum", codes("i,i->i"), [3], ModelError, "2 operand"),
        ("Einsum", codes("i->ii"), [3], ModelError, "distinct letters"),
        ("Einsum", codes("i->j"), [3], ModelError, "from the operands"),
        ("Einsum", codes("ij->i"), [3], InputError, "expected 2 axes"),
        ("Einsum", codes("ii"), [(2, 3)], InputError, "extents 2 and 3"),
        ("Einsum", codes("i,j,k,l->ijkl"), [1000] * 4, InputError, "at most"),
    ],
)
def test_refusal(layer_type, params, input_shapes, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, *map(np.ones, input_shapes))
