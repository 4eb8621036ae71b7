"""The Softmax and Reduction layers that ncnn refuses as too old."""

import numpy as np
import pytest

from pyncnn_vk import ModelError, Net
from pyncnn_vk.errors import RuntimeNotice
from support.harness import assert_close, build_model, random_array, run_layer, single_layer
from support.oracle import oracle


@pytest.mark.parametrize(
    ("layer_type", "old", "edit", "edit_text", "shape"),
    [
        ("Softmax", {0: 1}, {1: 1}, "Append 1=1", (5,)),
        ("Softmax", {0: 1}, {1: 1}, "Append 1=1", (3, 5)),
        ("Softmax", {0: -2}, {1: 1}, "Append 1=1", (2, 3, 5)),
        ("Softmax", {0: 2}, {1: 1}, "Append 1=1", (2, 3, 4, 5)),
        ("Reduction", {0: 3, 1: 0, 3: (2, 3), 4: 1}, {3: (1, 2), 5: 1}, "-23303=2,1,2 5=1", (2, 3, 5)),
        ("Reduction", {1: 0, 3: (1, -1)}, {3: (0, -1), 5: 1}, "-23303=2,0,-1 5=1", (2, 3, 5)),
        ("Reduction", {1: 0, 3: (2,)}, {3: (1,), 5: 1}, "-23303=1,1 5=1", (3, 5)),
        ("Reduction", {1: 0, 3: (-2,)}, {5: 1}, "-23303=1,-2 5=1", (2, 3, 4, 5)),
        ("Reduction", {3: (0,)}, {5: 1}, "-23303=1,0 5=1", (3, 5)),
    ],
)
def test_a_certain_meaning_loads_with_a_warning(layer_type, old, edit, edit_text, shape):
    x = random_array(np.random.default_rng(0), shape)
    with pytest.warns(RuntimeNotice, match=f"too old.*{edit_text}"):
        net = Net.load(*build_model([single_layer(layer_type, old)], ["in0"]), device="cpu")
    edited = build_model([single_layer(layer_type, old | edit)], ["in0"])
    assert_close(net.extract("out0", x), oracle.run(*edited, {"in0": x}, ["out0"])["out0"])


@pytest.mark.parametrize(
    ("layer_type", "params", "shape", "edits"),
    [
        ("Softmax", {0: 1}, (2, 3, 5), "Replace 0=1 by `0=2 1=1`.*`0=1 1=1`"),
        ("Softmax", {0: 2}, (2, 3, 5), "Replace 0=2 by `0=2 1=1`.*`0=1 1=1`"),
        ("Reduction", {1: 0, 3: (0, 2)}, (2, 3, 5), "`-23303=2,0,2 5=1`.*`-23303=1,1 5=1`"),
        ("Reduction", {1: 0, 3: (0,)}, (2, 3, 5), "`-23303=1,0 5=1`"),
        ("Reduction", {1: 0, 3: (4,)}, (2, 3, 4, 5), "`-23303=1,3 5=1`"),
        ("Reduction", {1: 0, 3: (2, 3)}, (2, 3, 4, 5), "`-23303=2,2,3 5=1`.*`-23303=2,1,2 5=1`"),
    ],
)
def test_an_uncertain_meaning_is_an_error_that_states_the_edit(layer_type, params, shape, edits):
    with pytest.raises(ModelError, match=edits):
        run_layer(layer_type, params, np.ones(shape))
