"""Decodes a video's key frames during the scan, since only there can its format change."""

import struct
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import av
import numpy as np

from .files import codec_of, fraction
from .hdr import Hdr
from .looks import UNSPECIFIED, Look, has_alpha, is_transparent, side_data, siting_of

_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_TWO_D = bytes(4)  # FFmpeg's stereo side data begins with its type, which is 0 for an ordinary picture
_MOST_SKIPPED = 24  # where every frame is a key frame, one in up to so many is decoded
_ALL_AT_FIRST = 256  # that stride begins at one, and grows by one after so many frames


def decoder_of(stream: Any) -> Any:
    """WebM stores alpha beside the frames, where FFmpeg's own decoders do not look."""
    has_alpha = any((key.lower(), value) == ("alpha_mode", "1") for key, value in stream.metadata.items())
    if has_alpha and codec_of(stream) in _ALPHA_DECODERS:
        return av.CodecContext.create(_ALPHA_DECODERS[codec_of(stream)], "r")
    decoder = stream.codec_context
    # With a thread for each frame, errors in the last frames come while draining, and PyAV drops those.
    decoder.thread_type = "SLICE"
    # Without this flag, the decoder keeps columns that the codec crops on the left, to keep rows aligned.
    decoder.flags |= av.codec.context.Flags.unaligned
    if decoder.name == "libdav1d":  # it has such threads of its own
        decoder.options = {"max_frame_delay": "1"}
    return decoder


def decode(decoder: Any, packet: Any) -> list[Any] | None:
    """Gives None for a packet that is damaged."""
    try:
        return list(decoder.decode(packet))
    except MemoryError:
        raise
    except av.FFmpegError:
        return None


def _crop_of(stream: Any) -> tuple[int, ...]:
    """The pixels that the container hides at the top, bottom, left and right. It needs PyAV 19."""
    stated = getattr(stream.codec_context, "coded_side_data", {}).get("frame_cropping")
    return struct.unpack_from("<4I", stated) if stated else ()


def cropped(frame: Any, crop: tuple[int, ...]) -> Any:
    """Crops the frame in place, unless nothing would be left of it."""
    if crop and sum(crop[:2]) < frame.height and sum(crop[2:]) < frame.width:
        frame.crop_top, frame.crop_bottom, frame.crop_left, frame.crop_right = crop
        frame.apply_cropping(unaligned=True)
    return frame


def immersive_kinds(frame: Any) -> list[str]:
    """Gives "360°" and "3D" if the frame is marked as such."""
    is_stereo = not (side_data(frame, "STEREO3D") or _TWO_D).startswith(_TWO_D)
    return ["360°"] * bool(side_data(frame, "SPHERICAL")) + ["3D"] * is_stereo


@dataclass
class Tags:
    """What holds for a video as a whole. The first frame that states a value gives it."""

    primaries: int = UNSPECIFIED
    transfers: list[int] = field(default_factory=list)  # all that occur
    display_matrix: list[int] | None = None
    rotation: int = 0  # in degrees
    crop: tuple[int, ...] = ()  # the container's, at the top, bottom, left and right
    immersive: list[str] = field(default_factory=list)
    hdr: Hdr = field(default_factory=Hdr)
    is_interlaced: bool = False
    is_transparent: bool = False

    @property
    def transfer(self) -> int:
        return self.transfers[0] if self.transfers else UNSPECIFIED

    def note(self, frame: Any) -> None:
        if self.primaries == UNSPECIFIED:
            self.primaries = int(frame.color_primaries)
        if frame.color_trc not in (UNSPECIFIED, *self.transfers):
            self.transfers.append(int(frame.color_trc))
        if not self.display_matrix and (matrix := side_data(frame, "DISPLAYMATRIX")):
            self.display_matrix = np.frombuffer(matrix, np.int32).tolist()
            self.rotation = frame.rotation
        self.immersive = self.immersive or immersive_kinds(frame)
        self.hdr = self.hdr.completed_by(frame)
        self.is_interlaced |= frame.interlaced_frame
        self.is_transparent = self.is_transparent or is_transparent(frame)


class Sampler:
    """Finds a stream's looks from its key frames. It sets each packet's timestamp to its number."""

    def __init__(self, stream: Any, tags: Tags) -> None:
        self.looks: list[tuple[int, Look]] = []  # each with the packet from which it holds
        self.first_shown = 0  # a broadcast is recorded from between two key frames, so it may not be 0
        self.spoilt: list[int] = []  # key frames that gave no picture
        self._tags, self._decoder = tags, decoder_of(stream)
        self._decoder.thread_count = 1
        tags.crop = tags.crop or _crop_of(stream)
        self._is_all_keys = bool(self._decoder.codec.intra_only) and codec_of(stream) != "gif"
        # A container may overrule the pixel aspect that its codec begins with.
        self._first_aspect = fraction(self._decoder.sample_aspect_ratio)
        self._stated_aspect = fraction(stream.sample_aspect_ratio)
        self._sample: list[Any] = []  # a key frame, and the packet after it, which may hold its second field
        self._last_sampled = 0

    def add(self, packet: Any, number: int) -> None:
        packet.pts, packet.dts = number, None
        if self._needs_every_frame():
            # An earlier frame that the decoder still holds would get this key frame's aspect.
            if packet.is_keyframe and not self.looks:
                self.finish()
            if self._needs_every_frame():
                self._note(decode(self._decoder, packet) or [])
                if not self._needs_every_frame():
                    self.finish()
                return
        stride = min(1 + number // _ALL_AT_FIRST, _MOST_SKIPPED) if self._is_all_keys else 1
        if self._sample:
            self._sample += [] if packet.is_keyframe else [packet]
            self.finish()
        if packet.is_keyframe and number - self._last_sampled >= stride:
            self._sample, self._last_sampled = [packet], number

    def finish(self) -> None:
        """Decodes what is waiting, and leaves the decoder ready for another key frame."""
        count = sum(self._note(decode(self._decoder, packet) or []) for packet in [*self._sample, None])
        self._decoder.flush_buffers()
        if self._sample and not count and not self._sample[0].is_discard:
            self.spoilt.append(self._sample[0].pts)
        self._sample = []

    def _needs_every_frame(self) -> bool:
        """Every frame is decoded until the first picture comes, and while a format's alpha is unused."""
        return not self.looks or (has_alpha(self.looks[-1][1].format) and not self._tags.is_transparent)

    def _note(self, frames: list[Any]) -> int:
        for frame in frames:
            self._tags.note(cropped(frame, self._tags.crop))
            aspect = fraction(self._decoder.sample_aspect_ratio)
            if aspect == self._first_aspect:
                aspect = self._stated_aspect
            look = Look.of(frame, siting_of(frame), aspect or Fraction(1))
            if not self.looks:
                self.first_shown = frame.pts or 0
            if not self.looks or look != self.looks[-1][1]:
                self.looks.append((frame.pts or 0, look))
        return len(frames)
