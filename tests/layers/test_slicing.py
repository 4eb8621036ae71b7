import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from pyncnn_vk.model import LayerSpec
from support.budget import some_examples
from support.harness import build_model, check_layer, covers, half, load, run_layer, single_layer
from support.oracle import oracle
from support.strategies import AXIS_NAMES, UNSET, axes, channels, shapes, spellings, with_extent

# By the name of an axis, Crop's keys for the offset, the size and the far margin.
CROP_KEYS = {"w": (0, 3, 6), "h": (1, 4, 7), "c": (2, 5, 8), "d": (13, 14, 15)}


@st.composite
def spans(draw, extent):
    start = draw(st.integers(0, extent - 1))
    return start, draw(st.integers(start + 1, extent))


@covers("Concat")
@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@given(st.data(), st.sampled_from((2, 3, 1, 4, 11)))
def test_concat(rank, data, count):
    shape, axis = data.draw(shapes(rank)), data.draw(axes(rank))
    extents = channels if axis % rank == 0 else st.integers(1, 6)
    check_layer(
        data, "Concat", {0: axis}, [with_extent(shape, axis, data.draw(extents)) for _ in range(count)]
    )


@covers("Slice")
@given(st.data(), shapes(smallest=4), st.integers(1, 4))
def test_slice_by_sizes(data, shape, count):
    axis = data.draw(axes(len(shape)))
    sizes = tuple(data.draw(st.just(UNSET) | st.integers(1, shape[axis] // count)) for _ in range(count))
    ends = [0]
    for part, size in enumerate(sizes):
        ends.append(ends[-1] + ((shape[axis] - ends[-1]) // (count - part) if size == UNSET else size))
    # Along an inner axis, ncnn reads later rows from the wrong place unless the parts cover the whole axis.
    expected = None if ends[-1] == shape[axis] else lambda x: np.split(x, ends[1:], axis)[:count]
    check_layer(data, "Slice", {0: sizes, 1: axis}, [shape], count, expected=expected)


@covers("Slice")
@given(st.data(), shapes(smallest=2))
def test_slice_by_indices(data, shape):
    axis = data.draw(axes(len(shape)))
    cuts = sorted(data.draw(st.sets(st.integers(1, shape[axis] - 1), min_size=1, max_size=4)))
    indices = tuple(data.draw(spellings(cut, shape[axis])) for cut in cuts)
    check_layer(data, "Slice", {2: indices, 1: axis}, [shape], len(cuts) + 1)


@covers("Crop")
@given(st.data(), shapes())
def test_crop_by_margins(data, shape):
    params = {}
    for name, extent in zip(AXIS_NAMES[len(shape)], shape, strict=True):
        start, end = data.draw(spans(extent))
        size, margin = data.draw(
            st.sampled_from([(end - start, 0), (UNSET, extent - end), (99, extent - end)])
        )
        params |= dict(zip(CROP_KEYS[name], (start, size, margin), strict=True))
    check_layer(data, "Crop", params, [shape])


@covers("Crop")
@given(st.data(), shapes(), st.booleans(), st.booleans())
def test_crop_by_ranges(data, shape, names_axes, as_expressions):
    rank = len(shape)
    chosen = range(rank)
    names_axes |= as_expressions  # the wheel crashes on expressions without axes
    if names_axes:
        chosen = data.draw(st.lists(axes(rank), min_size=1, unique_by=lambda axis: axis % rank))
    starts, ends = [], []
    for axis in chosen:
        start, end = data.draw(spans(shape[axis]))
        starts.append(data.draw(spellings(start, shape[axis]) | st.just(UNSET)))
        spelt = spellings(end, shape[axis]) if end < shape[axis] else st.just(end)
        ends.append(data.draw(spelt | st.sampled_from((UNSET, 2**31 - 1))))
    lists = [starts, ends, chosen] if names_axes else [starts, ends]
    if as_expressions:
        params = {key: ",".join(map(str, values)) for key, values in enumerate(lists, 19)}
    else:
        params = dict(enumerate(map(tuple, lists), 9))
    check_layer(data, "Crop", params, [shape])


@covers("Crop")
@given(st.data(), shapes(3, smallest=4), shapes(2))
def test_crop_by_the_extents_of_another_blob(data, shape, other):
    check_layer(data, "Crop", {19: "//(0w,4),1", 20: "+(1w,2),-(0c,1)", 21: "-1,0"}, [shape, other])


@covers("Crop")
@given(st.data(), shapes(), st.booleans())
def test_crop_like_a_reference(data, shape, flat_reference):
    region = {name: data.draw(spans(n)) for name, n in zip(AXIS_NAMES[len(shape)], shape, strict=True)}
    if flat_reference and len(shape) == 3:
        del region["c"]
    params = {CROP_KEYS[name][0]: start for name, (start, _) in region.items()}
    check_layer(data, "Crop", params, [shape, tuple(end - start for start, end in region.values())])


@covers("Crop")
@some_examples
@given(st.data(), shapes())
def test_crop_to_a_region_given_by_values(data, shape):
    region = {name: data.draw(spans(n)) for name, n in zip(AXIS_NAMES[len(shape)], shape, strict=True)}
    ordered = [region.get(name, (0, 0)) for name in ("whdc" if len(shape) == 4 else "whc")]
    numbers = np.int32([start for start, _ in ordered] + [end - start for start, end in ordered])
    x = np.random.default_rng(0).random(shape, np.float32)
    check_layer(data, "Crop", {0: UNSET}, None, values=[x, numbers], vary=False)


@covers("Crop")
@pytest.mark.parametrize("start", [-6, -9, -(2**31) + 1])
def test_a_crop_that_starts_before_its_axis_starts_at_0(start):
    x = np.arange(15.0).reshape(3, 5)
    (cropped,) = run_layer("Crop", {9: [start], 10: [3], 11: [1]}, x)
    np.testing.assert_array_equal(cropped, x[:, :3])


def test_crop_to_a_region_stored_as_integers():
    specs = [LayerSpec("MemoryData", "region", (), ("in1",), {0: 6}), single_layer("Crop", {0: UNSET}, 2)]
    param, _ = build_model(specs, ["in0"])
    weights, inputs = np.int32([1, 0, 2, 3, 2, 1]).tobytes(), {"in0": np.arange(60.0).reshape(3, 4, 5)}
    wanted = oracle.run(param, weights, inputs, ["out0"])["out0"]
    for options in ({"device": "cpu"}, {"precision": half()}):
        np.testing.assert_array_equal(load(param, weights, **options).extract("out0", inputs), wanted)


def test_each_item_of_a_batch_has_its_own_region():
    net = load(*build_model([single_layer("Crop", {0: UNSET}, 2)], ["in0", "in1"]), device="cpu")
    inputs = {"in0": np.arange(10).reshape(2, 5), "in1": [[0, 0, 0, 2], [3, 0, 0, 2]]}
    assert net.extract("out0", inputs, batch=True).tolist() == [[0, 1], [8, 9]]


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ([0, 0, 0], "4 values"),
        ([0.5, 0, 0, 1], "whole"),
        ([np.nan, 0, 0, 1], "whole"),
        ([2, 0, 0, 2], "cannot"),
    ],
)
def test_a_region_that_makes_no_sense(region, message):
    with pytest.raises(InputError, match=message):
        run_layer("Crop", {0: UNSET}, np.ones(3), np.array(region))


@pytest.mark.parametrize(
    ("layer_type", "params", "input_shapes", "outputs", "error", "message"),
    [
        ("Concat", {0: 2}, [(2, 3), (2, 3)], 1, InputError, "axis 2 does not exist"),
        ("Concat", {}, [(2, 3), (2, 4)], 1, InputError, "differ only along axis 0"),
        ("Concat", {}, [(2, 3), 3], 1, InputError, "differ only along axis 0"),
        ("Slice", {0: (1,)}, [3], 2, ModelError, "1 part"),
        ("Slice", {0: (2, 2)}, [3], 2, InputError, "cannot take 2 values from position 2"),
        ("Slice", {2: (2, 1)}, [3], 3, InputError, "cannot take -1 values"),
        ("Crop", {}, [3], 1, ModelError, "no region"),
        ("Crop", {0: 3, 3: 1}, [3], 1, InputError, "cannot take 0 values"),
        ("Crop", {0: 1}, [3, 3], 1, InputError, "cannot take 3 values from position 1"),
        ("Crop", {9: (0,), 10: (1,), 11: (0, 1)}, [(2, 2)], 1, InputError, "expected 2 starts"),
    ],
)
def test_refusal(layer_type, params, input_shapes, outputs, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, *map(np.ones, input_shapes), outputs=outputs)
