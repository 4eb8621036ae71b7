"""Wrong timestamps, gaps and files that were cut short, one at a time."""

import struct
from pathlib import Path

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyncnn_vk import InputError, RuntimeNotice, process_video
from support.clips import write_clip
from support.odd_clips import BEEP, RATE, Part, is_in_step, play, write_recording

pytestmark = pytest.mark.filterwarnings("error::pyncnn_vk.RuntimeNotice", "ignore:.*so it was converted")


def patch_time(path, stream, old, new):
    """Changes a Matroska block's milliseconds in place, as FFmpeg's muxer would refuse to write them."""
    with av.open(path) as container:
        (place,) = (packet.pos + 1 for packet in container.demux(stream) if packet.pts == old)
    data = bytearray(Path(path).read_bytes())
    struct.pack_into(">h", data, place, struct.unpack_from(">h", data, place)[0] + new - old)
    Path(path).write_bytes(data)


@pytest.mark.parametrize("wrong", [120, 40, 30_000])
def test_one_frame_with_a_wrong_time_moves_no_other(wrong, doubler):
    write_recording("in.mkv", [Part(0, reorders=False, sound="pcm_s16le")])
    patch_time("in.mkv", 0, 160, wrong)
    process_video("in.mkv", "out.mp4", upscale=doubler)
    times = np.array(is_in_step("out.mp4", 16).times)
    assert (np.diff(times) > 0).all()
    assert_allclose(np.delete(times, 4), np.delete(np.arange(16), 4) / RATE, atol=0.001)


@pytest.mark.parametrize("output", ["out.mkv", "out.mp4", "out.webm"])
@pytest.mark.parametrize("wrong", [160, 0, 30_000])
def test_one_packet_of_sound_with_a_wrong_time_moves_no_other(wrong, output, doubler):
    write_recording("in.mkv", [Part(0, reorders=False, sound="pcm_s16le")])
    patch_time("in.mkv", 1, 200, wrong)
    process_video("in.mkv", output, upscale=doubler)
    assert abs(is_in_step(output, 16).drift) < 0.025


@pytest.mark.parametrize("output", ["out.mkv", "out.mp4", "out.webm", "out.avi"])
@pytest.mark.parametrize("last_stuck", [360, 600])
def test_sound_whose_clock_stands_still_plays_on(last_stuck, output, doubler):
    write_recording("in.mkv", [Part(0, reorders=False, sound="pcm_s16le")])
    for time in range(80, last_stuck + 1, 40):
        patch_time("in.mkv", 1, time, 40)
    process_video("in.mkv", output, upscale=doubler)
    assert abs(is_in_step(output, 16).drift) < 0.025


def test_frames_that_overlap_while_the_sound_goes_on_are_fitted_in(doubler):
    write_recording("in.mkv", [Part(0, 32, reorders=False, sound="pcm_s16le")])
    # The second frame is long, and the clock makes up for that at the sixth.
    for old in (200, 160, 120, 80):
        patch_time("in.mkv", 0, old, old + 130)
    process_video("in.mkv", "out.mp4", upscale=doubler)
    seen = play("out.mp4")
    assert seen.numbers == list(range(32))
    assert_allclose([*seen.beeps, *seen.times[12:]], np.array([BEEP, *range(12, 32)]) / RATE, atol=0.002)


def test_a_long_gap_in_the_picture_stays_if_the_sound_goes_on(doubler):
    write_recording("in.ts", [Part(0, 320, missing=range(12, 316), reorders=False, sound="mp2")])
    process_video("in.ts", "out.mkv", upscale=doubler)
    times = play("out.mkv").times
    assert_allclose(times[12] - times[11], 305 / RATE, atol=0.002)


@pytest.mark.parametrize("suffix", [".ts", ".vob"])
def test_sound_that_first_appears_after_a_while_is_kept(suffix, doubler):
    parts = [Part(0, 250, 20, sound=None), Part(0, 16, 270, sound="ac3")]
    for part in parts:
        part.codec, part.reorders = "mpeg2video", False
    write_recording("in" + suffix, parts)
    process_video("in" + suffix, "out.mkv", upscale=doubler)
    seen = play("out.mkv")
    assert_allclose(seen.beeps, [seen.times[250 + BEEP]], atol=0.025)


def test_a_recording_may_begin_between_key_frames_and_end_within_a_frame(doubler):
    write_recording("whole.ts", [Part(0, 24, reorders=False)])
    with av.open("whole.ts") as container:
        places = [packet.pos for packet in container.demux(video=0) if packet.size]
    data = Path("whole.ts").read_bytes()
    Path("in.ts").write_bytes(data[: places[0]] + data[places[2] : places[-1] + 100])
    process_video("in.ts", "out.mkv", upscale=doubler)
    seen = play("out.mkv")
    assert seen.numbers[:17] == list(range(6, 23))
    assert_allclose(seen.beeps, [seen.times[BEEP - 6]], atol=0.025)


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "avi"])
def test_a_last_frame_that_is_cut_short_is_no_damage(suffix, doubler):
    source = Path(f"in.{suffix}")
    write_clip(
        source,
        range(0, 800, 40),
        "mpeg4",
        prepare=lambda x, _: x.container_options.update(movflags="faststart") if suffix == "mp4" else None,
    )
    with av.open(source) as container:
        last = [packet.pos + packet.size // 2 for packet in container.demux(video=0) if packet.size][-1]
    source.write_bytes(source.read_bytes()[:last])
    assert process_video(source, "out.mkv", upscale=doubler).frames >= 19


def test_what_there_is_of_a_short_file_can_be_asked_for(doubler):
    write_recording("in.mkv", [Part(0, 60)])
    Path("in.mkv").write_bytes((data := Path("in.mkv").read_bytes())[: len(data) // 2])
    with pytest.raises(InputError, match=r"lacks \d\.\d s of its 2\.4 s.*--end 2"):
        process_video("in.mkv", "out.mkv", upscale=doubler)
    with pytest.warns(RuntimeNotice, match="lacks"):
        frames = process_video("in.mkv", "out.mkv", upscale=doubler, end=2).frames
    assert 20 < frames < 45


def test_frames_that_an_avi_repeats_at_its_end_are_no_damage(doubler):
    write_clip("in.avi", [0, 40, 2000], "mjpeg", "yuvj420p", is_full=True)
    data = Path("in.avi").read_bytes()
    with av.open("in.avi") as container:
        last = [packet for packet in container.demux(video=0) if packet.size][-1]
    # The last frame becomes an empty chunk like those before it, and the index goes.
    Path("in.avi").write_bytes(data[: last.pos - 4] + bytes(4))
    assert process_video("in.avi", "out.mkv", upscale=doubler).frames == 2
