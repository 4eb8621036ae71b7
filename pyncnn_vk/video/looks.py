"""What a video's frames are like: their size, pixel format, colours and shape. All may change midway."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import av
import av.sidedata.sidedata
import numpy as np

from ..integers import ceil_div, round_up
from ..pictures.resize import Size
from ..upscaling.yuv import Yuv420
from .files import logged
from .filters import Filters

# The numbers of ITU-T H.273, and FFmpeg's for the range.
RGB, _BT709, UNSPECIFIED, BT470, _BT601 = 0, 1, 2, 5, 6
LIMITED, FULL = 1, 2
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 5: (0.299, 0.114), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
# swscale cannot convert these matrices to RGB.
UNUSABLE_MATRICES = {
    **dict.fromkeys((8, 16, 17), "YCgCo"),
    10: "BT.2020 with constant luminance",
    11: "SMPTE 2085",
    **dict.fromkeys((12, 13), "a matrix derived from their primaries"),
    14: "ICtCp",
    15: "IPT-C2",
}
# Whether a chroma sample lies between two pixels, across and down, by FFmpeg's name for its place.
_IS_CENTRED = {"left": (False, True), "center": (True, True), "topleft": (False, False), "top": (True, False)}
UNSAID = "unspecified"


def depth(pixel_format: Any) -> int:
    return int(pixel_format.components[0].bits)


def has_alpha(pixel_format: Any) -> bool:
    return bool(pixel_format.has_palette or any(component.is_alpha for component in pixel_format.components))


def is_rgb(pixel_format: Any) -> bool:
    return bool(pixel_format.is_rgb or pixel_format.has_palette)


def chroma_samples(pixel_format: Any) -> int:
    """How many samples each chroma plane has in 16x16 pixels."""
    is_grey = len(pixel_format.components) < 3 and not pixel_format.has_palette
    return 0 if is_grey else int(pixel_format.chroma_width(16) * pixel_format.chroma_height(16))


def usual_matrix(width: int, height: int) -> int:
    """The matrix that players take for a video that does not say."""
    return _BT709 if width >= 1280 or height > 576 else _BT601


def is_transparent(frame: Any) -> bool:
    """A GIF or ProRes 4444 decodes with alpha whether it uses it or not."""
    return has_alpha(frame.format) and bool(frame.to_ndarray(format="rgba")[..., 3].min() < 255)


def side_data(frame: Any, kind: str) -> bytes | None:
    # `frame.side_data` makes a cycle of references, which would keep the frame in memory.
    found = av.sidedata.sidedata.SideDataContainer(frame).get(kind)
    return None if found is None else bytes(found)


def planes_of(frame: Any) -> list[Any]:
    """Views of a frame's bytes, as rows without the padding at their ends."""
    pixel_format, views = frame.format, []
    for number, plane in enumerate(frame.planes):
        data = np.frombuffer(plane, np.uint8)
        if pixel_format.has_palette and number:
            views.append(data[None])
            continue
        parts = [component for component in pixel_format.components if component.plane == number]
        is_packed = len(frame.planes) == 1
        bits = pixel_format.padded_bits_per_pixel if is_packed else sum(round_up(c.bits, 8) for c in parts)
        rows = data.reshape(plane.height, -1)[:, : ceil_div(plane.width * bits, 8)]
        views.append(rows[::-1] if plane.line_size < 0 else rows)
    return views


@dataclass(frozen=True)
class Look:
    size: Size
    pixel_format: str
    matrix: int  # UNSPECIFIED, if the file does not say
    range: int
    siting: str = UNSAID  # FFmpeg's name for where the chroma samples lie
    aspect: Fraction = Fraction(1)  # a pixel's width over its height

    @classmethod
    def of(cls, frame: Any, siting: str, aspect: Fraction) -> "Look":
        size, name = (frame.width, frame.height), frame.format.name
        if is_rgb(frame.format):
            return cls(size, name, RGB, FULL, UNSAID, aspect)
        matrix = UNSPECIFIED if frame.colorspace == RGB else int(frame.colorspace)
        levels = int(frame.color_range) or (FULL if name.startswith(("yuvj", "gray", "ya")) else LIMITED)
        # H.264's decoder keeps the name of the full range after a change to the limited one.
        return cls(
            size, name.replace("yuvj", "yuv") if levels == LIMITED else name, matrix, levels, siting, aspect
        )

    @property
    def format(self) -> Any:
        return av.VideoFormat(self.pixel_format)

    @property
    def true_matrix(self) -> int:
        return usual_matrix(*self.size) if self.matrix == UNSPECIFIED else self.matrix

    @property
    def true_siting(self) -> str:
        """A file that does not say is taken to follow MPEG, or JPEG if it has the full range."""
        return self.siting if self.siting != UNSAID else "center" if self.range == FULL else "left"

    def on_device(self) -> Yuv420 | None:
        """How the device converts such frames to and from RGB, if it can."""
        weights, centred = _LUMA_WEIGHTS.get(self.true_matrix), _IS_CENTRED.get(self.true_siting)
        is_even = self.size[0] % 2 == self.size[1] % 2 == 0
        if weights and centred and is_even and self.pixel_format in ("yuv420p", "yuvj420p"):
            return Yuv420(*weights, self.range == FULL, *centred)
        return None

    def has_the_bytes_of(self, other: "Look") -> bool:
        """Whether the same picture has the same bytes in both."""
        return self._spelled_out() == other._spelled_out()

    def _spelled_out(self) -> "Look":
        return replace(
            self,
            pixel_format=self.pixel_format.replace("yuvj", "yuv"),
            matrix=_BT601 if self.true_matrix == BT470 else self.true_matrix,
            siting=self.true_siting if 0 < chroma_samples(self.format) < 256 else UNSAID,
            aspect=Fraction(1),
        )


def siting_of(frame: Any) -> str:
    """PyAV does not give a frame's chroma location, but FFmpeg's showinfo filter logs it."""
    with logged(av.logging.INFO) as messages:
        list(Filters(frame, ("showinfo", "checksum=0"))(frame))
    found = next(filter(None, (re.search(r" cl:(\w+)", text) for _, _, text in messages)), None)
    return found[1] if found else UNSAID
