"""The frames and the timing of an animated GIF, WebP or PNG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from ..ir import Array
from .images import as_shown, check_pixel_count

FORMATS = ("GIF", "WEBP", "PNG")
_GIF_CLEAR = 255  # the index of the transparent colour
_GIF_TICK = 10  # milliseconds


@dataclass(frozen=True)
class Timing:
    milliseconds: tuple[float, ...]  # of each frame
    plays: int  # 0 is for ever


def read_frames(file: Image.Image, name: object) -> tuple[list[Array], Timing]:
    """Whole frames as a viewer shows them, all with the same channels."""
    count, loop = getattr(file, "n_frames", 1), file.info.get("loop")
    check_pixel_count(name, file.width, file.height, count)
    # A GIF counts the repeats, and plays once if it does not say.
    plays = 1 if loop is None else loop + 1 if file.format == "GIF" and loop else loop
    has_stand_in = bool(file.info.get("default_image"))  # for viewers that do not animate a PNG
    frames, milliseconds = [], []
    for frame in ImageSequence.Iterator(file):
        frames.append(np.asarray(as_shown(frame.copy(), name).convert("RGBA")))
        milliseconds.append(frame.info.get("duration", 0))  # WebP knows it only once the frame is loaded
    frames, timing = frames[has_stand_in:], Timing(tuple(milliseconds[has_stand_in:]), plays)
    is_opaque = all(frame[..., 3].min() == 255 for frame in frames)
    return [frame[..., :3] for frame in frames] if is_opaque else frames, timing


def timing_options(timing: Timing, file_format: str) -> dict[str, Any]:
    """For `Image.save`. Frames end at the nearest tick, so that rounding does not add up."""
    if file_format == "PNG":
        return {"duration": list(timing.milliseconds), "loop": timing.plays}
    tick = _GIF_TICK if file_format == "GIF" else 1
    durations = np.diff(np.rint(np.cumsum([0, *timing.milliseconds]) / tick).astype(int) * tick).tolist()
    if file_format == "WEBP":
        return {"duration": durations, "loop": min(timing.plays, 65_535), "background": (0, 0, 0, 0)}
    return {"duration": durations} | (
        {} if timing.plays == 1 else {"loop": min(max(timing.plays - 1, 0), 65_535)}
    )


def as_gif(images: Sequence[Image.Image]) -> tuple[list[Image.Image], dict[str, Any]]:
    """With a palette each, and the options to save them by. A pixel is clear if it is over half so."""
    if not images[0].mode.endswith("A"):
        return list(images), {}
    paletted = []
    for image in images:  # Pillow's own way with alpha is a far coarser choice of colours
        indexed = image.convert("RGB").quantize(_GIF_CLEAR)
        indexed.putpalette([*(indexed.getpalette() or ()), *[0] * 768][:768])
        indexed.paste(_GIF_CLEAR, mask=image.getchannel("A").point(lambda alpha: 255 * (alpha < 128)))
        indexed.info["transparency"] = _GIF_CLEAR
        paletted.append(indexed)
    # Each frame is wiped, or it would show through the clear parts of the next.
    return paletted, {"transparency": _GIF_CLEAR, "background": _GIF_CLEAR, "disposal": 2, "optimize": False}


def with_alpha_flag(webp: bytes) -> bytes:
    """libwebp crops clear borders away, and then calls the file opaque if no frame has alpha left."""
    if webp[12:16] != b"VP8X":  # all frames were alike, and became a still picture
        return webp
    return webp[:20] + bytes([webp[20] | 0x10]) + webp[21:]
