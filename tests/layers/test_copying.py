import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.budget import few_examples, some_examples
from support.harness import check_layer, covers, run_layer
from support.strategies import AXIS_NAMES, UNSET, axes, shapes, spellings

OFFSET_KEYS = {"w": 0, "h": 1, "c": 2, "d": 13}
counts = st.sampled_from((2, 1, 3))


@covers("DeepCopy")
@few_examples
@given(st.data(), shapes())
def test_deep_copy(data, shape):
    check_layer(data, "DeepCopy", {}, [shape])


@covers("Tile")
@some_examples
@given(st.data(), shapes(), st.integers(0, 3), counts)
def test_tile_along_an_axis(data, shape, axis, tiles):
    check_layer(data, "Tile", {0: axis, 1: tiles}, [shape])


@covers("Tile")
@given(st.data(), shapes(), st.lists(counts, min_size=1, max_size=4))
def test_tile_by_repeats(data, shape, repeats):
    check_layer(data, "Tile", {2: tuple(repeats)}, [shape])


def test_a_fourth_repeat_adds_depth_behind_the_channels():
    assert run_layer("Tile", {2: (1, 2, 1, 1)}, np.ones((3, 4, 5)))[0].shape == (3, 2, 4, 5)


@covers("Flip")
@some_examples
@given(st.data(), shapes())
def test_flip(data, shape):
    chosen = data.draw(st.lists(axes(len(shape)), min_size=1, max_size=4))
    check_layer(data, "Flip", {0: tuple(chosen)}, [shape])


@covers("CopyTo")
@given(st.data(), shapes(), st.sampled_from(("offsets", "axes", "starts")))
def test_copy_to(data, shape, form):
    rank = len(shape)
    patch = [data.draw(st.integers(1, extent)) for extent in shape]
    starts = [data.draw(st.integers(0, extent - size)) for extent, size in zip(shape, patch, strict=True)]
    spelt = [
        data.draw(spellings(start, extent) if start else st.sampled_from((0, UNSET)))
        for start, extent in zip(starts, shape, strict=True)
    ]
    if form == "offsets":
        params = {OFFSET_KEYS[name]: start for name, start in zip(AXIS_NAMES[rank], starts, strict=True)}
    elif form == "starts":
        params = {9: tuple(spelt)}
    else:
        chosen = data.draw(st.lists(axes(rank), min_size=1, unique_by=lambda axis: axis % rank))
        params = {9: tuple(spelt[axis] for axis in chosen), 11: tuple(chosen)}
    check_layer(data, "CopyTo", params, [shape, patch])


@covers("CopyTo")
@few_examples
@given(st.data(), st.sampled_from([(2,), (2, 3), (2, 2, 3)]))
def test_copy_to_from_fewer_axes(data, patch):
    check_layer(data, "CopyTo", {0: 1, 1: 1, 2: 1, 13: 1}, [(4, 2, 3, 5), patch])


@covers("Diag")
@pytest.mark.parametrize("rank", [1, 2])
@some_examples
@given(data=st.data(), diagonal=st.sampled_from((1, -2, 0, 4, -1, 9)))
def test_diag(rank, data, diagonal):
    check_layer(data, "Diag", {0: diagonal}, [data.draw(shapes(rank, smallest=3))])


@pytest.mark.parametrize(
    ("layer_type", "params", "input_shapes", "error", "message"),
    [
        ("Tile", {1: 0}, [3], ModelError, "tiles"),
        ("Tile", {0: -1}, [3], ModelError, "axis"),
        ("Tile", {2: (1, 0)}, [3], ModelError, "repeats"),
        ("Tile", {2: (1,) * 5}, [3], ModelError, "at most 4"),
        ("Tile", {2: (2**20, 2**20)}, [3], InputError, "at most"),
        ("Flip", {0: (2,)}, [(2, 3)], InputError, "axis 2 does not exist"),
        ("CopyTo", {9: (0,), 11: (0, 1)}, [3, 3], ModelError, "for 2 axes"),
        ("CopyTo", {0: 2}, [3, 2], InputError, "does not fit"),
        ("CopyTo", {0: -1}, [3, 2], InputError, "does not fit"),
        ("CopyTo", {}, [3, (2, 2)], InputError, "does not fit"),
        ("Diag", {}, [(2, 2, 2)], InputError, "a vector or a matrix"),
        ("Diag", {0: 2**30}, [3], InputError, "at most"),
    ],
)
def test_refusal(layer_type, params, input_shapes, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, *map(np.ones, input_shapes))
