import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from pyncnn_vk.model import LayerSpec
from support.harness import build_model, check_layer, check_model, covers, load, run_layer, single_layer
from support.oracle import NO_BATCH_AXIS, oracle
from support.strategies import AXIS_NAMES, axes, factorings, ranks, shape_params, shapes, spellings

SQUEEZE_KEYS = (0, 1, 2, 11)


@covers("Reshape")
@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@given(st.data(), shapes(), st.booleans())
def test_reshape(rank, data, shape, as_expression):
    target = list(data.draw(factorings(math.prod(shape), rank)))
    extents = dict(zip(AXIS_NAMES[len(shape)], shape, strict=True))
    for axis, name in enumerate(AXIS_NAMES[rank]):
        if target[axis] == extents.get(name, 1) and data.draw(st.booleans()):
            target[axis] = 0
    if data.draw(st.booleans()):
        target[data.draw(axes(rank))] = -1
    params = {6: ",".join(map(str, reversed(target)))} if as_expression else shape_params(target)
    check_layer(data, "Reshape", params, [shape])


@covers("Reshape")
@given(
    st.data(), shapes(3), st.sampled_from(("*(0w,0h),0c", "-1,0h", "0c,1,0w,-1", "0,*(0c,0h)", "1w,1h,-1"))
)
def test_reshape_by_extents(data, shape, expression):
    others = [(shape[0], shape[2])] if "1w" in expression else []
    check_layer(data, "Reshape", {6: expression}, [shape, *others])


@covers("Reshape")
@given(st.data(), shapes(), st.integers(1, 3), st.integers(2, 5))
def test_reshape_moves_the_batch_axis(data, shape, batch, rank):
    x = np.arange(batch * math.prod(shape), dtype=np.float32).reshape(batch, *shape)
    target = list(data.draw(factorings(x.size, rank)))
    target[data.draw(axes(rank))] = -1
    params = {6: ",".join(map(str, reversed(target))), 12: data.draw(axes(x.ndim)), 13: data.draw(axes(rank))}
    model = build_model([single_layer("Reshape", params)], ["in0"])
    wanted = oracle.run(*model, {"in0": x}, ["out0"], batch=True)["out0"]
    # A result without a batch is shared by all items.
    wanted = np.repeat(wanted, batch, 0) if len(wanted) == 1 else wanted
    actual = load(*model, device="cpu").run({"in0": x}, batch=True)["out0"]
    np.testing.assert_array_equal(actual, wanted)


@covers("Reshape")
@given(st.data(), st.integers(2, 4).flatmap(shapes), st.booleans())
def test_layers_between_reshapes_see_a_batch(data, shape, keeps_extents):
    rank = len(shape)
    split = [0] * rank if keeps_extents else data.draw(factorings(math.prod(shape), rank))
    specs = [
        LayerSpec(
            "Reshape", "split", ("in0",), ("items",), shape_params(split) | {13: data.draw(axes(rank))}
        ),
        LayerSpec("Softmax", "each", ("items",), ("shares",), {}),
        LayerSpec("Reshape", "join", ("shares",), ("out0",), {6: "0n,-1", 12: data.draw(axes(rank))}),
    ]
    check_model(data, specs, {"in0": np.random.default_rng(0).random(shape, "f")}, ["out0"], vary=False)


def test_a_batch_needs_a_place_in_the_input():
    net = load(*build_model([single_layer("Reshape", {0: -1, 1: 2, 13: 0})], ["in0"]), device="cpu")
    with pytest.raises(InputError, match="input_batch_axis"):
        net.run(np.ones((2, 4)), batch=True)


def test_reshape_folds_the_batch_into_a_blob():
    params = {6: "0w,0n", 12: 0, 13: NO_BATCH_AXIS}
    assert run_layer("Reshape", params, np.arange(3))[0].tolist() == [[0, 1, 2]]


@covers("Flatten")
@given(st.data(), shapes())
def test_flatten(data, shape):
    check_layer(data, "Flatten", {}, [shape])


@covers("Squeeze")
@given(st.data(), shapes(), st.booleans())
def test_squeeze(data, shape, by_axes):
    shape = tuple(data.draw(st.sampled_from((1, size))) for size in shape)
    if by_axes:
        params = {3: tuple(data.draw(st.lists(axes(len(shape)), min_size=1, max_size=len(shape))))}
    else:
        params = {key: data.draw(st.sampled_from((1, 0))) for key in SQUEEZE_KEYS}
    check_layer(data, "Squeeze", params, [shape])


@covers("ExpandDims")
@given(st.data(), ranks.filter(lambda rank: rank < 4).flatmap(shapes))
def test_expand_dims(data, shape):
    rank = data.draw(st.integers(len(shape) + 1, 4))
    added = data.draw(st.permutations(range(rank)))[len(shape) :]
    check_layer(data, "ExpandDims", {3: tuple(data.draw(spellings(axis, rank)) for axis in added)}, [shape])


@pytest.mark.parametrize(
    ("layer_type", "params", "error", "message"),
    [
        ("Reshape", {}, ModelError, "no shape"),
        ("Reshape", {6: "1,1,1,2,3"}, ModelError, "5 axes"),
        ("Reshape", {0: 5}, InputError, "has 6 values"),
        ("Reshape", {0: 4, 1: -1}, InputError, "cannot reshape"),
        ("Reshape", {0: -1, 1: -1}, InputError, "cannot reshape"),
        ("Reshape", {0: -2, 1: -3}, InputError, "cannot reshape"),
        ("Reshape", {0: 6, 13: 0}, ModelError, "0 axes"),
        ("Reshape", {0: 6, 12: 3}, InputError, "axis 3 does not exist"),
        ("Reshape", {0: 3, 1: 2, 13: 2}, InputError, "axis 2 does not exist"),
        ("Reshape", {0: 3, 1: 2, 13: 0}, InputError, "batch of 2"),
        ("ExpandDims", {3: (0, 1, 2)}, InputError, "up to 4"),
        ("ExpandDims", {3: (0, -4)}, InputError, "distinct"),
        ("ExpandDims", {3: (3,)}, InputError, "does not exist"),
    ],
)
def test_refusal(layer_type, params, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, np.ones((2, 3)))
