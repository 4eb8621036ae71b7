"""A PIL image means the same wherever it is taken."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from pyncnn_vk import InputError, Picture, RuntimeNotice, compat, resize, upscale
from support.harness import build_model, load, single_layer

COLOURS = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8))
LEVELS = {"in0": Picture(norm=1)}


def net_of(layer_type, params):
    return load(*build_model([single_layer(layer_type, params)], ["in0"]), device="cpu")


def turned(file_format):
    """A file that is stored on its side, and shows COLOURS."""
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    COLOURS.transpose(Image.Transpose.ROTATE_90).save(file, file_format, exif=exif)
    return Image.open(file)


@pytest.mark.parametrize("kind", ["P", "CMYK", "YCbCr", "HSV", "RGBX", "1", "L", "PNG", "TIFF"])
def test_every_entrance_sees_the_colours_upright(kind):
    image = turned(kind) if kind in ("PNG", "TIFF") else COLOURS.convert(kind)
    shown = np.asarray(COLOURS if image.format else image.convert("L" if kind in ("1", "L") else "RGB"))
    planes, relu = np.atleast_3d(shown).transpose(2, 0, 1), net_of("ReLU", {})
    assert_array_equal(relu.extract("out0", image, pictures=LEVELS), planes)
    assert_array_equal(relu.extract("out0", [image, image], batch=True, pictures=LEVELS), [planes] * 2)
    assert_array_equal(relu.extract("out0", image), shown)
    assert_array_equal(resize(image, (6, 4), device="cpu"), shown)
    assert_array_equal(np.asarray(upscale(relu, image)), shown)
    assert_array_equal(np.array(compat.Mat(image)), shown)


@pytest.mark.parametrize("mode", ["P", "L", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize("taken", ["L", "RGB", "RGBA"])
def test_an_image_gets_the_channels_that_the_model_takes(mode, taken):
    net, image = net_of("Convolution", {0: 2, 1: 1, 6: 2 * len(taken)}), COLOURS.convert(mode)
    expected = net.extract("out0", np.asarray(image.convert(taken)), pictures=LEVELS)
    assert_allclose(net.extract("out0", image, pictures=LEVELS), expected)


def test_numbers_for_three_channels_make_grey_into_colour():
    grey, pictures = Image.new("L", (1, 1), 9), {"in0": Picture(mean=(1, 2, 3))}
    assert net_of("ReLU", {}).extract("out0", grey, pictures=pictures).ravel().tolist() == [8, 7, 6]


def test_what_is_lost_is_announced_at_the_callers_line():
    net = net_of("Convolution", {0: 2, 1: 1, 6: 6})
    deep = Image.fromarray(np.full((2, 2), 257, np.uint16))
    for image, loss in ((Image.new("RGBA", (2, 2)), "transparency"), (deep, "16 bits")):
        with pytest.warns(RuntimeNotice, match=loss) as caught:
            net.extract("out0", image, pictures=LEVELS)
        assert caught[0].filename == __file__


def test_deep_and_float_images_stay_numbers_outside_pictures():
    for values in (np.float32([[0.25, 300]]), np.uint16([[1, 60000]])):
        assert_array_equal(resize(Image.fromarray(values), (2, 1), device="cpu"), values)
    with pytest.raises(InputError, match="holds floats"):
        net_of("ReLU", {}).extract("out0", Image.new("F", (2, 2)), pictures=LEVELS)


def test_a_damaged_image_is_a_typed_error():
    file = io.BytesIO()
    COLOURS.save(file, "PNG")
    with pytest.raises(InputError, match="cannot read"):
        resize(Image.open(io.BytesIO(file.getvalue()[:60])), (2, 2), device="cpu")
