import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from pyncnn_vk import extras
from support.clips import COLOURS, MILLISECOND, planes_of, read_clip, write_clip, yuv_of
from support.harness import half

UPSCALE = "upscale m.param --device cpu "
UNEVEN = [0, 33, 50, 150, 151, 400]
CHAPTER = {"id": 1, "start": 0, "end": 100, "time_base": MILLISECOND, "metadata": {"title": "Début"}}


@pytest.fixture(autouse=True)
def _doubling_model(_in_an_empty_folder, write_model):
    write_model("Input x 0 1 x", "Interp double 1 1 x y 0=1 1=2.0 2=2.0")


def files():
    return sorted(path.name for path in Path().iterdir() if path.stem != "m")


def decorate(container, stream):
    stream.set_display_rotation(90)
    stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
    container.set_chapters([CHAPTER])
    container.metadata["title"] = "A film"


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_all_but_the_size_survives(cli, suffix):
    is_mkv = suffix == "mkv"
    # FFmpeg would take what stands before a colon for a protocol. Windows allows none in a name.
    source = f"a.{suffix}" if sys.platform == "win32" else f"a:b.{suffix}"

    def prepare(container, stream):
        decorate(container, stream)
        if is_mkv:
            container.add_attachment("font.ttf", "font/ttf", b"glyphs")

    write_clip(source, UNEVEN, sounds=["aac", "libopus"], subtitles=is_mkv, prepare=prepare)
    result = cli(UPSCALE + f"{source} -o out.{suffix}")
    assert (result.status, result.err) == (0, "")
    before, after = read_clip(source), read_clip(f"out.{suffix}")
    assert after.times == before.times == UNEVEN
    assert (after.streams, after.tracks, after.chapters) == (before.streams, before.tracks, before.chapters)
    assert len(after.tracks) >= 2 + is_mkv
    assert (after.aspect, after.tags["title"]) == (Fraction(4, 3), "A film")
    assert {(frame.width, frame.height, frame.rotation) for frame in after.frames} == {(96, 64, 90)}


@pytest.mark.parametrize("arguments", ["out.webm", "out.mkv --codec ffv1", "out.mkv --codec av1"])
@pytest.mark.parametrize("title", [None, "The picture"])
def test_the_pixel_aspect_survives_a_codec_that_does_not_carry_it(cli, arguments, title):
    def prepare(container, stream):
        decorate(container, stream)
        stream.metadata.update({"title": title} if title else {})

    write_clip("in.mkv", sounds=["libopus"], prepare=prepare)
    assert cli(UPSCALE + f"in.mkv -o {arguments}").status == 0
    after = read_clip(arguments.split()[0])
    assert (after.aspect, len(after.frames)) == (Fraction(4, 3), 6)
    with av.open(arguments.split()[0]) as container:
        assert container.streams.video[0].metadata.get("title") == title


def test_transparency_goes_into_a_webm_and_out_again(cli):
    write_clip("in.mkv", codec="ffv1", pix_fmt="yuva420p")
    assert cli(UPSCALE + "in.mkv -o half.webm").err == ""
    assert cli(UPSCALE + "half.webm -o out.mkv --codec ffv1").err == ""
    for frame in read_clip("out.mkv").frames:
        assert_allclose(planes_of(frame)[3], 128, atol=2)


def test_a_tag_that_is_not_utf_8_stops_nothing(cli):
    write_clip("in.mp4", prepare=decorate)
    Path("in.mp4").write_bytes(Path("in.mp4").read_bytes().replace(b"A film", b"A f\xeflm"))
    assert cli(UPSCALE + "in.mp4 -o out.mkv").status == 0
    hands_bytes_on = int(av.__version__.partition(".")[0]) >= 19
    with av.open("out.mkv") as container:
        title = container.metadata["title"].encode(errors="surrogateescape")
    assert title == (b"A f\xeflm" if hands_bytes_on else "A f\ufffdlm".encode())


@pytest.mark.parametrize(
    ("pix_fmt", "matrix", "is_full", "options"),
    [
        ("yuv420p", 1, False, ""),
        ("yuv420p", 6, True, ""),
        ("yuv420p", 1, True, "--tile 20"),
        ("yuv420p", 9, False, "--tta"),
        ("yuv444p", 1, False, ""),
        ("yuv420p10le", 9, False, ""),
        ("yuv422p10le", 1, True, "--tile 20"),
        ("yuv444p10le", 6, False, ""),
    ],
)
def test_the_model_sees_true_colours_and_the_result_is_stored_like_the_source(
    cli, write_model, pix_fmt, matrix, is_full, options
):
    """The model rotates the channels, which a wrong matrix would not survive."""
    write_model(
        "Input x 0 1 x",
        "Slice cut 1 2 x r gb -23300=2,1,2",
        "Concat turn 2 1 gb r z",
        "Interp double 1 1 z y 0=1 1=2.0 2=2.0",
    )
    write_clip("in.mkv", codec="ffv1", pix_fmt=pix_fmt, matrix=matrix, is_full=is_full)
    assert cli(UPSCALE + f"in.mkv -o out.mkv --codec ffv1 {options}").err == ""
    for frame, (r, g, b) in zip(read_clip("out.mkv").frames, COLOURS, strict=True):
        assert (frame.format.name, frame.colorspace, frame.color_range) == (pix_fmt, matrix, 1 + is_full)
        expected = yuv_of((g, b, r), matrix, is_full, frame.format.components[0].bits)
        for plane, level in zip(planes_of(frame), expected, strict=True):
            assert_allclose(plane, level, atol=2.5 if "10" in pix_fmt else 1.6)


@pytest.mark.vulkan
@pytest.mark.parametrize(("pix_fmt", "options"), [("yuv420p", "--scale 1.5"), ("yuv420p10le", "")])
def test_a_ramp_keeps_its_levels_on_the_device(cli, pix_fmt, options):
    def paint(frame):
        luma, u, v = planes_of(frame)
        luma[...], u[...], v[...] = grey + np.arange(48) - 24, grey + np.arange(16)[:, None], grey

    grey = 512 if "10" in pix_fmt else 128
    write_clip("in.mkv", [0, 40, 80], codec="ffv1", pix_fmt=pix_fmt, paint=paint)
    options += f" --codec ffv1 --device vulkan --precision {half()}"
    result = cli(f"upscale m.param in.mkv -o out.mkv {options}")
    assert result.err == ""
    luma, u, v = planes_of(read_clip("out.mkv").frames[-1])
    scale = luma.shape[1] / 48
    assert_allclose(luma - (np.arange(48 * scale) + 0.5) / scale, grey - 24.5, atol=1.3)
    assert_allclose(u - (np.arange(16 * scale)[:, None] + 0.5) / scale, grey - 0.5, atol=1.3)
    assert_allclose(v, grey, atol=1)


@pytest.mark.parametrize(
    ("pix_fmt", "arguments", "codec"),
    [
        ("yuv420p", "out.mp4", "h264"),
        ("yuv420p", "out.webm", "vp9"),
        ("yuv420p", "out.ts", "h264"),
        ("yuv420p", "out.avi", "h264"),
        ("yuv420p", "out.mkv --codec av1", "av1"),
        ("yuv420p10le", "out.mp4", "hevc"),
        ("yuv422p10le", "out.mov --codec prores", "prores"),
    ],
)
def test_the_codec_suits_the_container_and_the_depth(cli, pix_fmt, arguments, codec):
    write_clip("in.mkv", codec="ffv1", pix_fmt=pix_fmt)
    result = cli(UPSCALE + f"in.mkv -o {arguments}")
    assert (result.status, result.err) == (0, "")
    clip = read_clip(arguments.split()[0])
    assert (clip.codec, len(clip.frames), clip.frames[0].format.name) == (codec, 6, pix_fmt)


def add_noise(frame):
    luma = planes_of(frame)[0]
    luma[...] = np.random.default_rng(luma[0, 0]).integers(60, 200, luma.shape)


def test_a_lower_quality_gives_a_smaller_file(cli):
    write_clip("in.mkv", paint=add_noise)
    for quality in (10, 40):
        cli(UPSCALE + f"in.mkv -o {quality}.mp4 --quality {quality}")
    assert Path("10.mp4").stat().st_size > 2 * Path("40.mp4").stat().st_size


def test_tracks_are_converted_for_a_container_that_cannot_hold_them(cli):
    write_clip("in.mkv", UNEVEN, sounds=["aac"], subtitles=True, prepare=decorate)
    assert "converted to mov_text" in cli(UPSCALE + "in.mkv -o out.mp4").err
    assert any(
        text.endswith("Grüße".encode()) and time == 50 for time, text in read_clip("out.mp4").tracks[2]
    )
    assert "converted to ass" in cli(UPSCALE + "out.mp4 -o back.mkv").err
    assert [(time, text[-7:].decode()) for time, text in read_clip("back.mkv").tracks[2]] == [(50, "Grüße")]
    there, back = read_clip("out.mp4"), read_clip("back.mkv")
    assert (back.times, back.tracks[1]) == (UNEVEN, there.tracks[1])
    assert "audio track 1 (aac) as it is, so it was converted" in cli(UPSCALE + "in.mkv -o out.webm").err
    assert len(read_clip("out.webm").tracks[1]) > 10


def test_what_a_container_cannot_hold_is_announced(cli):
    write_clip("in.mkv", UNEVEN, subtitles=True, prepare=decorate)
    result = cli(UPSCALE + "in.mkv -o out.avi")
    assert result.status == 0
    for loss in ("subtitle track 1", "uneven timestamps", "rotation", "chapters"):
        assert loss in result.err


def test_a_gif_becomes_a_video_of_even_size(cli):
    frames = [Image.new("RGB", (21, 15), colour) for colour in COLOURS[:3]]
    frames[0].save("in.gif", save_all=True, append_images=frames[1:], duration=[100, 30, 70])
    assert cli(UPSCALE + "in.gif -o out.mp4 --scale 3").err == ""
    clip = read_clip("out.mp4")
    assert (clip.times, clip.frames[0].width, clip.frames[0].height) == ([0, 100, 130], 64, 46)
    assert_allclose(
        [plane.mean() for plane in planes_of(clip.frames[1])], yuv_of(COLOURS[1], 6, False, 8), atol=2
    )


def test_an_unsaid_matrix_is_said_once_players_would_guess_another(cli):
    write_clip("in.mkv", [0], size=(16, 300), matrix=2)
    for scale, matrix in ((1, 2), (2, 6)):
        cli(UPSCALE + f"in.mkv -o out.mkv --scale {scale}")
        assert read_clip("out.mkv").frames[0].colorspace == matrix


def faststart(container, _stream):
    container.container_options["movflags"] = "faststart"


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "avi"])
@pytest.mark.parametrize("damage", ["cut", "hole", "text"])
def test_a_video_that_lacks_much_is_refused_and_leaves_no_file(cli, suffix, damage):
    source = Path(f"in.{suffix}")
    write_clip(source, range(0, 800, 40), paint=add_noise, prepare=faststart)
    whole = source.read_bytes()
    half, hole = len(whole) * 3 // 5, len(whole) // 4
    damaged = {
        "cut": whole[:half],
        "hole": whole[:half] + bytes(hole) + whole[half + hole :],
        "text": b"<html>",
    }
    source.write_bytes(damaged[damage])
    result = cli(UPSCALE + f"{source} -o out.mkv")
    assert (result.status, files()) == (1, [source.name])
    assert result.err.startswith(
        "error: cannot read in." if damage == "text" else f"error: {source} is damaged"
    )


def test_a_folder_may_hold_videos_and_a_terminal_shows_their_pace(cli, monkeypatch):
    Path("in/deep").mkdir(parents=True)
    write_clip("in/deep/a.mp4")
    write_clip("in/b.avi", codec="mpeg4")
    Path("in/bad.mkv").write_bytes(b"no video")
    Image.new("RGB", (2, 2)).save("in/c.jpg")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    result = cli(UPSCALE + "in -o out")
    assert "Files: 3 done, 1 failed" in result.out
    assert sorted(path.name for path in Path("out").rglob("[!.]*.*")) == ["a.mp4", "b.mkv", "c.png"]
    assert read_clip("out/b.mkv").times == [0, 40, 80, 120, 160, 200]
    assert "3 done before" in cli(UPSCALE + "in -o out").out
    assert "frames/s" in cli(UPSCALE + "in/b.avi -o b.mkv").err


def test_without_the_extra_the_error_names_it(cli, monkeypatch):
    Path("in").mkdir()
    write_clip("in/a.mkv")
    Image.new("RGB", (2, 2)).save("in/b.png")
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    for arguments, status in (("in/a.mkv -o a.mkv", 1), ("in -o out", 0)):
        result = cli(UPSCALE + arguments)
        assert (result.status, "pyncnn-vk[video]" in result.err) == (status, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-o out.png", "must be one too"),
        ("-o - --format mkv", "for one picture"),
        ("-o out.mkv --codec nonesuch", "no video codec 'nonesuch'"),
        ("-o out.mkv --codec aac", "no video codec 'aac'"),
        ("-o out.webm --codec h264", "cannot hold libx264"),
        ("-o out.mkv --quality 90", "from 0, the best, to 51"),
        ("-o out.mkv --codec ffv1 --quality 9", "no scale of quality"),
        ("-o in.mkv", "is an input"),
    ],
)
def test_a_mistake_is_named(cli, arguments, cause):
    write_clip("in.mkv")
    result = cli(UPSCALE + f"in.mkv {arguments}")
    assert (result.status, files()) == (1, ["in.mkv"])
    assert cause in result.err


def test_a_file_of_sound_is_refused(cli):
    with av.open("in.mkv", "w") as container:
        stream = container.add_stream("flac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 800), "i2"), "s16", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux([*stream.encode(silence), *stream.encode()])
    assert "holds no video" in cli(UPSCALE + "in.mkv -o out.mkv").err
