import errno
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from pyncnn_vk.errors import InputError, RuntimeNotice
from pyncnn_vk.pictures.files import encode_picture, read_picture
from pyncnn_vk.planning.planner import Planner


def planes_in(name, channels=3):
    return np.atleast_3d(read_picture(Path(name), channels)).transpose(2, 0, 1)


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (6, 4)).save("in.jpg", exif=exif)
    assert planes_in("in.jpg").shape == (3, 6, 4)


def test_sixteen_bits_are_scaled_not_clipped():
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save("in.png")
    with pytest.warns(RuntimeNotice, match="16 bits"):
        assert planes_in("in.png", channels=1).tolist() == [[[0, 100, 255]]]


def test_the_loss_of_sixteen_bit_colour_is_announced():
    def chunk(contents):
        return struct.pack(">I", len(contents) - 4) + contents + struct.pack(">I", zlib.crc32(contents))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))  # Pillow cannot write this
    pixels = chunk(b"IDAT" + zlib.compress(struct.pack(">BHHH", 0, 0, 257 * 100, 65535)))
    Path("in.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND"))
    with pytest.warns(RuntimeNotice, match="16 bits"):
        assert planes_in("in.png").ravel().tolist() == [0, 100, 255]


def test_a_float_picture_is_not_read_as_black():
    Image.fromarray(np.full((2, 2), 0.75, np.float32)).save("in.tiff")
    with pytest.raises(InputError, match=r"holds floats.*\.npy"):
        planes_in("in.tiff")


def test_alpha_is_kept_or_its_loss_announced():
    Image.new("RGBA", (1, 1), (1, 2, 3, 4)).save("in.png")
    assert planes_in("in.png", channels=4).ravel().tolist() == [1, 2, 3, 4]
    with pytest.warns(RuntimeNotice, match="transparency"):
        assert planes_in("in.png").ravel().tolist() == [1, 2, 3]


def test_nan_does_not_become_a_black_picture():
    with pytest.raises(InputError, match="not finite"):
        encode_picture(np.full((3, 2, 2), np.nan, np.float32), "PNG")


def test_integers_of_32_bits_are_not_scaled_as_16():
    Image.fromarray(np.int32([[0, 100, 255]])).save("in.tiff")
    assert planes_in("in.tiff", channels=1).tolist() == [[[0, 100, 255]]]
    for extreme in (-1, 256, 100_000):
        Image.fromarray(np.int32([[0, extreme]])).save("in.tiff")
        with pytest.raises(InputError, match=f"32-bit integers from .*{extreme}"):
            planes_in("in.tiff")


@pytest.mark.parametrize("name", ["in.tiff", "in.pgm"])
def test_sixteen_bit_grey_is_scaled_in_other_formats(name):
    levels = np.array([[0, 257 * 100, 65535]], np.uint16)
    Image.fromarray(levels).save("in.tiff")
    Path("in.pgm").write_bytes(b"P5 3 1 65535\n" + levels.astype(">u2").tobytes())
    with pytest.warns(RuntimeNotice, match="16 bits"):
        assert planes_in(name, channels=1).tolist() == [[[0, 100, 255]]]


def test_the_limit_on_pixels_is_ours(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)  # so that a small picture stands for a huge one
    Image.new("L", (8, 8)).save("in.tiff")
    assert planes_in("in.tiff").shape == (3, 8, 8)
    Path("in.pgm").write_bytes(b"P5 50000 50000 255\n")
    with pytest.raises(InputError, match="50000x50000 pixels, and the limit is 2,130,706,432"):
        planes_in("in.pgm")


@pytest.mark.parametrize("command", ["run", "upscale"])
@pytest.mark.parametrize(
    ("suffix", "width", "cause"),
    [
        ("webp", 8192, "16,383 pixels a side"),
        ("jpg", 32751, "65,500 pixels a side"),
        ("gif", 32768, "65,535 pixels a side"),
        ("ico", 129, "256 pixels a side"),
        ("icns", 8, "only 1024x1024"),
        ("xbm", 8, "cannot write the result as XBM"),
    ],
)
def test_a_format_that_cannot_hold_the_result_is_refused_first(
    cli, write_model, monkeypatch, command, suffix, width, cause
):
    write_model("Input x 0 1 x", "Interp up 1 1 x y 0=1 1=2.0 2=2.0")
    Image.new("RGB", (width, 1)).save("in.png")
    monkeypatch.setattr(Planner, "run", lambda *_: pytest.fail("the model ran"))
    result = cli(f"{command} m.param in.png -o out.{suffix} --device cpu")
    assert result.status == 1
    assert cause in result.err


def test_an_icon_has_the_size_of_the_result():
    Path("out.ico").write_bytes(encode_picture(np.full((3, 10, 50), 7, np.float32), "ICO"))
    np.testing.assert_array_equal(planes_in("out.ico"), np.full((3, 10, 50), 7))


@pytest.mark.parametrize("command", ["run", "upscale"])
def test_a_name_too_long_and_a_locked_folder_fail_alone(cli, write_model, monkeypatch, command):
    write_model("Input x 0 1 x", "Interp up 1 1 x y 0=1 1=2.0 2=2.0")
    for folder in ("in/locked", "in/taken", "out"):
        Path(folder).mkdir(parents=True)
    for name in ("a", "x" * 251, "locked/b", "taken/c", "z"):
        Image.new("RGB", (2, 2)).save(f"in/{name}.jpg")
    real_stat = Path.stat

    def stat(path, **options):  # permissions would not stop root
        if path.parent in (Path("in/locked"), Path("out/taken")):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_stat(path, **options)

    monkeypatch.setattr(Path, "stat", stat)
    result = cli(f"{command} m.param in -o out --format webp --device cpu")
    assert result.status == 1
    assert "2 done, 3 failed" in result.out
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["a.webp", "z.webp"]
