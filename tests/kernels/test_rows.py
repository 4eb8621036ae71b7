"""A row's arithmetic rounds alike in a plan for one shape and in a plan for a range of them."""

import numpy as np
import pytest

from pyncnn_vk.gpu import glsl
from support.graphs import written_graph
from support.harness import build_model, load, random_array, single_layer
from support.kernels import launches_of
from support.series import assert_same_bits, forget_plans

pytestmark = pytest.mark.vulkan

# From the SPIR-V specification.
DECORATE, NO_CONTRACTION = 71, 42
ARITHMETIC = {129: "OpFAdd", 131: "OpFSub", 133: "OpFMul", 136: "OpFDiv"}

ROW_LAYERS = [
    ("LayerNorm", {1: 1e-3, 2: 0}),
    ("RMSNorm", {1: 1e-3, 2: 0}),
    ("Softmax", {0: 2, 1: 1}),
    ("Reduction", {0: 3}),
]


def net_of(layer_type, params):
    model = build_model([single_layer(layer_type, params)], ["in0"])
    return load(*model, precision="fp32", max_elempack=4, fuse=False)


def arithmetic_of(source):
    """Each floating-point instruction, and whether a driver is free to fuse or reorder it."""
    results, held = {}, set()
    for opcode, words in glsl.instructions(glsl.compile_glsl(source)):
        if opcode in ARITHMETIC:
            results[words[2]] = ARITHMETIC[opcode]
        elif opcode == DECORATE and words[2] == NO_CONTRACTION:
            held.add(words[1])
    return [(name, result not in held) for result, name in results.items()]


@pytest.mark.parametrize(("layer_type", "params"), ROW_LAYERS)
def test_a_driver_has_no_choice_of_rounding(layer_type, params):
    """lavapipe never uses that freedom, so only the shader itself shows it there."""
    net = net_of(layer_type, params)
    net.extract("out0", np.ones((32, 7, 7)))
    instructions = [each for launch in launches_of(net) for each in arithmetic_of(launch.source)]
    assert instructions
    assert [name for name, is_free in instructions if is_free] == []


def test_nor_in_what_is_computed_within_a_rows_loads():
    param = written_graph(
        "BinaryOp 1 1 x a 0=2 1=1 2=0.3; BinaryOp 1 1 a b 0=0 1=1 2=0.7; Reduction 1 1 b y 0=0"
    )
    net = load(param, b"", precision="fp32")
    net.extract("y", np.ones((32, 7, 7)))
    (row,) = [launch for launch in launches_of(net) if launch.kernel == "reduce"]
    assert ("OpFMul", False) in arithmetic_of(row.source)
    assert [name for name, is_free in arithmetic_of(row.source) if is_free] == []


@pytest.mark.parametrize(("layer_type", "params"), ROW_LAYERS)
def test_short_rows_keep_their_bits_in_a_range_of_shapes(layer_type, params):
    net, rng = net_of(layer_type, params), np.random.default_rng(633)
    x = {"in0": random_array(rng, (32, 7, 7))}
    fresh = net.run(x)
    forget_plans(net)
    net.extract("out0", random_array(rng, (33, 8, 8)))
    assert_same_bits(net.run(x), fresh, "after another shape")
