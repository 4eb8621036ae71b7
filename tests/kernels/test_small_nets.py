"""Chains, and the rewrites that save a small net's dispatches."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk.compiler.kernels import map_mean, window
from pyncnn_vk.compiler.kernels.chains import costs, stages
from pyncnn_vk.compiler.kernels.gemm.tiles import Tile
from pyncnn_vk.layers.loading.random_weights import random_weights
from support.budget import few_examples
from support.graphs import written_graph
from support.harness import assert_close, half, load, random_array
from support.kernels import capabilities_of, launches_of, preferring, shaders_of

pytestmark = pytest.mark.vulkan


def run(text, x, kernel, precision, batch=False):
    """With the kernel and without it. Both results are held against NumPy."""
    param = written_graph(text)
    model, runs = (param, random_weights(param)), []
    expected = load(*model, device="cpu").extract("y", x, batch=batch)
    for off in ("", kernel):
        with pytest.MonkeyPatch.context() as patch, preferring(kernel):
            patch.setenv("PYNCNN_VK_KERNELS_OFF", off)
            net = load(*model, precision=precision)
            runs.append((net, net.extract("y", x, batch=batch)))
        assert_close(runs[-1][1], expected, precision, f"without {off or 'nothing'}")
    return runs


BLOCKS = {
    "inverted residual": "Convolution 1 1 x a 0=20 1=1 5=1 6=120 9=1;"
    "ConvolutionDepthWise 1 1 a b 0=20 1={kernel} 3={stride} 4={pad} 6={weights} 7=20;"
    "Convolution 1 1 b y 0=7 1=1 6=140",
    "int8": "Convolution 1 1 x a 0=20 1=3 4=1 5=1 6=1080 8=102 9=1;"
    "ConvolutionDepthWise 1 1 a b 0=20 1={kernel} 3={stride} 4={pad} 6={weights} 7=20 8=101;"
    "Convolution 1 1 b y 0=7 1=1 6=140 8=2",
    "first layer and pooling": "Convolution 1 1 x a 0=8 1=3 3={stride} 4={pad} 6=432;"
    "Pooling 1 1 a y 1={kernel} 2=2",
    "squeeze and excite": "Pooling 1 1 x a 0=1 1=2 2={stride}; Split 1 2 a b c; Pooling 1 1 b d 0=1 4=1;"
    "Sigmoid 1 1 d e; BinaryOp 2 1 c e f 0=2; Convolution 1 1 f y 0=8 1=1 6=48",
}
BLOCKS["int8 with shared steps"] = BLOCKS["int8"]


def chaining_shared_int8_steps(allowed):
    """Lifts the precaution against the chains that failed on an H200, so that a GPU can show the cause."""
    return mock.patch.object(stages, "_shares_int8_steps", lambda *_: False) if allowed else nullcontext()


@pytest.mark.parametrize("block", BLOCKS)
@few_examples
@given(data=st.data())
def test_a_chain_has_the_bits_of_its_stages(block, data):
    def draw(*values):
        return data.draw(st.sampled_from(values))

    kernel, batch = draw(3, 2), draw(1, 2)
    text = BLOCKS[block].format(kernel=kernel, stride=draw(1, 2), pad=draw(1, 0), weights=20 * kernel**2)
    x = random_array(np.random.default_rng(0), (batch, 6, draw(11, 8), draw(9, 14)))
    # At fp32, a device's int8 matrices do not fit the tiles of its plain kernels.
    precision = half() if "int8" in block else draw(half(), "fp32")
    with mock.patch.object(map_mean, "_ON_A_CPU", 0), chaining_shared_int8_steps("shared steps" in block):
        (net, chained), (other, apart) = run(text, x, "chains", precision, batch=True)
    np.testing.assert_array_equal(chained, apart)
    assert "chain" not in shaders_of(other)
    assert "chain" in shaders_of(net) or capabilities_of(net).storage_buffers < 8


@pytest.mark.parametrize(
    ("split_k", "int8", "channels", "kernel"), [(2, 0, 4, 3), (4, 0, 4, 3), (2, 2, 4, 3), (4, 2, 40, 1)]
)
def test_a_split_of_a_chained_sum_may_be_empty(split_k, int8, channels, kernel, monkeypatch):
    monkeypatch.setattr(stages, "choose_tile", lambda *_: Tile(1, 1, 1, 1, 0, 1, 1, split_k))
    costs.best_tiling.cache_clear()
    monkeypatch.setattr(costs, "_PLAIN_METHODS", [stages.StageMethod(side_by_side=True)])
    x = random_array(np.random.default_rng(0), (channels, 6, 7))
    text = f"Convolution 1 1 x a 0=4 1={kernel} 6={4 * channels * kernel**2} 8={int8}; Pooling 1 1 a y 1=2"
    monkeypatch.setattr(costs, "_MATRIX_METHODS", costs._PLAIN_METHODS)
    with chaining_shared_int8_steps(int8 and kernel > 1):
        (net, _), _ = run(text, x, "chains", half() if int8 else "fp32")
    assert "chain" in shaders_of(net) or capabilities_of(net).storage_buffers < 8


@few_examples
@given(st.integers(1, 40), st.integers(1, 19), st.sampled_from([4, 7]))
def test_the_mean_of_a_map(height, width, channels):
    x = random_array(np.random.default_rng(0), (channels, height, width), (0, 2))
    (net, _), _ = run("ReLU 1 1 x a; Pooling 1 1 a y 0=1 4=1", x, "map-mean", half())
    assert {"map_mean", "chain"} & set(shaders_of(net)) or height * width == 1


def test_a_stack_of_results_shares_the_loads_of_a_long_column(monkeypatch):
    monkeypatch.setattr(window, "BUSY_THREADS_PER_CORE", 0)
    x = random_array(np.random.default_rng(0), (4, 10, 6))
    _, (net, _) = run("ConvolutionDepthWise 1 1 x y 0=4 1=3 11=11 4=1 14=5 6=132 7=4", x, "chains", "fp32")
    assert any("#define ROWS 14" in launch.source for launch in launches_of(net))


@pytest.mark.parametrize("int8", [0, 2])
def test_a_convolution_of_a_mean_is_a_row_product(int8):
    x = random_array(np.random.default_rng(0), (10, 5, 4))
    text = f"Pooling 1 1 x a 0=1 7=1 8=1; Convolution 1 1 a y 0=7 1=1 5=1 6=70 8={int8}"
    (net, _), (other, _) = run(text, x, "one-pixel", "fp32")
    ranks = [launches_of(each)[-1].piece.group.domain.rank for each in (net, other)]
    assert ranks == [3, 4] or capabilities_of(net).storage_buffers < 8


@few_examples
@given(st.sampled_from([(2, 2), (3, 2), (1, 4)]), st.sampled_from([3, 5]), st.integers(0, 2))
def test_a_convolution_behind_a_nearest_resize_has_fewer_taps(factors, kernel, pad):
    text = (
        f"Interp 1 1 x a 0=1 1={factors[0]}.0 2={factors[1]}.0;"
        f"Convolution 1 1 a y 0=8 1={kernel} 4={pad} 5=1 6={48 * kernel**2} 9=1"
    )
    x = random_array(np.random.default_rng(0), (6, 9, 11))
    runs = run(text, x, "upsampled-conv", "fp32")
    fewer, more = (max(launch.piece.flops for launch in launches_of(net)) for net, _ in runs)
    assert fewer < more


@few_examples
@given(st.integers(2, 9), st.integers(2, 11))
def test_sums_over_channels_need_no_pooling(size, channels):
    x = random_array(np.random.default_rng(0), (channels, 3, 5))
    (net, _), (other, _) = run(f"LRN 1 1 x y 1={size} 2=0.5", x, "channel-sums", "fp32")
    assert shaders_of(net) == ["pointwise"] != shaders_of(other)


@pytest.mark.parametrize(("order", "saves"), [("b c", True), ("c b", False)])
def test_slices_that_are_joined_again_are_not_copied(order, saves, monkeypatch):
    text = (
        "Convolution 1 1 x a 0=8 1=1 6=32; Slice 1 2 a b c0 -23300=2,4,4; Split 1 2 c0 c d;"
        f"Convolution 1 1 d e 0=4 1=3 4=1 6=144; Concat 3 1 {order} e f; Convolution 1 1 f y 0=4 1=3 6=432"
    )
    monkeypatch.setattr("pyncnn_vk.compiler.pipeline.join_waves", lambda waves, *_: waves)
    x = random_array(np.random.default_rng(0), (4, 5, 6))
    (net, _), (other, _) = run(text, x, "concat-rejoined", "fp32")
    assert (len(shaders_of(net)) < len(shaders_of(other))) == saves or capabilities_of(
        net
    ).storage_buffers < 5
