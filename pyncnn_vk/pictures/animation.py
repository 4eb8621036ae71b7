"""The frames and the timing of an animated GIF, WebP or PNG."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageSequence

from ..ir import Array
from .images import as_shown, check_pixel_count

FORMATS = ("GIF", "WEBP", "PNG")
_GIF_CLEAR = 255  # the index of the transparent colour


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


def paletted(image: Image.Image) -> Image.Image:
    """For a GIF. A pixel is clear if it is over half so."""
    if not image.mode.endswith("A"):
        return image.quantize()
    indexed = image.convert("RGB").quantize(_GIF_CLEAR)  # with alpha, Pillow chooses far coarser colours
    indexed.putpalette([*(indexed.getpalette() or ()), *[0] * 768][:768])
    indexed.paste(_GIF_CLEAR, mask=image.getchannel("A").point(lambda alpha: 255 * (alpha < 128)))
    indexed.info["transparency"] = _GIF_CLEAR
    return indexed
