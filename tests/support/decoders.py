"""Small language models with key/value caches."""

import numpy as np

from pyncnn_vk.model import LayerSpec

from .harness import build_model, random_array

WIDTH = 16
CACHES = ["k", "v"]
KEPT = [f"new_{name}" for name in CACHES]


def _layer(type, inputs, outputs, params=()):
    return LayerSpec(type, outputs.split()[0], tuple(inputs.split()), tuple(outputs.split()), dict(params))


def _heads(name, count, repeats=1):
    """x as (heads, tokens, 4), with each head repeated as pnnx writes it."""
    return [
        _layer("Gemm", f"x_{name}", f"{name}0", {3: 1, 5: 1, 6: 1, 8: 4 * count, 9: WIDTH, 10: -1}),
        _layer("Reshape", f"{name}0", f"{name}1", {0: 4, 1: count, 2: -1}),
        _layer("Permute", f"{name}1", f"{name}2", {0: 2}),
        _layer("ExpandDims", f"{name}2", f"{name}3", {3: (1,)}),
        _layer("Tile", f"{name}3", f"{name}4", {2: (1, repeats, 1, 1)}),
        _layer("Reshape", f"{name}4", f"{name}_heads", {0: 4, 1: -1, 2: count * repeats}),
    ]


def _sdpa(key_heads, repeats):
    return [
        _layer("Split", "x", "x_q x_k x_v"),
        *_heads("q", 4),
        *_heads("k", key_heads, repeats),
        *_heads("v", key_heads, repeats),
        _layer("SDPA", "q_heads k_heads v_heads mask k v", "mixed new_k new_v", {5: 1, 7: 1}),
        _layer("Permute", "mixed", "by_token", {0: 2}),
        _layer("Reshape", "by_token", "y", {0: WIDTH, 1: -1}),
    ]


_ATTENTION = {0: WIDTH, 1: 2, 2: WIDTH * WIDTH, 7: 1}
DECODERS = {
    "MultiHeadAttention": [_layer("MultiHeadAttention", "x mask k v", "y new_k new_v", {**_ATTENTION, 5: 1})],
    "grouped heads": _sdpa(2, 1),
    "repeated heads": _sdpa(2, 2),
}
CROSS_ATTENTION = [_layer("MultiHeadAttention", "x source k v", "y new_k new_v", _ATTENTION)]


def decoder(specs, inputs=("x", "mask")):
    return build_model([LayerSpec("Input", "caches", (), tuple(CACHES), {}), *specs], inputs)


def tokens(count, seed=0):
    return random_array(np.random.default_rng(seed), (count, WIDTH))


def step(net, x, caches, resident=True):
    """The outputs for more tokens, and the caches after them."""
    past = caches["k"].shape[1] if caches else 0
    mask = np.triu(np.full((len(x), past + len(x)), -np.inf, np.float32), past + 1)
    results = net.run({"x": x, "mask": mask} | caches, ["y", *KEPT], resident=KEPT if resident else False)
    return results["y"], {name: results[kept] for name, kept in zip(CACHES, KEPT, strict=True)}
