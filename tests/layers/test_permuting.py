import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.budget import some_examples
from support.harness import check_layer, covers, run_layer
from support.strategies import channels, shapes, with_extent


@covers("Permute")
@pytest.mark.parametrize("rank", [2, 3, 4])
@given(st.data())
def test_permute(rank, data):
    order_type = data.draw(st.integers(0, math.factorial(rank) - 1))
    check_layer(data, "Permute", {0: order_type}, [data.draw(shapes(rank))])


def test_permute_leaves_a_vector_alone():
    assert run_layer("Permute", {0: 3}, np.arange(3))[0].tolist() == [0, 1, 2]


@covers("ShuffleChannel")
@given(st.data(), shapes(3) | shapes(4), st.sampled_from((2, 3, 4, 8, 1)), st.integers(0, 1))
def test_shuffle_channel(data, shape, group, reverse):
    check_layer(data, "ShuffleChannel", {0: group, 1: reverse}, [with_extent(shape, 0, shape[0] * group)])


@covers("PixelShuffle")
@given(st.data(), channels, shapes(2), st.sampled_from((2, 3, 4, 1)), st.integers(0, 1))
def test_pixel_shuffle(data, count, plane, factor, mode):
    check_layer(data, "PixelShuffle", {0: factor, 1: mode}, [(count * factor**2, *plane)])


@covers("Reorg")
@given(
    st.data(), shapes(3, smallest=3) | shapes(2, smallest=3), st.sampled_from((2, 3, 1)), st.integers(0, 1)
)
def test_reorg(data, shape, stride, mode):
    check_layer(data, "Reorg", {0: stride, 1: mode}, [shape])


@covers("YoloV5Focus")
@some_examples
@given(st.data(), shapes(3, smallest=2))
def test_yolov5_focus(data, shape):
    # The wheel lacks this layer.
    def focus(x):
        return np.concatenate([x[:, :-1:2, :-1:2], x[:, 1::2, :-1:2], x[:, :-1:2, 1::2], x[:, 1::2, 1::2]])

    check_layer(data, "YoloV5Focus", {}, [shape], expected=focus)


@pytest.mark.parametrize(
    ("layer_type", "params", "error", "message"),
    [
        ("Permute", {0: 24}, ModelError, "0 to 23"),
        ("Permute", {0: 6}, InputError, "more axes"),
        ("ShuffleChannel", {0: 0}, ModelError, "at least 1"),
        ("ShuffleChannel", {0: 4}, InputError, "multiple of 4"),
        ("PixelShuffle", {0: 0}, ModelError, "at least 1"),
        ("PixelShuffle", {1: 2}, ModelError, "mode"),
        ("PixelShuffle", {0: 2}, InputError, "multiple of 4"),
        ("Reorg", {0: 0}, ModelError, "at least 1"),
        ("Reorg", {1: 2}, ModelError, "mode"),
        ("Reorg", {0: 3}, InputError, "at least 3 x 3"),
    ],
)
def test_refusal(layer_type, params, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, np.ones((6, 2, 3)))
