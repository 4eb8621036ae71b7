"""What the compiler's choices come to on a device."""

import math
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import OutOfMemoryError, gpu, ir
from pyncnn_vk.compiler.codegen.functions import GLSL
from pyncnn_vk.compiler.ops import Convert
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model import LayerSpec
from pyncnn_vk.net import planner_of
from support.graphs import graphs, written_graph
from support.harness import assert_close, build_model, load, precisions, random_array
from support.kernels import compilation_of

pytestmark = pytest.mark.vulkan


def test_every_elementwise_function_has_a_shader_form():
    assert GLSL.keys() == {*ir.FUNCTIONS, "native_fma"}


@pytest.mark.parametrize("elempack", [1, 4, 8, 16])
def test_each_packing_conversion_keeps_the_values(elempack, precision):
    """From the host's layout to each packed axis in turn, and back."""
    x = ir.placeholder("x", (1, 30, 15, 29))
    y = x
    for axis in (1, 3, 2):
        y = ir.apply(Convert(axis, always=True), y)
    net = load(*build_model([], ["x"]), precision=precision, max_elempack=elempack)
    backend = planner_of(net).backend
    values = random_array(np.random.default_rng(0), x.shape)
    plan = backend.prepare([x], [y])
    np.testing.assert_array_equal(plan.run([values])[0], values)
    (executable,) = backend.executables()
    layouts = [
        p.layout
        for t, p in compilation_of(executable).program.placements.items()
        if isinstance(t.op, Convert)
    ]
    assert sorted((layout.axis, layout.elempack) for layout in layouts) == [(a, elempack) for a in (1, 2, 3)]


def test_a_barrier_stands_between_any_two_waves(monkeypatch):
    """A software driver runs one dispatch at a time, so no result would show that one is missing."""
    recorded, record = [], gpu.Device.record
    monkeypatch.setattr(gpu.Device, "record", lambda *call: recorded.append(call[1]) or record(*call))
    specs = [LayerSpec("Softmax", y, (x,), (y,), {}) for x, y in (("in0", "a"), ("a", "b"), ("b", "c"))]
    load(*build_model(specs, ["in0"]), precision="fp32", fuse=False).run(np.ones(9))
    kinds = "".join(type(command).__name__[0] for commands in recorded for command in commands)
    assert "DBDBD" in kinds
    assert "CD" not in kinds


def check_graph(text, x, precision):
    param = written_graph(text)
    model = param, random_weights(param)
    expected = load(*model, device="cpu").extract("y", x)
    assert np.isfinite(expected).all()
    assert_close(load(*model, precision=precision).extract("y", x), expected, precision)


@pytest.mark.parametrize("side", [1, 6])
def test_a_product_ignores_infinities_in_the_rest_of_its_last_quad(side, precision):
    x = random_array(np.random.default_rng(0), (8, side + 2, side + 2))
    x[6:] = np.inf
    check_graph(
        "Pooling 1 1 x a 0=1 1=3; Slice 1 2 a b c -23300=2,6,2; Convolution 1 1 b y 0=8 1=1 6=48",
        x,
        precision,
    )


def test_a_concatenation_within_another_lies_at_its_own_offset(precision):
    parts = "".join(f"Convolution 1 1 x{n} p{n} 0=16 1=1 6=64; " for n in range(3))
    joined = "Concat 2 1 p1 p2 inner; Concat 2 1 p0 inner outer; Convolution 1 1 outer y 0=4 1=3 6=1728"
    x = random_array(np.random.default_rng(0), (4, 5, 5))
    check_graph(f"Split 1 3 x x0 x1 x2; {parts}{joined}", x, precision)


def run_with_small_bindings(specs, inputs, outputs, binding_bytes, precision):
    """Checks the results, and says whether any kernel was split."""
    model = build_model(specs, inputs)
    expected = load(*model, device="cpu").run(inputs, outputs)
    with pytest.MonkeyPatch.context() as patch:
        limits = filter(None, [os.environ.get("PYNCNN_VK_LIMITS"), f"binding_bytes={binding_bytes}"])
        patch.setenv("PYNCNN_VK_LIMITS", ",".join(limits))
        net = load(*model, precision=precision)
        results = net.run(inputs, outputs)
    for name, reference in expected.items():
        assert_close(results[name], reference, precision, name)
    (executable,) = planner_of(net).backend.executables()
    return any(launch.piece.box for launch in compilation_of(executable).launches)


def test_weights_and_blobs_beyond_one_binding_are_split(precision):
    specs = [
        LayerSpec("Convolution", "a", ("in0",), ("a",), {0: 16, 1: 3, 4: 1, 5: 1, 6: 432, 9: 1}),
        LayerSpec("Convolution", "b", ("a",), ("b",), {0: 96, 1: 3, 3: 2, 4: 1, 5: 1, 6: 13824}),
        LayerSpec("Pooling", "pool", ("b",), ("pool",), {1: 10, 11: 5, 2: 10, 12: 5}),
        LayerSpec("InnerProduct", "dense", ("pool",), ("dense",), {0: 40, 1: 1, 2: 40 * 96 * 8}),
    ]
    inputs = {"in0": random_array(np.random.default_rng(0), (3, 40, 40))}
    assert run_with_small_bindings(specs, inputs, ["b", "dense"], 32768, precision)


def test_random_graphs_survive_splitting():
    outcomes = Counter()

    @given(graphs(6, sides=st.integers(8, 14)), st.sampled_from(precisions()))
    def check(graph, precision):
        inputs = {"in0": random_array(np.random.default_rng(0), graph.shapes["in0"], (-1, 1))}
        binding_bytes = 3 * max(map(math.prod, graph.shapes.values()))  # of the largest blob's 4 a value
        try:
            was_split = run_with_small_bindings(
                graph.with_splits(), inputs, graph.outputs, binding_bytes, precision
            )
            outcomes["split" if was_split else "whole"] += 1
        except OutOfMemoryError:  # a layer needs all of that blob at once
            outcomes["refused"] += 1

    check()
    assert outcomes["split"] >= 0.6 * outcomes.total(), outcomes


@pytest.mark.skipif(os.environ.get("PYNCNN_VK_VALIDATE") != "1", reason="needs the validation layer")
def test_the_validation_layer_notices_a_missing_barrier():
    """In a process of its own, where the messages fail no other test."""
    script = """
import numpy as np, pyncnn_vk
from pyncnn_vk import gpu, gpu
from pyncnn_vk.runtime.vulkan import replay

def hazards():
    pyncnn_vk.Net.load("models/upscale2x.param", device="vulkan").run(np.zeros((3, 8, 8)))
    return sum("hazard" in str(message).lower() for message in gpu.validation_messages())

print(hazards())
replay._in_turn = lambda steps, in_turn=replay._in_turn: [
    command for n, command in enumerate(in_turn(steps)) if n != 3
]
print(hazards())
"""
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=root, capture_output=True, text=True, check=True
    )
    with_barrier, without = map(int, done.stdout.split())
    assert with_barrier == 0
    assert without > 0
