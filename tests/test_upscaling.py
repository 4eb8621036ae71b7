import gc
import io
import warnings
import weakref
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageCms

from pyncnn_vk import DeviceError, InputError, ModelError, Net, OutOfMemoryError, RuntimeNotice, upscale
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.net import planner_of
from pyncnn_vk.upscaling.geometry import MOST_OVERLAP, measure
from pyncnn_vk.upscaling.tile_grid import TileGrid
from pyncnn_vk.upscaling.tiling import Axis
from support import driver, harness

BUNDLED = Path(__file__).parent.parent / "models" / "upscale2x.param"
DOUBLE = "Interp 0=1 1=2.0 2=2.0"
SAME = "Convolution 0=3 1=3 4=1 5=1 6=81"
VALID = "Convolution 0=3 1=3 5=1 6=81"


def chain(*layers, hint="", device="cpu"):
    """A Net of layers in a row, each given as its type and parameters."""
    lines = [f"Input in 0 1 b0 {hint}"]
    for n, layer in enumerate(layers):
        kind, _, params = layer.partition(" ")
        lines.append(f"{kind} layer{n} 1 1 b{n} b{n + 1} {params}")
    param = "\n".join(["7767517", f"{len(lines)} {len(lines)}", *lines, ""]).encode()
    return harness.load(param, random_weights(param), device=device)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def doubled(pixels):
    return np.asarray(pixels).repeat(2, 0).repeat(2, 1)


def by_hand(net, pixels, pads=0, mean=0, norm=1 / 255):
    planes = np.pad(pixels.transpose(2, 0, 1), [(0, 0), *np.broadcast_to(pads, (2, 2))], "edge")
    result = net.extract(net.output_names[0], (planes.astype(np.float32) - mean) * norm)
    return (result / norm + mean).round().clip(0, 255).transpose(1, 2, 0)


def assert_within_a_level(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).max() <= 1


def record_tiles(monkeypatch, most_pixels=np.inf, failure=OutOfMemoryError):
    shapes, cut = [], TileGrid.cut

    def recording(tiling, pixels):
        for tile in cut(tiling, pixels):
            shapes.append(tile.shape)
            if tile[..., 0].size > most_pixels:
                raise failure("it says out of memory, whatever it is")
            yield tile

    monkeypatch.setattr(TileGrid, "cut", recording)
    return shapes


# For a picture of 45 rows and 51 columns: the layers, their scale, and the padding that one run needs.
MODELS = {
    "padded": ([SAME, SAME, DOUBLE, SAME], 2, 0),
    "unpadded": ([VALID, VALID, "Deconvolution 0=3 1=4 3=2 4=3 5=1 6=144"], 2, 3),
    "reorg": (["Reorg 0=2", "Convolution 0=48 1=3 4=1 6=5184", "PixelShuffle 0=4"], 2, (0, 1)),
    "border, then reorg": ([VALID, "Reorg 0=4", "PixelShuffle 0=4", DOUBLE], 2, [(1, 4), (1, 2)]),
    "strided": ([SAME + " 3=2", SAME, "Interp 0=2 1=6.0 2=6.0"], 3, (0, 1)),
    "dilated and reflected": (["Padding 0=3 1=3 2=3 3=3 4=2", VALID + " 2=3", DOUBLE], 2, 0),
    "a pixel short": (["Deconvolution 0=3 1=3 3=2 4=1 6=81"], 2, (0, 1)),
    "one and a half": ([SAME, "Interp 0=3 1=1.5 2=1.5"], 1.5, (0, 1)),
    "same size": ([VALID, SAME], 1, 1),
}


@pytest.mark.parametrize("name", MODELS)
def test_tiles_of_one_shape_act_as_one_run_on_the_whole(name, monkeypatch):
    layers, scale, pads = MODELS[name]
    net, pixels, values = chain(*layers), noise(45, 51, 3), {"mean": 128, "norm": 1 / 128}
    expected = by_hand(net, pixels, pads, **values)[: int(45 * scale), : int(51 * scale)]
    assert_within_a_level(upscale(net, pixels, **values), expected)
    shapes = record_tiles(monkeypatch)
    assert_within_a_level(upscale(net, pixels, tile=13, **values), expected)
    assert len(shapes) > 4
    assert len(set(shapes)) == 1
    assert upscale(net, pixels[:1, :2]).shape == (int(scale), int(2 * scale), 3)


def test_a_fringe_that_the_model_adds_is_cut_off():
    net, pixels = chain("Deconvolution 0=3 1=4 3=2 6=144"), noise(20, 23, 3)
    assert_within_a_level(upscale(net, pixels, tile=7), by_hand(net, pixels)[1:-1, 1:-1])


@settings(max_examples=200)
@given(
    st.sampled_from([Fraction(1), Fraction(3, 2), Fraction(2), Fraction(4)]),
    *(st.integers(*ends) for ends in [(-3, 30), (1, 4), (1, 9), (0, 9), (1, 300), (1, 100)]),
)
def test_spans_cover_the_result_with_clean_pixels(scale, eaten, multiple, periods, overlap, extent, tile):
    period = multiple * scale.denominator
    spans = Axis(scale, eaten, periods * period, period, overlap).spans(extent, tile)
    assert [0, *(s.placed.stop for s in spans)] == [*(s.placed.start for s in spans), int(extent * scale)]
    for span in spans:
        assert len(span.source) == len(spans[0].source)
        assert len(span.source) % period == (span.source.start - spans[0].source.start) % period == 0
        assert span.source.start < extent
        assert span.placed.start - span.kept.start == span.source.start * scale + eaten // 2
        assert span.kept.start >= (0 if span is spans[0] else int(overlap * scale))
        spare = len(span.source) * scale - eaten - span.kept.stop
        assert spare >= (0 if span is spans[-1] else int(overlap * scale))


@pytest.mark.vulkan
def test_the_bundled_model_shows_no_seam():
    pixels = noise(40, 56, 3)
    whole = by_hand(Net.load(BUNDLED, device="cpu"), pixels)
    assert_within_a_level(upscale(harness.load(BUNDLED, precision="fp32"), pixels, tile=16), whole)


@pytest.mark.corpus
def test_waifu2x_shows_no_seam(corpus):
    net = Net.load(corpus / "trained/waifu2x_upconv7_x2/scale2.0x_model.param", device="cpu")
    with Image.open(corpus / "images/chelsea.png") as cat:
        pixels = np.asarray(cat.convert("RGB"))[90:131, 150:197]
    assert_within_a_level(upscale(net, pixels, tile=24), by_hand(net, pixels, 7))


def test_the_overlap_is_the_reach_of_padding_within_reason():
    def overlap(*layers):
        return measure(planner_of(chain(*layers, DOUBLE)).model, None).rows.overlap

    assert [overlap(VALID), overlap(SAME, SAME), overlap(*[SAME] * 60)] == [0, 2, MOST_OVERLAP]


@pytest.mark.parametrize("layer", ["Softmax 0=2 1=1", "Interp 0=2 1=2.0 2=2.0 6=1", "Flip -23300=1,2"])
def test_tiles_that_may_show_are_announced(layer):
    net = chain(layer, DOUBLE)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        upscale(net, noise(8, 150, 3))
    with pytest.warns(RuntimeNotice, match="tiles may show"):
        upscale(net, noise(8, 150, 3), tile=32)


def test_a_model_of_one_size_gets_tiles_of_that_size():
    net, pixels = chain("Interp 0=1 3=24 4=36", hint="0=18 1=12 2=3"), noise(7, 50, 3)
    with pytest.warns(RuntimeNotice, match="tiles may show"):
        assert_array_equal(upscale(net, pixels), doubled(pixels))


@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        (["Pooling 4=1", "Softmax"], r"into \(3,\)"),
        (["Convolution 0=1 1=1 6=3"], r"into \(1, 192, 192\)"),
        (["Pooling 1=2 2=2"], "shrinks pictures to 1/2"),
        (["Interp 0=1 3=500 4=500"], "does not follow"),
        (["Permute 0=1", DOUBLE], "does not follow"),
        (["Convolution 0=3 1=1 6=21"], "takes no picture.*layer0"),
    ],
)
def test_a_model_that_is_no_upscaler_is_told_why(layers, reason):
    with pytest.raises(ModelError, match=f"is no upscaler: .*{reason}"):
        upscale(chain(*layers), noise(8, 8, 3))


@pytest.mark.parametrize("model_channels", [1, 3, 4])
@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,)])
def test_any_picture_suits_any_model(model_channels, channels):
    net, pixels = chain(DOUBLE, hint=f"0=8 1=8 2={model_channels}"), noise(9, 7, *channels)
    expected = doubled(pixels)
    if channels in ((2,), (4,)) and model_channels != 4:
        expected[..., -1] = Image.fromarray(pixels[..., -1]).resize((14, 18), Image.Resampling.BICUBIC)
    assert_array_equal(upscale(net, pixels, tile=4, alpha="data"), expected, strict=True)
    pixels |= 1  # so that nothing is hidden
    for tile in (4, None):
        assert_array_equal(upscale(net, pixels, tile=tile), doubled(pixels), strict=True)


def disc(side, factor=1):
    """Its coverage of each pixel."""
    y, x = (np.mgrid[: 8 * side, : 8 * side] + 0.5) / (8 * side) - 0.5
    fine = Image.fromarray((np.hypot(y, x) < 0.35).astype(np.uint8) * 255)
    return np.asarray(fine.reduce(8 // factor))


@pytest.mark.parametrize("options", [{}, {"tile": 16}, {"alpha": "bicubic"}, {"scale": 1.5}, {"tta": True}])
@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(65535), np.float32(1)], ids=str)
def test_the_colour_under_clear_pixels_has_no_effect(options, white):
    net, alpha = Net.load(BUNDLED, device="cpu"), disc(24)[..., None]
    results = []
    for hidden in (0, noise(24, 24, 3)):
        levels = np.dstack([np.where(alpha > 0, [240, 120, 30], hidden), alpha])
        results.append(upscale(net, (levels * (float(white) / 255)).astype(white.dtype), **options))
    assert_array_equal(*results)
    shown = results[0][results[0][..., 3] > 0] * (255 / float(white))
    assert np.abs(shown[:, :3] - [240, 120, 30]).max() < 6


@pytest.mark.parametrize("shape", [(1, 90), (90, 1), (131, 77)])
def test_one_visible_pixel_fills_any_picture_and_the_input_stays(shape):
    pixels = np.asfortranarray(np.zeros((*shape, 2), np.uint8))
    pixels[-1, -1] = 77, 1
    assert_array_equal(upscale(chain(DOUBLE), pixels)[..., 0], 77)
    assert pixels.sum() == 78


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def test_the_model_gives_a_sharper_alpha_that_is_clean_away_from_edges(device):
    net, pixels = harness.load(BUNDLED, device=device), np.dstack([noise(32, 32, 3), disc(32)])
    by_model, resized = (upscale(net, pixels, alpha=way)[..., 3] for way in ("model", "bicubic"))
    errors = [np.square(alpha - disc(32, 2).astype(float)).mean() for alpha in (by_model, resized)]
    assert errors[0] < errors[1] / 2
    assert (by_model[:5].max(), by_model[22:42, 22:42].min()) == (0, 255)
    assert_within_a_level(upscale(net, pixels, tile=16)[..., 3], by_model)


def test_the_channels_come_from_the_layers_if_the_input_gives_none():
    net, pixels = chain("Convolution 0=4 1=3 4=1 6=36", "PixelShuffle 0=2"), noise(9, 7, 3)
    assert_within_a_level(upscale(net, pixels)[..., 1:2], by_hand(net, pixels[..., 1:2]))


def test_another_scale_resizes_the_result():
    pixels = noise(10, 20, 3)
    expected = Image.fromarray(doubled(pixels)).resize((30, 15), Image.Resampling.LANCZOS)
    assert_array_equal(upscale(chain(DOUBLE), pixels, scale=1.5, tile=8), expected)


def test_tiles_shrink_when_memory_runs_out_and_stay_small(monkeypatch):
    net, pixels = chain(DOUBLE), noise(100, 100, 3)
    shapes = record_tiles(monkeypatch, most_pixels=50 * 50)
    with pytest.warns(RuntimeNotice, match="Memory ran out"):
        assert_array_equal(upscale(net, pixels), doubled(pixels))
    shapes.clear()
    upscale(net, pixels)
    assert set(shapes) == {(48, 48, 3)}


@pytest.mark.parametrize(("failure", "attempts"), [(DeviceError, 1), (OutOfMemoryError, 3)])
def test_what_smaller_tiles_cannot_cure_is_raised(monkeypatch, recwarn, failure, attempts):
    shapes = record_tiles(monkeypatch, 0, failure)
    with pytest.raises(failure):
        upscale(chain(DOUBLE), noise(50, 50, 3))
    assert len(shapes) == attempts


@pytest.mark.vulkan
def test_tiles_fit_a_small_device(monkeypatch):
    driver.pretend_memory(monkeypatch, [4 * driver.MIB, 64 * driver.MIB], *driver.DISCRETE[1:])
    pixels = noise(600, 800, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with chain(DOUBLE, device="vulkan") as net:
            assert_array_equal(upscale(net, pixels), doubled(pixels))
    with chain(DOUBLE, device="vulkan") as net, pytest.warns(RuntimeNotice, match="Memory ran out"):
        assert_array_equal(upscale(net, pixels, tile=800), doubled(pixels))


def test_upscaling_does_not_keep_the_net_alive():
    net = chain(DOUBLE)
    upscale(net, noise(2, 2))
    reference = weakref.ref(net)
    del net
    gc.collect()
    assert reference() is None


def reopened(image, file_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return Image.open(file)


@pytest.mark.parametrize(
    ("mode", "options", "result_mode"),
    [
        ("1", {}, "L"),
        ("L", {}, "L"),
        ("L", {"transparency": 0}, "LA"),
        ("LA", {}, "LA"),
        ("P", {}, "RGB"),
        ("P", {"transparency": 0}, "RGBA"),
        ("RGB", {"transparency": (0, 0, 0)}, "RGBA"),
        ("CMYK", {"file_format": "TIFF"}, "RGB"),
    ],
)
def test_kinds_of_image(mode, options, result_mode):
    pixels = noise(8, 8, 3)
    pixels[:4] = 0
    image = reopened(Image.fromarray(pixels).convert(mode), **options)
    result = upscale(chain(DOUBLE), image)
    assert result.mode == result_mode
    expected = doubled(image.convert("RGBA"))
    assert_array_equal(
        np.asarray(result.convert("RGBA"))[expected[..., 3] > 0], expected[expected[..., 3] > 0]
    )
    assert (result.convert("RGBA").getpixel((0, 0))[3] == 0) == bool("transparency" in options)


def test_an_image_is_turned_upright_once_and_keeps_its_profile():
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "me"})
    pixels = noise(4, 6, 3)
    result = upscale(chain(DOUBLE), reopened(Image.fromarray(pixels), exif=exif, icc_profile=profile))
    assert_array_equal(result, doubled(np.rot90(pixels, -1)))
    assert dict(result.getexif()) == {ExifTags.Base.Artist: "me"}
    assert result.info["icc_profile"] == profile


def test_a_profile_of_other_colours_is_applied_and_not_passed_on():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
    image = Image.new("RGB", (2, 2), (200, 60, 30)).convert("LAB")
    image.info["icc_profile"] = profile
    result = upscale(chain(DOUBLE), image)
    assert "icc_profile" not in result.info
    assert result.getpixel((0, 0)) == pytest.approx((200, 60, 30), abs=3)


def test_losses_are_announced():
    net, deep = chain(DOUBLE), Image.fromarray(np.array([[0, 0, 0, 257 * 100]], np.uint16))
    with pytest.warns(RuntimeNotice, match="16 bits"):
        result = upscale(net, reopened(deep, transparency=0))
    assert [result.getpixel((0, 0)), result.getpixel((7, 0))] == [(100, 0), (100, 255)]
    with pytest.warns(RuntimeNotice, match="16 bits"):
        upscale(net, Image.open(io.BytesIO(b"P6 1 1 65535\n" + bytes(6))))
    frames = [Image.new("L", (2, 2), level) for level in (0, 255)]
    with pytest.warns(RuntimeNotice, match="several frames"):
        upscale(net, reopened(frames[0], "GIF", save_all=True, append_images=frames[1:]))


@pytest.mark.parametrize(
    ("picture", "options", "cause"),
    [
        ("in.png", {}, "PIL image or an array"),
        (np.zeros((4, 4, 3), np.int64), {}, "not int64"),
        (np.full((4, 4), np.nan), {}, "not finite"),
        (noise(4, 4), {"progress": True}, "progress must"),
        (noise(3, 8, 8), {}, "1 to 4 channels"),
        (noise(0, 8, 3), {}, "empty"),
        (noise(4, 4), {"alpha": True}, "alpha must"),
        (noise(4, 4), {"tile": 0}, "tile must"),
        (noise(4, 4), {"scale": float("nan")}, "scale must"),
        (noise(4, 4), {"scale": 1e308}, "would have more than"),
        (noise(4, 4), {"output": "nonesuch"}, "nonesuch"),
    ],
)
def test_a_mistaken_call_is_named(picture, options, cause):
    with pytest.raises(InputError, match=cause):
        upscale(chain(DOUBLE), picture, **options)
