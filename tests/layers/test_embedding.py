import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from pyncnn_vk.model import LayerSpec, format_tagged
from pyncnn_vk.net import planner_of
from support.harness import (
    assert_close,
    build_model,
    check_layer,
    covers,
    load,
    random_array,
    run_layer,
    single_layer,
)
from support.kernels import compilation_of
from support.strategies import channels

TABLE = {0: 2, 1: 3, 3: 6}


@covers("Embed")
@given(st.data(), channels, channels, st.sampled_from((0, 2)))
def test_embed(data, words, width, int8):
    ids = np.array(data.draw(st.lists(st.integers(-2, words + 1), min_size=1, max_size=9)))
    params = {0: width, 1: words, 2: data.draw(st.integers(0, 1)), 3: words * width, 18: int8}
    check_layer(data, "Embed", params, None, values=[ids])


@pytest.mark.vulkan
@pytest.mark.parametrize("int8", [0, 2])
def test_large_ids_in_a_table_beyond_one_binding(monkeypatch, int8):
    specs = [
        LayerSpec("Concat", "join", ("a", "b"), ("joined",), {}),
        LayerSpec("Reshape", "row", ("joined",), ("ids",), {0: -1, 1: 1}),
        LayerSpec("Embed", "embed", ("ids",), ("rows",), {0: 32, 1: 4100, 3: 131200, 18: int8}),
        LayerSpec("Gemm", "project", ("rows",), ("y",), {4: 1, 7: 3, 9: 7}),
    ]
    inputs = {"a": np.array([2049, 4099, 70001, -(2**31)]), "b": np.array([4097, 2**31 - 1, 3])}
    model = build_model(specs, inputs)
    expected = load(*model, device="cpu").run(inputs, ["rows", "y"])
    monkeypatch.setenv("PYNCNN_VK_LIMITS", "binding_bytes=100000")
    net = load(*model, precision="fp16-packed", fuse=False)
    for name, reference in expected.items():
        np.testing.assert_allclose(net.extract(name, inputs), reference, atol=0.02)


def coded_table(form, rows, width, scale=1.0):
    """A model whose table is in bfloat16, or in bytes with a codebook; and the table's values."""
    rng = np.random.default_rng(0)
    if form == "bfloat16":
        codes = np.float32(scale * rng.normal(size=(rows, width))).view(np.uint32) >> 16
        weights, values = b"\x83\x8b\x34\x01" + codes.astype("<u2").tobytes(), (codes << 16).view(np.float32)
    else:
        codebook = np.float32([*scale * rng.normal(size=255), 1e30])
        codes = rng.integers(255, size=(rows, width), dtype=np.uint8)
        weights, values = b"\x01\0\0\0" + codebook.tobytes() + codes.tobytes(), codebook[codes]
    specs = [single_layer("Embed", {0: width, 1: rows, 3: rows * width})]
    specs.append(LayerSpec("Reduction", "sum", ("out0",), ("sums",), {1: 0, 3: [1], 5: 1}))
    return (build_model(specs, ["in0"])[0], weights + bytes(-len(weights) % 4)), values


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
@pytest.mark.parametrize("form", ["bfloat16", "codebook"])
@pytest.mark.parametrize(("width", "scale"), [(1, 1.0), (5, 1e-9), (32, 1.0)])
def test_a_coded_table(device, form, width, scale):
    model, values = coded_table(form, 301, width, scale)
    for precision in ("fp32", "fp16-packed"):
        net = load(*model, device=device, precision=precision)
        for ids in ([[300, 0, 7]], [[-1, 999, 4, 4, 150], [1, 2, 3, 4, 5]], [[9]]):
            expected = values[np.clip(ids, 0, 300)]
            assert_close(net.extract("out0", np.array(ids), batch=True), expected, precision)
            assert_close(net.extract("sums", np.array(ids), batch=True), expected.sum(2), precision)


@pytest.mark.vulkan
@pytest.mark.parametrize("form", ["bfloat16", "codebook"])
def test_a_coded_table_is_no_wider_than_its_file(monkeypatch, form):
    monkeypatch.setenv("PYNCNN_VK_LIMITS", "binding_bytes=1000000")
    model, values = coded_table(form, 40_000, 64)
    net, ids = load(*model, precision="fp32"), np.array([39_999, 0, 20_001])
    np.testing.assert_array_equal(net.extract("out0", ids), values[ids])
    (executable,) = planner_of(net).backend.executables()
    on_device = sum(buffer.size for buffer in {x.memory.buffer for x in executable.weights})
    placed = compilation_of(executable).program.placements
    on_host = sum(t.op.array.nbytes for t in placed if t.is_constant and not t.inputs)
    assert max(on_device, on_host) < 1.1 * len(model[1])


def test_stored_ids_are_read_as_int32():
    specs = [LayerSpec("MemoryData", "ids", (), ("in0",), {0: 2}), single_layer("Embed", TABLE)]
    weights = np.array([2, 1], np.int32).tobytes() + format_tagged(np.arange(6.0))
    net = load(build_model(specs, [])[0], weights, device="cpu")
    assert net.extract("out0", {}).tolist() == [[4, 5], [2, 3]]


@covers("RotaryEmbed")
@pytest.mark.parametrize("interleaved", [0, 1])
@given(st.data(), st.sampled_from(((3,), (), (1,), (4,))), st.integers(1, 5), st.sampled_from((4, 1, 3, 8)))
def test_rotary_embed(interleaved, data, heads, tokens, half):
    table = (tokens + data.draw(st.integers(0, 1)), data.draw(st.sampled_from((half, 2 * half, half + 3))))
    table = data.draw(st.sampled_from((table, (1, *table))))
    check_layer(data, "RotaryEmbed", {0: interleaved}, [(*heads, tokens, 2 * half), table, table])


@pytest.mark.parametrize("interleaved", [0, 1])
def test_depth_counts_as_heads_and_an_odd_feature_is_kept(interleaved):
    # ncnn leaves the further depth slices and the odd feature unwritten.
    rng = np.random.default_rng(0)
    x, cos, sin = [random_array(rng, shape) for shape in ((2, 3, 4, 7), (4, 3), (4, 3))]
    (y,) = run_layer("RotaryEmbed", {0: interleaved}, x, cos, sin)
    (even,) = run_layer("RotaryEmbed", {0: interleaved}, x[..., :6].reshape(6, 4, 6), cos, sin)
    np.testing.assert_array_equal(y, np.concatenate([even.reshape(2, 3, 4, 6), x[..., 6:]], -1))


@pytest.mark.parametrize(
    ("layer_type", "params", "shapes", "error", "message"),
    [
        ("Embed", TABLE | {0: 0}, [(2,)], ModelError, "num_output"),
        ("Embed", TABLE | {1: -1}, [(2,)], ModelError, "input_dim"),
        ("Embed", TABLE | {3: 5}, [(2,)], ModelError, "weight_data_size"),
        ("Embed", TABLE, [(2, 3)], InputError, "one row of ids"),
        ("RotaryEmbed", {}, [(2, 3, 8), (2, 4), (2, 4)], InputError, r"shape \(3, 4\)"),
        ("RotaryEmbed", {}, [(2, 3, 8), (3, 4), (3, 3)], InputError, r"shape \(3, 4\)"),
        ("RotaryEmbed", {}, [(2, 3, 8), (2, 3, 4), (2, 3, 4)], InputError, r"shape \(3, 4\)"),
    ],
)
def test_errors(layer_type, params, shapes, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, *map(np.ones, shapes))
