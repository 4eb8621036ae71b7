"""Small problems get small tiles, so here the others are forced."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyncnn_vk.kernels.gemm import tiles
from support.harness import assert_close, build_model, load, precisions, random_array, single_layer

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
        patch.setattr(sys.modules["pyncnn_vk.kernels.gemm.launch"], "choose_tile", any_tile)
        result = load(*model, precision=precision).extract("out0", x)
    assert_close(result, load(*model, device="cpu").extract("out0", x), precision)


def test_earlier_shapes_do_not_change_the_bits(precision):
    model = build_model([single_layer("Convolution", {0: 24, 1: 3, 4: 1, 6: 24 * 96 * 9})], ["in0"])
    rng = np.random.default_rng(0)
    pictures = [random_array(rng, (96, side, side)) for side in (3, 30, 9)]
    forwards, backwards = load(*model, precision=precision), load(*model, precision=precision)
    results = [forwards.extract("out0", x) for x in pictures]
    for x, result in zip(pictures[::-1], results[::-1], strict=True):
        np.testing.assert_array_equal(backwards.extract("out0", x), result)
