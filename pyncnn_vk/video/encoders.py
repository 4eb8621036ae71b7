"""Chooses the encoder, its pixel format and its options."""

import io
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import av

from ..errors import InputError, warn
from ..pictures.resize import Size
from .looks import (
    BT470,
    FULL,
    LIMITED,
    RGB,
    UNSAID,
    UNSPECIFIED,
    Look,
    chroma_samples,
    depth,
    has_alpha,
    is_rgb,
    usual_matrix,
)
from .sampling import Tags
from .settings import VideoSettings

_ALIASES = {
    "h264": "libx264",
    "h265": "libx265",
    "hevc": "libx265",
    "av1": "libsvtav1",
    "vp8": "libvpx",
    "vp9": "libvpx-vp9",
    "prores": "prores_ks",
}
# The default is the first that the container holds and that takes the frames.
_DEFAULTS = ("libx264", "libvpx-vp9", "mpeg4")
_DEEP_DEFAULTS = ("libx265", "libsvtav1")  # few devices play H.264 of more than 8 bits
_ALPHA_DEFAULTS = {"mov": "prores_ks", "matroska": "ffv1", "avi": "ffv1", "webm": "libvpx-vp9"}
# Windows' own decoder, like most hardware, ends at H.264's level 5.1. These are its limits in macroblocks.
_MOST_BLOCKS, _MOST_BLOCKS_A_SECOND, _MOST_BLOCKS_A_SIDE = 36_864, 983_040, 256
_STATE_THEIR_SITING = ("libx264", "libx265", "h264_", "hevc_")
_STATE_THEIR_COLOURS = ("h264", "hevc", "av1", "vp9", "mpeg2video", "prores")
_HOLD_CAPTIONS = ("libx264", "libx265", "mpeg2video", "h264_nvenc", "hevc_nvenc")
_MOST_FORMATS_TRIED = 8


@dataclass(frozen=True)
class _Dial:
    """An encoder's scale of quality, on which lower is better."""

    options: tuple[str, ...]
    default: int
    least: int
    most: int


_QUANTISER = _Dial(("qmin", "qmax"), 2, 1, 31)
_DIALS = {  # a key is an encoder's name, or the end of one
    "libx264": _Dial(("crf",), 18, 0, 51),
    "libx264rgb": _Dial(("crf",), 18, 0, 51),
    "libx265": _Dial(("crf",), 20, 0, 51),
    "libsvtav1": _Dial(("crf",), 26, 1, 63),
    "libvpx-vp9": _Dial(("crf",), 24, 0, 63),
    "libvpx": _Dial(("crf", "qmin", "qmax"), 10, 0, 63),
    "nvenc": _Dial(("cq",), 20, 1, 51),
    "qsv": _Dial(("global_quality",), 20, 1, 51),
    "amf": _Dial(("qp_i", "qp_p"), 20, 0, 51),
    **dict.fromkeys(("mpeg4", "mpeg2video", "mjpeg"), _QUANTISER),
}
_OPTIONS = {
    "libx264": {"preset": "fast"},
    "libx265": {"preset": "fast", "a53cc": "1"},
    "libvpx": {"auto-alt-ref": "0", "b": "1G"},  # it would make packets that are no frames, and cap the rate
    "libvpx-vp9": {"row-mt": "1", "cpu-used": "3"},
    "ffv1": {"level": "3"},  # the version that uses threads
}
# The option that passes settings to the encoder's own library, and those settings.
_PARAMETERS = {
    "libx264": ("x264-params", ["stitchable=1"]),  # all segments then have the same headers
    "libx265": ("x265-params", ["log-level=none"]),
    "libsvtav1": ("svtav1-params", []),
}


@dataclass(frozen=True)
class Encoder:
    """Everything that the encoders of a video's segments have in common."""

    name: str
    muxer: str
    look: Look
    rate: Fraction
    tags: Tags
    options: dict[str, str]

    @property
    def holds_captions(self) -> bool:
        return self.name in _HOLD_CAPTIONS

    def add_to(self, container: Any) -> Any:
        """The stream takes frames that are numbered from 0. They get their true times in the join."""
        os.environ.setdefault("SVT_LOG", "1")  # the AV1 encoder would print its settings
        stream = container.add_stream(self.name, self.rate, dict(self.options), time_base=1 / self.rate)
        context = stream.codec_context
        (context.width, context.height), context.pix_fmt = self.look.size, self.look.pixel_format
        context.thread_type = "AUTO"  # PyAV's default is threads for slices, which are slower
        self.tag(context)
        context.sample_aspect_ratio = self.look.aspect
        if self.muxer in ("mp4", "mov") and context.codec.canonical_name == "hevc":
            context.codec_tag = "hvc1"  # Apple's players take no other
        elif self.muxer == "avi":
            context.max_b_frames = 0  # AVI cannot say that frames were reordered, so they would play late
        return stream

    def tag(self, target: Any) -> None:
        """States the colours on a frame or a codec's context."""
        target.colorspace, target.color_range = self.look.matrix, self.look.range
        target.color_primaries, target.color_trc = self.tags.primaries, self.tags.transfer


def choose_encoder(
    settings: VideoSettings,
    muxer: str,
    looks: Sequence[Look],
    tags: Tags,
    result: Look,
    rate: Fraction,
    name: object,
) -> Encoder:
    """`result` has the size and the aspect that are wanted. What the choice cannot keep is announced."""
    bits, problem = max(depth(look.format) for look in looks), ""
    for codec in _codecs(settings, muxer, tags, bits, result.size, rate):
        options = _OPTIONS.get(codec.name, {}) | _quality(codec.name, settings.quality)
        if codec.name in _PARAMETERS:
            option, parameters = _PARAMETERS[codec.name]
            options[option] = ":".join(parameters + tags.hdr.parameters_for(codec.name))
        formats = nearest_formats(codec.video_formats, looks, tags.is_transparent, not codec.lossy)
        # An encoder may list formats that its library was built without, so several are tried.
        for pixel_format in formats[:_MOST_FORMATS_TRIED]:
            look = _as_encoded(stored_as(pixel_format, looks, result), codec, muxer)
            siting = {} if look.siting == UNSAID else {"chroma_sample_location": look.siting}
            encoder = Encoder(codec.name, muxer, look, rate, tags, options | siting)
            try:
                with av.open(io.BytesIO(), "w", format=muxer) as container:
                    encoder.add_to(container)
                    container.start_encoding()
            except av.FFmpegError as error:
                problem = problem or (
                    f"cannot write {codec.name} of {look.size[0]}x{look.size[1]} pixels to {name}: "
                    f"{error.strerror}. Try a .mkv, or another codec"
                )
                continue
            except ValueError:
                raise InputError(
                    f"{name} cannot hold {codec.name}; write a .mkv, or choose another codec"
                ) from None
            if depth(pixel_format) < bits:
                warn(f"{codec.name} keeps {depth(pixel_format)} of the video's {bits} bits; ffv1 keeps all")
            if tags.is_transparent and not has_alpha(pixel_format):
                warn(f"{codec.name} cannot hold the video's transparency; ffv1, prores and vp9 can")
            return encoder
    raise InputError(problem)


def _codecs(
    settings: VideoSettings, muxer: str, tags: Tags, bits: int, size: Size, rate: Fraction
) -> Iterator[Any]:
    if settings.codec:
        try:
            codec = av.Codec(_ALIASES.get(settings.codec.lower(), settings.codec), "w")
        except ValueError:
            codec = None
        if codec is None or codec.type != "video":
            raise InputError(
                f"there is no video codec '{settings.codec}': choose h264, hevc, av1, vp9, ffv1 or prores, "
                "or an encoder of FFmpeg's such as h264_nvenc"
            )
        yield codec
        return
    across, down = (math.ceil(side / 16) for side in size)
    is_large = (
        across * down > min(_MOST_BLOCKS, _MOST_BLOCKS_A_SECOND // rate)
        or max(across, down) > _MOST_BLOCKS_A_SIDE
    )
    names = [*_DEEP_DEFAULTS * (bits > 8), *["libx265"] * is_large, *_DEFAULTS]
    if tags.is_transparent and muxer in _ALPHA_DEFAULTS:
        is_lossy = settings.quality is not None and muxer == "matroska"
        names.insert(0, "libvpx-vp9" if is_lossy else _ALPHA_DEFAULTS[muxer])
    with av.open(io.BytesIO(), "w", format=muxer) as container:
        # MPEG-TS names none of the codecs that it holds.
        held = {"libx264", "libx265", "mpeg4"} if muxer == "mpegts" else container.supported_codecs
    yield from (av.Codec(name, "w") for name in names if name in held and name in av.codecs_available)


def nearest_formats(
    offered: Sequence[Any] | None, looks: Sequence[Look], needs_alpha: bool, is_lossless: bool
) -> list[Any]:
    """Sorts pixel formats by how little they lose of the frames that have the most to lose."""
    bits = max(depth(look.format) for look in looks)
    # Lossy RGB and 4:4:4 play almost nowhere, so a GIF or a screen recording becomes ordinary video.
    sources = [av.VideoFormat("yuv420p") if is_rgb(x.format) and not is_lossless else x.format for x in looks]
    wanted = max(sources, key=chroma_samples)

    def distance(other: Any) -> tuple[int, ...]:
        return (
            other.has_palette,
            needs_alpha and not has_alpha(other),
            max(bits - depth(other), 0),
            has_alpha(other) and not needs_alpha,
            chroma_samples(other) < chroma_samples(wanted),
            is_rgb(other) != is_rgb(wanted),
            abs(chroma_samples(other) - chroma_samples(wanted)),
            abs(depth(other) - max(bits, 8)),
            other.name != wanted.name,
            "f" in other.name,  # floats
        )

    formats = [x for x in offered or [] if x.components]  # those without components are on a GPU
    return sorted(formats or [wanted], key=distance)


def stored_as(pixel_format: Any, looks: Sequence[Look], result: Look) -> Look:
    """The result keeps the colours of the source's largest frames, where the pixel format allows."""
    source = max(looks, key=lambda look: look.size[0] * look.size[1])
    result = replace(result, pixel_format=pixel_format.name)
    if is_rgb(pixel_format):
        return replace(result, matrix=RGB, range=FULL, siting=UNSAID)
    if source.matrix == RGB:
        result = replace(result, matrix=usual_matrix(*result.size), range=LIMITED, siting="left")
    else:
        # A matrix that went unsaid is said once players would guess another from the new size.
        is_guessed = source.matrix == UNSPECIFIED and source.true_matrix == usual_matrix(*result.size)
        matrix = UNSPECIFIED if is_guessed else source.true_matrix
        result = replace(result, matrix=matrix, range=source.range, siting=source.siting)
    return replace(result, range=FULL) if pixel_format.name.startswith("yuvj") else result


def _as_encoded(look: Look, codec: Any, muxer: str) -> Look:
    """Fits a look to what the codec and the container can say about it."""
    if codec.canonical_name == "mjpeg":  # JPEG has these colours alone
        look = replace(look, matrix=BT470, range=FULL, siting="center")
    elif codec.canonical_name == "vp8":  # VP8 cannot state any other colours
        look = replace(look, matrix=BT470, range=LIMITED)
    elif (
        muxer in ("avi", "mpegts") and codec.canonical_name not in _STATE_THEIR_COLOURS and look.matrix != RGB
    ):
        look = replace(look, matrix=UNSPECIFIED, range=LIMITED, siting=UNSAID)  # as players will guess
    elif codec.name.startswith(_STATE_THEIR_SITING):
        look = replace(look, siting=look.true_siting)
    elif muxer not in ("matroska", "webm") and look.siting != UNSAID:
        look = replace(look, siting=replace(look, siting=UNSAID).true_siting)
    if not codec.lossy and codec.name in ("ffv1", "rawvideo"):
        return look
    # Other codecs need chroma planes of whole samples.
    across, down = (16 // part(16) for part in (look.format.chroma_width, look.format.chroma_height))
    return replace(look, size=(look.size[0] + -look.size[0] % across, look.size[1] + -look.size[1] % down))


def _quality(name: str, quality: int | None) -> dict[str, str]:
    dial = _DIALS.get(name) or _DIALS.get(name.rpartition("_")[2])
    if dial is None:
        if quality is not None:
            raise InputError(f"{name} has no scale of quality; leave --quality out")
        return {}
    if quality is not None and not dial.least <= quality <= dial.most:
        raise InputError(f"for {name}, --quality goes from {dial.least}, the best, to {dial.most}")
    return dict.fromkeys(dial.options, str(dial.default if quality is None else quality))
