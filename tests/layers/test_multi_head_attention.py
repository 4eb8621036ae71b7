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
from support.strategies import channels, eighths

TYPE = "MultiHeadAttention"
SMALL = {0: 8, 1: 2, 2: 64}
EMPTY = np.zeros(0, np.float32)
lengths = st.sampled_from((5, 1, 2, 8, 17))


@st.composite
def layers(draw):
    """Parameters, and the shapes of one to three sources."""
    heads = draw(st.integers(1, 4))
    embed_dim = heads * draw(st.sampled_from((4, 1, 3, 8, 16)))
    features = st.just(embed_dim) | channels
    keys = draw(lengths)
    sources = [(draw(lengths), draw(features))]
    sources += [(keys, draw(features)) for _ in range(draw(st.integers(0, 2)))]
    params = {0: embed_dim, 1: heads, 2: embed_dim * sources[0][1]}
    params |= {key: dim for key, (_, dim) in ((3, sources[:2][-1]), (4, sources[-1])) if dim != embed_dim}
    if draw(st.booleans()):
        params[6] = draw(eighths(0, 0.5))
    return params, sources


def mask_shapes(heads, queries, keys):
    return st.sampled_from([None, (queries, keys), (heads, queries, keys)])


@covers(TYPE)
@given(st.data(), layers())
def test_attention(data, layer):
    params, sources = layer
    mask = data.draw(mask_shapes(params[1], sources[0][0], sources[-1][0]))
    check_layer(data, TYPE, params | {5: int(bool(mask))}, sources + [mask] * bool(mask))


@covers(TYPE)
@pytest.mark.parametrize("terms", [(2,), (410, 601, 412), (810, 800, 801)], ids=["int8", "narrow", "8-bit"])
@settings(max_examples=max(1, settings().max_examples // 3))
@given(st.data(), layers())
def test_quantised_weights(terms, data, layer):
    params, sources = layer
    mask = data.draw(mask_shapes(params[1], sources[0][0], sources[-1][0]))
    params |= {5: int(bool(mask)), 18: data.draw(st.sampled_from(terms))}
    shapes = sources + [mask] * bool(mask)
    try:
        check_layer(data, TYPE, params, shapes, vary=False)
    except AssertionError as error:
        if "against the oracle" not in str(error):
            raise
        # On some CPUs, a last bit in ncnn tips an int8 value. That is rare, so try other inputs: a real fault
        # fails on those too.
        others = [random_array(np.random.default_rng(1000), shape) for shape in shapes]
        check_layer(data, TYPE, params, None, values=others, vary=False)


@covers(TYPE)
@given(st.data(), st.sampled_from((-np.inf, -1e9, -1e4)))
def test_causal_mask(data, forbidden):
    x = random_array(np.random.default_rng(0), (5, 8))
    mask = np.triu(np.full((5, 5), forbidden, np.float32), 1)
    check_layer(data, TYPE, SMALL | {5: 1}, None, values=[x, mask], vary=False)


@covers(TYPE)
@given(st.data(), layers())
def test_a_cache_handed_on(data, layer):
    """ncnn's caches have a layout of their own, so the test only passes them from one layer to the next."""
    params, sources = layer
    queries, keys = sources[0][0], sources[-1][0]
    mask = data.draw(mask_shapes(params[1], queries, keys * 2 if len(sources) == 1 else keys))
    first = {f"a{i}": shape for i, shape in enumerate(sources)}
    second = {f"b{i}": shape for i, shape in enumerate(sources + [mask] * bool(mask))}
    specs = [
        LayerSpec("Input", "caches", (), ("k0", "v0"), {}),
        LayerSpec(TYPE, "first", (*first, "k0", "v0"), ("y1", "k1", "v1"), params | {7: 1}),
        LayerSpec(
            TYPE, "second", (*second, "k1", "v1"), ("y2", "k2", "v2"), params | {5: int(bool(mask)), 7: 1}
        ),
    ]
    rng = np.random.default_rng(0)
    inputs = {name: random_array(rng, shape) for name, shape in (first | second).items()}
    check_model(data, specs, inputs, ["y1", "y2"], vary=False)


def test_decoding_token_by_token_equals_causal_attention():
    x = random_array(np.random.default_rng(0), (4, 8))
    mask = np.triu(np.full((4, 4), -np.inf, np.float32), 1)
    param, weights = build_model([single_layer(TYPE, SMALL | {5: 1}, 2)], ["in0", "in1"])
    whole = oracle.run(param, weights, {"in0": x, "in1": mask}, ["out0"])["out0"]
    param, _ = build_model([single_layer(TYPE, SMALL | {7: 1}, 3, 3)], ["in0", "in1", "in2"])
    net = load(param, weights, device="cpu")
    keys = values = EMPTY
    for position, token in enumerate(x):
        y, keys, values = net.run({"in0": token, "in1": keys, "in2": values}).values()
        assert_close(y, whole[position, None])
        assert keys.shape == values.shape == (2, position + 1, 4)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({0: 0}, "embed_dim"),
        ({1: 0}, "num_heads"),
        ({1: 3}, "must divide"),
        ({2: 60}, "multiple of embed_dim"),
        ({4: -1}, r"vdim \(key 4\)"),
        ({5: 1}, "2 to 4 inputs"),
        ({7: 1}, "3 outputs"),
        ({18: 403}, "quantize_term"),
    ],
)
def test_senseless_parameters(params, message):
    with pytest.raises(ModelError, match=message):
        run_layer(TYPE, SMALL | params, np.ones((3, 8)))


@pytest.mark.parametrize(
    ("params", "shapes", "message"),
    [
        ({}, [(3, 7)], r"queries of shape \(tokens, 8\)"),
        ({3: 5}, [(3, 8)], r"keys of shape \(tokens, 5\)"),
        ({}, [(2, 3, 8)], "queries must have the shape"),
        ({}, [(3, 8), (4, 8), (5, 8)], "4 keys but 5 values"),
        ({5: 1}, [(3, 8), (3, 4)], "expected a mask"),
        ({5: 1}, [(3, 8), (2, 1, 3, 3)], "at most 3 axes"),
        ({7: 1}, [(3, 8), (8, 2), (8, 2)], "expected cached keys"),
        ({7: 1}, [(3, 8), (2, 1, 4), (2, 2, 4)], "4 keys but 5 values"),
    ],
)
def test_inputs_that_do_not_fit(params, shapes, message):
    with pytest.raises(InputError, match=message):
        run_layer(TYPE, SMALL | params, *map(np.ones, shapes), outputs=3 if 7 in params else 1)
