"""`convert`, with the real pnnx and PyTorch. The `dev` extra has all that these tests need."""

import re
import sys
import warnings
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper

from pyncnn_vk import Net, extras
from pyncnn_vk.conversion import from_onnx, routes
from pyncnn_vk.conversion.converted import Converted
from pyncnn_vk.layers.loading.random_weights import random_weights

needs_pnnx = pytest.mark.skipif(not find_spec("pnnx"), reason="needs the convert extra")
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(size=(4, 3, 1, 1)).astype(np.float32)
FREE = "batch", 3, "height", "width"


def save_onnx(nodes, inputs, constants, dtype=np.float32, **options):
    """Writes a-b.onnx, whose output is y. `inputs` maps each name to a type and a shape."""
    ends = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape)
        for name, (kind, shape) in {**inputs, "y": (dtype, None)}.items()
    ]
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "model", ends[:-1], ends[-1:], stored)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, "a-b.onnx", **options)


def write_onnx(last="Relu", shape=FREE, dtype=np.float32, **options):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], kernel_shape=[1, 1]),
        helper.make_node(last, ["c"], ["y"]),
    ]
    save_onnx(nodes, {"x": (dtype, shape)}, {"w": WEIGHTS.astype(dtype)}, dtype, **options)


def files():
    return sorted(path.name for path in Path().iterdir())


def assert_converted_well(tolerance):
    x = RANDOM.random((3, 5, 7), np.float32)
    expected = np.einsum("oc,chw->ohw", WEIGHTS[..., 0, 0], x).clip(0)
    assert_allclose(Net.load("a-b.param", device="cpu").extract("out0", x), expected, atol=tolerance)


@pytest.fixture
def only_pnnx(monkeypatch):
    def refuse(*arguments):
        raise from_onnx.Unsupported("the test turned it off")

    monkeypatch.setattr(from_onnx, "translate", refuse)


@pytest.fixture
def pnnx_gives(monkeypatch, only_pnnx):
    """Stands in for pnnx, with the layers for one sample and those for two."""

    def set_results(*graphs):
        def run(source, is_onnx, samples, fp16, folder):
            lines = ["Input in0 0 1 in0", *graphs[len(samples) - 1].split(";")]
            param = "\n".join(["7767517", f"{len(lines)} {len(lines)}", *lines]).encode()
            (folder / "model.ncnn.param").write_bytes(param)
            return Converted(param, b"", {"in0": 0, "out0": 0})

        save_onnx([helper.make_node("ReduceMean", ["x"], ["y"], axes=[1])], {"x": (np.float32, [1, "n"])}, {})
        monkeypatch.setattr(routes, "run_pnnx", run)

    return set_results


def test_an_onnx_file_is_checked_at_smaller_odd_and_larger_shapes(cli):
    write_onnx()
    result = cli("convert a-b.onnx --fp32")
    assert (result.status, result.err) == (0, "")
    assert "Input: in0 3x64x64" in result.out
    assert re.findall(r"Checked: 1x3x(\S+)", result.out) == ["64x64", "128x128", "8x8", "49x51", "192x192"]
    assert "needs pyncnn_vk" not in result.out
    assert files() == ["a-b.bin", "a-b.onnx", "a-b.param"]
    assert_converted_well(1e-6)
    assert "a-b.param exists" in cli("convert a-b.onnx").err


@pytest.mark.parametrize("route", ["direct translation", pytest.param("pnnx", marks=needs_pnnx)])
def test_fp16_weights_in_a_file_of_their_own_are_converted(cli, request, route):
    if route == "pnnx":
        request.getfixturevalue("only_pnnx")
    write_onnx(dtype=np.float16, save_as_external_data=True, location="weights", size_threshold=0)
    assert f"Converted by {route}\n" in cli("convert a-b.onnx").out
    assert_converted_well(3e-3)


@pytest.mark.parametrize("route", ["direct translation", pytest.param("pnnx", marks=needs_pnnx)])
def test_real_ids_are_used_for_a_table_of_two_rows(cli, request, route):
    if route == "pnnx":
        request.getfixturevalue("only_pnnx")
    table = RANDOM.random((2, 8), np.float32)
    nodes = [helper.make_node("Gather", ["table", "ids"], ["rows"]), helper.make_node("Neg", ["rows"], ["y"])]
    save_onnx(nodes, {"ids": (np.int64, [1, 5])}, {"table": table})
    np.save("ids.npy", [[0, 1, 1, 0, 0]])
    assert f"Converted by {route}\n" in cli("convert a-b.onnx --shape ids.npy --fp32").out
    assert_allclose(
        Net.load("a-b.param", device="cpu").extract("out0", np.array([1, 0, 0, 0, 1]))[:2], -table[::-1]
    )


def test_the_given_values_are_checked_and_not_only_their_shape(cli, pnnx_gives):
    pnnx_gives(*["Reduction mean 1 1 in0 m 0=3;AbsVal wrong 1 1 m out0"] * 2)
    np.save("x.npy", -np.ones((1, 9)))
    assert "differs from the original" in cli("convert a-b.onnx --shape x.npy").err


def test_a_result_that_is_right_only_between_0_and_1_is_not_written(cli, pnnx_gives):
    mean_of_magnitudes = "AbsVal a 1 1 in0 x;Reduction r 1 1 x out0 0=3"
    pnnx_gives(mean_of_magnitudes, mean_of_magnitudes)
    result = cli("convert a-b.onnx")
    assert result.status == 1
    assert "negative or larger values" in " ".join(result.err.split())
    assert files() == ["a-b.onnx"]


def test_a_length_that_is_wrong_only_when_smaller_is_found(cli, pnnx_gives):
    pnnx_gives(*["Reduction sum 1 1 in0 out0 2=0.0001"] * 2)
    result = cli("convert a-b.onnx --shape 1,10000 --shape2 1,10010 --keep kept")
    assert result.status == 1
    assert re.search(
        r"at 1x1250, out0 differs from the original by 8\..e-01, though it agrees at 1x10000", result.err
    )
    assert files() == ["a-b.onnx", "kept"]
    assert Path("kept/pnnx/model.ncnn.param").is_file()
    assert "new or empty folder" in cli("convert a-b.onnx --keep kept").err


def test_where_two_shapes_fail_one_may_give_a_free_result(cli, pnnx_gives):
    pnnx_gives("Reduction mean 1 1 in0 out0 0=3", "pnnx.Expression size 1 1 in0 out0")
    result = cli("convert a-b.onnx")
    assert (result.status, result.err) == (0, "")
    assert "Converted by pnnx with one shape" in result.out
    assert "Checked: 1x8 " in result.out


def test_a_result_for_one_shape_is_written_only_if_no_other_was_asked_for(cli, pnnx_gives):
    pnnx_gives(*["Reshape fixed 1 1 in0 x 0=64;Reduction mean 1 1 x out0 0=3"] * 2)
    assert "refuses inputs of 1x70" in cli("convert a-b.onnx --shape2 1,70").err
    result = cli("convert a-b.onnx")
    assert result.status == 0
    assert "the original takes 1x128, but the result refuses that: Reshape 'fixed'" in result.err


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("torch.frexp left 1 1 in0 out0", "operators that no layer computes: torch.frexp"),
        ("Noop same 1 1 in0 out0", "out0 has the shape (64,), where the original gives (1, 1)"),
        ("Reduction sum 1 1 in0 x 2=-1.0;UnaryOp log 1 1 x out0 0=8", "infinities or NaN"),
        ("Reduction sum 1 1 in0 out0", "rounding is not the cause"),
        ("Permute bad 1 1 in0 out0 0=99", "does not load: Permute 'bad': order_type"),
    ],
)
def test_a_failure_names_its_cause(cli, pnnx_gives, graph, cause):
    pnnx_gives(graph, graph)
    result = cli("convert a-b.onnx")
    assert (result.status, files()) == (1, ["a-b.onnx"])
    assert cause in result.err
    assert "By direct translation: the test turned it off" in result.err
    assert not re.search(r"by inf|line \d", result.err)


def test_weights_that_fp16_spoils_stay_in_fp32(cli):
    nodes = [helper.make_node("MatMul", ["x", w], [w * 2]) for w in "ab"] + [
        helper.make_node("Sub", ["aa", "bb"], ["y"])
    ]
    matrix = RANDOM.random((4, 4), np.float32)
    save_onnx(nodes, {"x": (np.float32, [1, 4])}, {"a": matrix + np.float32(1e-3), "b": matrix})
    assert "stay in 32 bits" in cli("convert a-b.onnx").out
    assert_allclose(Net.load("a-b.param", device="cpu").extract("out0", np.ones(4)), 4e-3, 1e-3)


def test_a_result_that_ncnn_cannot_run_says_so(cli):
    nodes = [
        helper.make_node("Less", ["x", "zero"], ["c"]),
        helper.make_node("Where", ["c", "zero", "x"], ["y"]),
    ]
    save_onnx(nodes, {"x": (np.float32, FREE)}, {"zero": np.float32(0.5)})
    assert "needs pyncnn_vk: ncnn lacks the layer types CompareOp, Where" in cli("convert a-b.onnx").out


@pytest.mark.parametrize(("axis", "shape"), [(1, "4"), (0, "64x4")])
def test_a_free_first_axis_is_no_batch_if_the_model_mixes_its_items(cli, axis, shape):
    save_onnx([helper.make_node("Softmax", ["x"], ["y"], axis=axis)], {"x": (np.float32, ["n", 4])}, {})
    assert f"Input: in0 {shape}\n" in cli("convert a-b.onnx").out


def test_a_first_axis_that_differs_from_the_batch_stays_free(cli):
    nodes = [helper.make_node("Gemm", ["x", "rows"], ["y"], transB=1)]
    save_onnx(nodes, {"x": (np.float32, ["batch", 4]), "rows": (np.float32, ["count", 4])}, {})
    assert cli("convert a-b.onnx").status == 0
    x, rows = RANDOM.random(4, np.float32), RANDOM.random((7, 4), np.float32)
    assert_allclose(
        Net.load("a-b.param", device="cpu").extract("out0", {"in0": x, "in1": rows}), rows @ x, 1e-5
    )


def test_a_refusal_by_onnx_runtime_leaves_out_its_source_code(cli):
    save_onnx([helper.make_node("Reshape", ["x", "s"], ["y"])], {"x": (np.float32, [1, "n"])}, {"s": [7, 3]})
    error = " ".join(cli("convert a-b.onnx").err.split())
    assert "cannot be reshaped" in error
    assert "onnxruntime::" not in error


@pytest.mark.skipif(sys.platform == "win32", reason="making a link needs a privilege")
def test_a_model_may_be_a_link_to_its_files_as_in_hugging_faces_cache(cli):
    write_onnx(save_as_external_data=True, location="weights", size_threshold=0)
    Path("blobs").mkdir()
    Path("snapshot").mkdir()
    for number, name in enumerate(("a-b.onnx", "weights")):
        Path("snapshot", name).symlink_to(Path("..", Path(name).rename(f"blobs/{number}")))
    result = cli("convert snapshot/a-b.onnx -o a-b.param")
    assert (result.status, result.err) == (0, "")
    assert_converted_well(3e-3)


def test_the_originals_own_weights_are_never_replaced(cli):
    write_onnx(save_as_external_data=True, location="a-b.bin", size_threshold=0)
    assert "a-b.bin is an input" in cli("convert a-b.onnx -o a-b.param").err
    assert Path("a-b.bin").read_bytes() == WEIGHTS.tobytes()


def test_a_second_shape_may_have_a_larger_batch(cli):
    write_onnx()
    result = cli("convert a-b.onnx --shape 1,3,8,8 --shape2 2,3,9,9")
    assert "Input: in0 3x8x8\n" in result.out
    assert "Checked: 2x3x9x9 " in result.out


def test_a_number_that_is_assigned_through_a_mask_needs_no_search(cli):
    steps = [
        ("Less", "x half", "mask"),
        ("NonZero", "mask", "found"),
        ("Transpose", "found", "places"),
        ("Shape", "places", "both"),
        ("Gather", "both first", "count"),
        ("Expand", "half count", "values"),
        ("ScatterND", "x places values", "y"),
    ]
    nodes = [helper.make_node(op, inputs.split(), [output]) for op, inputs, output in steps]
    save_onnx(nodes, {"x": (np.float32, [1, "n"])}, {"half": np.float32(0.5), "first": [0]})
    assert cli("convert a-b.onnx").status == 0
    assert_allclose(Net.load("a-b.param", device="cpu").extract("out0", np.array([0, 3, -1])), [0.5, 3, 0.5])


def test_an_export_is_quantised_after_its_check(cli):
    table, matrix = RANDOM.normal(size=(2, 64, 64)).astype(np.float32)
    table[:2] = 0  # so the check's own ids would show no error
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["x"]),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    save_onnx(nodes, {"ids": (np.int64, [1, "n"])}, {"table": table, "w": matrix})
    (printed,) = re.findall(r"error of (\S+) to the outputs", cli("convert a-b.onnx --bits 4").out)
    found, expected = Net.load("a-b.param", device="cpu").extract("out0", np.arange(64)), table @ matrix
    assert float(printed) == pytest.approx(np.linalg.norm(found - expected) / np.linalg.norm(expected), 0.2)
    assert 0.05 < float(printed) < 0.1


def test_a_free_extent_grows_until_the_original_takes_it(cli):
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"], strides=[100])]
    save_onnx(nodes, {"x": (np.float32, ["batch", 1, "samples"])}, {"w": np.ones((2, 1, 400), np.float32)})
    assert "Input: in0 1x16000" in cli("convert a-b.onnx").out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.onnx", "no file"),
        ("text.onnx", "neither TorchScript nor an ONNX file"),
        ("a-b.onnx --shape 1,5,8,8", "itself refuses"),
        ("a-b.onnx --shape 1,3,8,8 --shape 1,3,8,8", "1 input"),
        ("a-b.onnx --shape large", "a shape is like"),
        ("a-b.onnx --shape 1,3,99999,99999", "cannot make an input"),
        pytest.param("a-b.onnx --kv-cache --shape 1,3,8,8", "no SDPA", marks=needs_pnnx),
        ("a-b.onnx -o model.onnx", "names the .param"),
        ("a-b.onnx --bits 5", "4 or 8"),
        ("a-b.onnx --bits 4", "nothing to quantise"),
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


@pytest.mark.slow
@needs_pnnx
@pytest.mark.parametrize("form", ["pt", "pt2"])
def test_a_pytorch_file_with_tied_weights_and_a_mask_is_converted_as_it_is(cli, form):
    torch = pytest.importorskip("torch", reason="needs the convert extra")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.norm = torch.nn.Embedding(9, 8), torch.nn.RMSNorm(8)
            self.head = torch.nn.Linear(8, 9, bias=False)
            self.head.weight = self.embed.weight

        def forward(self, ids, mask):
            changes = torch.diff(ids, prepend=ids[:, :1]) != 0
            x = self.norm(self.embed(ids)) + changes[..., None] * torch.arange(ids.shape[1])[:, None]
            if form == "pt":  # the other exporter writes the example's size into this
                x = x + torch.nn.functional.adaptive_avg_pool2d(x[:, None], (1, 8))[:, 0]
            x[x > 4] = 0.5
            return {"logits": torch.where(mask[..., None], self.head(x), -1.0)}

    torch.manual_seed(0)
    model, example = Model().eval(), (torch.arange(6)[None], torch.arange(6)[None] < 4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if form == "pt":
            torch.jit.trace(model, example, strict=False).save("m.pt")
        else:
            free = {name: {1: torch.export.Dim.AUTO} for name in ("ids", "mask")}
            program = torch.export.export(model, example[:1], {"mask": example[1]}, dynamic_shapes=free)
            torch.export.save(program, "m.pt2")
    result = cli(f"convert m.{form} --fp32" + " --shape2 1,8 --shape2 1,8" * (form == "pt"))
    assert (result.status, result.err) == (0, "")
    ids, mask = torch.tensor([[8, 8, 2, 5] * 5]), torch.arange(20)[None] < 17
    found = Net.load("m.param", device="cpu").extract("out0", {"in0": ids[0], "in1": mask[0]})
    assert_allclose(found, model(ids, mask)["logits"][0].detach(), atol=1e-4)


def traced(path, forward, example, *modules):
    torch = pytest.importorskip("torch")
    module = type("Model", (torch.nn.Module,), {"forward": lambda self, x: forward(x, *self.parts)})()
    module.parts = torch.nn.ModuleList(modules)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.trace(module.eval(), example, check_trace=False).save(path)
    return module


def assert_agrees(module, x, tolerance):
    results = Net.load("m.param", device="cpu").run({"in0": x[0]})
    for n, expected in enumerate(module(x)):
        assert_allclose(results[f"out{n}"], expected[0].detach().float(), atol=tolerance, err_msg=f"out{n}")


@pytest.mark.slow
@needs_pnnx
def test_negative_integers_are_divided_as_pytorch_does(cli):
    torch = pytest.importorskip("torch")
    module = traced(
        "m.pt", lambda x: (x // 3, x % 7, x.div(4, rounding_mode="trunc")), torch.ones(1, 9).long()
    )
    assert cli("convert m.pt").status == 0
    assert_agrees(module, torch.arange(-4, 5)[None] * 5, 0)


@pytest.mark.slow
@needs_pnnx
def test_a_trace_loses_its_batch_axis_even_if_pnnx_does_not_see_one(cli):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = traced("m.pt", lambda x: (x.softmax(1),), torch.randn(1, 6, 8))
    assert "Input: in0 6x8" in cli("convert m.pt --shape2 1,10,8").out
    assert_agrees(module, torch.randn(1, 7, 8), 1e-5)


@pytest.mark.slow
@needs_pnnx
def test_a_trace_converts_where_pytorchs_exporter_needs_help(cli):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)

    def forward(x, layer):
        y = layer(x, src_key_padding_mask=x[..., 0] > 2)
        logs = torch.nn.functional.logsigmoid(100 * x)
        return y, x[0, :, :2].repeat_interleave(2, -1)[None], x.unfold(1, 3, 2), x.mT.trunc(), logs

    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    module = traced("m.pt", forward, torch.randn(1, 6, 8), layer)
    assert cli("convert m.pt --shape2 1,10,8 --fp32").status == 0
    assert_agrees(module, torch.randn(1, 17, 8), 1e-3)


@pytest.mark.slow
@needs_pnnx
def test_a_traced_classifier_in_bfloat16_is_quantised(cli):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    x = torch.randn(1, 32).bfloat16()
    module = traced("m.pt", lambda x, linear: (linear(x),), x, torch.nn.Linear(32, 8).bfloat16())
    assert "Quantised: 1 layer(s)" in cli("convert m.pt --bits 8").out
    assert_agrees(module, x, 0.03)


@pytest.mark.slow
@needs_pnnx
def test_adaptive_pooling_in_a_pt2_file_takes_any_size(cli):
    torch = pytest.importorskip("torch")
    pooling, free = torch.nn.AdaptiveAvgPool2d((3, 2)), torch.export.Dim.DYNAMIC
    program = torch.export.export(pooling, (torch.randn(1, 2, 12, 16),), dynamic_shapes=({2: free, 3: free},))
    torch.export.save(program, "m.pt2")
    assert cli("convert m.pt2").status == 0
    assert_agrees(lambda x: [pooling(x)], torch.randn(1, 2, 7, 23), 1e-5)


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
    write_model(
        inputs[0], 'Range places 1 1 in0 p 6="0w"', "BinaryOp add 2 1 in0 p x", "SDPA self 3 1 x x x y"
    )
    assert "counts positions" in cli("convert m.param --kv-cache -o kv.param").err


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
