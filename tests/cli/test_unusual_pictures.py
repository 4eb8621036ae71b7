"""Files that Pillow alone would read wrongly, or whose metadata it would lose."""

import io
import itertools
import struct
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, GifImagePlugin, Image, ImageCms, PngImagePlugin

from pyncnn_vk.errors import RuntimeNotice
from pyncnn_vk.pictures import png
from pyncnn_vk.pictures.files import read_picture, read_unpacked, unpack

UPSCALE = "upscale m.param --device cpu "
Tag = ExifTags.Base
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PALETTE = np.array([[200, 0, 0], [0, 200, 0], [0, 0, 200], [9, 9, 9]], np.uint8)
BACKGROUND, CLEAR = 1, 2  # indices in the palette


@pytest.fixture(autouse=True)
def _doubling_model(_in_an_empty_folder, write_model):
    write_model("Input x 0 1 x", "Interp double 1 1 x y 0=1 1=2.0 2=2.0")


def noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(1, np.iinfo(dtype).max, shape, dtype)


def read(name, written_as="PNG"):
    return read_unpacked(Path(name), written_as)


def with_chunk(pixels, kind, data):
    header, *rest, _ = png.chunks_of(png.encode_png(pixels, {}))
    return png.file_of([header, (kind, data), *rest])


def write_gif(frames, aspect=0):
    """Each frame is its position, its indices, its disposal and whether an index is clear."""
    parts = [b"GIF89a", struct.pack("<HHBBB", 8, 8, 0x81, BACKGROUND, aspect), PALETTE.tobytes()]
    for position, indices, disposal, has_clear in frames:
        options = {"transparency": CLEAR} if has_clear else {}
        image = Image.frombytes("P", indices.shape, indices.tobytes())
        parts += GifImagePlugin.getdata(image, position, duration=50, disposal=disposal, **options)
    Path("in.gif").write_bytes(b"".join([*parts, b";"]))


@pytest.mark.parametrize("clear", [(0, 0, 0), (0, 1, 0), (1, 0, 0), (1, 1, 1)])
@pytest.mark.parametrize("first_side", [8, 5])
def test_a_gif_is_composed_as_viewers_do(clear, first_side):
    positions = (0, 0), (2, 1), (6, 5)  # the last frame juts out
    patches = [noise(side, side, seed=side) % 4 for side in (first_side, 4, 3)]
    empty = [0] * 4 if any(clear) else [*PALETTE[BACKGROUND], 255]
    for disposals in itertools.product(range(4), range(4), [0]):
        frames = list(zip(positions, patches, disposals, clear, strict=True))
        write_gif(frames)
        picture, canvas = read("in.gif"), np.full((12, 12, 4), empty)
        assert picture.timing.milliseconds == (50, 50, 50)
        for result, ((left, top), indices, disposal, has_clear) in zip(picture.frames, frames, strict=True):
            before = canvas.copy()
            for (y, x), index in np.ndenumerate(indices):
                if not (has_clear and index == CLEAR):
                    canvas[top + y, left + x] = [*PALETTE[index], 255]
            assert_array_equal(Image.fromarray(result).convert("RGBA"), canvas[:8, :8])
            if disposal == 2:
                canvas[top : top + len(indices), left : left + len(indices)] = empty
            canvas = before if disposal == 3 else canvas


@pytest.mark.parametrize("count", [1, 2])
def test_a_gif_keeps_its_pixel_aspect(cli, count):
    write_gif([((0, 0), noise(8, 8, seed=n) % 4, 1, False) for n in range(count)], aspect=2 * 64 - 15)
    assert cli(UPSCALE + "in.gif -o a.png").err == cli(UPSCALE + "a.png -o b.gif").err == ""
    with Image.open("a.png") as result:
        assert result.info["aspect"] == (1, 2)  # a pixel is twice as wide as high
    assert Path("b.gif").read_bytes()[12] == 2 * 64 - 15


def test_a_fax_is_told_that_webp_has_only_square_pixels(cli):
    Image.fromarray(noise(6, 8)).save("fax.tif", dpi=(204, 98))
    Image.fromarray(noise(6, 8)).save("scan.tif", dpi=(204, 204))
    assert "pixel aspect" in cli(UPSCALE + "fax.tif -o out.webp").err
    assert cli(UPSCALE + "scan.tif -o out.webp").err == ""


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_a_tiffs_alpha_is_read_in_any_layout(dtype, compression, planes):
    white = np.iinfo(dtype).max
    for colours, alpha, spare in itertools.product((1, 3), ("assocalpha", "unassalpha"), (0, 1)):
        meant = noise(6, 8, colours + 1 + spare, dtype=dtype)
        meant[..., colours] |= white // 2 + 1
        stored = meant.copy()
        if alpha == "assocalpha":
            stored[..., :colours] = np.rint(meant[..., :colours] * (meant[..., colours, None] / white))
        tifffile.imwrite(
            "in.tif",
            stored if planes == "contig" else stored.transpose(2, 0, 1),
            photometric="rgb" if colours == 3 else "minisblack",
            planarconfig=planes,
            extrasamples=[alpha, *["unspecified"] * spare],
            compression=compression,
        )
        assert_allclose(read("in.tif").pixels, meant[..., : colours + 1].astype(int), atol=1)
        with pytest.warns(RuntimeNotice, match="16 bits") if dtype == np.uint16 else nullcontext():
            alpha_for_run = np.asarray(read_picture(Path("in.tif"), 4))[..., 3]
        assert_allclose(alpha_for_run, meant[..., colours] / white * 255, atol=0.51)


def test_a_big_endian_bigtiff_is_read_and_a_rare_kind_is_named(cli):
    tifffile.imwrite("big.tif", noise(6, 8, 3), bigtiff=True, byteorder=">")
    assert_array_equal(read("big.tif").pixels, noise(6, 8, 3))
    tifffile.imwrite(
        "ink.tif", noise(6, 8, 5), photometric="separated", planarconfig="contig", extrasamples=[2]
    )
    assert "rare kind of TIFF" in cli(UPSCALE + "ink.tif -o out.png").err


def test_a_page_inherits_nothing_and_a_thumbnail_in_front_is_no_page(cli):
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(noise(3, 4, 3), photometric="rgb", subfiletype=1)
        tiff.write(noise(6, 8, 3), iccprofile=PROFILE, resolution=(100, 200))
        tiff.write(noise(5, 8))
    assert cli(UPSCALE + "in.tif -o out.tif").err == ""
    with tifffile.TiffFile("out.tif") as tiff:
        found = [(page.shape, Tag.InterColorProfile in page.tags, page.resolution) for page in tiff.pages]
    assert found == [((12, 16, 3), True, (200, 400)), ((10, 16), False, (1, 1))]


@pytest.mark.parametrize("left", [1, 2])
def test_a_document_that_is_cut_short_is_named(cli, left):
    with tifffile.TiffWriter("in.tif") as tiff:
        for _ in range(3):
            tiff.write(noise(6, 8), metadata=None)
    with tifffile.TiffFile("in.tif") as tiff:
        end = tiff.pages[left].offset
    Path("cut.tif").write_bytes(Path("in.tif").read_bytes()[:end])
    (line,) = cli(UPSCALE + "cut.tif -o out.tif").err.splitlines()
    assert f"cut.tif is damaged or cut short after page {left}" in line


def test_a_tiff_that_ends_before_its_first_page_is_named(cli):
    Image.fromarray(noise(40, 40, 3)).save("in.tif", compression="tiff_lzw")
    Path("cut.tif").write_bytes(Path("in.tif").read_bytes()[:2000])
    assert "cut short, and has no page" in cli(UPSCALE + "cut.tif -o out.png").err


@pytest.mark.parametrize(
    ("kind", "is_a_view"), [(0, False), (0x010001, False), (0x020001, True), (0x020002, True)]
)
def test_a_jpeg_that_loses_another_view_says_so_and_one_with_a_preview_does_not(cli, kind, is_a_view):
    first, second = Image.fromarray(noise(8, 8, 3)), Image.new("RGB", (8, 8))
    first.save("in.jpg", "MPO", save_all=True, append_images=[second])
    data = bytearray(Path("in.jpg").read_bytes())
    # After a header of 54 bytes, each picture has an entry of 16, which begins with its kind.
    struct.pack_into("<L", data, data.index(b"MPF\0") + 54 + 16, kind)
    Path("in.jpg").write_bytes(data)
    expected = "warning: in.jpg has several frames, and only one is used\n" * is_a_view
    assert cli(UPSCALE + "in.jpg -o out.png").err == expected


def test_the_preview_of_a_raw_file_does_not_pass_for_the_picture(cli):
    with tifffile.TiffWriter("in.dng") as tiff:
        tiff.write(noise(3, 4, 3), photometric="rgb", subfiletype=1, subifds=1)
        tiff.write(noise(6, 8, dtype=np.uint16))
    assert "only page is a preview" in cli(UPSCALE + "in.dng -o out.png").err


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("source", ["in.webp", "in.avif", "text.png"])
def test_exif_reaches_a_jpeg_from_any_type(cli, source, orientation):
    exif, texts = Image.Exif(), PngImagePlugin.PngInfo()
    exif.update({Tag.Make: "Maker", Tag.Orientation: orientation})
    texts.add_text("Raw profile type exif", f"\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}\n")
    options = {"pnginfo": texts} if source == "text.png" else {"exif": exif}
    Image.fromarray(noise(6, 8, 3)).save(source, **options)
    assert cli(UPSCALE + f"{source} -o out.jpg").err == ""
    with Image.open("out.jpg") as result:
        assert result.size == ((16, 12) if orientation == 1 else (12, 16))
        assert (result.getexif()[Tag.Make], result.getexif().get(Tag.Orientation, 1)) == ("Maker", 1)


@pytest.mark.parametrize("source", ["in.jpg", "in.png", "in.webp"])
@pytest.mark.parametrize("contents", [b"", b"no header"])
def test_damaged_exif_costs_only_itself(cli, source, contents):
    Image.fromarray(noise(6, 8, 3)).save(source, exif=b"Exif\0\0" + contents)
    done = cli(UPSCALE + f"{source} -o out.avif")
    assert (done.status, "EXIF data is damaged" in done.err) == (0, bool(contents))


def test_a_photo_with_a_tag_of_the_wrong_type_is_still_turned(cli):
    entries = struct.pack("<HHII", Tag.Orientation, 3, 1, 6) + struct.pack(
        "<HHI4s", Tag.XResolution, 2, 3, b"72"
    )
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    Image.fromarray(noise(6, 8, 3)).save("in.png", exif=exif)
    assert "damaged tag" in cli(UPSCALE + "in.png -o out.png").err
    assert_array_equal(read("out.png").pixels[::2, ::2], np.rot90(noise(6, 8, 3), -1))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_an_hdr_png_keeps_its_colour_space_or_is_told_to_lose_it(cli, dtype):
    stated = bytes([9, 16, 0, 1])  # BT.2020 and PQ
    Path("in.png").write_bytes(with_chunk(noise(6, 8, 3, dtype=dtype), b"cICP", stated))
    assert cli(UPSCALE + "in.png -o out.png").err == ""
    assert dict(png.chunks_of(Path("out.png").read_bytes()))[b"cICP"] == stated
    assert "colour profile" in cli(UPSCALE + "in.png -o out.jpg").err


def test_an_avifs_colour_space_goes_into_a_png(cli):
    Image.fromarray(noise(6, 8, 3)).save("in.avif")
    assert "colour_space" not in read("in.avif").metadata
    head, tail = Path("in.avif").read_bytes().split(b"nclx")
    Path("in.avif").write_bytes(head + b"nclx" + struct.pack(">HH", 12, 13) + tail[4:])  # Display P3
    assert cli(UPSCALE + "in.avif -o out.png").err == ""
    assert dict(png.chunks_of(Path("out.png").read_bytes()))[b"cICP"] == bytes([12, 13, 0, 1])


def test_frames_in_rgb_get_no_grey_profile(cli):
    first, second = (Image.fromarray(noise(6, 8, seed=n)) for n in range(2))
    grey = PROFILE[:16] + b"GRAY" + PROFILE[20:]
    first.save("in.png", save_all=True, append_images=[second], icc_profile=grey)
    assert "colour profile" in cli(UPSCALE + "in.png -o out.png").err
    assert "icc_profile" not in read("out.png").metadata


def test_an_image_of_a_deep_png_keeps_its_transparent_colour():
    deep = noise(6, 8, 3, dtype=np.uint16)
    image = Image.open(io.BytesIO(with_chunk(deep, b"tRNS", deep[2, 3].astype(">u2").tobytes())))
    with pytest.warns(RuntimeNotice, match="16 bits"):
        assert np.argwhere(unpack(image, "it").pixels[..., 3] == 0).tolist() == [[2, 3]]


def test_a_webp_keeps_the_colours_under_alpha_that_is_data(cli):
    texture = noise(6, 8, 4) * np.array([1, 1, 1, 0], np.uint8)
    Image.fromarray(texture).save("in.png")
    cli(UPSCALE + "in.png -o out.webp --alpha data")
    assert_array_equal(read("out.webp").pixels[::2, ::2], texture)
