"""Makes recordings out of the oddities that real files have, and reads any video back as a player would.

Each frame shows its own number, a patch of colour and a white square. One frame of each part has a beep.
"""

import io
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
from numpy.testing import assert_allclose

RATE, SOUND_RATE, SAMPLES = 25, 48_000, 1920  # the samples of one frame
PATCH = (200, 70, 50)
BITS, BEEP = 8, 8  # of a frame's number; which frame of a part has the beep
MATRICES = {1: "ITU709", 6: "ITU601"}


@dataclass
class Part:
    """A clip with a clock of its own, in frames."""

    first: int  # the number that its first frame shows
    frames: int = 16
    clock: int = 0
    size: tuple = (64, 48)
    aspect: Fraction = Fraction(1)
    matrix: int = 1
    is_full: bool = False
    codec: str = "libx264"
    reorders: bool = True
    is_interlaced: bool = False
    sound: str | None = "aac"
    layout: str = "stereo"
    missing: range = range(0)  # the places of frames that it has no picture for
    silent: range = range(0)  # and of those that it has no sound for
    options: dict = field(default_factory=dict)  # the muxer's

    @property
    def numbers(self):
        return [self.first + n for n in range(self.frames) if n not in self.missing]


def picture(number, size, aspect):
    """The top third has the bits of the number, the next the patch, and the last the square."""
    (width, height), third = size, size[1] // 3
    pixels = np.full((height, width, 3), 60, np.uint8)
    pixels[:third] = np.where(number >> np.arange(width) * BITS // width & 1, 200, 60)[:, None]
    pixels[third : 2 * third] = PATCH
    half = round((third - 4) / aspect / 2)
    pixels[2 * third + 2 : 3 * third - 2, width // 2 - half : width // 2 + half] = 255
    return pixels


def encode(part, muxer):
    file = io.BytesIO()
    with av.open(file, "w", format=muxer, container_options=dict(part.options)) as container:
        options = {"crf": "8", "preset": "veryfast"} if part.codec == "libx264" else {"qmax": "2"}
        options = {"crf": "8", "x265-params": "log-level=none"} if part.codec == "libx265" else options
        options |= {"flags": "+ildct+ilme"} if part.is_interlaced else {}
        video = container.add_stream(part.codec, RATE, options | {"g": "6", "bf": str(2 * part.reorders)})
        context = video.codec_context
        (context.width, context.height), context.sample_aspect_ratio = part.size, part.aspect
        context.colorspace, context.color_range = part.matrix, 1 + part.is_full
        context.color_primaries = context.color_trc = context.thread_count = 1
        sound = part.sound and container.add_stream(part.sound, SOUND_RATE, layout=part.layout)
        packets = []
        for n in range(part.frames):
            if n not in part.missing:
                frame = av.VideoFrame.from_ndarray(picture(part.first + n, part.size, part.aspect))
                frame = frame.reformat(
                    format="yuv420p", dst_colorspace=MATRICES[part.matrix], dst_color_range=1 + part.is_full
                )
                frame.pts, frame.time_base = part.clock + n, Fraction(1, RATE)
                container.mux(video.encode(frame))
            if sound:
                tone = np.sin(np.arange(SAMPLES, dtype="f4") / 8) * np.float32(0.6 if n == BEEP else 0.01)
                samples = av.AudioFrame.from_ndarray(
                    np.tile(tone, (len(sound.codec_context.layout.channels), 1)), "fltp", part.layout
                )
                samples.rate, samples.time_base = SOUND_RATE, Fraction(1, SOUND_RATE)
                samples.pts = (part.clock + n) * SAMPLES
                packets = sound.encode(samples)
                container.mux([] if n in part.silent else packets)
        container.mux(video.encode() + (sound.encode() if sound else []))
    return file.getvalue()


def write_recording(path, parts):
    """Lays the parts end to end, as `cat` does."""
    suffix = Path(path).suffix
    muxer = {".ts": "mpegts", ".mkv": "matroska"}.get(suffix, suffix[1:])
    Path(path).write_bytes(b"".join(encode(part, muxer) for part in parts))


def seen_in(frame, aspect):
    """The number, the patch and the square's shape. FFmpeg converts the colours by the frame's own tags."""
    pixels = frame.reformat(format="rgb24", dst_color_range=2, interpolation=0x42004).to_ndarray()
    lit = pixels.max(2) > 35  # bars are black
    rows, columns = (np.flatnonzero(lit.mean(axis) > 0.2) for axis in (1, 0))
    pixels = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].astype(float)
    height, width, _ = pixels.shape
    bits = pixels[height // 6, (np.arange(BITS) * 2 + 1) * width // (2 * BITS), 1] > 130
    white = pixels[2 * height // 3 :].min(2) > 160
    shape = white.sum(1).max() * float(aspect or 1) / white.sum(0).max()
    return int(bits @ (1 << np.arange(BITS))), pixels[height // 2, width // 4 : -width // 4].mean(0), shape


def play(path):
    """Sound is heard at its timestamps. `drift` is how far counting its samples would stray from those."""
    seen = SimpleNamespace(numbers=[], times=[], patches=[], shapes=[], beeps=[], channels=0, drift=0)
    with av.open(path) as container:
        video, heard = container.streams.video[0], None
        seen.sounds = [x.codec_context.codec.canonical_name for x in container.streams.audio]
        for packet in container.demux(video, *container.streams.audio):
            for frame in packet.decode():
                if packet.stream is video:
                    number, patch, shape = seen_in(frame, video.sample_aspect_ratio)
                    seen.numbers.append(number)
                    seen.patches.append(patch)
                    seen.shapes.append(shape)
                    # An AVI has only the times of decoding.
                    stamp = frame.dts if container.format.name == "avi" else frame.pts
                    seen.times.append(float(stamp * video.time_base))
                    seen.size = frame.width, frame.height
                    continue
                start = heard if frame.pts is None else frame.time
                seen.drift += 0 if heard is None else start - heard
                heard, seen.channels = (
                    start + frame.samples / frame.rate,
                    max(seen.channels, len(frame.layout.channels)),
                )
                samples = frame.to_ndarray()
                samples = samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T
                loud = np.abs(samples).max(0) > 0.3 * (
                    np.iinfo(samples.dtype).max if samples.dtype.kind == "i" else 1
                )
                if (
                    loud.any()
                    and (time := start + loud.argmax() / frame.rate) > max(seen.beeps, default=-1) + 0.2
                ):
                    seen.beeps.append(time)
    return seen


def is_in_step(path, frames):
    seen = play(path)
    assert seen.numbers == list(range(frames))
    assert_allclose(seen.beeps, [seen.times[BEEP]], atol=0.025)
    return seen
