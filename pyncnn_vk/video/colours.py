"""Converts frames to and from arrays on the host."""

import threading
from typing import Any

import av
import numpy as np

from ..ir import Array
from ..pictures.resize import Size
from .filters import Filters
from .looks import FULL, RGB, Look, depth, has_alpha, is_rgb, planes_of

# With less, swscale darkens a picture by two levels; with the bilinear filter, it garbles 16 bits.
_CAREFUL = "accurate_rnd+full_chroma_int+full_chroma_inp"
_LIGHTEST_FILTER = 0x10  # swscale's POINT


def _described(side: str, look: Look) -> str:
    """The scale filter's options for one of its sides. It would otherwise go by a frame's tags, or guess."""
    if is_rgb(look.format):
        return ""
    range_name = "full" if look.range == FULL else "limited"
    options = {"color_matrix": look.true_matrix, "range": range_name, "chroma_loc": look.true_siting}
    return "".join(f":{side}_{name}={value}" for name, value in options.items())


class Converter:
    """Takes frames of one look to RGB, and RGB of any size to the result's look. Threads may share it."""

    def __init__(self, source: Look, result: Look, part: Size, keeps_alpha: bool) -> None:
        """The picture fills `part` of the result, in its middle."""
        self._source, self._result, self._part = source, result, part
        self.bits = max(depth(source.format), depth(result.format))
        keeps_alpha = keeps_alpha and has_alpha(source.format) and has_alpha(result.format)
        self._rgb = (("rgb24", "rgba"), ("rgb48le", "rgba64le"))[self.bits > 8][keeps_alpha]
        self._local = threading.local()

    def _filtered(self, frame: Any, *filters: tuple[str, str]) -> Any:
        chains = vars(self._local)
        if (key := repr((frame.width, frame.height, filters))) not in chains:
            chains[key] = Filters(frame, *filters)
        (result,) = chains[key](frame)
        return result

    def to_rgb(self, frame: Any) -> Array:
        source = self._source
        if frame.format.name != source.pixel_format:  # swscale would go by the name; see `Look.of`
            frame = _filled(av.VideoFrame(*source.size, source.pixel_format), frame)
        filters = [("scale", f"flags=bicubic+{_CAREFUL}{_described('in', source)}"), ("format", self._rgb)]
        if self.bits > 8 and source.range == FULL and source.matrix != RGB:
            # In 16 bits swscale's white is 65,280 but for this way in, which would brighten the video.
            limited = f"{filters[0][1]}:out_color_matrix={source.true_matrix}:out_range=limited"
            filters[:1] = [
                ("scale", limited),
                ("format", "yuva444p16le"),
                ("scale", f"flags=bicubic+{_CAREFUL}"),
            ]
        return np.asarray(self._filtered(frame, *filters).to_ndarray())

    def from_rgb(self, pixels: Array) -> Any:
        result, (width, height) = self._result, self._part
        frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), self._rgb)
        if (frame.width, frame.height) != self._part:
            frame = self._filtered(
                frame, ("scale", f"{width}:{height}:flags=lanczos+{_CAREFUL}"), ("format", self._rgb)
            )
        if self._part != result.size:
            spare = result.size[1] - height, result.size[0] - width, 0
            pixels = np.pad(frame.to_ndarray(), [(n // 2, n - n // 2) for n in spare])
            frame = av.VideoFrame.from_numpy_buffer(pixels, self._rgb)
        scale = "scale", f"flags=bicubic+{_CAREFUL}{_described('out', result)}"
        return self._filtered(frame, scale, ("format", result.pixel_format))

    def copied(self, frame: Any) -> Any:
        """The same bytes as a frame of the result, without the tags that an encoder would act on."""
        return _filled(av.VideoFrame(frame.width, frame.height, self._result.pixel_format), frame)

    def to_yuv420(self, frame: Any) -> Array:
        return np.concatenate([plane.reshape(-1) for plane in planes_of(frame)]).reshape(-1, frame.width)

    def from_yuv420(self, planes: Array) -> Any:
        return av.VideoFrame.from_numpy_buffer(planes, self._result.pixel_format)


def with_captions_of(captioned: Any, frame: Any) -> Any:
    """PyAV cannot add side data to a frame, but a frame that is scaled from another inherits that one's."""
    # By way of another size, the new frame never shares memory with the decoder's.
    seed = captioned.reformat(2, 2, "gray", interpolation=_LIGHTEST_FILTER, threads=1)
    heir = seed.reformat(
        frame.width, frame.height, frame.format.name, interpolation=_LIGHTEST_FILTER, threads=1
    )
    heir.pict_type = av.video.frame.PictureType.NONE
    return _filled(heir, frame)


def _filled(target: Any, source: Any) -> Any:
    for into, plane in zip(planes_of(target), planes_of(source), strict=True):
        into[...] = plane
    return target
