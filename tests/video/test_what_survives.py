"""One oddity or kind of metadata at a time."""

import struct
import warnings
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from pyncnn_vk import InputError, Net, RuntimeNotice, process_video
from pyncnn_vk.video import copying, matroska
from pyncnn_vk.video.filters import Filters
from pyncnn_vk.video.hdr import Hdr
from pyncnn_vk.video.looks import siting_of
from support.clips import MILLISECOND, grey, planes_of, read_clip, write_clip, write_frames
from support.interpolators import DOUBLER, param_of
from support.odd_clips import BEEP, RATE, Part, play, write_recording

pytestmark = pytest.mark.filterwarnings("error::pyncnn_vk.RuntimeNotice", "ignore:.*so it was converted")


def is_in_step(path, frames):
    seen = play(path)
    assert seen.numbers == list(range(frames))
    assert_allclose(seen.beeps, [seen.times[BEEP]], atol=0.025)
    return seen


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


@pytest.mark.parametrize(("mode", "parts"), [("frames", 1), ("fields", 2), ("off", 1)])
def test_interlaced_video_loses_its_combs(mode, parts, doubler):
    def woven(number):
        pixels = np.full((48, 64, 3), 40, np.uint8)
        for field in (0, 1):
            pixels[field::2, 4 * (2 * number + field) :][:, :12] = 220
        frame = av.VideoFrame.from_ndarray(pixels).reformat(format="yuv420p")
        return next(Filters(frame, ("setfield", "tff"))(frame))

    options = {"flags": "+ildct+ilme", "crf": "4"}
    write_frames("in.mkv", [woven(n) for n in range(6)], "libx264", options)
    process_video("in.mkv", "out.mkv", upscale=doubler, codec="ffv1", deinterlace=mode)
    clip = read_clip("out.mkv")
    assert clip.times == [40 * n // parts for n in range(6 * parts)]
    luma = planes_of(clip.frames[2 * parts + parts - 1])[0][8:-8:2].astype(int)
    assert (np.abs(np.diff(luma, axis=0)).max() > 60) == (mode == "off")
    if mode != "off":
        assert abs(np.argmax(luma[5] > 128) / 2 - 4 * (4 + parts - 1)) <= 1


@pytest.mark.parametrize("options", [{}, {"tile": 24}])  # converted on the device, and on the host
@pytest.mark.parametrize(
    ("siting", "across", "down"), [("left", 0, 0.5), ("topleft", 0, 0), ("center", 0.5, 0.5)]
)
def test_colour_stays_where_it_is(siting, across, down, options):
    """Ramps of chroma tell where each sample lies, in pixels of the source."""
    frame = grey(128)
    _, u, v = planes_of(frame)
    u[...], v[...] = 48 + 5 * np.arange(32), 68 + 5 * np.arange(24)[:, None]
    write_frames("in.mkv", [frame], "libx264", {"chroma_sample_location": siting, "qp": "0"})
    smooth = Net.load(param_of(DOUBLER).replace(b"0=1 1=2.0 2=2.0", b"0=2 1=4.0 2=4.0"), b"", device="cpu")
    process_video("in.mkv", "out.mkv", upscale=smooth, codec="ffv1", **options)
    (result,) = read_clip("out.mkv").frames
    assert siting_of(result) == siting
    _, u, v = planes_of(result)
    for ramp, first, offset in ((u[40:56].mean(0), 48, across), (v[:, 56:72].mean(1), 68, down)):
        places = (2 * np.arange(len(ramp)) + offset + 0.5) / 4 - 0.5
        assert abs(((ramp - first) / 2.5 + offset - places)[36:-36].mean()) < 0.1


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


def test_sound_of_long_packets_is_cut_in_step_for_an_avi(doubler):
    write_recording("in.mkv", [Part(0, 30, sound="flac")])
    process_video("in.mkv", "out.avi", upscale=doubler, start=0.16)
    assert_allclose(play("out.avi").beeps, [(BEEP - 4) / RATE], atol=0.005)


def play_codecs(path):
    with av.open(path) as container:
        return [stream.codec_context.codec.canonical_name for stream in container.streams.audio]


@pytest.mark.parametrize(
    ("output", "codec"), [("out.mkv", "ffv1"), ("out.mov", "prores"), ("out.avi", "ffv1")]
)
def test_transparency_that_begins_late_is_kept_by_default(output, codec, doubler):
    alphas = [255] * 30 + [200, 100, 0]
    frames = [
        av.VideoFrame.from_ndarray(np.full((16, 16, 4), (200, 50, 50, a), "u1"), "rgba") for a in alphas
    ]
    write_frames("in.mov", frames, "png")
    process_video("in.mov", output, upscale=doubler)
    clip = read_clip(output)
    assert clip.codec == codec
    assert_allclose([frame.to_ndarray(format="rgba")[8, 8, 3] for frame in clip.frames], alphas, atol=1)


def test_alpha_that_is_never_used_is_left_out(doubler):
    write_frames("in.mov", [grey(n, pix_fmt="rgba") for n in range(4)], "png")
    assert process_video("in.mov", "out.mov", upscale=doubler).pixel_format == "yuv420p"


@pytest.mark.parametrize(
    ("codec", "pix_fmt"), [("vp8", "yuv420p"), ("mjpeg", "yuv420p"), ("hevc", "yuva420p")]
)
def test_every_named_codec_opens(codec, pix_fmt, doubler):
    write_clip("in.mkv", codec="ffv1", pix_fmt=pix_fmt)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*transparency")
        process_video("in.mkv", "out.mkv", upscale=doubler, codec=codec)
    colours = [
        [x.to_ndarray(format="rgb24")[8, 8] for x in read_clip(path).frames] for path in ("in.mkv", "out.mkv")
    ]
    assert_allclose(*np.array(colours, float), atol=5)


@pytest.mark.parametrize(
    ("size", "rate", "codec"),
    [((3840, 2160), 30, "libx264"), ((3840, 2160), 60, "libx265"), ((5120, 64), 25, "libx265")],
)
def test_h264_is_the_default_only_as_far_as_ordinary_players_go(size, rate, codec):
    from pyncnn_vk.video.encoders import _codecs
    from pyncnn_vk.video.sampling import Tags
    from pyncnn_vk.video.settings import VideoSettings

    assert next(_codecs(VideoSettings(), "mp4", Tags(), 8, size, Fraction(rate))).name == codec


@pytest.mark.parametrize("mode", ["left_right", "top_bottom"])
def test_a_stereo_video_keeps_its_pixel_aspect(mode, doubler):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    write_frames("in.mp4", [grey()], "libx264", prepare=prepare)
    with av.open("in.mp4") as old, av.open("in.nut", "w") as new:
        stream = new.add_stream_from_template(old.streams[0])
        stream.metadata["stereo_mode"] = mode
        for packet in (packet for packet in old.demux() if packet.size):
            packet.stream = stream
            new.mux(packet)
    process_video("in.nut", "out.mkv", upscale=doubler, codec="ffv1")
    with av.open("out.mkv") as container:
        assert container.streams[0].metadata["stereo_mode"] == mode
    assert read_clip("out.mkv").aspect == Fraction(4, 3)


def write_with_header(frame, fields, monkeypatch):
    """Writes in.mkv with further elements in its video's header, which PyAV cannot set."""
    write_frames("in.mkv", [frame], prepare=lambda stream: matroska.make_room(stream.metadata))
    with monkeypatch.context() as patch:
        patch.setattr(matroska, "_with_hdr", lambda video, _: video | fields)
        matroska.state(Path("in.mkv"), (frame.width, frame.height), 1, Hdr())


def noise():
    frame = grey()
    planes_of(frame)[0][...] = np.random.default_rng(0).integers(40, 200, (48, 64))
    return frame


@pytest.mark.parametrize("by_codec", [True, False])
def test_what_a_file_crops_is_left_out(by_codec, doubler, monkeypatch):
    if by_codec:
        write_frames("in.mkv", [noise()], "libx264", {"qp": "0", "x264-params": "crop-rect=6,4,10,8"})
    elif not hasattr(av.CodecContext, "coded_side_data"):
        pytest.skip("PyAV 18 does not tell a container's crop")
    else:
        crop = {b"\x54\xcc": b"\x06", b"\x54\xbb": b"\x04", b"\x54\xdd": b"\x0a", b"\x54\xaa": b"\x08"}
        write_with_header(noise(), crop, monkeypatch)
    process_video("in.mkv", "out.mkv", upscale=doubler, codec="ffv1")
    luma = planes_of(read_clip("out.mkv").frames[0])[0]
    assert luma.shape == (72, 96)
    assert_allclose(luma[::2, ::2].astype(int), planes_of(noise())[0][4:-8, 6:-10], atol=1)


def test_the_loss_of_a_projection_is_announced(doubler, monkeypatch):
    write_with_header(grey(), {b"\x76\x70": b"\x76\x71\x81\x01"}, monkeypatch)  # equirectangular
    with pytest.warns(RuntimeNotice, match="no longer marked as a 360° video"):
        process_video("in.mkv", "out.mkv", upscale=doubler)


@pytest.mark.parametrize("suffix", ["webp", "avif"])
def test_an_animation_that_ffmpeg_cannot_read_becomes_a_video(suffix, doubler):
    if f".{suffix}" not in Image.registered_extensions():
        pytest.skip(f"this Pillow has no {suffix}")
    frames = [Image.new("RGB", (32, 32), (60 * n, 0, 0)) for n in range(4)]
    frames[0].save(
        f"in.{suffix}", save_all=True, append_images=frames[1:], duration=[40, 120, 40, 80], lossless=True
    )
    process_video(f"in.{suffix}", "out.mkv", upscale=doubler, codec="ffv1")
    clip = read_clip("out.mkv")
    assert clip.times == [0, 40, 160, 200]
    assert_allclose([x.to_ndarray(format="rgb24")[0, 0, 0] for x in clip.frames], [0, 60, 120, 180], atol=3)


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


@pytest.mark.parametrize(
    ("sides", "rotation", "size", "aspect"),
    [
        ({"width": 120}, 0, (120, 80), Fraction(32, 27)),
        ({"height": 108}, 0, (162, 108), Fraction(32, 27)),
        ({"width": 192, "height": 108}, 0, (192, 108), 1),
        ({"width": 80}, 90, (120, 80), Fraction(32, 27)),
    ],
)
def test_a_chosen_size_keeps_the_shape(sides, rotation, size, aspect, doubler):
    def prepare(_container, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(32, 27)
        stream.set_display_rotation(rotation)

    write_clip("in.mp4", prepare=prepare)
    assert process_video("in.mp4", "out.mp4", upscale=doubler, **sides).size == size
    clip = read_clip("out.mp4")
    assert (clip.frames[0].width, clip.frames[0].height, clip.aspect or 1) == (*size, aspect)
