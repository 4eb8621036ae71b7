"""What we do ourselves of PNG, APNG, TIFF and AVIF."""

import io
import struct
import zlib
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageSequence

from pyncnn_vk import InputError, workers
from pyncnn_vk.pictures import avif, png
from pyncnn_vk.pictures.files import read_picture, read_unpacked, unpack
from support.processes import run_python

UPSCALE = "upscale m.param --device cpu "
RED, GREEN, CLEAR = (200, 0, 0, 255), (0, 200, 0, 255), (0, 0, 0, 0)
KEEP, WIPE, RESTORE = range(3)
SOURCE, OVER = range(2)


@pytest.fixture(autouse=True)
def _doubling_model(_in_an_empty_folder, write_model):
    write_model("Input x 0 1 x", "Interp double 1 1 x y 0=1 1=2.0 2=2.0")


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def doubled(pixels):
    return np.asarray(pixels).repeat(2, 0).repeat(2, 1)


def header(width, height, bits, colour_type, interlace=0):
    return b"IHDR", struct.pack(">IIBB2xB", width, height, bits, colour_type, interlace)


def rows(pixels):
    return b"".join(b"\0" + row.astype(pixels.dtype.newbyteorder(">")).tobytes() for row in pixels)


def write_png(*chunks):
    Path("in.png").write_bytes(png.file_of(chunks))
    return Path("in.png")


@pytest.mark.parametrize("library", [png.zlib, zlib])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1, 1), (700, 31, 2), (90, 301, 3), (5, 9000, 4)])
def test_a_png_in_bands_is_one_valid_stream_whatever_the_cores(monkeypatch, library, dtype, shape):
    monkeypatch.setattr(png, "zlib", library)
    monkeypatch.setattr(png, "_MOST_BAND_BYTES", 20_000)
    pixels = (noise(*shape, dtype=dtype) & (np.iinfo(dtype).max - 252))[::-1, ::-1]
    files = set()
    for cores in (1, 5):
        monkeypatch.setattr(workers, "_helper_count", lambda cores=cores: min(cores - 1, 1))
        files.add(png.encode_png(pixels, {}))
    (contents,) = files
    Image.open(io.BytesIO(contents)).verify()  # the chunks' checksums
    zlib.decompress(
        b"".join(data for kind, data in png.chunks_of(contents) if kind == b"IDAT")
    )  # the stream's
    decoded = png.decode_deep(contents) if dtype == np.uint16 else Image.open(io.BytesIO(contents))
    assert_array_equal(np.atleast_3d(decoded), pixels)


@pytest.mark.parametrize(("channels", "colour_type"), [(1, 0), (3, 2)])
def test_an_interlaced_deep_png_with_a_transparent_colour(channels, colour_type):
    pixels = noise(9, 10, channels, dtype=np.uint16)
    passes = [
        (0, 8, 0, 8),
        (0, 8, 4, 8),
        (4, 8, 0, 4),
        (0, 4, 2, 4),
        (2, 4, 0, 2),
        (0, 2, 1, 2),
        (1, 2, 0, 1),
    ]
    data = zlib.compress(
        b"".join(rows(pixels[top::down, left::across]) for top, down, left, across in passes)
    )
    key = b"tRNS", pixels[2, 3].astype(">u2").tobytes()
    read = read_unpacked(write_png(header(10, 9, 16, colour_type, 1), key, (b"IDAT", data)), "PNG").pixels
    assert_array_equal(read[..., :-1], pixels, strict=True)
    assert np.argwhere(read[..., -1] != 65535).tolist() == [[2, 3]]


@pytest.mark.parametrize(("bits", "row", "level"), [(1, 0b0100_0000, 1), (2, 0b0110_0000, 2), (4, 0x37, 7)])
def test_a_shallow_grey_png_keeps_its_transparent_level(bits, row, level):
    key, data = (b"tRNS", struct.pack(">H", level)), (b"IDAT", zlib.compress(bytes([0, row])))
    path = write_png(header(2, 1, bits, 0), key, data)
    loaded, in_memory = Image.open(path), Image.open(io.BytesIO(path.read_bytes()))
    loaded.load()
    readings = [read_unpacked(path, "PNG").pixels, read_picture(path, 4)]
    readings += [unpack(image, "").pixels for image in (loaded, in_memory, in_memory)]
    assert [np.asarray(x)[0, :, -1].tolist() for x in readings] == [[255, 0]] * 5


def write_apng(frames, stand_in=None, dtype=np.uint8):
    """A frame is a colour, its left edge and width on a canvas of 2x1, a disposal and a blend."""

    def data(colour, width):
        return zlib.compress(rows(np.full((1, width, 4), colour, dtype) * (np.iinfo(dtype).max // 255)))

    chunks = [header(2, 1, 8 * np.dtype(dtype).itemsize, 6), (b"acTL", struct.pack(">II", len(frames), 0))]
    chunks += [(b"IDAT", data(stand_in, 2))] if stand_in else []
    numbers = iter(range(99))
    for n, (colour, left, width, disposal, blend) in enumerate(frames):
        chunks.append(
            (b"fcTL", struct.pack(">5I2H2B", next(numbers), width, 1, left, 0, 7, 0, disposal, blend))
        )
        is_fdat = n or stand_in
        chunks.append(
            (
                b"fdAT" if is_fdat else b"IDAT",
                (struct.pack(">I", next(numbers)) if is_fdat else b"") + data(colour, width),
            )
        )
    return write_png(*chunks)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ("frames", "stand_in", "last"),
    [
        ([(RED, 0, 2, KEEP, SOURCE), ((0, 0, 200, 128), 1, 1, KEEP, OVER)], None, [RED, (100, 0, 100, 255)]),
        (
            [((200, 0, 0, 128), 0, 2, KEEP, OVER), ((0, 0, 200, 128), 0, 2, KEEP, OVER)],
            None,
            [(66, 0, 134, 192)] * 2,
        ),
        (
            [(GREEN, 0, 2, KEEP, OVER), (RED, 0, 2, RESTORE, OVER), (CLEAR, 0, 2, KEEP, OVER)],
            RED,
            [GREEN] * 2,
        ),
        ([(GREEN, 0, 2, RESTORE, OVER), (RED, 0, 1, KEEP, OVER)], RED, [RED, CLEAR]),
        (
            [(GREEN, 0, 2, KEEP, OVER), (RED, 0, 1, WIPE, OVER), (CLEAR, 0, 1, KEEP, OVER)],
            None,
            [CLEAR, GREEN],
        ),
        ([(GREEN, 0, 2, KEEP, OVER), (CLEAR, 1, 1, KEEP, SOURCE)], None, [GREEN, CLEAR]),
    ],
)
def test_frames_are_composed_as_the_apng_specification_says(frames, stand_in, last, dtype):
    picture = read_unpacked(write_apng(frames, stand_in, dtype), "PNG")
    Path("again.png").write_bytes(picture.encode("PNG", ""))
    for read in (picture, read_unpacked(Path("again.png"), "PNG")):
        assert (read.timing.milliseconds, read.pixels.dtype) == ((70,) * len(frames), dtype)
        levels = read.frames[-1][0] / (np.iinfo(dtype).max // 255)
        assert_allclose(levels, np.array(last)[:, : levels.shape[1]], atol=0.6)
        assert levels.shape[1] == 4 or np.array(last)[:, 3].min() == 255


def test_an_apng_that_is_cut_short_is_named():
    path = write_apng([(RED, 0, 2, KEEP, SOURCE)] * 3)
    write_png(*list(png.chunks_of(path.read_bytes()))[:-3])
    with pytest.raises(InputError, match=r"cannot read in\.png"):
        read_unpacked(path, "PNG")


@pytest.mark.parametrize("bits", [8, 16])
def test_a_pixel_keeps_its_shape_through_every_type_that_states_one(cli, bits):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = b"IDAT", zlib.compress(rows(noise(2, 3, 3, dtype=np.dtype(f"u{bits // 8}"))))
    aspect, turn = (b"pHYs", struct.pack(">IIB", 45, 64, 0)), (b"eXIf", exif.tobytes()[6:])
    write_png(header(3, 2, bits, 2), aspect, turn, data)
    for source, name in (("in.png", "a.tif"), ("a.tif", "b.jpg"), ("b.jpg", "c.png")):
        assert "aspect" not in cli(UPSCALE + f"{source} -o {name}").err
    assert Image.open("c.png").info["aspect"] == (64, 45)
    assert "pixel aspect" in cli(UPSCALE + "c.png -o d.webp").err


def test_a_tiff_keeps_its_pages_each_as_it_is(cli):
    pages = [noise(4, 5, 3), noise(6, 3), noise(2, 2, 3, dtype=np.uint16), noise(3, 4, 3)]
    turned = [(ExifTags.Base.Orientation, 3, 1, 3, True)]
    with tifffile.TiffWriter("in.tif") as file:
        for n, page in enumerate(pages):
            kind, tags = "rgb" if page.ndim == 3 else "minisblack", turned * (n == 1)
            file.write(page, photometric=kind, resolution=(100 + n, 50), metadata=None, extratags=tags)
            file.write(noise(2, 2), subfiletype=tifffile.FILETYPE.REDUCEDIMAGE, metadata=None)
    pages[1] = pages[1][::-1, ::-1]
    assert cli(UPSCALE + "in.tif -o out.tif").err == ""
    with tifffile.TiffFile("out.tif") as file:
        assert [page.get_resolution("inch") for page in file.pages] == [(200 + 2 * n, 100) for n in range(4)]
        for page, expected in zip(file.pages, pages, strict=True):
            assert_array_equal(page.asarray(), doubled(expected), strict=True)
    assert "several frames" in cli(UPSCALE + "in.tif -o out.png").err
    for folder in ("in", "one"):
        Path(folder).mkdir()
    Path("in.tif").rename("in/a.tif")
    Image.new("L", (2, 2)).save("in/b.tif")
    assert (cli(UPSCALE + "in -o all").err, cli(UPSCALE + "in/a.tif -o one").err) == ("", "")
    assert Path("all/a.tif").read_bytes() == Path("one/a.tif").read_bytes() == Path("out.tif").read_bytes()
    assert Path("all/b.png").exists()


def test_the_command_can_take_alpha_for_data(cli):
    pixels = np.uint8([[[9, 9, 9, 0], [70, 70, 70, 255]]])
    Image.fromarray(pixels).save("in.png")
    for option, hidden in (("", 70), (" --alpha data", 9)):
        assert cli(UPSCALE + "in.png -o out.png" + option).err == ""
        assert Image.open("out.png").getpixel((0, 0)) == (hidden, hidden, hidden, 0)


@pytest.mark.parametrize("plays", [0, 1, 3])
def test_an_animation_goes_into_avif_and_out_again(cli, plays):
    first, *others = (Image.new("RGB", (16, 16), (level,) * 3) for level in (0, 120, 250))
    first.save("in.png", save_all=True, append_images=others, duration=[40, 250, 70], loop=plays)
    for source, name in (("in.png", "a.avif"), ("a.avif", "b.avif"), ("b.avif", "c.webp")):
        assert cli(UPSCALE + f"{source} -o {name}").err == ""
    with Image.open("c.webp") as result:
        assert (result.size, result.info["loop"]) == ((128, 128), plays)
        shown = [
            (x.convert("L").getpixel((9, 9)), x.info["duration"]) for x in ImageSequence.Iterator(result)
        ]
    assert_allclose(shown, [(0, 40), (120, 250), (250, 70)], atol=3)


@pytest.mark.parametrize("plays", [0, 1, 4])
def test_the_plays_of_an_avif_are_read_as_ffmpeg_writes_them(plays):
    with av.open("in.avif", "w", options={"loop": str(plays)}) as container:
        stream = container.add_stream("libsvtav1", 10, width=64, height=64, pix_fmt="yuv420p")
        for level in (0, 200):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((64, 64, 3), level, np.uint8))))
        container.mux(stream.encode())
    assert avif.plays_of(Path("in.avif").read_bytes()) == plays


def test_only_a_deep_tiff_of_some_compressions_needs_imagecodecs(tmp_path):
    deep = noise(300, 400, 3, dtype=np.uint16)
    Path("deep.png").write_bytes(png.encode_png(deep, {}))
    Image.fromarray(noise(500, 600, 3)).save("plain.tif", compression="tiff_lzw")
    for compression in ("zlib", "lzw"):
        tifffile.imwrite(f"{compression}.tif", deep, photometric="rgb", compression=compression)
    done = run_python(
        f"""
        import pathlib, sys
        sys.modules["imagecodecs"] = sys.modules["zlib_ng"] = None
        from pyncnn_vk.pictures.files import read_unpacked
        for name in ("deep.png", "plain.tif", "zlib.tif", "lzw.tif"):
            picture = read_unpacked(pathlib.Path({str(tmp_path)!r}, name), "PNG")
            assert picture.encode("PNG", "") and picture.encode("TIFF", "")
            print(picture.pixels.dtype)
        """
    )
    assert done.stdout.split() == ["uint16", "uint8", "uint16"]
    assert "needs the package imagecodecs" in done.stderr


def test_paeths_predictor_follows_the_png_standard_for_all_bytes():
    a, b, c = np.indices((256, 256, 256), np.int16)
    to_a, to_b, to_c = np.abs(b - c), np.abs(a - c), np.abs(a + b - 2 * c)
    expected = np.where((to_a <= to_b) & (to_a <= to_c), a, np.where(to_b <= to_c, b, c))
    assert_array_equal(png._paeth(*(x.astype(np.uint8) for x in (a, b, c))), expected)
