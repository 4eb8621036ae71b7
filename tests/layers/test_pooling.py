import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.budget import some_examples
from support.filters import check_reference, per_axis, spelled_out
from support.harness import check_layer, covers, run_layer
from support.strategies import channels, shapes

KERNEL_KEYS, STRIDE_KEYS, PAD_KEYS = (21, 11, 1), (22, 12, 2), (23, 16, 13, 15, 3, 14)
TYPES = {1: "Pooling1D", 2: "Pooling", 3: "Pooling3D"}
MAX, AVERAGE = 0, 1
WINDOW_KINDS = [{0: MAX}, {0: AVERAGE}, {0: AVERAGE, 6: 1}]
kinds = st.sampled_from((MAX, AVERAGE))
maps = st.sampled_from((3, 3, 3, 2, 1)).flatmap(shapes)


def check_windows(data, kind, axes):
    kernel_keys, stride_keys, pad_keys = KERNEL_KEYS[-axes:], STRIDE_KEYS[-axes:], PAD_KEYS[-2 * axes :]
    params = kind | {5: data.draw(st.integers(0, 3))} | data.draw(per_axis(kernel_keys, st.integers(1, 5)))
    kernel = spelled_out(params, kernel_keys)
    # These bounds keep some data in every window.
    params |= data.draw(per_axis(stride_keys, st.integers(1, min(3, *kernel))))
    most_pad = min(kernel) - max(spelled_out(params, stride_keys))
    params |= data.draw(per_axis(pad_keys, st.integers(0, most_pad)))
    sizes = [data.draw(st.integers(size + most_pad, size + 9)) for size in kernel]
    check_layer(data, TYPES[axes], params, [(data.draw(channels), *sizes)])


@covers("Pooling")
@pytest.mark.parametrize("kind", WINDOW_KINDS, ids=str)
@given(st.data())
def test_windows(kind, data):
    check_windows(data, kind, 2)


@covers("Pooling1D", "Pooling3D")
@pytest.mark.parametrize("axes", [1, 3])
@some_examples
@given(st.data(), st.sampled_from(WINDOW_KINDS))
def test_windows_of_sequences_and_volumes(axes, data, kind):
    check_windows(data, kind, axes)


@covers("Pooling1D", "Pooling3D")
@pytest.mark.parametrize(("axes", "keys"), [(1, (8,)), (3, (28, 18, 8))])
@some_examples
@given(st.data(), kinds, st.sampled_from((7, 7, 4)))
def test_adaptive_and_global_of_sequences_and_volumes(axes, keys, data, kind, switch):
    sizes = data.draw(per_axis(keys, st.sampled_from((2, 1, 3, 4, 7) + (-233,) * (axes == 3))))
    check_layer(data, TYPES[axes], {0: kind, switch: 1} | sizes, [data.draw(shapes(axes + 1))])


@pytest.mark.parametrize(
    ("layer_type", "params", "shape"),
    [
        ("Pooling1D", {7: 1, 8: 5}, (5,)),
        ("Pooling3D", {7: 1, 8: -233}, (2, 3, 4)),
        ("Pooling3D", {1: 3, 13: 1, 23: 2}, (2, 4, 4, 4)),
        ("Pooling3D", {1: 2, 5: 3}, (2, 4, 4, 4)),
    ],
    ids=["gains an axis", "gains none", "default pads", "the depth's odd pad trails"],
)
def test_quirks_of_sequences_and_volumes(layer_type, params, shape):
    check_reference(layer_type, params, shape)


@covers("StatisticsPooling")
@given(st.data(), shapes(), st.sampled_from((1, 1, 0)))
def test_statistics_pooling(data, shape, include_stddev):
    check_layer(data, "StatisticsPooling", {0: include_stddev}, [shape])


@covers("SPP")
@some_examples
@given(st.data(), kinds, shapes(3), st.sampled_from((3, 2, 1)))
def test_spp(data, kind, shape, levels):
    # The wheel lacks this layer.
    def pyramid(x):
        values = []
        for bins in 2 ** np.arange(levels):
            height, width = cell = -(-np.array(x.shape[1:]) // bins)
            top, left = (cell * bins - x.shape[1:] + 1) // 2
            for plane in np.pad(x, [(0, 0), (top, top), (left, left)]):
                for row, column in np.ndindex(bins, bins):
                    inside = plane[row * height :][:height, column * width :][:, :width]
                    values.append(inside.max() if kind == MAX else inside.mean())
        return np.array(values)

    check_layer(data, "SPP", {0: kind, 1: levels}, [shape], expected=pyramid)


@pytest.mark.parametrize(
    ("params", "message"), [({0: 2}, "pooling_type"), ({1: 0}, "1 to"), ({1: 99}, "1 to")]
)
def test_senseless_pyramids(params, message):
    with pytest.raises(ModelError, match=message):
        run_layer("SPP", params, np.ones((2, 4, 4)))


@covers("Pooling")
@given(st.data(), kinds, maps)
def test_global(data, kind, shape):
    check_layer(data, "Pooling", {0: kind, 4: 1}, [shape])


@covers("Pooling")
@given(st.data(), kinds, maps, per_axis((18, 8), st.sampled_from((2, 1, 3, 4, 7, -233))))
def test_adaptive(data, kind, shape, sizes):
    check_layer(data, "Pooling", {0: kind, 7: 1} | sizes, [shape])


@pytest.mark.parametrize("kind", [MAX, AVERAGE])
@pytest.mark.parametrize(
    ("params", "shape"),
    [({1: 1, 2: 2}, (2, 4, 4)), ({1: 3, 2: 2}, (2, 2, 2)), ({1: 2, 3: 2, 5: 1}, (3, 4))],
    ids=["stride beyond the kernel", "map smaller than the kernel", "pads as wide as the kernel"],
)
def test_windows_without_data_are_as_in_ncnn(kind, params, shape):
    check_reference("Pooling", params | {0: kind}, shape)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({0: 2, 4: 1}, "pooling_type"),
        ({}, "kernel size"),
        ({1: 2, 12: 0}, "stride"),
        ({1: 2, 5: 4}, "pad_mode"),
        ({1: 2, 3: -233}, "cannot be negative"),
        ({7: 1, 8: 2, 18: 0}, "output size"),
        ({7: 1, 8: 2**30}, "at most"),
        ({1: 2, 3: 2**30}, "at most"),
    ],
)
def test_senseless_parameters(params, message):
    with pytest.raises(ModelError, match=message):
        run_layer("Pooling", params, np.ones((2, 4, 4)))


@pytest.mark.parametrize(
    ("params", "shape", "message"),
    [
        ({1: 5, 5: 1}, (2, 4, 4), r"at least \(5, 5\)"),
        ({7: 1, 8: 2**20}, (2, 4, 4), "the limit is"),
        ({4: 1}, (2, 3, 4, 4), r"shape \(c, h, w\)"),
        ({0: AVERAGE, 1: 1, 3: 2, 5: 2}, (2, 4, 4), "nothing to average"),
    ],
)
def test_inputs_that_do_not_fit(params, shape, message):
    with pytest.raises(InputError, match=message):
        run_layer("Pooling", params, np.ones(shape))
