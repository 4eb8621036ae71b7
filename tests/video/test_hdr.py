"""HDR's metadata, and colours that cannot be converted."""

import os
import re

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyncnn_vk import InputError, RuntimeNotice, process_video
from support.clips import grey, read_clip, write_frames

pytestmark = pytest.mark.filterwarnings("error::pyncnn_vk.RuntimeNotice")

MASTERING = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"


@pytest.mark.parametrize(
    ("output", "codec"), [("out.mp4", None), ("out.mkv", "h264"), ("out.webm", None), ("out.mkv", "ffv1")]
)
def test_hdr_metadata_survives(output, codec, doubler):
    def metadata(path):
        frame = read_clip(path).frames[-1 if codec == "ffv1" else 0]
        numbers = np.frombuffer(bytes(frame.side_data["MASTERING_DISPLAY_METADATA"]), "i4")[:20]
        light = np.frombuffer(bytes(frame.side_data["CONTENT_LIGHT_LEVEL"]), "u4")
        return [*(numbers[::2] / numbers[1::2]), *light, frame.color_primaries, frame.color_trc]

    parameters = f"log-level=none:master-display={MASTERING}:max-cll=1000,400"
    parameters += ":colorprim=bt2020:transfer=smpte2084:colormatrix=bt2020nc"
    write_frames(
        "in.mkv",
        [grey(n, pix_fmt="yuv420p10le") for n in range(90, 99)],
        "libx265",
        {"x265-params": parameters},
    )
    process_video("in.mkv", output, upscale=doubler, codec=codec)
    assert_allclose(metadata(output), metadata("in.mkv"), atol=1e-4)


def write_hevc(path, altered):
    """`altered` takes each frame's number and bytes, and gives the bytes to write."""
    parameters = "log-level=none:bframes=0:aud=1:colorprim=bt2020:transfer=smpte2084:colormatrix=bt2020nc"
    frames = [grey(n, pix_fmt="yuv420p10le") for n in range(90, 96)]
    write_frames("plain.ts", frames, "libx265", {"x265-params": parameters})
    with av.open("plain.ts") as old, av.open(path, "w") as new:
        stream = new.add_stream_from_template(old.streams[0])
        for n, packet in enumerate(packet for packet in old.demux() if packet.size):
            made = av.Packet(altered(n, bytes(packet)))
            made.stream, made.time_base, made.pts, made.dts = stream, packet.time_base, packet.pts, packet.dts
            new.mux(made)


def packed(*fields):
    """Each field is a value and its width in bits. Zeros fill the last byte."""
    bits = "".join(f"{value:0{width}b}" for value, width in fields)
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8, "big")


def golomb(value):
    return value + 1, 2 * (value + 1).bit_length() - 1


def with_hdr10_plus(n, data):
    """Adds a message of SMPTE ST 2094-40, in which each frame has its own average brightness."""
    # The version, one window, the display's luminance, three maxima, the average, and no curves.
    fields = [(1, 8), (1, 2), (5461, 27), (0, 1), *[(43_690, 17)] * 3, (21_845 + n, 17), (0, 4)]
    body = b"\xb5\x00\x3c\x00\x01\x04" + packed(*fields, (341, 10), (0, 8))
    at = re.search(rb"\0\0\x01[\0-\x2b]", data).start()  # the first slice
    return data[:at] + b"\0\0\1\x4e\x01\x04%c%b\x80" % (len(body), body) + data[at:]


def dolby_vision_unit(profile):
    """The least that FFmpeg takes for a frame's metadata: a header, and curves that change nothing."""
    is_5, zero = int(profile == 5), golomb(0)
    header = [(25, 8), (2, 6), (18, 11), (1 - is_5, 4), (0, 4), (1, 1), (0, 3), golomb(23), (1, 2), (is_5, 1)]
    depths = [golomb(2), golomb(2), golomb(4), (1, 6), (0, 2)]
    pivots = [zero] * 3 + [zero, (0, 10), (1023, 10)] * 3 + [zero] * 2
    line = [zero, zero, (0, 1), zero, (0, 23), golomb(1), (0, 23)]
    body = packed(*header, *depths, *pivots, *line * 3) + b"\1\2\3\4\x80"  # FFmpeg ignores the checksum
    return b"\0\0\1\x7c\x01" + re.sub(rb"\0\0(?=[\0-\3])", b"\0\0\3", body)


@pytest.mark.parametrize(
    ("name", "altered"),
    [("HDR10\\+", with_hdr10_plus), ("Dolby Vision", lambda _, data: data + dolby_vision_unit(8))],
)
def test_the_loss_of_metadata_for_each_scene_is_announced(name, altered, doubler):
    write_hevc("in.ts", altered)
    with pytest.warns(RuntimeNotice, match=f"loses the metadata of {name}$"):
        process_video("in.ts", "out.mkv", upscale=doubler)
    assert read_clip("out.mkv").frames[0].color_trc == 16


def test_dolby_vision_without_a_base_layer_is_refused(doubler):
    write_hevc("in.ts", lambda _, data: data + dolby_vision_unit(5))
    with pytest.raises(InputError, match=r"in\.ts is Dolby Vision of profile 5"):
        process_video("in.ts", "out.mkv", upscale=doubler)
    assert sorted(os.listdir()) == ["in.ts", "plain.ts"]


@pytest.mark.parametrize(("matrix", "name"), [(8, "YCgCo"), (10, "constant luminance"), (14, "ICtCp")])
def test_a_matrix_that_cannot_be_converted_is_named(matrix, name, doubler):
    write_frames(
        "in.mkv", [grey()], prepare=lambda stream: setattr(stream.codec_context, "colorspace", matrix)
    )
    with pytest.raises(InputError, match=f"in.mkv are stored in .*{name}"):
        process_video("in.mkv", "out.mkv", upscale=doubler)
