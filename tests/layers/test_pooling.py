import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.filters import per_axis, spelled_out
from support.harness import assert_close, build_model, check_layer, covers, run_layer, single_layer
from support.oracle import oracle
from support.strategies import channels, shapes

KERNEL_KEYS, STRIDE_KEYS, PAD_KEYS = (11, 1), (12, 2), (13, 15, 3, 14)
MAX, AVERAGE = 0, 1
kinds = st.sampled_from((MAX, AVERAGE))
maps = st.sampled_from((3, 3, 3, 2, 1)).flatmap(shapes)


@covers("Pooling")
@pytest.mark.parametrize("kind", [{0: MAX}, {0: AVERAGE}, {0: AVERAGE, 6: 1}], ids=str)
@given(st.data())
def test_windows(kind, data):
    params = kind | {5: data.draw(st.integers(0, 3))} | data.draw(per_axis(KERNEL_KEYS, st.integers(1, 5)))
    kernel = spelled_out(params, KERNEL_KEYS)
    # These bounds keep some data in every window.
    params |= data.draw(per_axis(STRIDE_KEYS, st.integers(1, min(3, *kernel))))
    most_pad = min(kernel) - max(spelled_out(params, STRIDE_KEYS))
    params |= data.draw(per_axis(PAD_KEYS, st.integers(0, most_pad)))
    sizes = [data.draw(st.integers(size + most_pad, size + 9)) for size in kernel]
    check_layer(data, "Pooling", params, [(data.draw(channels), *sizes)])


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
    params = params | {0: kind}
    x = np.random.default_rng(0).random(shape, np.float32)
    model = build_model([single_layer("Pooling", params)], ["in0"])
    truth = oracle.run(*model, {"in0": x}, ["out0"])["out0"]
    assert_close(run_layer("Pooling", params, x)[0], truth)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({0: 2, 4: 1}, "pooling_type"),
        ({}, "kernel size"),
        ({1: 2, 12: 0}, "stride"),
        ({1: 2, 5: 4}, "pad_mode"),
        ({1: 2, 3: -233}, "cannot be negative"),
        ({7: 1, 8: 2, 18: 0}, "output size"),
    ],
)
def test_senseless_parameters(params, message):
    with pytest.raises(ModelError, match=message):
        run_layer("Pooling", params, np.ones((2, 4, 4)))


@pytest.mark.parametrize(
    ("params", "shape", "message"),
    [
        ({1: 5, 5: 1}, (2, 4, 4), r"at least \(5, 5\)"),
        ({4: 1}, (2, 3, 4, 4), r"shape \(c, h, w\)"),
        ({0: AVERAGE, 1: 1, 3: 2, 5: 2}, (2, 4, 4), "nothing to average"),
    ],
)
def test_inputs_that_do_not_fit(params, shape, message):
    with pytest.raises(InputError, match=message):
        run_layer("Pooling", params, np.ones(shape))
