"""A picture with the four kinds of content on which sums in fp16 fail in different ways."""

import math

import numpy as np

from ...integers import ceil_div
from ...ir import Array, Shape


def draw_test_card(height: int, width: int, channels: int) -> Array:
    """(h, w, c) of uint8, whose quarters hold a photo's texture, text, a flat bright area and a dark one."""
    rng, top, left = np.random.default_rng(0), height // 2, width // 2
    texture = _texture(rng, height, width, channels)
    card = texture * 255
    card[:top, left:] = _text(rng, top, width - left)[..., None]
    card[top:, :left] = 244 + 11 * texture[top:, :left] ** 4
    card[top:, left:] *= 0.08
    return np.asarray(np.rint(_softened(card)), np.uint8)


def draw_like(shape: Shape, is_yuv: bool) -> Array:
    """A test card of this shape. A YUV frame keeps its chroma near grey, so that no colour is clipped."""
    height, width, *channels = shape
    if not is_yuv:
        return draw_test_card(height, width, math.prod(channels)).reshape(shape)
    chroma = 116 + 24 * _texture(np.random.default_rng(0), height // 3, width, 1)
    return np.concatenate([draw_test_card(height // 3 * 2, width, 1), chroma.astype(np.uint8)])[..., 0]


def _softened(picture: Array) -> Array:
    """Blurs it as little as any lens or font smoothing does.

    Models that were trained on photos, such as SPAN, give nonsense for perfectly sharp patterns even in fp32.
    """
    wide = np.pad(picture, [(1, 1), (1, 1), (0, 0)], "edge")
    wide = 0.7 * wide[1:-1] + 0.15 * (wide[:-2] + wide[2:])
    return np.asarray(0.7 * wide[:, 1:-1] + 0.15 * (wide[:, :-2] + wide[:, 2:]))


def _texture(rng: np.random.Generator, height: int, width: int, channels: int) -> Array:
    """Patches of many sizes in 0..1. As in a photo, small ones are fainter, and colours follow grey."""
    total = np.zeros((height, width, channels), np.float32)
    for side in (1, 2, 5, 11, 23, 47):
        shape = ceil_div(height, side), ceil_div(width, side)
        patches = rng.standard_normal((*shape, 1), np.float32) + 0.3 * rng.standard_normal(
            (*shape, channels), np.float32
        )
        total += patches.repeat(side, 0).repeat(side, 1)[:height, :width] * side**0.6
    return np.asarray(np.clip(0.5 + total / 55, 0, 1))


def _text(rng: np.random.Generator, height: int, width: int) -> Array:
    """Lines of black glyphs of 3 by 5 dots on white."""
    dots = rng.random((ceil_div(height, 2), ceil_div(width, 2))) < 0.55
    dots[:, 3::4] = dots[5::7] = dots[6::7] = False
    return np.where(dots.repeat(2, 0).repeat(2, 1)[:height, :width], 0, 255)
