"""Quantised weights and tables stay small, and int8 takes matrix units."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import ir
from pyncnn_vk.compiler.kernels.gemm.quantized import QuantizedWeights
from pyncnn_vk.compiler.kernels.gemm.weights import Arrangement
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model.weights import format_tagged
from pyncnn_vk.net import planner_of
from support.budget import some_examples
from support.gpus import RDNA3_FRAGMENTS
from support.graphs import written_graph
from support.harness import assert_close, half, load, random_array
from support.kernels import capabilities_of, launches_of, preferring, shaders_of


def gemm(result, rows, depth, term):
    return f"Gemm 1 1 {result} 3=1 5=1 6=1 8={rows} 9={depth} 10=-1 18={term}"


def with_weights(text):
    return (param := written_graph(text)), random_weights(param)


def weight_bytes(net):
    (executable,) = planner_of(net).backend.executables()
    return sum(weight.nbytes for weight in executable.plan.weights)


@pytest.mark.vulkan
@some_examples
@given(st.data())
def test_kernels_unpack_the_weights(data):
    def draw(*values):
        return data.draw(st.sampled_from(values))

    depth, term, precision = draw(70, 128, 9), draw(400, 601, 402, 410, 800), draw(half(), "fp32")
    both = ";".join(gemm(blobs, 20, depth, term) for blobs in ("a c", "b d"))
    siblings = f"Split 1 2 x a b; {both}; BinaryOp 2 1 c d y 0=2"
    model = with_weights(draw(gemm("x y", draw(37, 5), depth, term), siblings))
    x, net = random_array(np.random.default_rng(0), (draw(1, 19), depth)), load(*model, precision=precision)
    assert_close(net.extract("y", x), load(*model, device="cpu").extract("y", x), precision)
    assert any(isinstance(b.tensor.op, QuantizedWeights) for x in launches_of(net) for b in x.bindings)


@pytest.mark.vulkan
def test_four_bits_take_a_third_of_fp16_on_the_device_and_stay_packed_on_the_host(monkeypatch):
    model, x = with_weights(gemm("x y", 512, 1024, 400)), np.ones((1, 1024))
    load(*model, precision=half())  # a process's first load also imports modules, which would count
    tracemalloc.start()
    net = load(*model, precision=half())
    assert tracemalloc.get_traced_memory()[0] < len(model[1])
    tracemalloc.stop()
    y = net.extract("y", x)
    assert weight_bytes(net) <= 0.35 * 2 * 512 * 1024
    monkeypatch.setenv("PYNCNN_VK_KERNELS_OFF", "quantized-weights")
    net = load(*model, precision=half())
    assert_close(net.extract("y", x), y, half())
    assert weight_bytes(net) == 2 * 512 * 1024


@pytest.mark.vulkan
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_table_is_as_wide_as_its_file_has_it(dtype, precision):
    table = np.random.default_rng(0).normal(size=(70_000, 20)).astype(dtype)
    param = written_graph(f"Embed 1 1 x y 0=20 1=70000 3={table.size}")
    net, ids = load(param, format_tagged(table), precision=precision), [0, 69_999, 4321]
    np.testing.assert_allclose(net.extract("y", np.array(ids)), table[ids], rtol=0, atol=2.0**-14)
    assert weight_bytes(net) == table.nbytes


@pytest.mark.vulkan
@some_examples
@given(st.sampled_from([40, 3, 64]), st.sampled_from([21, 48]), st.sampled_from([3, 1]))
def test_int8_on_matrix_units_has_the_bits_of_dot_products(inputs, outputs, kernel):
    model = with_weights(
        f"Convolution 1 1 x y 0={outputs} 1={kernel} 4=1 6={inputs * outputs * kernel**2} 8=1"
    )
    x, results = random_array(np.random.default_rng(0), (inputs, 7, 9)), {}
    for kernel in ("gemm-matrix-int8", "gemm"):
        with preferring(kernel), pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYNCNN_VK_KERNELS_OFF", "chains")  # on a GPU, one would hold so small a product
            net = load(*model, precision="fp32")
            results[shaders_of(net)[-1] if net.run(x) else ""] = net.extract("y", x)
    assert ("contract_matrix" in results) == bool(capabilities_of(net).int8_matrix)
    for y in results.values():
        np.testing.assert_array_equal(y, results["contract_plain"])
        assert_close(y, load(*model, device="cpu").extract("y", x))


def test_weights_that_several_threads_own_are_stored_for_each():
    weights, arrangement = (
        np.arange(20 * 24, dtype=np.float32).reshape(1, 20, 24, 1),
        Arrangement(RDNA3_FRAGMENTS, 16, (1, 1, 1)),
    )
    arranged = arrangement.apply_to_array(weights, weights.dtype)
    np.testing.assert_array_equal(arranged, ir.evaluate([arrangement.apply(ir.constant(weights))], {})[0])
    assert arranged.shape[-1] == 32 * 16 and arranged.sum() == 2 * weights.sum()
