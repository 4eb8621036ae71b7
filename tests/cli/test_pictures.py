import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from pyncnn_vk.errors import InputError, RuntimeNotice
from pyncnn_vk.pictures.files import encode_picture, read_picture


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (6, 4)).save("in.jpg", exif=exif)
    assert read_picture(Path("in.jpg")).shape == (3, 6, 4)


def test_sixteen_bits_are_scaled_not_clipped():
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save("in.png")
    with pytest.warns(RuntimeNotice, match="16 bits"):
        assert read_picture(Path("in.png"), channels=1).tolist() == [[[0, 100, 255]]]


def test_the_loss_of_sixteen_bit_colour_is_announced():
    def chunk(contents):
        return struct.pack(">I", len(contents) - 4) + contents + struct.pack(">I", zlib.crc32(contents))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))  # Pillow cannot write this
    pixels = chunk(b"IDAT" + zlib.compress(struct.pack(">BHHH", 0, 0, 257 * 100, 65535)))
    Path("in.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND"))
    with pytest.warns(RuntimeNotice, match="16 bits"):
        assert read_picture(Path("in.png")).ravel().tolist() == [0, 100, 255]


def test_a_float_picture_is_not_read_as_black():
    Image.fromarray(np.full((2, 2), 0.75, np.float32)).save("in.tiff")
    with pytest.raises(InputError, match=r"holds floats.*\.npy"):
        read_picture(Path("in.tiff"))


def test_alpha_is_kept_or_its_loss_announced():
    Image.new("RGBA", (1, 1), (1, 2, 3, 4)).save("in.png")
    assert read_picture(Path("in.png"), channels=4, bgr=True).ravel().tolist() == [3, 2, 1, 4]
    with pytest.warns(RuntimeNotice, match="transparency"):
        assert read_picture(Path("in.png")).ravel().tolist() == [1, 2, 3]


def test_nan_does_not_become_a_black_picture():
    with pytest.raises(InputError, match="not finite"):
        encode_picture(np.full((3, 2, 2), np.nan, np.float32), "PNG")
