"""Only a part of a video, from a chosen start to a chosen end."""

from fractions import Fraction

import av
import pytest
from numpy.testing import assert_allclose

from pyncnn_vk import InputError, process_video
from support.clips import read_clip, write_clip
from support.odd_clips import BEEP, RATE, Part, play, write_recording

pytestmark = pytest.mark.filterwarnings("error::pyncnn_vk.RuntimeNotice", "ignore:.*so it was converted")


def test_sound_of_long_packets_is_cut_in_step_for_an_avi(doubler):
    write_recording("in.mkv", [Part(0, 30, sound="flac")])
    process_video("in.mkv", "out.avi", upscale=doubler, start=0.16)
    assert_allclose(play("out.avi").beeps, [(BEEP - 4) / RATE], atol=0.005)


@pytest.mark.parametrize("output", ["out.mkv", "out.mp4", "out.avi", "out.webm"])
@pytest.mark.parametrize("sound", ["aac", "pcm_s16le"])
def test_a_part_has_its_own_frames_and_sound(output, sound, doubler):
    write_recording("in.mkv", [Part(0, 60, sound=sound)])
    first = play("in.mkv").times[0]
    process_video("in.mkv", output, upscale=doubler, start=first + 0.2, end=f"0:00:{first + 1:.3f}")
    seen = play(output)
    assert seen.numbers == list(range(5, 25))
    assert_allclose([seen.times[0], *seen.beeps], [0, (BEEP - 5) / RATE], atol=0.025)
    with av.open(output) as container:
        assert abs(container.duration / av.time_base - 0.8) < 0.07


@pytest.mark.parametrize(("fps", "times"), [(None, [0, 40, 80, 120]), (2, [0, 500, 1000, 1500])])
def test_a_part_ends_within_a_frame_that_stands_for_long(fps, times, doubler, blender):
    write_clip("in.mp4", times=(0, 40, 80, 120, 9000, 9040), codec="mpeg4")
    process_video("in.mp4", "out.mp4", upscale=doubler, interpolate=fps and blender, fps=fps, end=2)
    assert read_clip("out.mp4").times == times
    with av.open("out.mp4") as container:
        assert abs(container.duration / av.time_base - 2) < 0.002


def test_a_part_moves_subtitles_and_chapters(doubler):
    def prepare(container, _stream):
        chapter = {"time_base": Fraction(1, 1000), "metadata": {}}
        container.set_chapters([chapter | {"id": n, "start": 60 * n, "end": 60 * n + 60} for n in range(4)])

    write_clip("in.mkv", subtitles=True, prepare=prepare)
    process_video("in.mkv", "out.mkv", upscale=doubler, start=0.08, end=0.16)
    clip = read_clip("out.mkv")
    assert (clip.times, [time for time, _ in clip.tracks[1]]) == ([0, 40], [0])
    assert [(round(1000 * a), round(1000 * b)) for a, b, _ in clip.chapters] == [(0, 40), (40, 80)]
    with pytest.raises(InputError, match="none between the start and the end"):
        process_video("in.mkv", "out.mkv", upscale=doubler, start="1:00")
