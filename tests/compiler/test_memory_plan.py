"""The allocator and the schedule, checked without a device."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyncnn_vk.capabilities import Capabilities
from pyncnn_vk.compiler.layout import Storage
from pyncnn_vk.compiler.passes.allocator import allocate
from pyncnn_vk.compiler.target import Target, TooLargeError
from pyncnn_vk.layers.loading.loader import load_layers
from pyncnn_vk.layers.loading.lowering import lower
from pyncnn_vk.model import LayerSpec, open_weights, read_graph
from support.graphs import graphs
from support.harness import build_model
from support.kernels import compile_alone


def compiled(specs, shapes, outputs, **target):
    param, weights = build_model(specs, shapes)
    model = load_layers(read_graph(param), open_weights(weights, param))
    _, results = lower(model, {name: (1, *shape) for name, shape in shapes.items()}, outputs)
    return compile_alone(results, Target(Capabilities(storage_buffers=8), **target)).program


def assert_live_storages_are_apart(lifetimes, addresses, arenas):
    for storage, (arena, offset) in addresses.items():
        assert offset + storage.nbytes <= arenas[arena]
    for (a, a_life), (b, b_life) in itertools.combinations(lifetimes.items(), 2):
        (a_arena, a_offset), (b_arena, b_offset) = addresses[a], addresses[b]
        if a_arena == b_arena and a_life[0] <= b_life[1] and b_life[0] <= a_life[1]:
            assert a_offset + a.nbytes <= b_offset or b_offset + b.nbytes <= a_offset


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(1, 4000), st.integers(0, 12), st.integers(0, 5)), max_size=30))
def test_live_blobs_never_overlap(blobs):
    lifetimes = {Storage(nbytes): (first, first + length) for nbytes, first, length in blobs}
    addresses, arenas = allocate(lifetimes, 8192, 256)
    assert max(arenas, default=0) <= 8192
    assert all(offset % 256 == 0 for _, offset in addresses.values())
    assert_live_storages_are_apart(lifetimes, addresses, arenas)


def test_a_chain_reuses_its_memory():
    assert allocate({Storage(1024): (n, n + 1) for n in range(50)}, 1 << 20, 256)[1] == [2048]


def test_a_blob_beyond_one_allocation_is_refused():
    with pytest.raises(TooLargeError, match="5000 bytes"):
        allocate({Storage(5000): (0, 0)}, 4096, 256)


@settings(max_examples=40)
@given(graphs(14), st.booleans())
def test_a_blob_is_alive_whenever_it_is_used(graph, fuse):
    program = compiled(graph.with_splits(), {"in0": graph.shapes["in0"]}, graph.outputs, fuse=fuse)
    assert_live_storages_are_apart(program.lifetimes, program.addresses, program.arenas)
    for number, wave in enumerate(program.waves):
        written = {t for piece in wave for t in piece.group.writes}
        for piece in wave:
            assert written.isdisjoint(piece.group.reads)
            for tensor in piece.spans:
                first, last = program.lifetimes.get(program.placements[tensor].storage, (number, number))
                assert first <= number <= last


RESIDUAL_BLOCK = [
    LayerSpec("Convolution", "a", ("in0",), ("a",), {0: 8, 1: 3, 4: 1, 5: 1, 6: 576}),
    LayerSpec("Convolution", "b", ("a",), ("b",), {0: 8, 1: 3, 4: 1, 5: 1, 6: 576}),
    LayerSpec("BatchNorm", "norm", ("b",), ("norm",), {0: 8}),
    LayerSpec("Eltwise", "sum", ("a", "norm"), ("sum",), {0: 1}),
    LayerSpec("Swish", "out", ("sum",), ("out",), {}),
]


def layers_by_dispatch(fuse):
    program = compiled(RESIDUAL_BLOCK, {"in0": (8, 9, 9)}, ["out"], fuse=fuse, kernels_off={"chains"})
    return [piece.group.layer_names() for wave in program.waves for piece in wave]


def test_a_heavy_kernel_takes_the_elementwise_chain_behind_it():
    assert layers_by_dispatch(fuse=True)[-1] == ["b", "norm", "sum", "out"]


def test_without_fusion_no_dispatch_spans_two_layers():
    assert all(len(names) == 1 for names in layers_by_dispatch(fuse=False))
