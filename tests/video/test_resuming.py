import errno
import os
import signal
import tempfile
import time
import warnings
from pathlib import Path
from random import Random

import av
import numpy as np
import pytest

from pyncnn_vk import DeviceError, InputError, Net, RuntimeNotice, custom, process_video
from pyncnn_vk.video import output_spec, segments
from support.clips import read_clip
from support.interpolators import BLENDER, DOUBLER, param_of, write_blender
from support.odd_clips import Part, play, write_recording
from support.processes import finish, run_python, start_python


class Same(custom.Layer):
    def lower(self, x):
        return x * 1


class Interruption(BaseException):
    pass


def contents(path):
    clip = read_clip(path)
    return clip.times, [frame.to_ndarray().tobytes() for frame in clip.frames], clip.tracks


def hidden():
    return list(Path().glob(".*"))


def interrupted(after, error=Interruption, **keywords):
    """Starts a video, and raises the error once so many more frames are made."""
    counts = []

    def progress(done, _total):
        counts.append(done)
        if done >= counts[0] + after:
            raise error

    with pytest.raises(error), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeNotice)
        process_video(progress=progress, **keywords)


@pytest.fixture
def _short_segments(monkeypatch):
    monkeypatch.setattr(output_spec, "SEGMENT_FRAMES", 8)


def write_interlaced(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg2video", 25, {"flags": "+ilme+ildct", "g": "6", "bf": "2"})
        stream.codec_context.width, stream.codec_context.height = 64, 48
        for n in range(70):
            pixels = np.random.default_rng(n).integers(0, 256, (48, 64, 3), np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())


JOINED = [Part(0, 40, 500), Part(40, 40, size=(96, 54), matrix=6, missing=range(20, 26))]
SOURCES = {
    "joined.ts": lambda path: write_recording(path, JOINED),
    "disc.vob": lambda path: write_recording(
        path, [Part(n, 40, codec="mpeg2video", sound="ac3") for n in (0, 40)]
    ),
    "interlaced.ts": write_interlaced,
}


@pytest.mark.usefixtures("_short_segments")
@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("joined.ts", {}),
        ("joined.ts", {"times": 3}),
        ("joined.ts", {"fps": 60, "start": 0.5, "end": 3}),
        ("disc.vob", {}),
        ("interlaced.ts", {"deinterlace": "fields"}),
    ],
)
def test_a_run_that_is_cut_short_again_and_again_gives_the_frames_of_an_unbroken_one(
    source, options, doubler, blender
):
    SOURCES[source](source)
    options = options | {"source": source, "upscale": doubler, "codec": "ffv1"}
    options |= {"interpolate": blender} if {"times", "fps"} & set(options) else {}
    whole = process_video(output="whole.mkv", **options)
    random = Random(source)
    for _ in range(3):
        interrupted(random.randint(9, 17), output="out.mkv", **options)
    summary = process_video(output="out.mkv", **options)
    assert 16 <= summary.resumed < summary.frames == whole.frames
    assert contents("out.mkv") == contents("whole.mkv")
    assert not hidden()


@pytest.mark.usefixtures("_short_segments")
@pytest.mark.parametrize("change", ["input", "model", "options", "range"])
def test_other_work_is_never_mixed_in(change, doubler):
    write_recording("in.mkv", [Part(0, 40)])
    options = {"source": "in.mkv", "upscale": doubler, "codec": "ffv1"}
    interrupted(20, output="out.mkv", **options)
    if change == "input":  # of the same length, with the same times
        status = os.stat("in.mkv")
        write_recording("in.mkv", [Part(64, 40)])
        os.utime("in.mkv", ns=(status.st_atime_ns, status.st_mtime_ns))
    bilinear = Net.load(param_of(DOUBLER).replace(b"y 0=1", b"y 0=2"), b"", device="cpu")
    options |= {"model": {"upscale": bilinear}, "options": {"tta": True}, "range": {"start": 0.04}}.get(
        change, {}
    )
    with pytest.warns(RuntimeNotice, match="another input, model or options"):
        assert process_video(output="out.mkv", **options).resumed == 0
    process_video(output="whole.mkv", **options)
    assert contents("out.mkv") == contents("whole.mkv")
    assert not hidden()


@pytest.mark.usefixtures("_short_segments")
def test_damaged_segments_are_made_again(doubler):
    write_recording("in.mkv", [Part(0, 80)])
    options = {"source": "in.mkv", "upscale": doubler, "codec": "ffv1"}
    interrupted(70, output="out.mkv", **options)
    (folder,) = hidden()
    kept = len(list(folder.glob("*.json")))
    (first,), (record,), (gone,) = (folder.glob(f"*-{x}") for x in ("0.segment", "3.json", "7.segment"))
    first.write_bytes(first.read_bytes()[:-50] + bytes(50))
    record.write_bytes(record.read_bytes().replace(b"1.0", b"1.5"))
    gone.unlink()
    assert process_video(output="out.mkv", **options).resumed == 8 * (kept - 3)
    process_video(output="whole.mkv", **options)
    assert contents("out.mkv") == contents("whole.mkv")


@pytest.mark.usefixtures("_short_segments")
@pytest.mark.parametrize("fault", ["a full disk", "a lost device"])
def test_a_fault_keeps_the_work_and_the_older_output(fault, doubler, monkeypatch):
    write_recording("in.mkv", [Part(0, 40)])
    Path("out.mkv").write_bytes(b"old")
    write, once = segments.SegmentWriter.write, iter([True])  # the frames after it could be written

    def failing(writer, *arguments):
        if (writer.segment.number, len(writer.segment.times)) == (3, 6) and next(once, None):
            raise OSError(errno.ENOSPC, "No space left on device") if "disk" in fault else DeviceError("lost")
        write(writer, *arguments)

    with monkeypatch.context() as patch, pytest.warns(RuntimeNotice, match="the same command goes on"):
        patch.setattr(segments.SegmentWriter, "write", failing)
        with pytest.raises((InputError, DeviceError), match=r"No space left|lost"):
            process_video("in.mkv", "out.mkv", upscale=doubler)
    assert Path("out.mkv").read_bytes() == b"old"
    assert process_video("in.mkv", "out.mkv", upscale=doubler).resumed == 24
    assert len(read_clip("out.mkv").frames) == 40


def test_a_run_that_finished_no_segment_leaves_nothing(doubler):
    write_recording("in.mkv", [Part(0)])
    interrupted(5, KeyboardInterrupt, source="in.mkv", output="out.mkv", upscale=doubler)
    assert [path.name for path in Path().iterdir()] == ["in.mkv"]


@pytest.mark.usefixtures("_short_segments")
def test_an_input_that_shrinks_midway_gives_no_short_result(doubler):
    write_recording("in.mkv", [Part(0, 60)])
    whole = Path("in.mkv").read_bytes()

    def cut(done, _total):
        if not done:
            Path("in.mkv").write_bytes(whole[: len(whole) // 2])

    with pytest.raises(InputError, match="has changed"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeNotice)
        process_video("in.mkv", "out.mkv", upscale=doubler, progress=cut)
    Path("in.mkv").write_bytes(whole)
    process_video("in.mkv", "out.mkv", upscale=doubler)
    assert play("out.mkv").numbers == list(range(60))


@pytest.mark.usefixtures("_short_segments")
def test_the_work_of_a_model_with_a_custom_layer_is_not_kept():
    write_recording("in.mkv", [Part(0, 40)])
    net = Net.load(param_of([DOUBLER[0], "Mine m 1 1 x y"]), b"", device="cpu", layers={"Mine": Same})
    interrupted(30, source="in.mkv", output="out.mkv", upscale=net)
    assert not hidden()


def test_two_runs_cannot_write_one_output(doubler):
    write_recording("in.mkv", [Part(0)])
    refusals = []

    def second(done, _total):
        if done == 1:
            with pytest.raises(InputError, match="another run is writing") as refusal:
                process_video("in.mkv", "out.mkv", upscale=doubler)
            refusals.append(refusal)

    assert process_video("in.mkv", "out.mkv", upscale=doubler, progress=second).frames == 16
    assert refusals


def command(line, segment_frames=240):
    return (
        f"import os, signal; os.chdir({os.getcwd()!r})",
        "signal.signal(signal.SIGINT, signal.default_int_handler)",
        f"from pyncnn_vk.video import output_spec; output_spec.SEGMENT_FRAMES = {segment_frames}",
        f"from pyncnn_vk.cli import main; main({line.split()!r})",
    )


@pytest.mark.skipif(os.name == "nt", reason="it sends signals")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_kills_at_random_points_change_no_frame(seed, doubler, blender):
    random = Random(seed)
    write_recording("in.ts", [Part(0, 120, 500), Part(120, 120)])
    write_blender(name="double", layers=DOUBLER)
    write_blender(layers=BLENDER)
    line = "upscale double.param in.ts -o out.mkv --interpolate blend.param --codec ffv1 --device cpu"
    records, said = 0, []
    for kill in random.sample([signal.SIGKILL, signal.SIGTERM, signal.SIGINT], 3):
        process, goal = start_python(*command(line, 10)), records + random.randint(1, 8)
        while process.poll() is None and (records := len(list(Path().glob(".*/*.json")))) < goal:
            time.sleep(0.001)
        time.sleep(random.random() / 100)
        process.send_signal(kill)
        said.append(finish(process).stdout)
    said.append(run_python(*command(line, 10)).stdout)
    assert ["Resuming: " in text for text in said[:2]] == [False, True]
    process_video("in.ts", "whole.mkv", upscale=doubler, interpolate=blender, codec="ffv1")
    assert contents("out.mkv") == contents("whole.mkv")
    assert not hidden()


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads Linux's count of memory")
@pytest.mark.parametrize("is_still", [False, True])
def test_memory_is_flat_at_ten_times_the_length(is_still):
    write_blender(name="double", layers=DOUBLER)
    write_blender()
    peaks = []
    for frames in (120, 1200):
        with av.open("in.mkv", "w") as container:
            stream = container.add_stream("libx264", 25, {"preset": "ultrafast", "qp": "0"})
            stream.codec_context.width, stream.codec_context.height = 128, 96
            for n in range(frames):
                frame = av.VideoFrame.from_ndarray(
                    np.full((144, 128), 100 + n % 9 * (not is_still), "u1"), "yuv420p"
                )
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        line = "upscale double.param in.mkv -o out.mkv --interpolate blend.param --codec ffv1 --device cpu"
        peak = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
        done = run_python(peak, *command(line))
        assert f"{2 * frames} frames" in done.stdout
        peaks.append(int(done.stdout.split("VmHWM:")[1].split()[0]))
    # The 1,080 further frames would take 20 MB as they are decoded, and eight times that as they are made.
    assert peaks[1] < peaks[0] + 10_000


@pytest.mark.slow
def test_ray_shares_a_video_s_segments_and_gives_the_same_frames(doubler, blender):
    pytest.importorskip("ray")
    write_recording("in.ts", JOINED)
    write_blender(name="double", layers=DOUBLER)
    write_blender()
    line = "upscale double.param in.ts -o out.mkv --interpolate blend.param --codec ffv1 --device cpu"
    with tempfile.TemporaryDirectory() as home:  # a short path, as Ray's sockets lie under it
        variables = {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(Path(__file__).parents[2])}
        done = finish(start_python(*command(line + " --ray --workers 2", 8), **variables))
    assert (done.returncode, done.stdout.count("Worker: ") > 0) == (0, True), done.stderr
    process_video("in.ts", "whole.mkv", upscale=doubler, interpolate=blender, codec="ffv1")
    assert contents("out.mkv") == contents("whole.mkv")
    assert not hidden()
