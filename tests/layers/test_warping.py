import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.budget import some_examples
from support.filters import KERNEL_KEYS, filters, output_extents, padded, spelled_out
from support.harness import (
    assert_close,
    build_model,
    check_layer,
    covers,
    half,
    load,
    run_layer,
    single_layer,
)
from support.strategies import shapes

BILINEAR, NEAREST, BICUBIC = 1, 2, 3
ZEROS, BORDER, REFLECTION = 1, 2, 3
flags = st.integers(0, 1)


@covers("GridSample")
@pytest.mark.parametrize(
    ("axes", "kernel"), [(2, BILINEAR), (2, NEAREST), (2, BICUBIC), (3, BILINEAR), (3, NEAREST)]
)
@some_examples
@given(st.data(), st.sampled_from((ZEROS, BORDER, REFLECTION)), flags, flags)
def test_grid_sample(axes, kernel, data, padding, align, channels_first):
    # On narrower maps, the taps would need a second reflection, which ncnn gets wrong.
    shape = data.draw(shapes(axes + 1, smallest=3 if (kernel, padding) == (BICUBIC, REFLECTION) else 1))
    points = data.draw(shapes(axes + 1))[1:]
    grid = (axes, *points) if channels_first else (*points, axes)
    params = {0: kernel, 1: padding, 2: align, 3: channels_first}
    check_layer(data, "GridSample", params, [shape, grid], values=(-1.5, 1.5))


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("kernel", [BILINEAR, NEAREST, BICUBIC])
def test_reflection_repeats_for_ever(kernel, align):
    # ncnn reflects only once.
    rng = np.random.default_rng(0)
    x, grid = rng.random((2, 2, 5)), rng.uniform(-1, 1, (6, 6, 2))
    params = {0: kernel, 1: REFLECTION, 2: align}
    for far in (grid + 12, -10 - grid):
        assert_close(*(run_layer("GridSample", params, x, places)[0] for places in (far, grid)))


@pytest.mark.parametrize(("padding", "expected"), [(ZEROS, [0, 0]), (BORDER, [1, 3])])
def test_infinite_coordinates_lie_outside(padding, expected):
    grid = np.array([[[-np.inf, 0], [np.inf, 0]]])
    assert (
        run_layer("GridSample", {1: padding}, np.array([[[1, 2, 3]]]), grid)[0].ravel().tolist() == expected
    )


def warp(x, flow):
    """The expected result, as the ncnn wheel lacks this layer."""
    _, height, width = x.shape
    result = np.empty_like(x)
    for row, column in np.ndindex(height, width):
        across = np.clip(column + flow[0, row, column], 0, width - 1)
        down = np.clip(row + flow[1, row, column], 0, height - 1)
        tents = [np.maximum(0, 1 - abs(np.arange(n) - at)) for n, at in ((height, down), (width, across))]
        result[:, row, column] = tents[0] @ x @ tents[1]
    return result


@covers("rife.Warp")
@some_examples
@given(st.data(), shapes(3))
def test_warp(data, shape):
    check_layer(data, "rife.Warp", {0: 6}, [shape, (2, *shape[1:])], values=(-4, 4), expected=warp)


@covers("ifrnet.Warp")
@some_examples
@given(st.data(), shapes(3))
def test_warp_with_the_flow_first(data, shape):
    blobs = [(2, *shape[1:]), shape]
    check_layer(data, "ifrnet.Warp", {}, blobs, values=(-4, 4), expected=lambda flow, x: warp(x, flow))


@pytest.mark.vulkan
@pytest.mark.parametrize("layer_type", ["GridSample", "rife.Warp"])
def test_coordinates_stay_exact_in_fp16(layer_type):
    # Beyond column 2048, fp16 would not even tell whole pixels apart.
    rng = np.random.default_rng(0)
    feeds = {"in0": rng.random((4, 2, 3000)), "in1": rng.uniform(-1, 1, (2, 2, 3000))}
    model = build_model([single_layer(layer_type, {3: 1} if layer_type == "GridSample" else {}, 2)], feeds)
    result = load(*model, precision=half()).extract("out0", feeds)
    assert_close(result, load(*model, device="cpu").extract("out0", feeds), "fp16")


@covers("DeformableConv2D")
@given(st.data(), filters(grouped=False), st.sampled_from((3, 2)))
def test_deformable_convolution(data, case, input_count):
    params, extents = data.draw(padded(case[0], automatic=()))
    taps, sizes = math.prod(spelled_out(params, KERNEL_KEYS)), output_extents(params, extents)
    blobs = [(case[1], *extents), (2 * taps, *sizes), (taps, *sizes)]
    check_layer(data, "DeformableConv2D", params, blobs[:input_count])


DEFORMABLE = {0: 2, 1: 2, 6: 16}


@pytest.mark.parametrize(
    ("layer_type", "params", "blobs", "error", "message"),
    [
        ("GridSample", {0: 0}, [(2, 3, 3), (3, 3, 2)], ModelError, "sample_type"),
        ("GridSample", {1: 4}, [(2, 3, 3), (3, 3, 2)], ModelError, "padding_mode"),
        ("GridSample", {}, [(3, 3), (3, 2)], InputError, "3-D or 4-D"),
        ("GridSample", {}, [(2, 3, 3), (2, 3, 3)], InputError, "last axis has 2"),
        ("GridSample", {3: 1}, [(2, 3, 3), (3, 3, 2)], InputError, "first axis has 2"),
        ("GridSample", {0: BICUBIC}, [(2, 3, 3, 3), (3, 3, 3, 3)], InputError, "bicubic"),
        ("rife.Warp", {}, [(3, 4, 4), (2, 4, 5)], InputError, r"flow of shape \(2, 4, 4\)"),
        ("DeformableConv2D", DEFORMABLE, [(2, 4, 4)], ModelError, "2 to 3"),
        ("DeformableConv2D", DEFORMABLE | {3: 0}, [(2, 4, 4), (8, 3, 3)], ModelError, "stride"),
        ("DeformableConv2D", DEFORMABLE, [(3, 4, 4), (8, 3, 3)], InputError, "expected 2 channels"),
        (
            "DeformableConv2D",
            DEFORMABLE,
            [(2, 4, 4), (16, 3, 3)],
            InputError,
            r"offsets of shape \(8, 3, 3\)",
        ),
        ("DeformableConv2D", DEFORMABLE, [(2, 4, 4), (8, 3, 3), (4, 4, 4)], InputError, "mask of shape"),
    ],
)
def test_refusal(layer_type, params, blobs, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, *map(np.ones, blobs))
