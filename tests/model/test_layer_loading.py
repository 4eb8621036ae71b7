"""From a parsed graph to layers that hold their parameters."""

import re

import numpy as np
import pytest

from pyncnn_vk import ModelError, Net, RuntimeNotice
from pyncnn_vk.layers import Layer, param
from pyncnn_vk.layers.loading.loader import load_layers
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model import BinReader, LayerSpec, format_param_bin, read_graph
from support.processes import run_python


class Probe(Layer):
    bottom: int = param(12, same_as="top")
    top: int = param(11, same_as="width")
    width: int = param(1, 3)
    scale: float = param(2, 1.0)
    sizes: tuple[int, ...] = param(3, ())
    factors: tuple[float, ...] = param(4, ())
    flag: bool = param(5, False)
    text: str = param(6, "")


def model(*lines):
    return "\n".join(["7767517", f"{len(lines)} 9", *lines]).encode()


def load(*lines):
    return Net.load(model(*lines), device="cpu", layers={"Probe": Probe})


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("20=1", {"width": 3, "top": 3, "bottom": 3}),
        ("1=5", {"top": 5, "bottom": 5}),
        ("1=5 11=0", {"width": 5, "top": 0, "bottom": 0}),
        ("2=2 4=1,2 5=2", {"scale": 2.0, "factors": (1.0, 2.0), "flag": True}),
        ("2=2.f -23304=3,.5F,-1.25f,1e1f", {"scale": 2.0, "factors": (0.5, -1.25, 10.0)}),
        ("2=16777217.0", {"scale": 16777216.0}),
        ("2=1e39", {"scale": float("inf")}),
        ('3=4, 6="0w"', {"sizes": (4,), "text": "0w"}),
    ],
)
def test_parameters_get_their_declared_type_or_default(fields, expected):
    graph = read_graph(model(f"Probe p 1 1 x y {fields}"))
    (loaded,) = load_layers(graph, BinReader(b"", ""), {"Probe": Probe}).layers
    assert repr({name: getattr(loaded.layer, name) for name in expected}) == repr(expected)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Probe p 1 1 x y 1=4294967296", "width.*32-bit integer"),
        ("Probe p 1 1 x y 3=0.5,1.5", "sizes.*integers"),
        ("Probe p 2 1 x z y", "2 inputs, but this type has 1"),
        ("Split p 1 0 x", "0 outputs, but this type has at least 1"),
        ("Noop p 1 2 x y z", "more outputs than inputs"),
    ],
)
def test_a_senseless_layer_is_named(line, cause):
    with pytest.raises(ModelError, match=rf"line 3, \w+ 'p': .*{cause}"):
        load(line)


@pytest.mark.parametrize(
    ("field", "name", "default", "advice"),
    [
        ("1=5.0", "width", 3, "without a point"),
        ("-23301=2,1,2", "width", 3, "one number"),
        ("5=true", "flag", False, "one number"),
        ("2=inf", "scale", 1.0, "3.4e38"),
        ("2=0.5,", "scale", 1.0, "one number"),
        ("3=4", "sizes", (), "needs a comma"),
        ("4=half", "factors", (), "needs a comma"),
        ("6=1", "text", "", "in quotes"),
    ],
)
def test_a_key_of_the_wrong_type_is_unset_and_announced(field, name, default, advice):
    loaded = load_layers(read_graph(model(f"Probe p 1 1 x y {field}")), BinReader(b"", ""), {"Probe": Probe})
    assert getattr(loaded.layers[0].layer, name) == default
    (notice,) = loaded.notices
    assert re.search(rf"line 3.*{name}.* is ignored.*{advice}", notice)


@pytest.mark.parametrize(
    ("kind", "blobs", "outputs", "fields"),
    [
        ("Slice", "x", "y z", "-23300=2,-233,-233"),
        ("Clip", "x", "y", "0=3.0 1=9.0"),
        ("BinaryOp", "x x", "y", "0=2"),
        ("BinaryOp", "x", "y", "0=2 1=1 2=3.0"),
        ("Convolution", "x", "y", "0=2 1=1 6=8"),
        ("Scale", "x", "y", "0=4"),
    ],
)
def test_spare_constants_are_not_read(kind, blobs, outputs, fields):
    def net_with(spare):
        inputs = f"{blobs} {spare}".split()
        layer = f"{kind} p {len(inputs)} {len(outputs.split())} {' '.join(inputs)} {outputs} {fields}"
        text = model("Input i 0 1 x", "MemoryData m 0 1 m 0=2", "Split s 1 2 m a b", layer)
        return Net.load(text, random_weights(text), device="cpu")

    with pytest.warns(RuntimeNotice, match="line 6.*the constants after them are ignored"):
        net = net_with("a b")
    x = np.arange(16, dtype=np.float32).reshape(4, 2, 2)
    assert net.output_names == outputs.split()
    np.testing.assert_equal(net.run(x), net_with("").run(x, outputs.split()))


def test_a_spare_input_that_is_no_constant_is_refused():
    with pytest.raises(ModelError, match="3 inputs, but this type has 1"):
        Net.load(model("MemoryData m 0 1 m 0=1", "ReLU r 3 1 x m z y"), bytes(4), device="cpu")


def test_all_unknown_types_are_reported_at_once():
    with pytest.raises(ModelError) as caught:
        load("Sigmoidd a 1 1 x y", "aten::roll b 1 1 y z", "aten::roll c 1 1 z w")
    assert "'Sigmoidd' at line 3 (did you mean 'Sigmoid'?)" in str(caught.value)
    assert "'aten::roll' at line 4, line 5\n" in str(caught.value)
    with pytest.raises(ModelError, match=r"'Odd' at line 3, line 4, .* line 10 and 92 more"):
        load(*[f"Odd p 1 1 {n} {n + 1}" for n in range(100)])


def test_an_unknown_key_is_announced_once_for_each_type():
    lines = [f"Sigmoid s{n} 1 1 {n} {n + 1} 7=1 -23330=4,1,2,1,1 31=1" for n in range(3)]
    with pytest.warns(RuntimeNotice) as caught:
        load(*lines, "Probe p 1 1 3 4 1=2 7=1 8=1")
    assert [str(warning.message).removeprefix("the .param, ") for warning in caught] == [
        "line 3, Sigmoid 's0': key 7 is unknown for this type, and is ignored. "
        "The same goes for line 4, line 5.",
        "line 6, Probe 'p': key 7 is unknown for this type, and is ignored.",
        "line 6, Probe 'p': key 8 is unknown for this type, and is ignored.",
    ]


def test_a_custom_type_of_a_binary_param_goes_by_its_index():
    data = format_param_bin([LayerSpec("256", "p", ["x"], ["y"])])
    with pytest.raises(ModelError, match="'256' at layer 0"):
        Net.load(data, device="cpu")
    assert Net.load(data, device="cpu", layers={"256": Probe}).output_names == ["1"]


@pytest.mark.parametrize(
    ("fields", "shape"),
    [
        ("", None),
        ("0=4", (4,)),
        ("0=4 1=3 2=2", (2, 3, 4)),
        ("0=4 1=3 11=5 2=2", (2, 5, 3, 4)),
        ("0=-1 1=-1 2=3", None),
        ("-23330=4,3,4,3,2", (2, 3, 4)),
        ("-23330=5,2,4,3,1,1", (3, 4)),
    ],
)
def test_input_shape_hints(fields, shape):
    assert load(f"Input in 0 1 x {fields}").input_shapes == {"x": shape}


def test_a_layer_is_not_used_while_another_thread_is_importing_its_module():
    done = run_python("""
        import threading, time
        from pyncnn_vk import layers

        class Slow(dict):
            def __setitem__(self, name, definition):
                super().__setitem__(name, definition)
                if name == "Softmax":
                    registered.set()
                    time.sleep(0.2)

        registered = threading.Event()
        layers.REGISTRY = layers.base.REGISTRY = Slow(layers.REGISTRY)
        threading.Thread(target=layers.layer_types, args=[["Softmax"]]).start()
        registered.wait()
        print(hasattr(sys.modules[layers.layer_types(["Softmax"])["Softmax"].__module__], "Softmax"))
    """)
    assert (done.stdout, done.stderr) == ("True\n", "")
