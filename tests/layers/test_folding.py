import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.filters import KERNEL_KEYS, check_reference, output_extents, padded, spelled_out, windows
from support.harness import check_layer, covers, run_layer
from support.strategies import channels, eighths


@covers("Unfold")
@given(st.data(), windows().flatmap(padded), channels, eighths(-2, 2))
def test_unfold(data, case, count, pad_value):
    params, extents = case
    check_layer(data, "Unfold", params | {18: pad_value}, [(count, *extents)])


@covers("Fold")
@given(st.data(), windows(), channels)
def test_fold(data, params, count):
    params, extents = data.draw(padded(params, automatic=()))
    shape = count * math.prod(spelled_out(params, KERNEL_KEYS)), math.prod(output_extents(params, extents))
    check_layer(data, "Fold", params | {21: extents[0], 20: extents[1]}, [shape])


@pytest.mark.parametrize(("layer_type", "shape"), [("Unfold", (2, 3, 3)), ("Fold", (8, 8))])
def test_default_pads(layer_type, shape):
    check_reference(layer_type, {1: 2, 14: 1} | ({20: 3} if layer_type == "Fold" else {}), shape)


def test_fold_keeps_an_infinity_in_its_place():
    (y,) = run_layer("Fold", {1: 2, 11: 1, 20: 3, 21: 1}, np.array([[np.inf, 1], [2, 4]]))
    assert y.tolist() == [[[np.inf, 3, 4]]]


@pytest.mark.parametrize(
    ("layer_type", "params", "error", "message"),
    [
        ("Unfold", {}, ModelError, "kernel size"),
        ("Unfold", {1: 2, 3: 0}, ModelError, "stride"),
        ("Unfold", {1: 2, 4: -233, 15: 1}, ModelError, "pads"),
        ("Unfold", {1: 2, 4: 2**30}, ModelError, "at most"),
        ("Unfold", {1: 2, 4: 2**20}, InputError, "the limit is"),
        ("Unfold", {1: 5}, InputError, r"at least \(5, 5\)"),
        ("Fold", {1: 2}, ModelError, "output size"),
        ("Fold", {1: 2, 20: 2**30}, ModelError, "at most"),
        ("Fold", {1: 2, 20: 3, 4: -233}, ModelError, "cannot be negative"),
        ("Fold", {1: 4, 20: 3}, ModelError, "no patch fits"),
        ("Fold", {1: 2, 20: 4}, InputError, "3 x 3 patches"),
        ("Fold", {1: 3, 20: 4}, InputError, "multiple of 9"),
    ],
)
def test_refusal(layer_type, params, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, np.ones((4, 4)))
