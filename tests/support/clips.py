"""Makes small videos, and reads them with arithmetic of its own."""

from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np

WIDTH, HEIGHT = 48, 32
COLOURS = [(200, 60, 40), (40, 180, 70), (50, 80, 210), (180, 170, 60), (120, 120, 120), (90, 40, 150)]
WEIGHTS = {1: (0.2126, 0.0722), 2: (0.299, 0.114), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
MILLISECOND = Fraction(1, 1000)


def yuv_of(colour, matrix, is_full, bits):
    red, blue = WEIGHTS[matrix]
    r, g, b = np.array(colour) / 255
    y = red * r + (1 - red - blue) * g + blue * b
    u, v = (b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)
    if is_full:
        return np.array([y, u, v]) * (2**bits - 1) + np.array([0, 1, 1]) * 2 ** (bits - 1)
    return np.array([16 + 219 * y, 128 + 224 * u, 128 + 224 * v]) * 2 ** (bits - 8)


def planes_of(frame):
    dtype = np.dtype("<u2" if frame.format.components[0].bits > 8 else "u1")
    return [np.frombuffer(p, dtype).reshape(p.height, -1)[:, : p.width] for p in frame.planes]


def flat_frame(colour, pix_fmt, matrix, is_full, size):
    frame = av.VideoFrame(*size, pix_fmt)
    levels = yuv_of(colour, matrix, is_full, frame.format.components[0].bits)
    for plane, level in zip(planes_of(frame), [*levels.round(), 128], strict=False):
        plane[...] = level
    return frame


def write_clip(
    path,
    times=(0, 40, 80, 120, 160, 200),
    codec="libx264",
    pix_fmt="yuv420p",
    matrix=1,
    is_full=False,
    size=(WIDTH, HEIGHT),
    sounds=(),
    subtitles=False,
    prepare=lambda container, stream: None,
    paint=lambda frame: None,
):
    """A frame of the next of COLOURS at each time, in milliseconds. `sounds` are codecs."""
    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream(codec, 25, {"crf": "1"} if codec == "libx264" else {})
        context = stream.codec_context
        context.width, context.height = size
        context.pix_fmt, context.time_base = pix_fmt, MILLISECOND
        context.colorspace, context.color_range = matrix, 1 + is_full
        tracks = [container.add_stream(name, 48_000, layout="mono") for name in sounds]
        for track, language in zip(tracks, ("eng", "jpn"), strict=False):
            track.metadata["language"] = language
        text = container.add_mux_stream("subrip", time_base=MILLISECOND) if subtitles else None
        prepare(container, stream)
        for number, time in enumerate(times):
            frame = flat_frame(COLOURS[number % len(COLOURS)], pix_fmt, matrix, is_full, size)
            paint(frame)
            frame.pts, frame.time_base = time, MILLISECOND
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        for track in tracks:
            tone = av.AudioFrame.from_ndarray(
                np.sin(np.arange(12_000, dtype="f4") / 9)[None] / 2, "flt", "mono"
            )
            tone.sample_rate, tone.pts = 48_000, 0
            container.mux([*track.encode(tone), *track.encode()])
        if text:
            line = av.Packet("Grüße".encode())
            line.stream, line.time_base, line.pts, line.dts, line.duration = text, MILLISECOND, 50, 50, 100
            container.mux(line)


def read_clip(path):
    with av.open(f"file:{path}") as container:
        video = container.streams.video[0]
        chapters = [
            (c["start"] * c["time_base"], c["end"] * c["time_base"], c["metadata"])
            for c in container.chapters()
        ]
        clip = SimpleNamespace(frames=[], tracks={}, chapters=chapters, tags=container.metadata)
        clip.codec, clip.aspect = video.codec_context.codec.canonical_name, video.sample_aspect_ratio
        clip.streams = [(s.type, s.name, s.language) for s in container.streams]
        for packet in container.demux():
            if packet.stream is video:
                clip.frames += packet.decode()
            elif packet.size:
                time = round(packet.pts * packet.time_base * 1000)
                clip.tracks.setdefault(packet.stream.index, []).append((time, bytes(packet)))
    clip.times = [round(frame.time * 1000) for frame in clip.frames]
    return clip


def write_frames(path, frames, codec="ffv1", options=None, rate=25, prepare=lambda stream: None):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, options)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = (
            frames[0].width,
            frames[0].height,
            frames[0].format.name,
        )
        prepare(stream)
        for number, frame in enumerate(frames):
            frame.pts, frame.time_base = number, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def grey(level=100, size=(64, 48), pix_fmt="yuv420p"):
    return av.VideoFrame.from_ndarray(np.full((*size[::-1], 3), level, np.uint8)).reformat(format=pix_fmt)


def play_codecs(path):
    with av.open(path) as container:
        return [stream.codec_context.codec.canonical_name for stream in container.streams.audio]
