"""The two forms of the graph: .param and .param.bin."""

import codecs
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyncnn_vk import ModelError, Net, RuntimeNotice
from pyncnn_vk.model import TYPE_NAMES, LayerSpec, format_param, format_param_bin, read_graph

TEXT = '7767517\n2 2\nInput in 0 1 x 0=4\nReshape /a/b:0 1 1 x é 6="-1, 2"\n'
SPECS = [
    LayerSpec("Input", "in", [], ["x"], {0: 4}, 3),
    LayerSpec("Reshape", "/a/b:0", ["x"], ["é"], {6: "-1, 2"}, 4),
]

INTS = st.integers(-(2**31), 2**31 - 1)
FLOATS = st.floats(width=32, allow_nan=False, allow_infinity=False)
STRINGS = st.text("ab1,*() =é", max_size=9)
PARAMS = st.dictionaries(
    st.integers(0, 31), INTS | FLOATS | STRINGS | st.lists(INTS, max_size=4) | st.lists(FLOATS, max_size=4)
)


def model(*lines):
    return "\n".join(["7767517", f"{len(lines)} 9", *lines]).encode()


def words(*numbers):
    return struct.pack(f"<{len(numbers)}i", *numbers)


def each(value):
    return value if isinstance(value, list) else [value]


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(TEXT.encode(), id="plain"),
        pytest.param(codecs.BOM_UTF8 + TEXT.encode(), id="BOM"),
        pytest.param(TEXT.encode("utf-16"), id="UTF-16"),
        pytest.param(TEXT.replace("\n", "\r\n").encode(), id="CRLF"),
        pytest.param(TEXT.replace(" ", "\t").replace(",\t", ", ").encode(), id="tabs"),
        pytest.param(TEXT.replace("\n", " \t\n  ").encode(), id="blanks"),
        pytest.param(TEXT.rstrip().encode(), id="no last newline"),
        pytest.param(TEXT.encode() + b"\0", id="C string"),
    ],
)
def test_encodings_and_blanks_change_nothing(data):
    graph = read_graph(data)
    assert graph.layers == SPECS
    assert graph.notices == []


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("0=-3 1=+4", {0: -3, 1: 4}),
        ("0=2. 1=.5 2=1e3 3=-1.5E-1", {0: 2.0, 1: 0.5, 2: 1000.0, 3: -0.15}),
        ("-23303=2,4,8 -23300=0", {3: [4, 8], 0: []}),
        ("3=4,8 4=4, 5=0.5,1.5", {3: [4, 8], 4: [4], 5: [0.5, 1.5]}),
        ('0=abc 1="1w, 2h" 2="" 3=max(0w,1)', {0: "abc", 1: "1w, 2h", 2: "", 3: "max(0w,1)"}),
        ("31=1 31=2", {31: 2}),
    ],
)
def test_values_keep_their_written_type(fields, expected):
    assert repr(read_graph(model(f"Noop n 0 0 {fields}")).layers[0].params) == repr(expected)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ReLU r", "expected '<type> <name>"),
        ("ReLU r -1 1 x y", "expected '<type> <name>"),
        ("ReLU r 1 1 x", "names 1 blobs"),
        ("ReLU r 1 1 x y z", "expected key=value"),
        ("ReLU r 1 1 x y 0=", "expected key=value"),
        ("ReLU r 1 1 x y 32=1", "key 32 is out of range"),
        ("ReLU r 1 1 x y 0=1.2.3", "not a number"),
        ("ReLU r 1 1 x y 0=-inf", "not a number"),
        ("ReLU r 1 1 x y -23300=3,1,2", "declares 3 values but has 2"),
        ('ReLU r 1 1 x y 0="open', "must end with a quote"),
        ("ReLU r 1 1 x x", "already produced"),
        ("ReLU r 1 1 y y", "read before"),
    ],
)
def test_a_bad_line_is_named(line, cause):
    with pytest.raises(ModelError, match=f"line 4.*{cause}"):
        read_graph(model("Input in 0 1 x", line))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not an ncnn .param"),
        (b"<!DOCTYPE html>", "not an ncnn .param"),
        (b"1 1\nInput in 0 1 x", "not an ncnn .param"),
        (b"7767517", "line 2: expected"),
        (b"7767517\n0 0", "line 2: expected"),
        (b"7767517\n2 2\nInput in 0 1 x", "declares 2 layers but 1 follow"),
        (words(7767517, 0, 1), "declares 0 layers"),
        (words(7767517, 1, 1, 16, 0, 1, 5, -233), "blob outside"),
        (words(7767517, 1, 1, 16, 0, -1), "negative"),
        (words(7767517, 1, 1, 16, 0, 1, 0, 40, 0, -233), "key 40"),
        (words(7767517, 1, 1, 16, 0, 1, 0, -23300, 2**31 - 1), "file ends"),
    ],
)
def test_a_bad_file_is_refused(data, cause):
    with pytest.raises(ModelError, match=cause):
        read_graph(data)


def test_layers_beyond_the_declared_count_are_announced():
    with pytest.warns(RuntimeNotice, match="line 5 and what follows"):
        net = Net.load(model("Input in 0 1 x", "ReLU r 1 1 x y") + b"\nReLU s 1 1 y z", device="cpu")
    assert net.output_names == ["y"]


def test_a_blob_that_nothing_produces_is_an_input():
    graph = read_graph(model("Input in 0 2 a b", "Eltwise e 2 1 a c y"))
    assert (graph.input_names, graph.output_names) == (["a", "b", "c"], ["y"])


@settings(max_examples=60)
@given(PARAMS)
def test_text_round_trip(params):
    (layer,) = read_graph(format_param([LayerSpec("Noop", "n", ["a"], ["b"], params)]).encode()).layers
    assert layer.params.keys() == params.keys()
    for key, value in params.items():
        assert isinstance(layer.params[key], type(value))
        for found, written in zip(each(layer.params[key]), each(value), strict=True):
            assert (float(np.float32(found)) if isinstance(written, float) else found) == written


@settings(max_examples=60)
@given(st.sampled_from(TYPE_NAMES), PARAMS)
def test_binary_round_trip(type_name, params):
    (layer,) = read_graph(format_param_bin([LayerSpec(type_name, "n", ["a", "b"], ["c"], params)])).layers
    assert (layer.type, layer.inputs, layer.outputs) == (type_name, ["0", "1"], ["2"])
    assert layer.params.keys() == params.keys()
    for key, value in params.items():
        for found, written in zip(each(layer.params[key]), each(value), strict=True):
            assert (found.as_float() if isinstance(written, float) else found) == written


def test_in_a_binary_param_the_layer_decides_what_a_word_means():
    half = struct.unpack("<i", struct.pack("<f", 0.5))[0]
    input_layer, leaky_relu = (16, 0, 1, 0, 0, 2, -233), (26, 1, 1, 0, 1, 0, half, -233)
    net = Net.load(words(7767517, 2, 2, *input_layer, *leaky_relu), device="cpu")
    assert net.input_shapes == {"0": (2,)}
    assert net.extract("1", [-4, 4]).tolist() == [-2, 4]


def test_a_binary_param_cut_anywhere_is_refused():
    data = format_param_bin(SPECS)
    for length in range(len(data)):
        with pytest.raises(ModelError):
            read_graph(data[:length])
