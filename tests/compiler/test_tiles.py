"""Small problems get small tiles, so here the others are forced."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyncnn_vk.compiler.kernels.gemm import tiles
from support.budget import few_examples
from support.harness import assert_close, build_model, half, load, precisions, random_array, single_layer
from support.kernels import launches_of

pytestmark = pytest.mark.vulkan


@settings(max_examples=settings().max_examples * 2)
@given(st.integers(0, 10**6))
def test_any_tile_gives_the_convolution(seed):
    rng = np.random.default_rng(seed)
    kernel, stride, inputs, outputs = (
        int(rng.choice(c)) for c in ((1, 2, 3, 3), (1, 2), (3, 40, 64), (7, 80))
    )
    params = {0: outputs, 1: kernel, 3: stride, 4: kernel // 2, 6: inputs * outputs * kernel**2}
    model = build_model([single_layer("Convolution", params)], ["in0"])
    x, precision = random_array(rng, (inputs, 13, 19)), str(rng.choice(precisions()))

    def any_tile(problem, capabilities, variants):
        return tiles.Tile(*rng.choice(tiles.candidates(problem, capabilities)).tolist())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys.modules["pyncnn_vk.compiler.kernels.gemm.launch"], "choose_tile", any_tile)
        result = load(*model, precision=precision).extract("out0", x)
    assert_close(result, load(*model, device="cpu").extract("out0", x), precision)


@pytest.mark.parametrize(("unroll", "ahead"), [(2, 0), (2, 1), (3, 2), (4, 3), (6, 4)])
@few_examples
@given(data=st.data())
def test_a_product_may_end_within_a_round_of_its_loop(unroll, ahead, data):
    depth, split_k = data.draw(st.sampled_from([13, 50, 72, 112, 256])), data.draw(st.sampled_from([1, 2, 4]))
    model = build_model([single_layer("InnerProduct", {0: 24, 1: 1, 2: 24 * depth})], ["in0"])
    x = random_array(np.random.default_rng(0), (19, depth))

    precision = data.draw(st.sampled_from(["fp32", half()]))

    def forced(problem, capabilities, variants):
        tile = replace(tiles.choose_tile(problem, capabilities, None), unroll=unroll, ahead=ahead)
        return replace(tile, m_workers=1 if problem.fragments.matrix else 8, n_workers=1, split_k=split_k)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys.modules["pyncnn_vk.compiler.kernels.gemm.launch"], "choose_tile", forced)
        net = load(*model, precision=precision)
        result = net.extract("out0", x)
    assert any(launch.kernel.endswith(f"x1x{split_k}") for launch in launches_of(net))
    assert_close(result, load(*model, device="cpu").extract("out0", x), precision)


def test_earlier_shapes_do_not_change_the_bits(precision):
    model = build_model([single_layer("Convolution", {0: 24, 1: 3, 4: 1, 6: 24 * 96 * 9})], ["in0"])
    rng = np.random.default_rng(0)
    pictures = [random_array(rng, (96, side, side)) for side in (3, 30, 9)]
    forwards, backwards = load(*model, precision=precision), load(*model, precision=precision)
    results = [forwards.extract("out0", x) for x in pictures]
    for x, result in zip(pictures[::-1], results[::-1], strict=True):
        np.testing.assert_array_equal(backwards.extract("out0", x), result)
