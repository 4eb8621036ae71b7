from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from pyncnn_vk.cli import app

UPSCALE = "upscale m.param --device cpu "
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 4), dtype=np.uint8)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture(autouse=True)
def _doubling_model_and_picture(_in_an_empty_folder, write_model):
    write_model("Input x 0 1 x", "Interp double 1 1 x y 0=1 1=2.0 2=2.0")
    Image.fromarray(PIXELS).save("in.png")


def test_a_picture_is_enlarged_by_the_scale_of_the_model_or_the_one_asked_for(cli):
    result = cli(UPSCALE + "in.png -o out.png --tile 3 --bgr --mean 1,2,3")
    assert (result.status, result.err) == (0, "")
    assert "Model: 2x\nInput: 6x4\n" in result.out
    with Image.open("out.png") as picture:
        assert picture.mode == "RGBA"
        is_visible = PIXELS[..., 3] > 0
        np.testing.assert_array_equal(np.asarray(picture)[::2, ::2][is_visible], PIXELS[is_visible])
    assert "Output: 9x6" in cli(UPSCALE + "in.png -o out.png --scale 1.5").out


def test_one_picture_goes_into_a_folder_but_never_over_a_file(cli):
    Path("large").mkdir()
    assert cli(UPSCALE + "in.png -o large").status == 0
    assert "in.png exists" in cli(UPSCALE + "in.png -o large --scale 3").err
    assert cli(UPSCALE + "in.png -o .").status == 1
    with Image.open("large/in.png") as large, Image.open("in.png") as small:
        assert (large.size, small.size) == ((12, 8), (6, 4))


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tiff"])
def test_rotation_and_profile_survive(cli, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (6, 4)).save(f"photo.{suffix}", exif=exif, icc_profile=PROFILE)
    assert cli(UPSCALE + f"photo.{suffix} -o out.{suffix}").err == ""
    with Image.open(f"out.{suffix}") as picture:
        assert (picture.size, picture.info["icc_profile"]) == ((8, 12), PROFILE)
        assert ExifTags.Base.Orientation not in picture.getexif()


def test_the_gamma_of_a_png_survives(cli):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (55_556).to_bytes(4, "big"))
    Image.new("L", (2, 2)).save("in.png", pnginfo=chunks)
    cli(UPSCALE + "in.png -o out.png")
    with Image.open("out.png") as picture:
        assert (picture.mode, picture.info["gamma"]) == ("L", 0.55556)


def test_a_format_loses_only_what_is_unused_or_announced(cli):
    Image.new("RGBA", (2, 2), (1, 2, 3, 255)).save("in.png", icc_profile=PROFILE)
    assert cli(UPSCALE + "in.png -o out.jpg").err == ""
    assert cli(UPSCALE + "in.png -o out.bmp").err.startswith("warning: out.bmp has lost the picture's colour")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.png -o out.png", "missing.png"),
        ("m.param -o out.png", "as a picture"),
        ("in.png -o in.png", "is an input"),
        ("in.png -o out.npy", "cannot tell what to write"),
        ("in.png -o out.jpg", "transparency"),
        ("in.png -o out.png --scale 0", "scale must"),
        ("in.png -o out.png --ray", "for a folder"),
        ("in.png -o out.png --workers 2", "needs --ray"),
        (". -o out --ray --device 1", "Ray gives each worker"),
        (". -o out --format doc", "cannot tell what to write"),
        (". -o out.png", "must be one too"),
        (". -o in.png", "is a file"),
        (". -o .", "holds the inputs"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(cli, arguments, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = cli(UPSCALE + arguments)
    assert result.status == 1
    assert result.err.startswith("error: ")
    assert cause in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("name", app.list_commands(None))
def test_each_help_has_an_example(cli, name):
    assert f"\n    pyncnn-vk {name}" in cli(f"{name} --help").out
