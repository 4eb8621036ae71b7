"""Animations, 16 bits, metadata and pipes."""

import io
import struct
import sys
import zlib
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence, PngImagePlugin

from pyncnn_vk import bundled
from pyncnn_vk.cli import main
from pyncnn_vk.pictures.files import Unpacked

UPSCALE = "upscale m.param --device cpu "
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/">a cat</x:xmpmeta>'
DEEP = np.random.default_rng(0).integers(0, 65536, (5, 7, 4), dtype=np.uint16)
Tag = ExifTags.Base


@pytest.fixture(autouse=True)
def _doubling_model(_in_an_empty_folder, write_model):
    write_model("Input x 0 1 x", "Interp double 1 1 x y 0=1 1=2.0 2=2.0")


def doubled(pixels):
    return np.asarray(pixels).repeat(2, 0).repeat(2, 1)


def write_animation(name, **options):
    """A square that moves over nothing."""
    frames = np.zeros((3, 12, 24, 4), np.uint8)
    for n, frame in enumerate(frames):
        frame[2:8, 8 * n : 8 * n + 6] = 250 - 100 * n, 100 * n, 30, 255
        if name.endswith("webp"):  # only with a hole does libwebp say that it has alpha
            frame[4:6, 8 * n + 2 : 8 * n + 4] = 0
    first, *others = map(Image.fromarray, frames)
    wiped = {"disposal": 2} if name.endswith("gif") else {"lossless": True}
    first.save(name, save_all=True, append_images=others, duration=[40, 250, 70], **wiped, **options)
    return frames


@pytest.mark.parametrize("read", ["gif", "webp", "png"])
@pytest.mark.parametrize("written", ["gif", "webp", "png"])
def test_an_animation_keeps_its_frames_timing_and_transparency(cli, read, written):
    frames = write_animation(f"in.{read}", loop=3 - (read == "gif"))  # a GIF counts the repeats
    assert cli(UPSCALE + f"in.{read} -o out.{written}").err == ""
    with Image.open(f"out.{written}") as result:
        assert result.info["loop"] == 3 - (written == "gif")
        shown = [(np.asarray(x.convert("RGBA")), x.info["duration"]) for x in ImageSequence.Iterator(result)]
    assert [duration for _, duration in shown] == [40, 250, 70]
    for (frame, _), expected in zip(shown, map(doubled, frames), strict=True):
        is_opaque = expected[..., 3] == 255
        assert_array_equal(frame[..., 3] >= 128, is_opaque)
        assert_array_equal(frame[is_opaque, :3], expected[is_opaque, :3])


@pytest.mark.parametrize("written", ["gif", "webp", "png"])
def test_frames_that_repeat_are_kept(cli, written):
    """Pillow's writers merge them, so FFmpeg writes the input."""
    levels = [0, 0, 255, 255, 255]
    with av.open("in.png", "w", format="apng") as container:
        stream = container.add_stream("apng", 10, width=6, height=4, pix_fmt="rgb24")
        for level in levels:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((4, 6, 3), level, np.uint8))))
        container.mux(stream.encode())
    assert cli(UPSCALE + f"in.png -o out.{written}").err == ""
    with Image.open(f"out.{written}") as result:
        shown = [(x.convert("L").getextrema(), x.info["duration"]) for x in ImageSequence.Iterator(result)]
    assert shown == [((level, level), 100) for level in levels]


@pytest.mark.parametrize(("options", "gif", "webp"), [({}, None, 1), ({"loop": 0}, 0, 0)])
def test_a_gif_that_plays_once_or_for_ever_still_does(cli, options, gif, webp):
    write_animation("in.gif", **options)
    for name, loop in (("out.gif", gif), ("out.webp", webp)):
        cli(UPSCALE + f"in.gif -o {name}")
        with Image.open(name) as result:
            assert (result.n_frames, result.info.get("loop")) == (3, loop)
    assert "several frames" in cli(UPSCALE + "in.gif -o out.tiff").err


def write_deep_png(name, pixels, *chunks):
    height, width, channels = pixels.shape
    header = struct.pack(">IIBB3x", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    parts = [b"IHDR" + header, *chunks, b"IDAT" + rows, b"IEND"]
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in parts)
    Path(name).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def read_with_ffmpeg(name):
    with av.open(name) as file:
        frame = next(file.decode())
    (plane,), channels = frame.planes, len(frame.format.components)
    rows = np.frombuffer(plane, ">u2" if frame.format.is_big_endian else "<u2").reshape(frame.height, -1)
    return rows[:, : frame.width * channels].reshape(frame.height, frame.width, channels)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("written", ["png", "tiff"])
def test_16_bits_come_out_as_16_bits(cli, channels, written):
    pixels = DEEP[..., :channels].copy()
    if channels in (2, 4):
        pixels[..., -1] = 40_001
    write_deep_png("in.png", pixels)
    assert cli(UPSCALE + f"in.png -o out.{written}").err == ""
    assert_array_equal(read_with_ffmpeg(f"out.{written}"), doubled(pixels))
    assert cli(UPSCALE + f"out.{written} -o again.png --tile 4").err == ""
    assert_array_equal(read_with_ffmpeg("again.png"), doubled(doubled(pixels)))


@pytest.mark.parametrize(
    ("stored", "options", "meant"),
    [
        (DEEP[..., :3], {"compression": "lzw", "byteorder": ">"}, DEEP[..., :3]),
        (DEEP[..., :3].transpose(2, 0, 1), {"planarconfig": "separate"}, DEEP[..., :3]),
        (DEEP[..., 0], {"photometric": "miniswhite"}, 65535 - DEEP[..., :1]),
        (
            np.full((2, 2, 4), 500, "u2"),
            {"extrasamples": ["assocalpha"]},
            np.full((2, 2, 4), [65535] * 3 + [500]),
        ),
    ],
)
def test_kinds_of_deep_tiff(cli, stored, options, meant):
    tifffile.imwrite("in.tif", stored, **{"photometric": "rgb"} | options)
    assert cli(UPSCALE + "in.tif -o out.png").err == ""
    assert_array_equal(read_with_ffmpeg("out.png"), doubled(meant))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_deep_picture_is_turned_as_pillow_turns_any_other(cli, orientation):
    grey = Image.fromarray(DEEP[..., 0])
    grey.getexif()[Tag.Orientation] = orientation
    write_deep_png("in.png", DEEP[..., :3], b"eXIf" + grey.getexif().tobytes()[6:])
    cli(UPSCALE + "in.png -o out.png")
    assert_array_equal(read_with_ffmpeg("out.png")[..., 0], doubled(ImageOps.exif_transpose(grey)))
    with Image.open("out.png") as result:
        assert Tag.Orientation not in result.getexif()


def test_a_deep_picture_keeps_its_metadata_or_is_told_to_lose_its_depth(cli):
    tags = [(Tag.XMLPacket, 1, len(XMP), XMP, True)]
    tifffile.imwrite(
        "in.tif", DEEP[..., :3], photometric="rgb", resolution=(300, 150), iccprofile=PROFILE, extratags=tags
    )
    for source, name, dpi in (("in.tif", "a.png", 600), ("a.png", "b.tif", 1200)):
        assert cli(UPSCALE + f"{source} -o {name}").err == ""
        with Image.open(name) as result:
            assert (result.info["xmp"], result.info["icc_profile"]) == (XMP, PROFILE)
            assert result.info["dpi"] == pytest.approx((dpi, dpi / 2), abs=0.1)
    assert "8 of the picture's 16 bits" in cli(UPSCALE + "in.tif -o out.webp").err
    assert_allclose(np.asarray(Image.open("out.webp")), doubled(DEEP[..., :3]) / 257, atol=0.5)


@pytest.mark.parametrize("name", ["in.png", "in.tif"])
def test_a_deep_file_that_is_cut_short_is_named(cli, name):
    write_deep_png("in.png", DEEP)
    tifffile.imwrite("in.tif", DEEP[..., :3], photometric="rgb")
    Path(name).write_bytes(Path(name).read_bytes()[:-100])
    assert cli(UPSCALE + f"{name} -o out.png").err.startswith(f"error: cannot read {name}")


@pytest.mark.parametrize("suffix", ["png", "jpg", "tiff"])
def test_the_printed_size_and_xmp_stay(cli, suffix):
    chunks, exif = PngImagePlugin.PngInfo(), Image.Exif()
    chunks.add_itxt("XML:com.adobe.xmp", XMP)
    exif.update({Tag.Orientation: 6})
    Image.new("RGB", (6, 4)).save("in.png", dpi=(300, 100), pnginfo=chunks, exif=exif)
    for source, name, dpi in (("in.png", f"a.{suffix}", (150, 450)), (f"a.{suffix}", "b.png", (225, 675))):
        assert cli(UPSCALE + f"{source} -o {name} --scale {'1.5' if name[0] == 'a' else '3'}").err == ""
        with Image.open(name) as result:
            expected = np.multiply(dpi, 1 + (name[0] == "b"))
            np.testing.assert_allclose([float(x) for x in result.info["dpi"]], expected, atol=0.1)
            assert result.info["xmp"] == XMP


def test_exif_tells_of_the_new_size(cli):
    exif = Image.Exif()
    exif.update({Tag.XResolution: 72.0, Tag.YResolution: 72.0, Tag.ResolutionUnit: 2})
    exif[ExifTags.IFD.Exif] = {Tag.ExifImageWidth: 6, Tag.ExifImageHeight: 4}
    Image.new("RGB", (6, 4)).save("in.jpg", exif=exif)
    cli(UPSCALE + "in.jpg -o out.jpg")
    with Image.open("out.jpg") as result:
        assert (result.getexif()[Tag.XResolution], result.info["dpi"]) == (144, (144, 144))
        assert result.getexif().get_ifd(ExifTags.IFD.Exif)[Tag.ExifImageWidth] == 12


def test_png_text_stays_whatever_its_keyword(cli):
    texts, chunks = (
        {"parameters": "a cat", "Title": "猫", "dpi": "many", "text": "x"},
        PngImagePlugin.PngInfo(),
    )
    for keyword, text in texts.items():
        chunks.add_text(keyword, text)
    Image.new("RGB", (2, 2)).save("in.png", pnginfo=chunks)
    assert cli(UPSCALE + "in.png -o out.png").err == ""
    with Image.open("out.png") as result:
        assert result.text == texts
    assert "lost the picture's text" in cli(UPSCALE + "in.png -o out.jpg").err


@pytest.mark.parametrize("kind", ["photo", "pattern", "drawing"])
def test_a_quickly_written_png_is_little_larger(kind):
    random = np.random.default_rng(0)
    with Image.open(bundled("sample.png")) as sample:
        pixels = {
            "photo": np.asarray(
                Image.fromarray(random.integers(0, 256, (80, 100, 3), "u1")).resize((900, 700))
            ),
            "pattern": np.tile(random.integers(0, 256, (7, 9, 3), "u1"), (100, 100, 1)),
            "drawing": np.asarray(sample.resize((3 * sample.width, 3 * sample.height))),
        }[kind]
    usual = io.BytesIO()
    Image.fromarray(pixels).save(usual, "PNG")
    quick = Unpacked([pixels], {}).encode("PNG", "")
    assert len(quick) <= 1.1 * usual.tell()
    assert_array_equal(Image.open(io.BytesIO(quick)), pixels)


@pytest.mark.parametrize("command", ["upscale", "run"])
def test_a_picture_goes_through_pipes(command, monkeypatch, capsysbinary):
    pixels, source = (DEEP[..., :3] >> 8).astype(np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(source, "BMP")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(source.getvalue())))
    for status, message in ((0, b"Device: cpu"), (1, b"cannot read standard input")):
        with pytest.raises(SystemExit) as ending:
            main(f"{command} m.param - -o - --format webp --device cpu".split())
        out, err = capsysbinary.readouterr()
        assert (ending.value.code, message in err, out[:4]) == (status, True, b"" if status else b"RIFF")
        if not status:
            assert_array_equal(Image.open(io.BytesIO(out)), doubled(pixels))


def test_a_terminal_gets_no_picture(cli, monkeypatch):
    Image.new("L", (2, 2)).save("in.png")
    assert "says otherwise" in cli(UPSCALE + "in.png -o out.png --format jpg").err
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "is a terminal" in cli(UPSCALE + "in.png -o -").err
