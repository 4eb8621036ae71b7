"""Seeded recordings made of oddities. What FFmpeg decodes of each result is held against what went in."""

import os
import warnings
from fractions import Fraction
from pathlib import Path
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyncnn_vk import InputError, process_video
from pyncnn_vk.video import output_spec, transport
from support.clips import read_clip, write_clip
from support.odd_clips import BEEP, PATCH, RATE, Part, encode, play, write_recording

WRAP = 2**33 * RATE // 90_000  # where a broadcast's clock starts again, in frames
SHAPES = [((64, 48), 1), ((96, 54), 1), ((64, 48), Fraction(4, 3)), ((48, 72), 1), ((128, 96), 1)]
# The variable gives the range of seeds for a longer search. The further ones each found a fault once.
FIRST, LAST = map(int, os.environ.get("PYNCNN_VK_TEST_SEEDS", "0 16").split())
SEEDS = sorted({*range(FIRST, LAST), 22, 61, 80, 129, 205, 227, 257, 262, 319, 520, 1118, 1125})


def draw(random):
    """Each oddity has its own chance, so that they come alone and together."""
    suffix = random.choice([".ts", ".ts", ".ts", ".vob", ".mkv", ".flv"])
    is_dvd, may_join = suffix == ".vob", suffix in (".ts", ".vob")
    sound = "ac3" if is_dvd else "aac" if suffix == ".flv" else random.choice(["aac", "ac3", "mp2"])
    sound = random.choice([sound, "pcm_s16le", "flac"]) if suffix == ".mkv" else sound
    parts, clock = [], random.choice([0, 0, 100, 1_250_000, WRAP - 8 if may_join else 0])
    for number in range(random.randint(1, 3) if may_join else 1):
        part = Part(20 * number, random.randint(14, 20), clock, sound=sound, reorders=random.random() < 0.7)
        part.codec, part.matrix = "mpeg2video" if is_dvd else "libx264", random.choice([1, 1, 6])
        part.is_full = not is_dvd and random.random() < 0.2
        if random.random() < 0.4:
            part.size, part.aspect = random.choice(SHAPES[:3] if is_dvd else SHAPES)
        if random.random() < 0.3 and sound != "mp2":
            part.layout = random.choice(["mono", "5.1"])
        # A program stream has a time only for the first frame in each of its packs, so it cannot have gaps.
        if random.random() < 0.25 and not is_dvd:
            part.missing = range(10, random.randint(11, 13))
        if random.random() < 0.3 and not is_dvd:
            part.silent, part.options = (
                range(random.choice([0, 2]), 5),
                {"pes_payload_size": "0"} if may_join else {},
            )
        if number and suffix == ".ts" and random.random() < 0.3:  # another channel
            part.options |= {"mpegts_start_pid": str(512 * number), "mpegts_service_id": str(1 + number)}
            part.options |= {"mpegts_pmt_start_pid": str(4096 + number)}
        elif may_join and random.random() < 0.15 and not number:
            part.sound = None
        parts.append(part)
        clock = random.choice([clock + part.frames + (3 if clock else 15), clock, 0, clock + 5000])
    return suffix, parts


def change_codecs(parts, random):
    for part in parts[1:]:
        if part.sound and random.random() < 0.4:
            part.sound = random.choice(["aac", "ac3", "eac3", *["mp2"] * (part.layout == "stereo")])
        if not part.is_full and random.random() < 0.3:
            part.codec = "mpeg2video"


@pytest.mark.parametrize("seed", SEEDS)
def test_every_frame_comes_through_in_step_with_its_sound(seed, doubler, monkeypatch):
    random = Random(seed)
    suffix, parts = draw(random)
    output = "out" + random.choice([".mkv", ".mkv", ".mp4", ".mp4", ".mov", ".webm", ".avi", ".ts"])
    monkeypatch.setattr(output_spec, "SEGMENT_FRAMES", random.choice([7, 240]))
    if suffix == ".ts":
        change_codecs(parts, random)
    write_recording("in" + suffix, parts)
    check_result("in" + suffix, output, parts, doubler)


CHANNEL = {"mpegts_start_pid": "512", "mpegts_service_id": "2", "mpegts_pmt_start_pid": "4097"}
DVB, BLU_RAY = {"mpegts_flags": "system_b"}, {"mpegts_m2ts_mode": "1"}
JOINS = {
    "sound": [{"sound": "mp2"}, {"sound": "ac3", "layout": "5.1"}, {"sound": "aac"}],
    "sound and back": [{"sound": "mp2"}, {"sound": "aac"}, {"sound": "mp2"}],
    "sound that descriptors name": [{"sound": x, "options": DVB} for x in ("ac3", "libopus", "eac3")],
    "video and back": [{"codec": "mpeg2video"}, {}, {"codec": "mpeg2video", "size": (96, 72)}],
    "both": [{"codec": "mpeg2video", "sound": "mp2"}, {"codec": "libx265", "sound": "ac3"}],
    "packets of 192 bytes": [
        {"codec": x, "sound": "ac3", "options": BLU_RAY} for x in ("mpeg2video", "libx264")
    ],
    "another channel and back": [{}, {"options": CHANNEL}, {}],
}


@pytest.mark.parametrize("name", JOINS)
def test_a_transport_stream_may_change_its_codecs(name, doubler):
    parts = [Part(20 * number, **fields) for number, fields in enumerate(JOINS[name])]
    write_recording("in.ts", parts)
    check_result("in.ts", "out.mkv", parts, doubler)


def test_a_recording_with_another_codec_may_begin_before_its_tables(doubler, monkeypatch):
    """Some stray bytes also put its packets out of step with those of the first recording."""
    monkeypatch.setattr(transport, "_CHUNK", 8192)
    parts = [Part(0, codec="mpeg2video", sound="mp2"), Part(20, sound="ac3")]
    first, second = (encode(part, "mpegts") for part in parts)
    Path("in.ts").write_bytes(first + bytes(50) + second[3 * 188 :])
    check_result("in.ts", "out.mp4", parts, doubler)


@pytest.mark.filterwarnings("error::pyncnn_vk.RuntimeNotice", "ignore:.*so it was converted")
@pytest.mark.parametrize("cut_pid", [256, 257])
def test_a_recording_may_be_stopped_within_its_video_or_its_sound(cut_pid, doubler):
    """FFmpeg gives out the frames of the last, unfinished packet only when the whole file ends."""
    parts = [
        Part(0, 20, codec="mpeg2video", size=(256, 192), options={"max_delay": "700000"}),
        Part(20, sound="ac3"),
    ]
    first, second = (encode(part, "mpegts") for part in parts)
    rows = np.frombuffer(first, np.uint8).reshape(-1, 188)
    own = np.flatnonzero((rows[:, 1] & 0x1F) * np.int64(256) + rows[:, 2] == cut_pid)
    starts = rows[own, 1] & 0x40 > 0
    last = own[:-1][~starts[:-1] & starts[1:]][-1]  # it would complete a packet of full length
    Path("in.ts").write_bytes(rows[:last].tobytes() + second)
    process_video("in.ts", "out.mkv", upscale=doubler)
    seen = play("out.mkv")
    assert len(seen.sounds) == 1 and seen.numbers[-16:] == parts[1].numbers
    assert_allclose(seen.beeps, [seen.times[BEEP], seen.times[BEEP - 16]], atol=0.03)


def test_a_programme_table_may_span_packets(doubler):
    """Thirty sound tracks make it so long."""
    with open("in.ts", "wb") as file:
        for codec in ("mp2", "ac3"):
            write_clip("part.ts", sounds=[codec] * 30)
            file.write(Path("part.ts").read_bytes())
    with pytest.warns(UserWarning, match="converted to aac"):
        process_video("in.ts", "out.mkv", upscale=doubler)
    tracks = read_clip("out.mkv").tracks
    assert len(tracks) == 30 and all(packets[-1][0] > 450 for packets in tracks.values())


@pytest.mark.parametrize("codecs", [("mpeg2video", "mpeg4"), ("mpeg4", "mpeg2video")])
def test_a_program_stream_that_changes_its_video_codec_is_refused(codecs, doubler):
    write_recording("in.vob", [Part(0, 50, codec=codec, sound="ac3") for codec in codecs])
    with pytest.raises(InputError, match="changes its video codec from {} to {}".format(*codecs)):
        process_video("in.vob", "out.mkv", upscale=doubler)


def check_result(source, output, parts, doubler):
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        process_video(source, output, upscale=doubler)
    assert not [
        x.message for x in notices if "converted to" not in str(x.message) and "uneven" not in str(x.message)
    ]
    assert sorted(path.name for path in Path().iterdir()) == [source, output]

    seen = play(output)
    assert seen.numbers == [number for part in parts for number in part.numbers]
    assert_allclose(seen.patches, np.broadcast_to(PATCH, (len(seen.numbers), 3)), atol=7)
    assert_allclose(seen.shapes, 1, atol=0.16)
    assert seen.size[1] == 2 * max(part.size[1] for part in parts)

    times = dict(zip(seen.numbers, seen.times, strict=True))
    assert times[0] < 0.3 and max(times.values()) < sum(part.frames + 6 for part in parts) / RATE + 1
    for part in parts:
        # An AVI begins with its first frame, and has even ticks.
        numbers, most = (part.numbers[1:], 0.021) if output == "out.avi" else (part.numbers, 0.0011)
        delays = [times[number] - number / RATE for number in numbers]
        assert_allclose(delays, delays[0], atol=most)
    flashes = [times[part.first + BEEP] for part in parts if part.sound]
    assert len(seen.sounds) == bool(flashes)
    assert_allclose(seen.beeps, flashes, atol=0.05 if output == "out.avi" else 0.03)
    assert seen.channels >= max(
        {"mono": 1, "stereo": 2, "5.1": 6}[part.layout] * bool(part.sound) for part in parts
    )
