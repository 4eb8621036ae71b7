import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from pyncnn_vk.model import LayerSpec
from support.harness import (
    assert_close,
    build_model,
    check_layer,
    covers,
    half,
    load,
    random_array,
    run_layer,
    single_layer,
)
from support.oracle import oracle
from support.strategies import eighths, shapes

# Each example compiles half a dozen shaders.
fewer = settings(max_examples=max(settings().max_examples // 2, 1))
bin_counts = st.sampled_from((2, 3, 1, 4, 7))
scales = st.sampled_from((0.5, 1.0, 0.0625))


def features(data, shape):
    return random_array(np.random.default_rng(data.draw(st.integers(0, 999))), shape)


def any_region(data, shape, scale):
    """Draws a region, which may lie outside the map, be empty or be reversed."""
    x0, y0 = (data.draw(eighths(-3, extent)) for extent in shape[:0:-1])
    width, height = (data.draw(eighths(1, 2 * extent) | eighths(-2, 1)) for extent in shape[:0:-1])
    return np.array([x0, y0, x0 + width, y0 + height], np.float32) / scale


def rounded(value):
    return math.copysign(math.floor(abs(value) + 0.5), value)


def cells_of_bins(start, length, bins):
    edges = [Fraction(start) + Fraction(length) * number / bins for number in range(bins + 1)]
    return [slice(max(math.floor(edges[i]), 0), max(math.ceil(edges[i + 1]), 0)) for i in range(bins)]


def check_binned(data, layer_type, params, values, expected):
    """Checks a layer against `expected`, and `expected` against ncnn.

    ncnn's bins can be a rounding error too long or short, which moves an edge that is a whole number. So it
    need only match `expected` with one such error.
    """
    spec = single_layer(layer_type, params, 2)
    inputs = dict(zip(spec.inputs, values, strict=True))
    wheel = oracle.run(*build_model([spec], inputs), inputs, ["out0"])["out0"]
    errors = itertools.product((1, 1 - 1e-6, 1 + 1e-6), repeat=2)
    assert np.isclose([expected(*values, *error) for error in errors], wheel, 1e-4, 1e-4).any(0).all()
    check_layer(data, layer_type, params, None, values=values, expected=expected)


@covers("ROIPooling")
@fewer
@given(st.data(), shapes(3), bin_counts, bin_counts, scales)
def test_roi_pooling(data, shape, across, down, scale):
    def expected(x, region, wider=1, taller=1):
        x0, y0, x1, y1 = map(rounded, (region * scale).tolist())
        result = np.zeros((len(x), down, across), np.float32)
        for i, rows in enumerate(cells_of_bins(y0, max(y1 - y0 + 1, 1) * taller, down)):
            for j, columns in enumerate(cells_of_bins(x0, max(x1 - x0 + 1, 1) * wider, across)):
                if x[:, rows, columns].size:
                    result[:, i, j] = x[:, rows, columns].max((1, 2))
        return result

    values = [features(data, shape), any_region(data, shape, scale)]
    check_binned(data, "ROIPooling", {0: across, 1: down, 2: scale}, values, expected)


@covers("PSROIPooling")
@fewer
@given(st.data(), shapes(2), st.integers(1, 5), bin_counts, bin_counts, scales)
def test_psroi_pooling(data, size, depth, across, down, scale):
    def expected(x, region, wider=1, taller=1):
        x0, y0, x1, y1 = (rounded(value) * scale for value in (region + [0, 0, 1, 1]).tolist())
        result = np.zeros((depth, down, across), np.float32)
        for i, rows in enumerate(cells_of_bins(y0, max(y1 - y0, 0.1) * taller, down)):
            for j, columns in enumerate(cells_of_bins(x0, max(x1 - x0, 0.1) * wider, across)):
                if (cells := x[i * across + j :: down * across, rows, columns]).size:
                    result[:, i, j] = cells.mean((1, 2))
        return result

    shape = (depth * down * across, *size)
    values = [features(data, shape), any_region(data, shape, scale)]
    check_binned(data, "PSROIPooling", {0: across, 1: down, 2: scale, 3: depth}, values, expected)


@covers("ROIAlign")
@pytest.mark.parametrize("version", [0, 1])
@fewer
@given(st.data(), shapes(3, 4), bin_counts, bin_counts, scales, st.sampled_from((0, 2, -1, 3)), st.booleans())
def test_roi_align(version, data, shape, across, down, scale, samples, aligned):
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    size = np.array(shape[:0:-1])
    # In version 0 the wheel reads outside the map if a bin reaches over its far side, or is longer than it.
    first = rng.uniform(-9 if version else -1, size - 3)
    last = rng.uniform(first + 1, size * 3 if version else size - 1)
    values = [features(data, shape), (np.concatenate([first, last]) / scale).astype(np.float32)]
    params = {0: across, 1: down, 2: scale, 3: samples, 4: int(aligned), 5: version}
    check_layer(data, "ROIAlign", params, None, values=values)


RAMP = np.arange(8, dtype=np.float32).reshape(1, 1, 8) + 1


@pytest.mark.parametrize(
    ("params", "region", "expected"),
    [
        ({3: 2}, [6, 0, 14, 1], 8),  # the samples at 8 and 12 take the border's value
        ({}, [9, 0, 12, 1], 0),
        ({4: 1}, [4, 0, 2, 1], 0),
        ({4: 1, 5: 1}, [4, 0, 2, 1], 0),
        ({3: 2, 4: 1, 5: 1}, [4.5, 0, 2.5, 1], 4),
        # The samples that count lie at -0.5, from 0.5 to 6.5, and at 7.5.
        ({5: 1}, [-500, 0, 500, 1], (1 + 31.5 + 8) / 1000),
    ],
)
def test_roi_align_of_odd_regions(params, region, expected):
    (result,) = run_layer("ROIAlign", {0: 1, 1: 1} | params, RAMP, np.array(region))
    assert result.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.vulkan
@pytest.mark.parametrize("layer_type", ["ROIPooling", "ROIAlign"])
def test_a_batch_of_regions_shares_one_map_and_keeps_fp32(layer_type):
    specs = [
        LayerSpec("BinaryOp", "shift", ["offsets"], ["in1"], {0: 0, 1: 1, 2: 4096.0}),
        single_layer(layer_type, {0: 2, 1: 1}, 2),
    ]
    files = build_model(specs, ["in0", "offsets"])
    x = random_array(np.random.default_rng(0), (1, 1, 1, 4200))
    offsets = np.array([[1, -4096, 6.25, -4096], [13, -4096, 15, -4096]])
    cpu = load(*files, device="cpu")
    expected = np.stack([cpu.extract("out0", {"in0": x[0], "offsets": item}) for item in offsets])
    net = load(*files, precision=half(), fuse=False)
    assert_close(net.extract("out0", {"in0": x, "offsets": offsets}, batch=True), expected, "fp16")


@pytest.mark.parametrize(
    ("layer_type", "params", "region", "error", "message"),
    [
        ("ROIPooling", {0: 2}, 4, ModelError, "pooled size"),
        ("ROIPooling", {0: 2, 1: 2**30}, 4, ModelError, "pooled size"),
        ("ROIPooling", {0: 2, 1: 2}, 3, InputError, "region of 4 values"),
        ("ROIAlign", {0: 2, 1: 2, 5: 2}, 4, ModelError, "version"),
        ("ROIAlign", {0: 2, 1: 2, 3: 2**30}, 4, ModelError, "sampling_ratio"),
        ("PSROIPooling", {}, 4, ModelError, "output_dim"),
        ("PSROIPooling", {3: 2}, 4, InputError, "98 channels"),
    ],
)
def test_refusal(layer_type, params, region, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, RAMP, np.zeros(region))
