import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from pyncnn_vk.model import LayerSpec
from support.harness import (
    assert_close,
    build_model,
    check_layer,
    check_model,
    covers,
    load,
    random_array,
    run_layer,
    single_layer,
)
from support.oracle import oracle
from support.strategies import eighths

lengths = st.sampled_from((5, 1, 2, 8))
widths = st.sampled_from((4, 1, 3, 8, 17))


@st.composite
def layers(draw):
    """Parameters, and the shapes of queries, keys and values."""
    groups, keys, width = draw(st.integers(1, 3)), draw(lengths), draw(widths)
    heads = groups * draw(st.integers(1, 3))
    shapes = [(heads, draw(lengths), width), (groups, keys, width), (groups, keys, draw(widths))]
    return {6: draw(eighths(0, 0.5))}, shapes


def mask_shapes(heads, queries, keys):
    return st.sampled_from([None, (queries, keys), (1, queries, keys), (heads, queries, keys)])


@covers("SDPA")
@pytest.mark.parametrize("int8", [0, 2])
@settings(max_examples=max(1, settings().max_examples // 3))
@given(st.data(), layers())
def test_attention(int8, data, layer):
    params, shapes = layer
    params[18] = int8
    mask = data.draw(mask_shapes(*shapes[0][:2], shapes[1][1]))
    check_layer(data, "SDPA", params | {5: int(bool(mask))}, shapes + [mask] * bool(mask))


@covers("SDPA")
@settings(max_examples=max(1, settings().max_examples // 3))
@given(st.data(), layers())
def test_a_cache_handed_on(data, layer):
    """ncnn's caches have a layout of their own, so the test only passes them from one layer to the next."""
    params, shapes = layer
    mask = data.draw(mask_shapes(*shapes[0][:2], 2 * shapes[1][1]))
    first = {f"a{i}": shape for i, shape in enumerate(shapes)}
    second = {f"b{i}": shape for i, shape in enumerate(shapes + [mask] * bool(mask))}
    masked = params | {5: int(bool(mask)), 7: 1}
    specs = [
        LayerSpec("Input", "caches", (), ("k0", "v0"), {}),
        LayerSpec("SDPA", "first", (*first, "k0", "v0"), ("y1", "k1", "v1"), params | {7: 1}),
        LayerSpec("SDPA", "second", (*second, "k1", "v1"), ("y2", "k2", "v2"), masked),
    ]
    rng = np.random.default_rng(0)
    inputs = {name: random_array(rng, shape) for name, shape in (first | second).items()}
    check_model(data, specs, inputs, ["y1", "y2"], vary=False)


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
@pytest.mark.parametrize("forbidden", [-np.inf, -1e30])
def test_a_query_that_may_see_no_key(device, forbidden):
    rng = np.random.default_rng(0)
    inputs = {f"in{i}": random_array(rng, (5, 4)) for i in range(3)}
    inputs["in3"] = np.triu(np.full((5, 5), forbidden, np.float32))
    model = build_model([single_layer("SDPA", {5: 1}, 4)], inputs)
    y = load(*model, device=device, precision="fp16-packed").extract("out0", inputs)
    assert_close(y, oracle.run(*model, inputs, ["out0"])["out0"], "fp16")


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def test_decoding_token_by_token_equals_causal_attention(device):
    rng = np.random.default_rng(0)
    inputs = {f"in{i}": random_array(rng, (heads, 4, 8)) for i, heads in enumerate((4, 2, 2))}
    mask = {"in3": np.triu(np.full((4, 4), -np.inf, np.float32), 1)}
    whole = oracle.run(
        *build_model([single_layer("SDPA", {5: 1}, 4)], inputs | mask), inputs | mask, ["out0"]
    )
    spec = single_layer("SDPA", {7: 1}, 5, 3)
    net = load(*build_model([spec], spec.inputs), device=device, precision="fp32")
    caches = {}
    for position in range(4):
        token = {name: x[:, position, None] for name, x in inputs.items()}
        y, caches["in3"], caches["in4"] = net.run(token | caches).values()
        assert_close(y, whole["out0"][:, position, None])
    assert caches["in3"].shape == (2, 4, 8)


@pytest.mark.parametrize(
    ("params", "shapes", "error", "message"),
    [
        ({5: 1}, [(3, 4)] * 3, ModelError, "call for 4 inputs"),
        ({}, [(3, 2, 4), (2, 2, 4), (2, 2, 4)], InputError, "do not fit"),
        ({18: 2}, [(2, 4), (2, 5), (2, 4)], InputError, "do not fit"),
        ({}, [(2, 4), (2, 4), (3, 4)], InputError, "2 keys but 3 values"),
        ({}, [(2, 2, 2, 4), (2, 4), (2, 4)], InputError, r"\(c, h, w\)"),
        ({5: 1}, [(2, 4)] * 3 + [(2, 3)], InputError, "expected a mask"),
        ({7: 1}, [(2, 4)] * 3 + [(2, 1, 4)] * 2, InputError, "expected cached keys"),
    ],
)
def test_errors(params, shapes, error, message):
    with pytest.raises(error, match=message):
        run_layer("SDPA", params, *map(np.ones, shapes), outputs=3 if 7 in params else 1)


def with_stored_mask(layer, flags):
    """A model whose mask is a stored tensor of booleans, in the form that pnnx writes."""
    stored = LayerSpec("MemoryData", "stored", (), ("mask",), {0: 5, 1: 5, 2: 1, 21: 3})
    param, weights = build_model([stored, layer], layer.inputs[:-1])
    return param, flags.astype(np.int8).tobytes() + weights[25:]


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
@pytest.mark.parametrize("shown", [np.tri(5), np.ones((5, 5)), np.tri(5, k=-1)])
def test_a_mask_of_booleans_shows_the_keys_where_it_is_true(device, shown):
    q, k, v = random_array(np.random.default_rng(0), (3, 2, 5, 8))
    model = with_stored_mask(LayerSpec("SDPA", "sdpa", ("q", "k", "v", "mask"), ("y",), {5: 1}), shown)
    weights = np.exp(np.float64(q) @ k.transpose(0, 2, 1) / 8**0.5) * shown
    expected = weights / np.maximum(weights.sum(2, keepdims=True), 1e-300) @ v
    assert_close(
        load(*model, device=device, precision="fp32").extract("y", {"q": q, "k": k, "v": v}), expected
    )


def test_multi_head_attention_takes_booleans_only_where_their_sense_does_not_matter():
    x, params = random_array(np.random.default_rng(0), (5, 8)), {0: 8, 1: 2, 2: 64, 5: 1}
    layer = LayerSpec("MultiHeadAttention", "attention", ("x", "mask"), ("y",), params)
    for flag in (0, 1):
        net = load(*with_stored_mask(layer, np.full((5, 5), flag)), device="cpu")
        unmasked = LayerSpec("MultiHeadAttention", "attention", ("x",), ("y",), params | {5: 0})
        assert_close(net.extract("y", x), load(*build_model([unmasked], ["x"]), device="cpu").extract("y", x))
    with pytest.raises(ModelError, match=r"'attention'.*mask of floats"):
        load(*with_stored_mask(layer, np.tri(5)), device="cpu").extract("y", x)
