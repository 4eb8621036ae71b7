import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from pyncnn_vk import InputError, ModelError, Net, OutOfMemoryError, RuntimeNotice, bundled, interpolate
from pyncnn_vk.interpolation import interpolator
from pyncnn_vk.interpolation.cuts import THUMBNAIL, is_cut
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.net import planner_of
from support.interpolators import AVERAGER, BLENDER, DOUBLER, param_of

# It moves the first picture to the right by 6 pixels times the time, which it takes for every 16th pixel.
# Like IFRNet, it gives the flow first. It also clips, which shows what it takes for black.
LIKE_IFRNET = [
    *BLENDER[:3],
    "Interp spread 1 1 in2 t 0=1 1=16.0 2=16.0",
    "Split twice 1 2 t t1 t2",
    "BinaryOp across 1 1 t1 x 0=2 1=1 2=-6.0",
    "BinaryOp down 1 1 t2 y 0=2 1=1 2=0.0",
    "Concat both 2 1 x y flow",
    "ifrnet.Warp warp 2 1 flow in0 moved",
    "Clip dark 1 1 moved out0 0=-0.5 1=0.4",
]
# It reads the time, but moves the picture by about 3 pixels whatever that is.
TRAINED_ON_THE_MIDDLE = [
    line.replace("t1 x 0=2 1=1 2=-6.0", "t1 s 0=2 1=1 2=-0.2\nBinaryOp middle 1 1 s x 0=0 1=1 2=-2.9")
    for line in LIKE_IFRNET
]


def load(layers, device="cpu"):
    return Net.load(param_of("\n".join(layers).split("\n")), b"", device=device)


def noise(shape, dtype=np.uint8, seed=0):
    values = np.random.default_rng(seed).random(shape)
    return (values * np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else values).astype(dtype)


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((37, 50, 3), np.uint8), ((1, 1), np.uint8), ((9, 70, 1), np.uint16), ((33, 8, 3), np.float64)],
)
def test_the_result_is_of_the_pictures_kind_and_size(shape, dtype, device):
    first, second = noise(shape, dtype), noise(shape, dtype, 1)
    result = interpolate(load(BLENDER, device), first, second, 0.25)
    assert (result.shape, result.dtype) == (shape, dtype)
    assert_allclose(result, 0.75 * first + 0.25 * second, atol=1e-6 if dtype is np.float64 else 0.51)


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def test_a_colour_that_is_hidden_does_not_show(device):
    red, hidden_green = (np.full((8, 8, 4), x, np.uint8) for x in ((200, 0, 0, 255), (0, 255, 0, 0)))
    assert_allclose(interpolate(load(BLENDER, device), red, hidden_green)[4, 4], (200, 0, 0, 128), atol=1)


def test_images_give_an_image_and_the_ends_give_the_pictures_themselves():
    net, first, second = load(BLENDER), Image.new("L", (5, 3), 100), Image.new("RGB", (5, 3), (200, 100, 0))
    assert interpolate(net, first, second).getpixel((4, 2)) == (150, 100, 50)
    pictures = noise((5, 5, 3)), noise((5, 5, 3), seed=1)
    for time in (0, 1):
        result = interpolate(net, *pictures, time)
        assert np.array_equal(result, pictures[time]) and result is not pictures[time]


def test_ifrnet_gets_its_own_time_map_and_values_around_zero():
    picture = noise((40, 50, 3))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = interpolate(load(LIKE_IFRNET), picture, picture, 1 / 3)
    assert_allclose(result[:, 2:], picture[:, :-2].clip(0, 0.9 * 255), atol=0.6)


@pytest.mark.parametrize("layers", [AVERAGER, [x for x in AVERAGER if "in2" not in x], TRAINED_ON_THE_MIDDLE])
def test_a_model_that_ignores_the_time_is_found_out(layers):
    net, black, white = load(layers), np.zeros((8, 8), np.uint8), np.full((8, 8), 200, np.uint8)
    with pytest.raises(InputError, match="only powers of two"):
        interpolate(net, black, white, 0.3)
    if layers is not TRAINED_ON_THE_MIDDLE:
        assert [interpolate(net, black, white, time)[0, 0] for time in (0.25, 0.5, 0.875)] == [50, 100, 175]


def test_a_frame_that_does_not_fit_goes_in_parts(monkeypatch):
    net, first, second = load(BLENDER), noise((20, 1500, 3)), noise((20, 1500, 3), seed=1)
    expected, planner = interpolate(net, first, second), planner_of(net)
    find = planner.find

    def short(inputs, call):
        if inputs["in0"].shape[1] > 700:
            raise OutOfMemoryError("no room")
        return find(inputs, call)

    monkeypatch.setattr(planner, "find", short)
    with pytest.warns(RuntimeNotice, match="go in parts"):
        (streamed,) = interpolator.Interpolator(net).stream([(first, second, 0.5)])
    assert np.array_equal(streamed, expected)
    assert np.array_equal(interpolate(net, first, second), expected)


@pytest.mark.corpus
def test_the_published_rife_takes_any_size_and_time(corpus):
    param = corpus / "graphs" / "wild" / "rife_v4_6_flownet.param"
    net, pictures = (
        Net.load(param, random_weights(param), device="cpu"),
        [noise((33, 20, 3), seed=n) for n in (0, 1)],
    )
    fed = [np.pad(x / np.float32(255), [(0, 31), (0, 12), (0, 0)]).transpose(2, 0, 1) for x in pictures]
    expected = net.extract("out0", {"in0": fed[0], "in1": fed[1], "in2": np.full((1, 64, 32), 0.3)})
    assert_allclose(
        interpolate(net, *pictures, 0.3), 255 * expected[:, :33, :20].transpose(1, 2, 0).clip(0, 1), atol=0.6
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((noise((4, 4)), noise((4, 5))), "must be alike"),
        ((noise((4, 4)), noise((4, 4), np.uint16)), "must be alike"),
        ((noise((4, 4)), Image.new("L", (4, 4))), "both be PIL images"),
        ((noise((0, 4)), noise((0, 4))), "empty"),
        ((noise((4, 4)), noise((4, 4)), 1.5), "from 0 to 1"),
        ((np.full((4, 4), np.nan), np.zeros((4, 4))), "not finite"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        interpolate(load(BLENDER), *arguments)


@pytest.mark.parametrize(
    ("layers", "cause"),
    [(DOUBLER, "has 1 input"), ([*BLENDER[:2], "Concat c 2 1 in0 in1 out0"], r"into \(6, ")],
)
def test_another_kind_of_model_is_refused(layers, cause):
    with pytest.raises(ModelError, match=f"no interpolation model: it.*{cause}"):
        interpolate(load(layers), noise((4, 4)), noise((4, 4)))


def test_cuts_are_told_from_motion_and_fades():
    image = Image.open(bundled("sample.png")).convert("RGB")

    def view(left, top, side=0.5):
        box = np.array([left, top, left + side, top + side]) * np.tile(image.size, 2)
        return np.asarray(image.resize(THUMBNAIL, Image.Resampling.BILINEAR, tuple(box)))

    here = view(0.2, 0.2)
    assert not any(
        is_cut(here, x) for x in (view(0.21, 0.2), view(0.26, 0.23), view(0.22, 0.22, 0.46), here * 0.9)
    )
    assert all(is_cut(here, x) for x in (view(0.5, 0.5), here[::-1], here[..., ::-1], 0 * here))
    assert is_cut(here // 4, view(0.5, 0.5) // 4)
