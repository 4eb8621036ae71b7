import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from pyncnn_vk import Net
from pyncnn_vk.autotune.precision import ladder
from pyncnn_vk.backends import vulkan
from pyncnn_vk.compiler import pipeline
from pyncnn_vk.compiler.codegen.functions import GLSL
from pyncnn_vk.compiler.precision import PRECISIONS, Rung
from pyncnn_vk.net import planner_of
from pyncnn_vk.verification import checks, verify

pytestmark = pytest.mark.vulkan

VERIFY = "verify m.param --device vulkan --precision "
INPUT = "Input x 0 1 x 0=6 1=6 2=4"
CONVOLUTION = "Convolution {0} 1 1 {1} {0} 0=4 1=3 4=1 6=144"
CHAIN = [INPUT, CONVOLUTION.format("a", "x"), "AbsVal size 1 1 a b", CONVOLUTION.format("c", "b")]


@pytest.fixture
def write_graph(write_model):
    def write(*layers):
        write_model(*layers)
        Path("m.bin").unlink()

    return write


def test_a_right_device_passes_on_noise_and_on_a_file(cli, write_graph):
    write_graph(*CHAIN)
    np.save("in.npy", np.zeros((4, 6, 6)))
    for result in (cli(VERIFY + "fp32"), cli(VERIFY + "fp32 in.npy")):
        assert result.status == 0, result.err
        assert "Layer by layer: 3 blob(s) agree" in result.out
        assert "Fused plan: 1 blob(s) agree" in result.out


@pytest.mark.parametrize(
    ("precision", "formula"), [("fp32", "abs({0}) * 1.001"), ("fp16-packed", "abs({0}) * 1.05")]
)
def test_a_wrong_kernel_is_named(cli, write_graph, monkeypatch, precision, formula):
    monkeypatch.setitem(GLSL, "abs", formula)
    write_graph(*CHAIN)
    result = cli(VERIFY + precision)
    assert result.status == 1
    assert "First difference: m.param, line 5, AbsVal 'size'" in result.out
    assert "by itself" not in result.out


def test_a_fault_that_needs_fusion_is_named(cli, write_graph, monkeypatch):
    def wrong_when_fused(piece, *arguments, launch_for=pipeline.launch_for):
        with monkeypatch.context() as patch:
            if {"a", "size"} <= set(piece.group.layer_names()):
                patch.setitem(GLSL, "abs", "{0}")
            return launch_for(piece, *arguments)

    monkeypatch.setattr(pipeline, "launch_for", wrong_when_fused)
    write_graph(*CHAIN)
    result = cli(VERIFY + "fp32")
    assert result.status == 1
    assert "First difference: m.param, line 5, AbsVal 'size'" in result.out
    assert "agrees by itself" in result.out


def test_amplified_rounding_is_no_fault(cli, write_graph):
    write_graph(*CHAIN, "BinaryOp gain 1 1 c d 0=2 1=1 2=500.0", "Sigmoid step 1 1 d y")
    np.save("in.npy", np.random.default_rng(0).normal(size=(4, 40, 40)))
    result = cli(VERIFY + "fp16-packed in.npy")
    assert result.status == 0, result.out
    assert "the model amplifies rounding" in result.out


def test_a_tipped_int8_value_is_no_fault_but_wrong_rounding_is(cli, write_model, monkeypatch):
    write_model("Input x 0 1 x", "Quantize q 1 1 x q", "ReLU relu 1 1 q y")
    Path("m.bin").write_bytes(np.float32(10).tobytes())
    np.save("in.npy", np.append(np.random.default_rng(0).uniform(0, 2, 999), 0.25))
    monkeypatch.setitem(GLSL, "round_away", "round_away({0} * 0.9999999)")
    result = cli(VERIFY + "fp32 in.npy")
    assert result.status == 0, result.out
    assert "the model amplifies rounding" in result.out
    monkeypatch.setitem(GLSL, "round_away", "trunc({0})")
    assert "First difference: m.param, line 4, Quantize 'q'" in cli(VERIFY + "fp32 in.npy").out


def test_nan_in_the_reference_is_traced_to_its_layer(cli, write_model):
    write_model("Input x 0 1 x", "UnaryOp root 1 1 x y 0=5")
    np.save("in.npy", [-1.0, 4.0, np.inf])
    result = cli(VERIFY + "fp32 in.npy")
    assert result.status == 0, result.out
    assert "UnaryOp 'root' gives NaN on NumPy too" in result.err


def test_layers_behind_a_host_layer_are_checked(write_model, monkeypatch):
    write_model(INPUT, "ReLU relu 1 1 x a", "Top top 1 1 a b", "AbsVal size 1 1 b y")
    net = Net.load("m.param", device="vulkan", precision="fp32", layers={"Top": lambda x: -x[x > 0]})
    monkeypatch.setitem(GLSL, "abs", "{0}")
    findings = verify(net, {"x": np.arange(-5, 5)}, ["y"])
    assert [(f.blob, f.verdict.agrees) for f in findings] == [("a", True), ("a", True), ("y", False)]
    assert all(f.verdict.agrees for f in verify(net, {"x": np.arange(-10, 0)}, ["y"]))  # it finds nothing


def test_a_long_model_takes_little_memory_and_few_pipelines(write_model, monkeypatch):
    write_model("Input x 0 1 0", *(f"UnaryOp negate 1 1 {n} {n + 1} 0=1" for n in range(60)))
    net, x = Net.load("m.param", device="vulkan", precision="fp32"), np.ones((4, 256, 256), np.float32)
    monkeypatch.setattr(checks, "_ELEMENTS_IN_A_PLAN", 4 * x.size)
    net.run(x)
    earlier = planner_of(net).backend.device.pipelines_created
    tracemalloc.start()
    try:
        verdicts = [finding.verdict.agrees for finding in verify(net, {"0": x}, ["60"])]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert verdicts == [True] * 61
    assert peak < 30 * x.nbytes
    assert planner_of(net).backend.device.pipelines_created - earlier <= 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--device cpu", "no Vulkan device in use"),
        ("--shape 3,6,6", "expected 4 channels"),
        ("--blob d", "'d'"),
    ],
)
def test_a_mistake_is_named(cli, write_graph, arguments, cause):
    write_graph(*CHAIN)
    result = cli(f"{VERIFY}fp32 {arguments}")
    assert result.status == 1
    assert cause in result.err


def test_rounding_excuses_no_error_beyond_its_cap(cli, write_graph, monkeypatch):
    """Near its poles, tan amplifies rounding so much that even all zeros are within the movement."""
    monkeypatch.setitem(GLSL, "tan", "({0} * 0.0)")
    write_graph("Input in 0 1 x", "UnaryOp tangent 1 1 x y 0=11")
    np.save("x.npy", np.linspace(-2, 2, 4096, dtype=np.float32).reshape(4, 32, 32))
    result = cli("verify m.param x.npy --device vulkan --precision fp16-packed")
    assert result.status == 3 and "inconclusive" in result.out and "agrees with NumPy" not in result.out


def test_it_names_the_layers_that_auto_keeps_in_fp32(cli, write_graph, monkeypatch):
    monkeypatch.setattr(vulkan, "explicit_precision", lambda *_: PRECISIONS["fp16-packed"])  # as on a GPU
    monkeypatch.setattr(ladder, "rung_for_input", lambda _, half, arguments: Rung(half, (3,)))
    write_graph(*CHAIN)
    result = cli(VERIFY + "auto")
    assert result.status == 0 and "Precision auto keeps in fp32: m.param, line 6" in result.out
