"""The frames and the timing of an animated GIF, WebP, PNG or AVIF."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageSequence

from ..ir import Array
from . import apng, avif, gif
from .images import as_shown, check_pixel_count, orientation_of, upright_pixels

FORMATS = ("GIF", "WEBP", "PNG", "AVIF")
_GIF_CLEAR = 255  # the index of the transparent colour


@dataclass(frozen=True)
class Timing:
    milliseconds: tuple[float, ...]  # how long each frame shows
    plays: int  # 0 is for ever


def read_frames(file: Image.Image, contents: bytes, name: object) -> tuple[list[Array], Timing]:
    """Returns whole frames as a viewer shows them, all RGB or all RGBA. `file` is `contents`, opened."""
    size = file.size  # counting a GIF's frames may change it
    check_pixel_count(name, *size, getattr(file, "n_frames", 1))
    loop = avif.plays_of(contents) if file.format == "AVIF" else file.info.get("loop")
    # A GIF counts the repeats, and plays once if it does not say.
    plays = 1 if loop is None else loop + 1 if file.format == "GIF" and loop else loop
    if file.format == "PNG":
        orientation = orientation_of(file)
        shown = [(upright_pixels(x, orientation), ms) for x, ms in apng.composed_frames(contents, name)]
    elif file.format == "GIF":
        shown = list(gif.composed_frames(contents, size, name))
    else:
        shown = list(_composed_by_pillow(file, name))
    frames, timing = [frame for frame, _ in shown], Timing(tuple(ms for _, ms in shown), plays)
    is_opaque = all(frame[..., 3].min() == np.iinfo(frame.dtype).max for frame in frames)
    return [frame[..., :3] for frame in frames] if is_opaque else frames, timing


def _composed_by_pillow(file: Image.Image, name: object) -> Iterator[tuple[Array, float]]:
    for frame in ImageSequence.Iterator(file):
        pixels = np.asarray(as_shown(frame.copy(), name).convert("RGBA"))
        yield pixels, frame.info.get("duration", 0)  # WebP knows it only once the frame is loaded


def paletted(image: Image.Image) -> Image.Image:
    """Gives the image a GIF's palette. A pixel that is more than half transparent becomes clear."""
    if not image.mode.endswith("A"):
        return image.quantize()
    indexed = image.convert("RGB").quantize(_GIF_CLEAR)  # with alpha, Pillow chooses far coarser colours
    indexed.putpalette([*(indexed.getpalette() or ()), *[0] * 768][:768])
    indexed.paste(_GIF_CLEAR, mask=image.getchannel("A").point(lambda alpha: 255 * (alpha < 128)))
    indexed.info["transparency"] = _GIF_CLEAR
    return indexed
