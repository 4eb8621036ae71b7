"""Which encoder writes a video, in which pixel format, and with which options."""

import os
from dataclasses import dataclass
from typing import Any

import av

from ..errors import InputError, warn
from . import Encoding
from .colours import depth, has_alpha, is_rgb

_ALIASES = {
    "h264": "libx264",
    "h265": "libx265",
    "hevc": "libx265",
    "av1": "libsvtav1",
    "vp8": "libvpx",
    "vp9": "libvpx-vp9",
    "prores": "prores_ks",
}
# The first that the container holds, and that keeps the depth, is the default. Few devices play deep H.264.
_DEFAULTS = ("libx264", "libvpx-vp9", "mpeg4")
_DEEP_DEFAULTS = ("libx265", "libsvtav1", "libx264")


@dataclass(frozen=True)
class _Dial:
    """An encoder's scale of quality, on which lower is better."""

    options: tuple[str, ...]
    default: int
    least: int
    most: int


_QUANTISER = _Dial(("qmin", "qmax"), 2, 1, 31)
_DIALS = {  # by the encoder's name, or its ending
    "libx264": _Dial(("crf",), 18, 0, 51),
    "libx264rgb": _Dial(("crf",), 18, 0, 51),
    "libx265": _Dial(("crf",), 20, 0, 51),
    "libsvtav1": _Dial(("crf",), 26, 1, 63),
    "libvpx-vp9": _Dial(("crf",), 24, 0, 63),
    "libvpx": _Dial(("qmin", "qmax"), 10, 0, 63),
    "nvenc": _Dial(("cq",), 20, 1, 51),
    "qsv": _Dial(("global_quality",), 20, 1, 51),
    "amf": _Dial(("qp_i", "qp_p"), 20, 0, 51),
    **dict.fromkeys(("mpeg4", "mpeg2video", "mjpeg"), _QUANTISER),
}
_OPTIONS = {
    "libx264": {"preset": "fast"},
    "libx265": {"preset": "fast", "x265-params": "log-level=none"},
    "libvpx-vp9": {"row-mt": "1", "cpu-used": "3"},
    "ffv1": {"level": "3"},  # the version that uses threads
}


@dataclass(frozen=True)
class Encoder:
    name: str
    pixel_format: Any
    options: dict[str, str]

    def add_to(self, container: Any, rate: Any, size: tuple[int, int], time_base: Any) -> Any:
        os.environ.setdefault("SVT_LOG", "1")  # or the AV1 encoder prints its settings
        stream = container.add_stream(self.name, rate, dict(self.options), time_base=time_base)
        context = stream.codec_context
        (context.width, context.height), context.pix_fmt = size, self.pixel_format.name
        context.thread_type = "AUTO"  # PyAV's default is threads for slices, which are slower
        return stream

    def fitted(self, size: tuple[int, int]) -> tuple[int, int]:
        """The nearest size whose chroma planes have whole samples."""
        across, down = (
            16 // part(16) for part in (self.pixel_format.chroma_width, self.pixel_format.chroma_height)
        )
        return size[0] + -size[0] % across, size[1] + -size[1] % down


def choose_encoder(asked: Encoding, container: Any, source_format: Any, needs_alpha: bool) -> Encoder:
    """What the choice cannot keep is announced."""
    name = (
        _ALIASES.get(asked.codec.lower(), asked.codec) if asked.codec else _default(container, source_format)
    )
    try:
        codec = av.Codec(name, "w")
    except ValueError:
        codec = None
    if codec is None or codec.type != "video":
        raise InputError(
            f"there is no video codec '{asked.codec}': choose h264, hevc, av1, vp9, ffv1 or prores, "
            "or an encoder of FFmpeg's such as h264_nvenc"
        )
    pixel_format = _nearest_format(codec, source_format, needs_alpha)
    if depth(pixel_format) < depth(source_format):
        warn(f"{name} keeps {depth(pixel_format)} of the video's {depth(source_format)} bits; ffv1 keeps all")
    if needs_alpha and not has_alpha(pixel_format):
        warn(f"{name} cannot hold the video's transparency; ffv1, prores and vp9 can")
    return Encoder(
        codec.name, pixel_format, _OPTIONS.get(codec.name, {}) | _quality(codec.name, asked.quality)
    )


def _default(container: Any, source_format: Any) -> str:
    present = [
        name
        for name in _DEEP_DEFAULTS * (depth(source_format) > 8) + _DEFAULTS
        if name in av.codecs_available
    ]
    held = container.supported_codecs  # some muxers, such as MPEG-TS, name few of theirs
    return next((name for name in present if name in held), present[0])


def _nearest_format(codec: Any, source: Any, needs_alpha: bool) -> Any:
    def chroma(pixel_format: Any) -> int:
        is_grey = len(pixel_format.components) < 3 and not pixel_format.has_palette
        return 0 if is_grey else int(pixel_format.chroma_width(16) * pixel_format.chroma_height(16))

    is_lossless = not codec.lossy
    # Lossy RGB and 4:4:4 play almost nowhere, so a GIF or a screen recording becomes ordinary video.
    wanted = av.VideoFormat("yuv420p") if is_rgb(source) and not is_lossless else source

    def distance(other: Any) -> tuple[int, ...]:
        return (
            max(depth(source) - depth(other), 0),
            has_alpha(other) != needs_alpha,
            chroma(other) < chroma(wanted),
            is_rgb(other) != is_rgb(wanted),
            abs(chroma(other) - chroma(wanted)),
            max(depth(other), 8),
            other.name != wanted.name,
        )

    formats = [x for x in codec.video_formats or [source] if x.components]  # those without are on a GPU
    return min(formats or [source], key=distance)


def _quality(name: str, quality: int | None) -> dict[str, str]:
    dial = _DIALS.get(name) or _DIALS.get(name.rpartition("_")[2])
    if dial is None:
        if quality is not None:
            raise InputError(f"{name} has no scale of quality; leave --quality out")
        return {}
    if quality is not None and not dial.least <= quality <= dial.most:
        raise InputError(f"for {name}, --quality goes from {dial.least}, the best, to {dial.most}")
    return dict.fromkeys(dial.options, str(dial.default if quality is None else quality))
