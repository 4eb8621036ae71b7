"""`interpolate`, and the options that it shares with `upscale`."""

import io
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageSequence

from pyncnn_vk.pictures.animation import Timing
from pyncnn_vk.pictures.files import Unpacked, read_unpacked
from pyncnn_vk.planning.planner import Planner
from support.clips import planes_of, read_clip, write_clip
from support.interpolators import DOUBLER, write_blender
from support.odd_clips import Part, play, write_recording

INTERPOLATE, UPSCALE = "interpolate blend.param --device cpu ", "upscale double.param --device cpu "


@pytest.fixture(autouse=True)
def _models(_in_an_empty_folder):
    write_blender()
    write_blender(name="double", layers=DOUBLER)


def write_animation(path, levels=(40, 60, 80), durations=(100, 60, 80), **options):
    frames = [Image.new("RGB", (12, 8), (level,) * 3) for level in levels]
    frames[0].save(
        path, save_all=True, append_images=frames[1:], duration=list(durations), lossless=True, **options
    )


def read_animation(path):
    with Image.open(path) as image:
        return [
            (x.convert("RGB").getpixel((0, 0))[0], x.info["duration"]) for x in ImageSequence.Iterator(image)
        ]


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_an_animation_that_loops_leads_back_to_its_start(cli, suffix):
    write_animation(f"in.{suffix}", (40, 60, 50), loop=0)
    result = cli(INTERPOLATE + f"in.{suffix} -o out.{suffix}")
    assert (result.status, result.err) == (0, "")
    assert read_animation(f"out.{suffix}") == [(40, 50), (50, 50), (60, 30), (55, 30), (50, 40), (45, 40)]


def test_an_animation_that_plays_once_ends_on_its_last_frame_and_no_cut_is_blended(cli):
    write_animation("in.webp", (40, 60, 200), loop=1)
    assert cli(UPSCALE + "in.webp -o out.webp --interpolate blend.param --fps 25").status == 0
    assert read_animation("out.webp") == [(level, 40) for level in (40, 48, 56, 60, 200, 200)]
    assert Image.open("out.webp").size == (24, 16)


@pytest.mark.parametrize("output", ["out.png", "out.png --width 24", "out.gif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_cut_out_of_any_depth_shows_no_hidden_colour(cli, output, dtype):
    white = np.iinfo(dtype).max
    frames = [np.full((8, 12, 4), white // 255 * level, dtype) for level in (100, 120)]
    for frame in frames:
        frame[..., 3], frame[:, :4] = white, (white, 0, 0, 0)
    Path("in.png").write_bytes(Unpacked(frames, {}, Timing((100, 100), 1)).encode("PNG", ""))
    assert cli(INTERPOLATE + f"in.png -o {output}").status == 0
    between = read_unpacked(Path(output.split()[0]), "PNG").frames[1]
    assert between.dtype == (np.uint8 if "gif" in output else dtype)
    levels = between / np.iinfo(between.dtype).max * 255
    assert (levels[0, 0, 3], levels[0, -1, 3]) == (0, 255)
    assert_allclose(levels[levels[..., 3] > 0, :3], 110, atol=1)


def test_a_gif_gets_no_frame_that_viewers_would_slow_down(cli):
    write_animation("in.gif", durations=(30, 40, 100))
    assert "at most 50 frames a second" in cli(INTERPOLATE + "in.gif -o out.gif --times 4").err
    frames = read_animation("out.gif")
    assert frames[:3] == [(40, 30), (60, 20), (70, 20)]
    assert sum(duration for _, duration in frames) == 170


def test_a_folder_s_videos_and_animations_go_on_past_one_that_fails(cli, monkeypatch):
    Path("in").mkdir()
    write_animation("in/a.gif")
    for name in "bcd":
        write_clip(f"in/{name}.mp4")
    Image.new("RGB", (4, 4)).save("in/still.webp")
    opened = av.open
    monkeypatch.setattr(
        av, "open", lambda name, *a, **k: [][0] if "in/b." in str(name) else opened(name, *a, **k)
    )
    result = cli(INTERPOLATE + "in -o out")
    assert "Files: 3 done, 2 failed" in result.out
    assert "is a still picture" in result.err and "b.mp4: IndexError" in result.err
    assert (len(read_animation("out/a.gif")), len(read_clip("out/d.mp4").frames)) == (6, 12)
    assert "other options" in cli(INTERPOLATE + "in -o out --times 3").err


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ("", (40, 24)),
        ("--scale 3", (30, 18)),
        ("--width 36", (36, 22)),
        ("--height 9", (15, 9)),
        ("--width 7 --height 30", (7, 30)),
    ],
)
@pytest.mark.parametrize("mode", ["RGB", "LA"])
def test_then_gives_what_one_command_after_another_does(cli, options, size, mode):
    write_blender(name="smooth", layers=[x.replace("y 0=1", "y 0=3") for x in DOUBLER])
    pixels = np.random.default_rng(0).integers(1, 256, (6, 10, len(mode)), np.uint8)
    Image.fromarray(pixels).save("in.png")
    assert cli(UPSCALE + f"in.png -o both.png --then smooth.param {options}").err == ""
    cli(UPSCALE + "in.png -o half.png")
    cli(f"upscale smooth.param --device cpu half.png -o last.png --width {size[0]} --height {size[1]}")
    assert Image.open("both.png").size == size
    assert Path("both.png").read_bytes() == Path("last.png").read_bytes()


def piped(cli, monkeypatch, line, given=b""):
    out = io.TextIOWrapper(io.BytesIO())
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(given))))
        patch.setattr(sys, "stdout", out)
        return cli(line), out.buffer.getvalue()


def test_y4m_goes_out_and_comes_in_through_pipes(cli, monkeypatch):
    write_recording("in.ts", [Part(0, matrix=6, missing=range(5, 7), aspect=Fraction(4, 3))])
    result, first = piped(cli, monkeypatch, UPSCALE + "in.ts -o -")
    assert first.startswith(b"YUV4MPEG2 W128 H96 F25:1 Ip A4:3 C420mpeg2 XCOLORRANGE=LIMITED\nFRAME\n")
    assert "Device: cpu" in result.err
    _, second = piped(cli, monkeypatch, INTERPOLATE + "- -o - --start 0.08", first)
    assert second.startswith(b"YUV4MPEG2 W128 H96 F50:1 ")
    assert piped(cli, monkeypatch, UPSCALE + "- -o out.mkv --end 0.4", second)[0].status == 0
    seen = play("out.mkv")
    assert seen.numbers[::2] == [2, 3, 4, 4, 4, 7, 8, 9, 10, 11]  # the gap is filled
    assert_allclose(seen.times, np.arange(20) / 50)
    assert_allclose(seen.shapes[::2], 1, atol=0.12)  # the square is drawn in whole pixels
    assert sorted(path.name for path in Path().glob(".*")) == []


def test_a_pipe_keeps_ten_bits(cli, monkeypatch):
    write_clip("in.mkv", codec="ffv1", pix_fmt="yuv422p10le")
    Path("out.y4m").write_bytes(piped(cli, monkeypatch, INTERPOLATE + "in.mkv -o -")[1])
    with av.open("out.y4m") as container:
        frames = list(container.decode())
    for old, new in zip(read_clip("in.mkv").frames, frames[::2], strict=True):
        assert all(map(np.array_equal, planes_of(old), planes_of(new)))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (UPSCALE + "in.mkv -o out.mkv --fps 50", "need --interpolate"),
        (UPSCALE + "in.gif -o out.gif --start 1", "are for videos"),
        (UPSCALE + "in.mkv -o out.mkv --start soon", "--start must be a time"),
        (UPSCALE + "in.mkv -o out.mkv --then blend.param", "is no upscaler"),
        (UPSCALE + "in.mkv -o out.mkv --interpolate double.param", "is no interpolation model"),
        (UPSCALE + "in.mkv -o - --codec hevc", "has no codec"),
        (UPSCALE + "- -o out.mkv", "holds no Y4M video"),
        (INTERPOLATE + "in.gif -o out.jpg", "holds no animation"),
        (INTERPOLATE + "in.mkv -o out.gif", "must be one too"),
    ],
)
def test_a_mistake_is_named(cli, monkeypatch, line, cause):
    write_clip("in.mkv")
    write_animation("in.gif")
    result, _ = piped(cli, monkeypatch, line, b"nonsense")
    assert (result.status, list(Path().glob("out*"))) == (1, [])
    assert cause in result.err


def test_an_animation_s_repeated_frames_are_enlarged_once(cli, monkeypatch):
    write_animation("in.webp", (40, 41, 200), loop=1)
    runs, start = [], Planner.start
    monkeypatch.setattr(Planner, "start", lambda *a, **k: runs.append(list(a[1])) or start(*a, **k))
    assert cli(UPSCALE + "in.webp -o out.webp --interpolate blend.param --times 4").status == 0
    assert [level for level, _ in read_animation("out.webp")] == [40, 40, 41, 41] + [41] * 4 + [200] * 4
    assert runs.count(["x"]) == 3
