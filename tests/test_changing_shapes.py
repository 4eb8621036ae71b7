"""Shapes that change from call to call reuse their pipelines."""

import numpy as np
import pytest

from pyncnn_vk.model import LayerSpec
from pyncnn_vk.net import planner_of
from support.harness import assert_close, build_model, load, random_array, single_layer

pytestmark = pytest.mark.vulkan


def test_decoding_equals_one_pass_and_soon_makes_no_pipeline(precision):
    params = {0: 16, 1: 2, 2: 256, 5: 1, 7: 1}
    specs = [
        LayerSpec("Input", "caches", (), ("k", "v"), {}),
        LayerSpec("MultiHeadAttention", "attend", ("x", "mask", "k", "v"), ("y", "new_k", "new_v"), params),
    ]
    model = build_model(specs, ["x", "mask"])
    tokens = random_array(np.random.default_rng(0), (40, 16))
    causal = np.triu(np.full((40, 40), -np.inf), 1)
    expected = load(*model, device="cpu").extract("y", {"x": tokens, "mask": causal})
    net, caches, pipelines = load(*model, precision=precision), {}, []
    for n in range(40):
        results = net.run({"x": tokens[n : n + 1], "mask": np.zeros((1, n + 1))} | caches)
        caches = {"k": results["new_k"], "v": results["new_v"]}
        assert_close(results["y"], expected[n : n + 1], precision)
        pipelines.append(planner_of(net).backend.device.pipelines_created)
    assert pipelines[-1] == pipelines[4], pipelines


def test_the_passes_of_one_layer_do_not_share_a_tile_that_fits_only_one():
    """A large window goes axis by axis, and only the pass down the columns can stack its results."""
    params = {0: 1, 1: 5, 2: 1, 3: 0, 5: 3, 13: 1, 14: 0, 15: 1, 16: 4, 23: 4}
    model = build_model([single_layer("Pooling3D", params)], ["in0"])
    net, reference = load(*model, precision="fp32"), load(*model, device="cpu")
    for width in (11, 12, 13):
        x = random_array(np.random.default_rng(0), (16, 14, 9, width))
        assert_close(net.extract("out0", x), reference.extract("out0", x))
