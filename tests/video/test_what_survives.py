"""What becomes of a video's picture and of the metadata that describes it."""

import warnings
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from pyncnn_vk import Net, RuntimeNotice, process_video
from pyncnn_vk.video import matroska
from pyncnn_vk.video.filters import Filters
from pyncnn_vk.video.hdr import Hdr
from pyncnn_vk.video.looks import siting_of
from support.clips import grey, planes_of, read_clip, write_clip, write_frames
from support.interpolators import DOUBLER, param_of

pytestmark = pytest.mark.filterwarnings("error::pyncnn_vk.RuntimeNotice", "ignore:.*so it was converted")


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
