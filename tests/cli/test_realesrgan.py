import re
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from pyncnn_vk.cli import realesrgan
from pyncnn_vk.cli.realesrgan import job

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 70, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def _models_and_picture(_in_an_empty_folder, write_model):
    Path("models").mkdir()
    for name, scale in (("realesr-animevideov3-x4", 4), ("realesr-animevideov3-x2", 2), ("other", 3)):
        write_model("Input data 0 1 data", f"Interp up 1 1 data output 0=1 1={scale}.0 2={scale}.0")
        for suffix in ("param", "bin"):
            Path(f"m.{suffix}").rename(f"models/{name}.{suffix}")
    Image.fromarray(PIXELS).save("in.png")


@pytest.fixture
def command(capsys):
    def call(line):
        with pytest.raises(SystemExit) as ending:
            realesrgan.main(["-g", "-1", "", *line.split()])
        return SimpleNamespace(status=ending.value.code, err=capsys.readouterr().err)

    return call


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ("", (280, 160)),
        ("-s 2 -j 1:2:2 -x -f jpg", (140, 80)),
        ("-s 3", (210, 120)),
        ("-n other -m models", (210, 120)),
        ("-n other -s 2", (140, 80)),
        ("-z 2 -s 1 -c 0", (70, 40)),
        ("-w 100", (100, 57)),
        ("-r 30x50:catmullrom", (30, 50)),
    ],
)
def test_the_flags_choose_the_model_and_the_size(command, options, size):
    assert command(f"-i in.png -o new/out.png {options}").status == 0
    with Image.open("new/out.png") as result:
        assert (result.format, result.size) == ("PNG", size)


def test_progress_is_a_line_for_each_tile(command):
    lines = command("-i in.png -o in.png -s 2 -t 32 -v").err.splitlines()
    assert lines == [
        "[-1 cpu]",
        "0.00%",
        "16.67%",
        "33.33%",
        "50.00%",
        "66.67%",
        "83.33%",
        "100.00%",
        "in.png -> in.png done",
    ]
    np.testing.assert_array_equal(Image.open("in.png"), PIXELS.repeat(2, 0).repeat(2, 1))


def test_a_folder_is_named_as_by_the_original_and_a_bad_file_stops_nothing(command):
    Path("in/deep").mkdir(parents=True)
    for name in ("a.jpg", "a.png", "b.webp", "deep/c.png"):
        Image.new("L", (2, 2)).save(f"in/{name}")
    Path("in/bad.png").write_text("no picture")
    result = command("-i in -o out -f webp")
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.png.webp", "a.webp", "b.webp"]
    assert (result.status, bool(re.search("decode image .*bad.png failed", result.err))) == (1, True)


def test_transparency_turns_a_jpeg_into_a_png_but_not_for_upscayl(command):
    Image.new("LA", (2, 2), (9, 100)).save("in.png")
    assert "has alpha channel" in command("-i in.png -o out.jpg").err
    assert Image.open("out.jpg.png").getpixel((0, 0)) == (9, 9, 9, 100)
    command("-i in.png -o out.jpg -c 0")
    assert Image.open("out.jpg").mode == "RGB"


@pytest.mark.parametrize("suffix", ["jpg", "webp"])
def test_compression_makes_a_smaller_file(command, suffix):
    for level in (0, 70):
        command(f"-i in.png -o {level}.{suffix} -s 1 -c {level}")
    assert Path(f"0.{suffix}").stat().st_size > 2 * Path(f"70.{suffix}").stat().st_size


def test_two_devices_work_at_once(command, monkeypatch):
    Path("in").mkdir()
    for number in range(6):
        Image.new("RGB", (2, 2)).save(f"in/{number}.png")
    both, used, enlarge = threading.Barrier(2, timeout=20), set(), job.enlarge

    def meeting(upscaler, *arguments):
        used.add(upscaler._net)
        both.wait()
        return enlarge(upscaler, *arguments)

    monkeypatch.setattr(job, "enlarge", meeting)
    assert command("-i in -o out -g -1,-1 -t 0,32 -j 1:2,2:2").status == 0
    assert (len(used), len(list(Path("out").iterdir()))) == (2, 6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-i in.png", "required: -o"),
        ("-i in.png -o out.bmp", "invalid outputpath extension"),
        ("-i in.png -o models", "both be files"),
        ("-i models -o out.png", "both be files"),
        ("-i models -o out -f gif", "invalid format"),
        ("-i no.png -o out.png", "decode image no.png failed"),
        ("-i in.png -o out.png -t 8", "invalid tilesize"),
        ("-i in.png -o out.png -j 0:1:1", "invalid thread count"),
        ("-i in.png -o out.png -g 99", "invalid gpu device"),
        ("-i in.png -o out.png -c 101", "invalid compression"),
        ("-i in.png -o out.png -r 5", "invalid resize"),
        ("-i in.png -o out.png -n nonesuch", "neither nonesuch.param"),
    ],
)
def test_a_mistake_is_named(command, arguments, cause):
    result = command(arguments)
    assert (result.status, "Error: " in result.err, cause in result.err) == (255, True, True)


def colours_in(folder):
    return {path.name: Image.open(path).convert("RGB").getpixel((0, 0)) for path in Path(folder).iterdir()}


def test_a_folder_into_itself_replaces_no_file_by_the_result_of_another(command):
    Path("in").mkdir()
    for name, level in (("a.bmp", 1), ("a.png", 2), ("a.bmp.png", 3)):
        Image.new("L", (2, 2), level).save(f"in/{name}")
    assert command("-i in -o in").status == 0
    levels = {name: colour[0] for name, colour in colours_in("in").items()}
    assert levels == {"a.bmp": 1, "a.bmp.png.png": 1, "a.png": 2, "a.bmp.png": 3}
    assert Image.open("in/a.png").size == (8, 8)


def test_the_png_that_stands_in_for_a_jpeg_replaces_no_input(command):
    Path("in").mkdir()
    Image.new("RGBA", (2, 2), (1, 1, 1, 9)).save("in/a.png")
    Image.new("RGB", (2, 2), (7, 7, 7)).save("in/a.jpg.png")
    result = command("-i in -o in -f jpg")
    assert (result.status, "is an input" in result.err) == (1, True)
    assert colours_in("in")["a.jpg.png"] == (7, 7, 7)


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_an_input_behind_a_link_is_not_replaced(command):
    for folder in ("in", "out"):
        Path(folder).mkdir()
    Image.new("L", (2, 2), 1).save("in/a.png")
    Image.new("L", (2, 2), 2).save("out/a.png")
    Path("in/b.png").symlink_to("../out/a.png")
    assert command("-i in -o out").status == 0
    assert colours_in("out") == {"a.png": (2, 2, 2), "a.png.png": (1, 1, 1), "b.png": (2, 2, 2)}


def test_names_that_a_mac_takes_for_one_get_outputs_of_their_own(command):
    Path("in").mkdir()
    for name in ("\u00e9.jpg", "e\u0301.bmp"):
        Image.new("RGB", (2, 2)).save(f"in/{name}")
    assert command("-i in -o out").status == 0
    assert sorted(path.name.count(".") for path in Path("out").iterdir()) == [1, 2]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
def test_a_private_picture_stays_private_when_it_is_replaced(command):
    Path("in.png").chmod(0o600)
    assert command("-i in.png -o in.png").status == 0
    assert Path("in.png").stat().st_mode & 0o777 == 0o600
