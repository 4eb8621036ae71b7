"""Shapes that change from call to call reuse their pipelines."""

import numpy as np
import pytest

from pyncnn_vk.model import LayerSpec
from support.harness import assert_close, build_model, load, random_array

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
        pipelines.append(net._backend.device.pipelines_created)
    assert pipelines[-1] == pipelines[4], pipelines
