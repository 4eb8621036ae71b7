"""What `upscale` does around the model: depth, resizing, corrections, flips and turns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pyncnn_vk import ModelError, Net, RuntimeNotice, upscale
from pyncnn_vk.autotune.targets import explicit_precision
from pyncnn_vk.backends import vulkan as backend
from pyncnn_vk.upscaling import resizing
from support.harness import half

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (21, 26, 4), dtype=np.uint8)
DOUBLE = "Interp up 1 1 x y 0=1 1=2.0 2=2.0"


def load(*layers, weights=None, hint="", **options):
    blobs = 1 + sum(int(layer.split()[3]) for layer in layers)
    param = "\n".join(["7767517", f"{len(layers) + 1} {blobs}", f"Input x 0 1 x {hint}", *layers]).encode()
    contents = b"" if weights is None else bytes(4) + weights.astype("f4").tobytes()
    return Net.load(param, contents, **{"device": "cpu"} | options)


def convolving(weights, pad=1, **options):
    layer = f"Convolution c 1 1 x z 0=12 1=3 4={pad} 6=324"
    return load(layer, "PixelShuffle up 1 1 z y 0=2", weights=weights, **options)


def doubled(pixels):
    return pixels.repeat(2, 0).repeat(2, 1)


def by_hand(net, values):
    return net.extract("y", values.transpose(2, 0, 1)).transpose(1, 2, 0)


BLUR = RANDOM.dirichlet(np.ones(27), 12).reshape(12, 3, 3, 3)
DETAIL = BLUR - BLUR.mean((2, 3), keepdims=True)  # a flat picture gives 0


@pytest.mark.vulkan
@pytest.mark.parametrize(("channels", "tile"), [(1, None), (2, None), (3, None), (4, None), (4, 12)])
def test_resizing_on_the_device_is_pillows(channels, tile, monkeypatch):
    monkeypatch.setattr(resizing, "_BAND_VALUES", 2000)
    pixels = PIXELS[..., :channels]
    planes = [Image.fromarray(doubled(plane)) for plane in pixels.transpose(2, 0, 1)]
    if channels in (2, 4):
        planes[-1] = Image.fromarray(pixels[..., -1].copy()).resize((52, 42), Image.Resampling.BICUBIC)
    expected = np.dstack([plane.resize((39, 32), Image.Resampling.LANCZOS) for plane in planes])
    result = upscale(
        load(DOUBLE, device="vulkan", precision=half()), pixels, scale=1.5, tile=tile, alpha="data"
    )
    assert result.dtype == np.uint8
    assert_allclose(result, expected, atol=1)


@pytest.mark.vulkan
@pytest.mark.parametrize("tile", [None, 12])
def test_16_bits_are_computed_in_fp32_where_the_default_is_fp16(tile, monkeypatch):
    monkeypatch.setattr(backend, "explicit_precision", lambda _, info: explicit_precision(half(), info))
    deep = RANDOM.integers(0, 65536, (21, 26, 3), dtype=np.uint16)
    result = upscale(convolving(BLUR, device="vulkan"), deep, tile=tile)
    assert result.dtype == np.uint16
    assert_allclose(result, by_hand(convolving(BLUR), deep), atol=0.6)
    with pytest.warns(RuntimeNotice, match="keeps about 10 bits"):
        upscale(load(DOUBLE, device="vulkan", precision=half()), deep)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_are_a_picture_in_0_to_1(dtype):
    net, values = convolving(BLUR * 2), (PIXELS[..., :3] / 255).astype(dtype)
    result = upscale(net, values)
    assert result.dtype == dtype
    assert_allclose(result, by_hand(net, values).clip(0, 1), atol=1e-3 if dtype == np.float16 else 1e-6)
    with pytest.warns(RuntimeNotice, match="1 for white"):
        assert_allclose(upscale(load(DOUBLE), values * 4), doubled(values * 4), rtol=1e-6)


def test_a_grey_image_of_16_bits_stays_one():
    levels = RANDOM.integers(0, 65536, (3, 4), dtype=np.uint16)
    assert_array_equal(
        np.asarray(upscale(load(DOUBLE), Image.fromarray(levels))), doubled(levels), strict=True
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
@pytest.mark.parametrize("tile", [None, 9])
def test_a_model_that_gives_a_correction_has_the_input_added(device, tile):
    pixels = PIXELS[..., :3]
    correction = by_hand(convolving(DETAIL, pad=0), np.pad(pixels, [(1, 1), (1, 1), (0, 0)], "edge"))
    net = convolving(DETAIL, pad=0, device=device)
    assert_allclose(upscale(net, pixels, tile=tile), (doubled(pixels) + correction).clip(0, 255), atol=0.7)
    assert_allclose(upscale(net, pixels, tile=tile, add_input=False), correction.clip(0, 255), atol=0.7)


@pytest.mark.parametrize("values", [{}, {"mean": 127.5, "norm": 1 / 127.5}, {"norm": 1}])
def test_only_a_correction_is_taken_for_one(values):
    grey = np.full((9, 9, 3), 200, np.uint8)
    for weights in (DETAIL, BLUR):
        assert upscale(convolving(weights), grey, **values)[9, 9].tolist() == [200] * 3


@pytest.mark.parametrize("tile", [None, 10])
def test_tta_is_the_mean_over_eight_flips_and_turns(tile):
    net, pixels, calls = convolving(BLUR), PIXELS[..., :3], []
    ways = [(turns, step) for turns in range(4) for step in (1, -1)]
    results = [np.rot90(by_hand(net, np.rot90(pixels[::step], n)), -n)[::step] for n, step in ways]
    result = upscale(net, pixels, tta=True, tile=tile, progress=lambda *call: calls.append(call))
    assert_allclose(result, np.mean(results, 0), atol=0.501)
    count = 8 if tile is None else calls[0][1]
    assert calls == [(done, count) for done in range(count + 1)]


TIED = (
    "Split s 1 2 x a b",
    "Pooling p 1 1 a c 0=1 1=2 2=2",
    "Interp back 1 1 c e 0=1 3=24 4=40",
    "Eltwise mix 2 1 b e f 0=1 -23301=2,1.0,0.0",
    "Interp up 1 1 f y 0=1 1=2.0 2=2.0",
)
SQUARE = (
    "Reshape flat 1 1 x a 0=900 1=3",
    "Reshape back 1 1 a b 0=-1 1=30 2=3",
    DOUBLE.replace(" x ", " b "),
)


@pytest.mark.filterwarnings("ignore:.*tiles may show")
@pytest.mark.parametrize(("layers", "tile"), [(TIED, None), (TIED, 100), (SQUARE, 30)])
def test_a_model_tied_to_the_size_of_its_trace_is_tiled_at_that(layers, tile):
    pixels = np.tile(PIXELS[..., :3], (2, 3, 1))
    assert_array_equal(upscale(load(*layers), pixels, tile=tile), doubled(pixels))


def test_a_size_that_cannot_be_guessed_is_asked_for():
    with pytest.raises(ModelError, match="give that as the tile"):
        upscale(load(*SQUARE), PIXELS)
