import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import ModelError
from pyncnn_vk.model import LayerSpec
from support.graphs import written_graph
from support.harness import check_layer, check_model, covers, load, random_array, run_layer
from support.strategies import shape_params, shapes


@covers("Input", "Split")
@given(st.data(), shapes(), st.integers(1, 4))
def test_split(data, shape, count):
    check_layer(data, "Split", {}, [shape], count)


@covers("Noop")
@given(st.data(), st.lists(shapes(), min_size=1, max_size=3))
def test_noop(data, input_shapes):
    check_layer(data, "Noop", {}, input_shapes, len(input_shapes))


@covers("MemoryData")
@given(st.data(), shapes(), st.integers(0, 1))
def test_memory_data_as_an_output_and_as_an_operand(data, shape, load_type):
    specs = [
        LayerSpec("MemoryData", "stored", (), ("stored",), shape_params(shape) | {21: load_type}),
        LayerSpec("Split", "split", ("stored",), ("copy", "operand"), {}),
        LayerSpec("BinaryOp", "subtract", ("x", "operand"), ("y",), {0: 1}),
    ]
    check_model(data, specs, {"x": random_array(np.random.default_rng(0), shape)}, ["copy", "y"])


@pytest.mark.parametrize(
    ("layer_type", "params", "message"),
    [
        ("Noop", {}, "more outputs than inputs"),
        ("MemoryData", {0: 2, 21: 2}, "load_type"),
        ("MemoryData", {0: 2, 2: 2}, "at least 1"),
    ],
)
def test_refusal(layer_type, params, message):
    with pytest.raises(ModelError, match=message):
        run_layer(layer_type, params)


@pytest.mark.parametrize("load_type", [3, 4, 6, 8])
def test_memory_data_of_bytes_is_padded_to_whole_words(load_type):
    param = written_graph(
        f"MemoryData 0 1 bytes 0=5 21={load_type}; MemoryData 0 1 next 0=1; BinaryOp 2 1 bytes next y"
    )
    weights = bytes([0, 1, 1, 250, 7, 0, 0, 0]) + np.float32(0.5).tobytes()
    assert load(param, weights, device="cpu").extract("y", {}).tolist() == [0.5, 1.5, 1.5, -5.5, 7.5]
