"""HDR's metadata: the display that a video was mastered on, its brightest light, and data for each scene."""

import struct
from dataclasses import dataclass
from typing import Any

from .looks import side_data

_DYNAMIC = {  # by FFmpeg's name for the side data
    "DYNAMIC_HDR_PLUS": "HDR10+",
    "DYNAMIC_HDR_VIVID": "HDR Vivid",
    "DOVI_METADATA": "Dolby Vision",
    "DOVI_RPU_BUFFER": "Dolby Vision",
}
_MASTERING = struct.Struct("20i2i")  # FFmpeg's AVMasteringDisplayMetadata: ten rationals and two flags
_LIGHT = struct.Struct("2I")
# These are vdr_rpu_profile and bl_video_full_range_flag in FFmpeg's AVDOVIRpuDataHeader.
_DOVI_HEADER = struct.Struct("4xB5xB")


@dataclass(frozen=True)
class Hdr:
    # The x and y of red, green, blue and white, and then the most and the least luminance in cd/m².
    display: tuple[float, ...] = ()
    light: tuple[int, ...] = ()  # MaxCLL and MaxFALL
    dynamic: tuple[str, ...] = ()  # the kinds of metadata for each scene that the frames have
    # Frames of Dolby Vision's profile 5 look green and purple unless a player applies their metadata.
    needs_dolby_vision: bool = False

    def __bool__(self) -> bool:
        return bool(self.display or self.light)

    def completed_by(self, frame: Any) -> "Hdr":
        display, light = self.display, self.light
        if not display and (data := side_data(frame, "MASTERING_DISPLAY_METADATA")):
            *numbers, has_primaries, has_luminance = _MASTERING.unpack_from(data)
            *points, least, most = (
                a / b if b else 0 for a, b in zip(numbers[::2], numbers[1::2], strict=True)
            )
            display = (*points, most, least) if has_primaries or has_luminance else ()
        if not light and (data := side_data(frame, "CONTENT_LIGHT_LEVEL")):
            light = _LIGHT.unpack_from(data)
        dynamic = {name for kind, name in _DYNAMIC.items() if side_data(frame, kind)}
        needs_dolby_vision = self.needs_dolby_vision or _is_dolby_vision_5(frame)
        return Hdr(display, light, tuple(sorted(dynamic.union(self.dynamic))), needs_dolby_vision)

    def parameters_for(self, encoder: str) -> list[str]:
        """Settings for an encoder's own library. PyAV cannot hand FFmpeg's wrapper the metadata itself."""
        names = {
            "libx264": ("mastering-display", "cll"),
            "libx265": ("master-display", "max-cll"),
            "libsvtav1": ("mastering-display", "content-light"),
        }.get(encoder)
        if not names:
            return []
        parameters = [f"{names[1]}={self.light[0]},{self.light[1]}"] if self.light else []
        if self.display:
            units = [50_000] * 8 + [10_000] * 2  # H.264 and HEVC count in these fractions
            whole = [round(x * unit) for x, unit in zip(self.display, units, strict=True)]
            numbers = [f"{x:.5f}" for x in self.display] if encoder == "libsvtav1" else whole
            text = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({8},{9})".format(*numbers)
            parameters.append(f"{names[0]}={text}")
        return parameters


def _is_dolby_vision_5(frame: Any) -> bool:
    """PyAV does not give a stream's profile, so this tells it from a frame's metadata, as FFmpeg does.

    That metadata, the RPU, numbers its own profiles differently: 0 with the full range means profile 5.
    """
    if not (data := side_data(frame, "DOVI_METADATA")):
        return False
    (header_offset,) = struct.unpack_from("N", data)
    rpu_profile, is_full_range = _DOVI_HEADER.unpack_from(data, header_offset)
    return rpu_profile == 0 and bool(is_full_range)
