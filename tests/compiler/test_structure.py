"""The seams of the compiler: primitives, the chooser, the passes and their dump."""

import inspect

import numpy as np
import pytest

from pyncnn_vk import DeviceError, ir
from pyncnn_vk.capabilities import Capabilities
from pyncnn_vk.compiler.fragments import PLAIN_FLOAT, PLAIN_INT8
from pyncnn_vk.compiler.kernels.gemm.weights import Arrangement, StoredWeights
from pyncnn_vk.compiler.layout import make_layout
from pyncnn_vk.compiler.target import Target
from pyncnn_vk.compiler.weights import weight_keys
from pyncnn_vk.model import LayerSpec
from pyncnn_vk.net import planner_of
from support.harness import assert_close, build_model, load, random_array
from support.kernels import compilation_of, compile_alone

DEPTHWISE = [
    LayerSpec("ConvolutionDepthWise", "a", ("in0",), ("a",), {0: 8, 1: 3, 6: 72, 7: 8}),
    LayerSpec("ReLU", "b", ("a",), ("b",), {}),
]


@pytest.mark.parametrize("family", [ir.Op, ir.Anchor, ir.Pointwise, ir.Map, ir.View, ir.Windowed])
def test_a_primitive_that_states_nothing_cannot_be_made(family):
    class Forgetful(family):
        def shape(self, *shapes):
            return shapes[0]

        def evaluate(self, *arrays):
            return arrays[0]

    assert inspect.isabstract(Forgetful)


def test_a_primitive_without_a_kernel_is_not_taken_for_another():
    class Unheard(ir.Op):
        shape = dtype = evaluate = lambda self, first: first
        flops = None

    with pytest.raises(TypeError, match="no kernel is a candidate for Unheard"):
        compile_alone([ir.apply(Unheard(), ir.placeholder("x", (1, 4)))], Target(Capabilities()))


def test_compiling_leaves_the_graph_as_it_was():
    x = ir.placeholder("x", (1, 8, 9, 9))
    y = ir.conv(x, ir.constant(np.ones((1, 8, 8, 3, 3), np.float32)), [ir.Window(3)] * 2)
    y = ir.softmax(ir.concat([y, y * 2], 1), 1)

    def snapshot():
        return [(t, t.op, t.inputs, t.shape, t.origin) for t in ir.topological([y])]

    before = snapshot()
    compile_alone([y], Target(Capabilities()))
    assert snapshot() == before


def test_weights_of_one_shape_in_two_orders_are_two_weights():
    weights = ir.constant(np.ones((1, 4, 4, 1), np.float32))
    stored = [
        ir.apply(StoredWeights("f32", Arrangement(fragments, 4, (1, 1, 1)), (1, 1, 16)), weights)
        for fragments in (PLAIN_FLOAT, PLAIN_INT8)
    ]
    assert len(set(weight_keys(dict.fromkeys(stored, make_layout((1, 1, 16), "f32", 2, 4))).values())) == 2


def test_a_weight_is_known_by_its_values_and_not_by_its_memory():
    def key(array):
        (found,) = weight_keys({ir.constant(array): make_layout(array.shape, "f32", 1, 4)}).values()
        return found

    values = np.arange(8192, dtype=np.float32).reshape(2, -1)
    changed = values.copy()
    changed[0, -1] = 0
    assert key(values.copy()[:1]) == key(values.copy()[:1])
    assert len({key(values[:1]), key(values[1:]), key(changed[:1])}) == 3


@pytest.mark.vulkan
def test_a_kernel_that_is_switched_off_leaves_its_work_to_another(monkeypatch):
    model, x = build_model(DEPTHWISE, ["in0"]), random_array(np.random.default_rng(0), (8, 6, 6))
    for off, used in (("", True), ("depthwise", False)):
        monkeypatch.setenv("PYNCNN_VK_KERNELS_OFF", off)
        net = load(*model, precision="fp32", fuse=False)
        assert_close(net.extract("b", x), load(*model, device="cpu").extract("b", x))
        (executable,) = planner_of(net).backend.executables()
        assert any(launch.kernel == "depthwise" for launch in compilation_of(executable).launches) == used
    monkeypatch.setenv("PYNCNN_VK_KERNELS_OFF", "deepwise")
    with pytest.raises(DeviceError, match=r"'deepwise' is none of .*depthwise"):
        load(*model).extract("b", x)


@pytest.mark.vulkan
def test_the_dump_has_each_pass_and_each_shader(monkeypatch, tmp_path):
    monkeypatch.setenv("PYNCNN_VK_DUMP", str(tmp_path))
    monkeypatch.setenv("PYNCNN_VK_KERNELS_OFF", "chains")
    load(*build_model(DEPTHWISE, ["in0"]), precision="fp32").extract("b", np.ones((8, 6, 6)))
    files = {path.name.split("-", 1)[1]: path.read_text() for path in sorted(tmp_path.glob("*/*"))}
    passes = ["lowered", "chosen", "fused", "packed", "scheduled", "allocated", "split"]
    assert list(files)[: len(passes)] == [f"{name}.txt" for name in passes]
    assert "Conv(" in files["lowered.txt"] and "Depthwise(" in files["chosen.txt"]
    assert files["depthwise.comp"].startswith("#version 450")
