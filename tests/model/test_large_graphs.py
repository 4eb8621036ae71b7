"""Graphs of 10,000 layers load, lower and compile, in work that grows with their size and no faster."""

import sys

import numpy as np
import pytest

from pyncnn_vk.capabilities import Capabilities
from pyncnn_vk.compiler.layout import Storage
from pyncnn_vk.compiler.passes.allocator import allocate
from pyncnn_vk.compiler.target import Target
from pyncnn_vk.layers.loading.loader import load_layers
from pyncnn_vk.layers.loading.lowering import lower
from pyncnn_vk.model import LayerSpec, open_weights, read_graph
from pyncnn_vk.runtime.collector import collector_paused
from support.harness import build_model, load
from support.kernels import compile_alone

SHAPE = (4, 2, 2)
TARGET = Target(Capabilities(storage_buffers=8))
CONVOLUTION = {0: 4, 1: 1, 6: 16}


def layer(kind, inputs, outputs, params=None):
    return LayerSpec(kind, outputs[0], inputs, outputs, params or {})


def chain(count, step):
    """Repeats the layers that `step` puts between two blobs."""
    specs = []
    while len(specs) < count:
        specs += step(specs[-1].outputs[0] if specs else "x", f"b{len(specs)}")
    return specs


def activations(count):
    return chain(count, lambda x, y: [layer("ReLU", [x], [y + "r"]), layer("TanH", [y + "r"], [y])])


def convolutions(count):
    return chain(count, lambda x, y: [layer("Convolution", [x], [y], CONVOLUTION)])


def remaps(count):
    def step(x, y):
        return [
            layer("Permute", [x], [y + "p"], {0: 3}),
            layer("Reshape", [y + "p"], [y + "r"], {0: 2, 1: 2, 2: 4}),
            layer("Slice", [y + "r"], [y + "a", y + "b"], {0: [1, 3]}),
            layer("Concat", [y + "b", y + "a"], [y]),
        ]

    return chain(count, step)


def branches(count, name="c"):
    copies = [f"s{n}" for n in range(count)]
    specs = [layer("Convolution", [copy], [f"{name}{n}"], CONVOLUTION) for n, copy in enumerate(copies)]
    return [layer("Split", ["x"], copies), *specs], [spec.outputs[0] for spec in specs]


def wide(kind, params=None):
    def graph(count):
        specs, ends = branches(count)
        return [*specs, layer(kind, ends, ["y"], params)]

    return graph


def growing_concat(count):
    specs, ends = branches(count // 2)
    joined = [ends[0], *[f"j{n}" for n in range(1, len(ends))]]
    return specs + [layer("Concat", [joined[n - 1], ends[n]], [joined[n]]) for n in range(1, len(ends))]


def long_skips(count):
    """A chain in which every blob stays live until the last layer."""
    specs = convolutions(count)
    return [*specs, layer("Eltwise", [spec.outputs[0] for spec in reversed(specs)], ["y"], {0: 2})]


GRAPHS = {
    "activations": activations,
    "convolutions": convolutions,
    "remaps": remaps,
    "wide Concat": wide("Concat"),
    "wide Eltwise": wide("Eltwise", {0: 1}),
    "growing Concat": growing_concat,
    "long skips": long_skips,
}


def compiled(param, weights):
    with collector_paused():
        model = load_layers(read_graph(param), open_weights(weights, param))
        _, outputs = lower(model, {"x": (1, *SHAPE)}, model.graph.output_names)
        return compile_alone(outputs, TARGET)


def steps_to_compile(specs):
    """Counts the lines of Python that compiling runs. Unlike a time, that is the same on any machine."""
    files = build_model(specs, ["x"])
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        compiled(*files)
    finally:
        sys.settrace(earlier)
    return count


@pytest.mark.slow
@pytest.mark.parametrize("name", GRAPHS)
def test_the_work_for_each_layer_does_not_grow_with_the_graph(name):
    compiled(*build_model(GRAPHS[name](100), ["x"]))  # fills the caches
    small, large = (steps_to_compile(GRAPHS[name](count)) for count in (100, 500))
    assert large < 5 * small * 1.15


@pytest.mark.slow
def test_a_graph_of_10000_layers_of_each_kind_compiles():
    for name in ("activations", "convolutions", "remaps", "wide Concat", "wide Eltwise"):
        plan = compiled(*build_model(GRAPHS[name](10_000), ["x"])).plan
        used = {layer for dispatch in plan.dispatches for layer in dispatch.layers}
        assert len(used) >= 5000, name


def test_blobs_stay_apart_among_many_gaps():
    """Every other large blob dies early, and leaves a gap that a small one does not quite fill."""
    lifetimes = {Storage(512): (0, 2 * (n % 2)) for n in range(1000)}
    lifetimes |= {Storage(384): (1, 2) for _ in range(1000)}
    addresses, (size,) = allocate(lifetimes, 1 << 30, 128)
    for wave in range(3):
        alive = sorted(
            (addresses[s][1], addresses[s][1] + s.nbytes) for s, (a, b) in lifetimes.items() if a <= wave <= b
        )
        ends = [address for span in alive for address in span]
        assert ends == sorted(ends) and ends[-1] <= size


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def test_a_chain_of_10000_layers_runs(device):
    """Its kernels differ only in data, so they share a few pipelines."""
    specs = chain(10_000, lambda x, y: [layer("BinaryOp", [x], [y], {0: 0, 1: 1, 2: 1.0})])
    net = load(*build_model(specs, ["x"]), device=device, precision="fp32")
    assert net.extract(net.output_names[0], np.arange(4)).tolist() == [10_000, 10_001, 10_002, 10_003]
