"""How a video stores its colours, and the conversion of frames to and from RGB on the host."""

import threading
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from ..ir import Array
from ..pictures.resize import Size
from ..upscaling.yuv import Yuv420

# The numbers of ITU-T H.273, and FFmpeg's for the range.
_RGB, _BT709, UNSPECIFIED, _BT601 = 0, 1, 2, 6
_LIMITED, _FULL = 1, 2
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 5: (0.299, 0.114), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
# With less, swscale darkens a picture by two levels; with the bilinear filter, it garbles 16 bits.
_CAREFUL = 0x4 | 0x40000 | 0x2000  # BICUBIC, ACCURATE_RND and FULL_CHR_H_INT, which PyAV 17 does not all name


def depth(pixel_format: Any) -> int:
    return int(pixel_format.components[0].bits)


def has_alpha(pixel_format: Any) -> bool:
    return any(component.is_alpha for component in pixel_format.components)


def is_rgb(pixel_format: Any) -> bool:
    return bool(pixel_format.is_rgb or pixel_format.has_palette)


def is_transparent(frame: Any) -> bool:
    """A GIF decodes with alpha whether it uses it or not."""
    return has_alpha(frame.format) and (
        not is_rgb(frame.format) or frame.to_ndarray(format="rgba")[..., 3].min() < 255
    )


def _usual_matrix(width: int, height: int) -> int:
    """What players take for a video that does not say."""
    return _BT709 if width >= 1280 or height > 576 else _BT601


@dataclass(frozen=True)
class Colours:
    matrix: int
    range: int

    @classmethod
    def of(cls, frame: Any) -> "Colours":
        if is_rgb(frame.format):
            return cls(_RGB, _FULL)
        is_stated = frame.colorspace not in (_RGB, UNSPECIFIED)
        matrix = frame.colorspace if is_stated else _usual_matrix(frame.width, frame.height)
        return cls(
            matrix,
            frame.color_range or (_FULL if frame.format.name.startswith(("yuvj", "gray")) else _LIMITED),
        )

    def stored_as(self, pixel_format: Any, size: Size) -> "Colours":
        if is_rgb(pixel_format):
            return Colours(_RGB, _FULL)
        matrix = _usual_matrix(*size) if self.matrix == _RGB else self.matrix
        if pixel_format.name.startswith("yuvj"):
            return Colours(matrix, _FULL)
        return Colours(matrix, _LIMITED if self.matrix == _RGB else self.range)

    def matrix_tag(self, source: Any, size: Size) -> int:
        """A matrix that went unsaid is said once players would guess another from the new size."""
        is_guessed = source.colorspace == UNSPECIFIED and self.matrix == _usual_matrix(*size)
        return UNSPECIFIED if is_guessed and not is_rgb(source.format) else self.matrix

    def on_device(self) -> Yuv420 | None:
        weights = _LUMA_WEIGHTS.get(self.matrix)
        return Yuv420(*weights, self.range == _FULL) if weights else None


def is_yuv420(pixel_format: Any) -> bool:
    return pixel_format.name in ("yuv420p", "yuvj420p")


class Converter:
    """Any number of threads may share it. A frame that differs from the first is made like it."""

    def __init__(self, first: Any, stored_format: Any, size: Size) -> None:
        self._first, self._stored_format = first, stored_format
        self.source = Colours.of(first)
        self.result = self.source.stored_as(stored_format, size)
        self.bits = max(depth(first.format), depth(stored_format))
        keeps_alpha = has_alpha(first.format) and has_alpha(stored_format)
        self._rgb = (("rgb24", "rgba"), ("rgb48le", "rgba64le"))[self.bits > 8][keeps_alpha]
        self._local = threading.local()

    def _reformat(self, frame: Any, **options: Any) -> Any:
        if not hasattr(self._local, "reformatter"):
            self._local.reformatter = VideoReformatter()
        return self._local.reformatter.reformat(frame, interpolation=_CAREFUL, threads=1, **options)

    def to_rgb(self, frame: Any) -> Array:
        if frame.colorspace == UNSPECIFIED:
            frame.colorspace = self.source.matrix
        if self.bits > 8 and self.source.range == _FULL and not is_rgb(frame.format):
            # In 16 bits swscale's white is 65,280 but for this way in, which would brighten the video.
            frame = frame.reformat(
                format="yuva444p16le", dst_color_range=_LIMITED, interpolation=_CAREFUL, threads=1
            )
        first = self._first
        rgb = self._reformat(
            frame, width=first.width, height=first.height, format=self._rgb, dst_color_range=_FULL
        )
        return np.asarray(rgb.to_ndarray())

    def from_rgb(self, pixels: Array) -> Any:
        frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), self._rgb)
        frame.colorspace = self.result.matrix  # the result takes it from here
        return self._reformat(frame, format=self._stored_format.name, dst_color_range=self.result.range)

    def to_yuv420(self, frame: Any) -> Array:
        first = self._first
        if (frame.width, frame.height, frame.format.name) != (first.width, first.height, first.format.name):
            frame = self._reformat(frame, width=first.width, height=first.height, format=first.format.name)
        return np.asarray(frame.to_ndarray())

    def from_yuv420(self, planes: Array) -> Any:
        return av.VideoFrame.from_numpy_buffer(planes, self._stored_format.name)
