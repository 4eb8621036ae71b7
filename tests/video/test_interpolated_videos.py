from fractions import Fraction

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyncnn_vk import InputError, Net, OutOfMemoryError, process_video
from pyncnn_vk.net import planner_of
from support.clips import planes_of, read_clip, write_clip
from support.interpolators import AVERAGER, BLENDER, DOUBLER, param_of
from support.odd_clips import BEEP, Part, play, write_recording

pytestmark = pytest.mark.filterwarnings("error::pyncnn_vk.RuntimeNotice")


def write_fade(path, times, levels, pix_fmt="yuv420p", size=(48, 32)):
    """A grey slope that is brighter by each frame's level. One corner has colours that RGB cannot hold."""
    remaining = iter(levels)

    def paint(frame):
        luma, u, v = planes_of(frame)[:3]
        unit = 1 << frame.format.components[0].bits - 8
        luma[...], u[...], v[...] = unit * (next(remaining) + np.arange(size[0])), 128 * unit, 128 * unit
        luma[:2, :2], u[0, 0] = 3, 250 * unit

    write_clip(path, times, "ffv1", pix_fmt, size=size, paint=paint)


def levels_of(clip):
    return [
        planes_of(x)[0][-4:, 8:16].mean() / 2 ** (x.format.components[0].bits - 8) - 11.5 for x in clip.frames
    ]


def count_runs(net, monkeypatch):
    planner, runs = planner_of(net), []
    find = planner.find
    monkeypatch.setattr(planner, "find", lambda *arguments: runs.append(arguments) or find(*arguments))
    return runs


@pytest.mark.parametrize(
    ("pix_fmt", "size"),
    [("yuv420p", (48, 32)), ("yuv420p", (47, 31)), ("yuv422p10le", (48, 32)), ("yuva444p", (48, 32))],
)
def test_the_source_s_frames_pass_unchanged_and_uneven_times_are_divided(pix_fmt, size, blender):
    write_fade("in.mkv", [0, 30, 120], [40, 52, 64], pix_fmt, size)
    process_video("in.mkv", "out.mkv", interpolate=blender, times=3, codec="ffv1")
    before, after = read_clip("in.mkv"), read_clip("out.mkv")
    assert after.times[:7] == [0, 10, 20, 30, 60, 90, 120]
    assert_allclose(levels_of(after), [40, 44, 48, 52, 56, 60, 64, 64, 64], atol=0.7)
    for old, new in zip(before.frames, after.frames[::3], strict=True):
        assert all(map(np.array_equal, planes_of(old), planes_of(new)))


@pytest.mark.parametrize(("fps", "count"), [(60, 12), ("59.94", 12), (10, 2), ("75/2", 8)])
def test_any_rate(fps, count, blender):
    write_fade("in.mkv", range(0, 200, 40), range(40, 100, 12))
    process_video("in.mkv", "out.mp4", interpolate=blender, fps=fps, quality=0)
    clip, rate = read_clip("out.mp4"), Fraction(60_000, 1001) if fps == "59.94" else Fraction(fps)
    times = [frame.pts * frame.time_base for frame in clip.frames]
    assert times == [n / rate for n in range(count)]
    assert_allclose(levels_of(clip), [min(40 + 300 * float(time), 88) for time in times], atol=0.8)


def test_no_frame_blends_two_scenes(blender):
    write_fade("in.mkv", range(0, 160, 40), [30, 40, 160, 170])
    process_video("in.mkv", "out.mkv", interpolate=blender, codec="ffv1")
    assert_allclose(levels_of(read_clip("out.mkv")), [30, 35, 40, 40, 160, 165, 170, 170], atol=0.7)


def test_a_model_that_ignores_the_time_gives_powers_of_two():
    net = Net.load(param_of(AVERAGER), b"", device="cpu")
    write_fade("in.mkv", [0, 40], [40, 56])
    for options in ({"times": 4}, {"fps": 100}):
        process_video("in.mkv", "out.mkv", interpolate=net, codec="ffv1", **options)
        assert_allclose(levels_of(read_clip("out.mkv"))[:5], [40, 44, 48, 52, 56], atol=0.7)
    for options in ({"times": 3}, {"fps": 60}):
        with pytest.raises(InputError, match="only powers of two"):
            process_video("in.mkv", "other.mkv", interpolate=net, **options)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p"])
def test_a_frame_that_equals_the_one_before_is_not_computed_again(pix_fmt, doubler, blender, monkeypatch):
    levels = [40] * 3 + [50] * 30 + [60]
    write_fade("in.mkv", range(0, 40 * len(levels), 40), levels, pix_fmt)
    enlarged, blended = count_runs(doubler, monkeypatch), count_runs(blender, monkeypatch)
    process_video("in.mkv", "out.mkv", upscale=doubler, interpolate=blender, codec="ffv1", add_input=False)
    assert (len(enlarged), len(blended)) == (5, 2)
    made = [planes_of(frame)[0][-1, 0] for frame in read_clip("out.mkv").frames]
    assert_allclose(made, [40] * 5 + [45] + [50] * 59 + [55] + [60] * 2, atol=1)


def test_sound_stays_in_step(blender, doubler):
    write_recording("in.ts", [Part(0, 16, 5000)])
    process_video("in.ts", "out.mp4", interpolate=blender, upscale=doubler, fps=50)
    seen = play("out.mp4")
    assert seen.numbers[::2] == list(range(16))
    assert_allclose(seen.beeps, [seen.times[2 * BEEP]], atol=0.005)


@pytest.mark.vulkan
def test_frames_stay_on_the_device_from_model_to_model(doubler, blender, monkeypatch):
    write_fade("in.mkv", range(0, 160, 40), [40, 50, 60, 70])
    first, second, between = (
        Net.load(param_of(x), b"", device="vulkan") for x in (DOUBLER, DOUBLER, BLENDER)
    )
    runs = [count_runs(net, monkeypatch) for net in (first, second)]
    options = {"codec": "ffv1", "width": 144, "add_input": False}
    process_video("in.mkv", "out.mkv", interpolate=between, upscale=[first, second], **options)
    fed = [[type(inputs["x"]).__name__ for inputs, _ in each] for each in runs]
    assert fed == [["ndarray", "DeviceArray"] * 3 + ["ndarray"], ["DeviceArray"] * 7]
    process_video("in.mkv", "numpy.mkv", interpolate=blender, upscale=[doubler, doubler], **options)
    made, expected = (
        [x.to_ndarray().astype(int) for x in read_clip(path).frames] for path in ("out.mkv", "numpy.mkv")
    )
    assert made[0].shape == (144, 144)
    assert_allclose(made, expected, atol=2)


def test_a_device_that_runs_out_of_memory_midway_loses_no_frame(monkeypatch):
    write_recording("in.mkv", [Part(0)])
    net = Net.load(param_of(DOUBLER), b"", device="cpu")
    planner, count = planner_of(net), iter(range(1000))
    find = planner.find

    def short(*arguments):
        if next(count) == 7:
            raise OutOfMemoryError("no room")
        return find(*arguments)

    monkeypatch.setattr(planner, "find", short)
    process_video("in.mkv", "out.mkv", upscale=net)
    assert play("out.mkv").numbers == list(range(16))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"interpolate": None}, "must be given a Net"),
        ({"times": 1}, "from 2 to"),
        ({"times": 2, "fps": 50}, "not both"),
        ({"fps": "1e999999999"}, "fps must be"),
        ({"fps": "1/0"}, "fps must be"),
        ({"start": -1}, "start must be a time"),
        ({"start": 2, "end": "0:01"}, "after the start"),
        ({"scale": 2, "width": 100}, "one or the other"),
        ({"height": 0}, "height must be"),
        ({"deinterlace": True}, "deinterlace must be"),
        ({"workers": 2}, "needs ray"),
        ({"output": "out.png"}, "must be one too"),
        ({"output": "in.mkv"}, "is an input"),
        ({"source": "none.mkv"}, "no file none.mkv"),
    ],
)
def test_a_mistake_is_named(options, cause, blender):
    with av.open("in.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25)
        container.mux(stream.encode(av.VideoFrame(640, 480)))
    with pytest.raises(InputError, match=cause):
        process_video(**{"source": "in.mkv", "output": "out.mkv", "interpolate": blender} | options)
