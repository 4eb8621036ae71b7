"""`convert`, with the real pnnx. The `dev` extra has all that these tests need."""

import warnings
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper

from pyncnn_vk import Net, extras
from pyncnn_vk.cli.commands import convert
from pyncnn_vk.layers.loading.random_weights import random_weights

needs_pnnx = pytest.mark.skipif(not find_spec("pnnx"), reason="needs the convert extra")
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(size=(4, 3, 1, 1)).astype(np.float32)


def write_onnx(last="Relu", shape=("batch", 3, "height", "width")):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], kernel_shape=[1, 1]),
        helper.make_node(last, ["c"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in (("x", shape), ("y", None)))
    graph = helper.make_graph(nodes, "model", [x], [y], [numpy_helper.from_array(WEIGHTS, "w")])
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), "a-b.onnx")


def files():
    return sorted(path.name for path in Path().iterdir())


@needs_pnnx
def test_an_onnx_file_is_converted_and_checked_at_a_shape_that_pnnx_never_saw(cli):
    write_onnx()
    result = cli("convert a-b.onnx --fp32")
    assert (result.status, result.err) == (0, "")
    assert "Input: in0 3x64x64" in result.out
    assert "Checked: 1x3x192x192" in result.out
    assert files() == ["a-b.bin", "a-b.onnx", "a-b.param"]
    x = RANDOM.random((3, 5, 7), np.float32)
    expected = np.einsum("oc,chw->ohw", WEIGHTS[..., 0, 0], x).clip(0)
    assert_allclose(Net.load("a-b.param", device="cpu").extract("out0", x), expected, atol=1e-6)
    assert "a-b.param exists" in cli("convert a-b.onnx").err


@needs_pnnx
def test_a_conversion_that_differs_is_not_written(cli, monkeypatch):
    def with_another_activation(*arguments, run=convert.run_pnnx):
        write_onnx("Sigmoid")
        return run(*arguments)

    write_onnx()
    monkeypatch.setattr(convert, "run_pnnx", with_another_activation)
    result = cli("convert a-b.onnx --shape 1,3,8,8")
    assert result.status == 1
    assert "differs from the original" in result.err
    assert files() == ["a-b.onnx"]


@needs_pnnx
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.onnx", "no file"),
        ("text.onnx", "neither TorchScript nor an ONNX file"),
        ("a-b.onnx --shape 1,5,8,8", "itself refuses"),
        ("a-b.onnx --shape 1,3,8,8 --shape 1,3,8,8", "1 input"),
        ("a-b.onnx --shape large", "a shape is like"),
        ("a-b.onnx --shape 1,3,99999,99999", "cannot make an input"),
        ("a-b.onnx --kv-cache --shape 1,3,8,8", "no SDPA"),
        ("a-b.onnx -o model.onnx", "names the .param"),
    ],
)
def test_a_mistake_is_named(cli, arguments, cause):
    write_onnx()
    Path("text.onnx").write_text("<html>")
    result = cli(f"convert {arguments}")
    assert (result.status, files()) == (1, ["a-b.onnx", "text.onnx"])
    assert cause in result.err


def test_without_the_extra_the_error_names_it(cli, monkeypatch):
    write_onnx()
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    assert "pyncnn-vk[convert]" in cli("convert a-b.onnx").err


def assert_steps_equal_one_run(cached, whole, tokens, **others):
    """The last token sees all, so a model of one layer needs no mask for it."""
    first = cached.run({"in0": tokens[:-1], **others})
    caches = {name: first[f"out_{name}"] for name in cached.input_names if name.startswith("cache_")}
    last = cached.extract("out0", {"in0": tokens[-1:], **others, **caches})
    assert_allclose(last, whole.extract("out0", {"in0": tokens, **others})[-1:], atol=1e-4)


def test_caches_grow_in_self_attention_and_are_filled_once_in_cross_attention(cli, write_model):
    write_model(
        "Input a 0 1 in0",
        "Input b 0 1 in1",
        "MultiHeadAttention self 1 1 in0 x 0=8 1=2 2=64",
        "MultiHeadAttention cross 2 1 x in1 out0 0=8 1=2 2=64",
    )
    Path("m.bin").write_bytes(random_weights(Path("m.param").read_bytes()))
    assert "Caches: 2" in cli("convert m.param --kv-cache -o kv.param").out
    nets = (Net.load(name, device="cpu") for name in ("kv.param", "m.param"))
    assert_steps_equal_one_run(*nets, RANDOM.random((4, 8)), in1=RANDOM.random((6, 8)))


def test_a_cache_that_would_be_wrong_is_not_added(cli, write_model):
    inputs = "Input a 0 1 in0", "Input b 0 1 in1"
    write_model(
        *inputs, "SDPA cross 3 1 in0 in1 in1 x", "SDPA self 3 1 x x x y", "SDPA again 3 1 y in1 in1 z"
    )
    assert "Caches: 1" in cli("convert m.param --kv-cache -o kv.param").out
    assert "self 5 3 x x x cache_k0 cache_v0" in Path("kv.param").read_text()
    write_model(*inputs, "BinaryOp add 2 1 in0 in1 x", "MultiHeadAttention self 3 1 x x in0 y 0=8 2=64")
    assert "would not grow" in cli("convert m.param --kv-cache -o kv.param").err


@needs_pnnx
def test_a_traced_decoder_gets_caches(cli):
    torch = pytest.importorskip("torch", reason="needs the convert extra")

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.project = torch.nn.Embedding(9, 16), torch.nn.Linear(16, 48)

        def forward(self, ids):
            parts = self.project(self.embed(ids)).chunk(3, -1)
            heads = (part.reshape(1, -1, 2, 8).transpose(1, 2) for part in parts)
            return torch.nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(1, -1, 16)

    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.trace(Decoder(), torch.arange(5)[None]).save("decoder.pt")
    result = cli("convert decoder.pt --shape2 1,7 --kv-cache")
    assert (result.status, result.err) == (0, "")
    assert "Checked: 1x9 " in result.out
    net = Net.load("decoder.param", device="cpu")
    assert_steps_equal_one_run(net, net, np.array([3, 1, 8, 2]))
    torch.save(Decoder().state_dict(), "weights.pth")
    assert "A checkpoint holds no graph" in cli("convert weights.pth").err


@needs_pnnx
def test_a_pytorch_without_torchscript_is_named_as_the_cause(cli, monkeypatch):
    torch = pytest.importorskip("torch", reason="needs the convert extra")
    monkeypatch.delattr(torch.jit, "load")
    with zipfile.ZipFile("m.pt", "w") as archive:
        archive.writestr("m/data.pkl", b"")
    result = cli("convert m.pt")
    assert result.status == 1
    assert "cannot read TorchScript" in result.err
