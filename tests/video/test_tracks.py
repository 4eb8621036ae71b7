"""What becomes of sound, subtitles and closed captions."""

from pathlib import Path

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyncnn_vk import RuntimeNotice, process_video
from pyncnn_vk.video import copying
from support.clips import MILLISECOND, grey, play_codecs, read_clip, write_clip
from support.odd_clips import BEEP, Part, is_in_step, play, write_recording

pytestmark = pytest.mark.filterwarnings("error::pyncnn_vk.RuntimeNotice", "ignore:.*so it was converted")


def write_captioned(path, is_interlaced=False):
    """EIA-608 loads a caption, shows it at the sixth frame, and clears it at the twelfth."""
    pairs = {2: b"\x94\x20", 3: b"\x94\x70", 4: b"\xc8\xe9", 5: b"\x94\x2f", 11: b"\x94\x2c"}
    write_recording("plain.ts", [Part(0, reorders=False, sound=None, is_interlaced=is_interlaced)])
    with av.open("plain.ts") as old, av.open(path, "w") as new:
        stream = new.add_stream_from_template(old.streams[0])
        for n, packet in enumerate(packet for packet in old.demux() if packet.size):
            message = b"\0\0\0\1\x06\x04\x0e\xb5\x00\x31GA94\x03\x41\xff\xfc%b\xff\x80" % pairs.get(
                n, b"\x80\x80"
            )
            data = bytes(packet)
            made = av.Packet(data[:6] + message + data[6:])  # after the delimiter that begins each frame
            made.stream, made.time_base, made.pts, made.dts = stream, packet.time_base, packet.pts, packet.dts
            new.mux(made)


@pytest.mark.parametrize(
    ("codec", "times", "deinterlace"),
    [
        ("h264", None, None),
        ("hevc", None, None),
        ("h264", 2, None),
        ("h264", None, "frames"),
        ("h264", None, "fields"),
    ],
)
def test_closed_captions_come_once_and_in_order(codec, times, deinterlace, doubler, blender):
    def captions(path):
        found = (frame.side_data.get("A53_CC") for frame in read_clip(path).frames)
        return [bytes(data) for data in found if data is not None]

    write_captioned("in.ts", bool(deinterlace))
    options = {"codec": codec, "interpolate": times and blender, "deinterlace": deinterlace or "off"}
    process_video("in.ts", "out.mp4", upscale=doubler, **options)
    assert captions("out.mp4") == captions("in.ts") != []
    assert play("out.mp4").numbers[:: 2 if times or deinterlace == "fields" else 1] == list(range(16))


def test_closed_captions_become_subtitles_in_a_codec_without_them(doubler):
    write_captioned("in.ts")
    with pytest.warns(RuntimeNotice, match="became subtitles"):
        process_video("in.ts", "out.mkv", upscale=doubler, codec="ffv1")
    ((time, text),) = read_clip("out.mkv").tracks[1]
    assert (time, text[-2:]) == (200, b"Hi")


def test_the_rehearsal_finds_a_track_that_cannot_be_copied_and_converts_only_that(doubler, monkeypatch):
    write_clip("in.mkv", sounds=["ac3", "mp2"])
    copy, frames_at_faults, progress = copying.Copier.packets, [], []

    def failing(copier, packet, time):
        if packet.stream.index == 1 and time > 0.15:
            frames_at_faults.append(len(progress))
            raise ValueError("the muxer refuses it")
        return copy(copier, packet, time)

    monkeypatch.setattr(copying.Copier, "packets", failing)
    process_video("in.mkv", "out.mkv", upscale=doubler, progress=lambda *counts: progress.append(counts))
    assert (set(frames_at_faults), progress[-1]) == ({0}, (6, 6))
    assert play_codecs("out.mkv") == ["aac", "mp2"]


def test_subtitles_and_sound_that_have_no_decoder(doubler):
    write_clip("in.mkv", sounds=["aac", "ac3"], subtitles=True)
    data = Path("in.mkv").read_bytes().replace(b"S_TEXT/UTF8", b"S_TEXT/WVTT").replace(b"A_AC3", b"A_XYZ")
    Path("in.mkv").write_bytes(data)
    with pytest.warns(RuntimeNotice, match="audio track 2 .* left out"):
        process_video("in.mkv", "out.mkv", upscale=doubler)
    clip = read_clip("out.mkv")
    assert [kind for kind, *_ in clip.streams] == ["video", "audio", "subtitle"]
    assert [(time, text[-7:].decode()) for time, text in clip.tracks[2]] == [(50, "Grüße")]


@pytest.mark.parametrize(
    ("codec", "layout", "output", "result"),
    [
        ("pcm_s24le", "5.1", "out.mp4", "flac"),
        ("flac", "5.1", "out.mov", "alac"),
        ("flac", "7.1", "out.mov", "pcm_s16le"),
        ("wavpack", "5.1(side)", "out.mp4", "flac"),
        ("flac", "quad", "out.webm", "opus"),
        ("ac3", "5.1(side)", "out.webm", "opus"),
        ("pcm_s16le", "stereo", "out.ts", "aac"),
    ],
)
def test_surround_and_lossless_sound_stay_so(codec, layout, output, result, doubler):
    def sound(path):
        with av.open(path) as container:
            resampler = av.AudioResampler("flt")
            frames = [made for frame in container.decode(audio=0) for made in resampler.resample(frame)]
            return np.hstack([frame.to_ndarray() for frame in frames]).reshape(-1, channels).T

    channels = av.AudioLayout(layout).nb_channels
    tones = np.sin(np.arange(9600, dtype="f4") / 200) * np.linspace(0.1, 0.6, channels, dtype="f4")[:, None]
    with av.open("in.mkv", "w") as container:
        video = container.add_stream("ffv1", 25)
        video.codec_context.width, video.codec_context.height = 64, 48
        audio = container.add_stream(codec, 48_000, layout=layout)
        samples = av.AudioFrame.from_ndarray(tones.T.reshape(1, -1), "flt", layout)
        samples.rate, samples.pts = 48_000, 0
        container.mux(video.encode(grey()) + audio.encode(samples) + audio.encode())
    process_video("in.mkv", output, upscale=doubler)
    before, after = sound("in.mkv"), sound(output)
    assert play_codecs(output) == [result]
    assert_allclose(after[:, 2000:8000].std(1), before[:, 2000:8000].std(1), rtol=0.1)
    if result not in ("opus", "aac"):
        assert np.array_equal(after, before)


@pytest.mark.parametrize(
    ("source", "codec", "result"),
    [
        ("in.avi", "ac3", "ac3"),
        ("in.avi", "libmp3lame", "mp3"),
        ("in.avi", "mp2", "mp2"),
        ("in.avi", "aac", "ac3"),
        ("in.avi", "flac", "pcm_s16le"),
        ("in.mkv", "aac", "aac"),
        ("in.mkv", "eac3", "ac3"),
        ("in.mp4", "libmp3lame", "mp3"),
    ],
)
def test_sound_is_copied_into_an_avi_only_if_it_keeps_its_pace(source, codec, result, doubler):
    write_recording(source, [Part(0, reorders=False, sound=codec)])
    process_video(source, "out.avi", upscale=doubler)
    before, after = play(source), play("out.avi")
    assert after.sounds == [result] and abs(after.drift) < 0.025
    assert_allclose(
        np.subtract(after.beeps, after.times[BEEP]), before.beeps[0] - before.times[BEEP], atol=0.025
    )


@pytest.mark.parametrize("start", [None, 0.04])
@pytest.mark.parametrize("sound", ["aac", "ac3", "libopus", "flac"])
def test_a_trimmed_mp4_keeps_the_start_of_its_sound(sound, start, doubler):
    """Its edit list hides the first six frames and their sound."""
    write_recording("in.mp4", [Part(0, clock=-6, sound=sound)])
    process_video("in.mp4", "out.mkv", upscale=doubler, start=start)
    seen, first = play("out.mkv"), 6 + bool(start)
    assert seen.numbers == list(range(first, 16)) and seen.sounds == play_codecs("in.mp4")
    assert_allclose(seen.beeps, [seen.times[BEEP - first]], atol=0.025)


def test_a_gap_of_a_few_packets_in_an_mp4_s_sound_is_kept_in_an_avi(doubler):
    write_recording("in.mp4", [Part(0, reorders=False, silent=range(3, 5))])
    process_video("in.mp4", "out.avi", upscale=doubler)
    is_in_step("out.avi", 16)


def test_subtitles_that_show_together_are_joined_for_an_mp4(doubler):
    def prepare(container, _stream):
        text = container.add_mux_stream("subrip", time_base=MILLISECOND)
        for start, end, words in (10, 180, "sign"), (20, 60, "één"), (40, 100, "two"), (200, 220, "last"):
            line = av.Packet(words.encode())
            line.stream, line.time_base, line.pts, line.dts = text, MILLISECOND, start, start
            line.duration = end - start
            container.mux(line)

    write_clip("in.mkv", prepare=prepare)
    process_video("in.mkv", "out.mp4", upscale=doubler)
    # Of two samples with one time, the first is the muxer's, which is empty and has no length.
    shown = {time: sample[2:].decode().split() for time, sample in read_clip("out.mp4").tracks[1]}
    assert list(shown.items())[:8] == [
        (0, []),
        (10, ["sign"]),
        (20, ["sign", "één"]),
        (40, ["sign", "één", "two"]),
        (60, ["sign", "two"]),
        (100, ["sign"]),
        (180, []),
        (200, ["last"]),
    ]
