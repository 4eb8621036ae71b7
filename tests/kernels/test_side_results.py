"""Kernels that store several results, and the rewrites that keep an int8 net's blobs in bytes."""

from dataclasses import replace

import numpy as np
import pytest

from pyncnn_vk import ir
from pyncnn_vk.compiler.kernels.chooser import choose
from pyncnn_vk.compiler.kernels.native_fma import NativeFma
from pyncnn_vk.compiler.passes.early_int8 import quantize_early
from pyncnn_vk.compiler.target import Target
from pyncnn_vk.layers.loading.random_weights import random_weights
from support import decoders
from support.gpus import H100
from support.graphs import written_graph
from support.harness import assert_close, load, random_array
from support.kernels import capabilities_of, launches_of, shaders_of

SHORTCUTS = {
    "a sum that is read in floats and in int8": "Convolution 1 1 x a 0=10 1=3 4=1 6=540 8=2 9=1;"
    "Split 1 2 a b c; Convolution 1 1 b d 0=10 1=3 4=1 6=900 8=2; Eltwise 2 1 c d y 0=1",
    "an activation in front of a block": "Convolution 1 1 x a 0=10 1=3 4=1 6=540; Split 1 2 a b c;"
    "BatchNorm 1 1 b e 0=10; ReLU 1 1 e f; Convolution 1 1 f d 0=10 1=3 4=1 6=900; Eltwise 2 1 c d y 0=1",
    "a part of two concatenations": "Convolution 1 1 x a 0=8 1=3 4=1 6=432; Split 1 4 a b c d e;"
    "Pooling 1 1 b f 1=3 3=1; Concat 2 1 c f g; Pooling 1 1 g h 1=3 3=1; Pooling 1 1 d i 1=5 3=2;"
    "Concat 3 1 h i e j; Pooling 1 1 j y 1=3",
}


@pytest.mark.vulkan
@pytest.mark.parametrize("graph", SHORTCUTS)
def test_a_map_of_a_stored_result_needs_no_dispatch_and_changes_no_bit(graph, precision, monkeypatch):
    param, x = written_graph(SHORTCUTS[graph]), random_array(np.random.default_rng(0), (6, 7, 9))
    model, counts, results = (param, random_weights(param)), [], []
    for off in ("chains", "chains,side-results"):
        monkeypatch.setenv("PYNCNN_VK_KERNELS_OFF", off)
        net = load(*model, precision=precision)
        results.append(net.extract("y", x))
        counts.append(len(shaders_of(net)))
    np.testing.assert_array_equal(*results)
    assert_close(results[0], load(*model, device="cpu").extract("y", x), precision)
    assert counts[0] == counts[1] - 1 or capabilities_of(net).storage_buffers < 8


@pytest.mark.vulkan
@pytest.mark.parametrize("prompt", [1, 63, 64, 130])
def test_a_tokens_attention_appends_to_its_caches(prompt, precision):
    """The new token may start a split of the keys, or end one."""
    model, x = decoders.decoder(decoders.DECODERS["grouped heads"]), decoders.tokens(prompt + 2)
    expected, whole = decoders.step(load(*model, device="cpu"), x, {}, resident=False)
    net = load(*model, precision=precision)
    _, caches = decoders.step(net, x[:prompt], {})
    for n in (prompt, prompt + 1):
        y, caches = decoders.step(net, x[n : n + 1], caches)
        assert_close(y, expected[n : n + 1], precision)
    for name, cache in caches.items():
        assert_close(np.asarray(cache), whole[name], precision)
    assert (
        any("append_key" in x.source for x in launches_of(net)) or capabilities_of(net).storage_buffers < 12
    )


def _pooled(x, window):
    return ir.pool(x, "max", [window] * 2)


def _joined(x):
    ones = ir.constant(np.ones((1, 2, 5, 6), np.float32))
    return ir.transpose(ir.concat([x, ones, x * x], 1), (0, 1, 3, 2))


@pytest.mark.parametrize(
    ("between", "scales", "moves"),
    [
        (lambda x: _pooled(_joined(x), ir.Window(3, 2)), [40.0, 40.0], True),
        (lambda x: _pooled(x, ir.Window(2, before=3, after=2)), [40.0], True),
        (_joined, [40.0, 90.0], True),
        (lambda x: _pooled(x, ir.Window(2)), [40.0, 90.0], False),
        (lambda x: _pooled(x, ir.Window(2)), [-40.0], False),
        (lambda x: ir.pool(x, "sum", [ir.Window(2)] * 2), [40.0], False),
    ],
)
def test_quantising_moves_ahead_of_what_it_commutes_with(between, scales, moves):
    y = between(ir.placeholder("x", (1, 4, 5, 6)))
    outputs = [ir.quantize(y, scale) for scale in scales]
    moved = quantize_early(outputs, Target(H100))
    kinds = {t.dtype for t in ir.topological(moved) if isinstance(t.op, ir.Pool | ir.Concat)}
    assert kinds == {"int8" if moves else "float32"}
    assert len(set(moved)) == len(set(scales))
    feeds = {"x": random_array(np.random.default_rng(0), (1, 4, 5, 6), (-4, 4))}
    for result, expected in zip(ir.evaluate(moved, feeds), ir.evaluate(outputs, feeds), strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.vulkan
def test_an_int8_net_pools_and_joins_bytes_exactly(precision):
    param = written_graph(
        "Split 1 2 x a b; Convolution 1 1 a c 0=8 1=1 5=1 6=48 8=2 9=1;"
        "Convolution 1 1 b d 0=6 1=3 4=1 6=324 8=2; Concat 2 1 c d e; Pooling 1 1 e f 1=3 2=2 3=1;"
        "Convolution 1 1 f y 0=4 1=1 6=56 8=2"
    )
    model, x = (param, random_weights(param)), random_array(np.random.default_rng(0), (6, 9, 8))
    expected = load(*model, device="cpu").extract("y", x)
    np.testing.assert_array_equal(load(*model, precision=precision).extract("y", x), expected)


@pytest.mark.parametrize("fuses", [True, False])
def test_only_a_device_that_rounds_once_gets_the_native_fma(fuses):
    x = ir.placeholder("x", (1, 4))
    chosen = choose(ir.elementwise("fma", x, x, x), Target(replace(H100, fuses_fma=fuses)))
    assert isinstance(chosen.op, NativeFma) == fuses
