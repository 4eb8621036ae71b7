"""Lets upscaling and interpolation take pictures of bytes, of 16 bits and of floats alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import Array
from ..pictures.picture import Picture, PictureLayer

FP16_BITS = 10  # fp16 is precise enough for a picture of up to this many bits


def white_of(dtype: np.dtype[Any]) -> int:
    return {np.uint8: 255, np.uint16: 65535}.get(dtype.type, 1)


def store(target: Array, values: Array) -> None:
    """Copies the values. Floats are rounded and saturated for a target of integers."""
    if target.dtype.kind == "u" and values.dtype.kind == "f":
        values = np.clip(values, 0, np.iinfo(target.dtype).max)
        np.rint(values, out=values)
    target[...] = values


def as_type(values: Array, dtype: np.dtype[Any]) -> Array:
    if values.dtype == dtype:
        return values
    store(converted := np.empty(values.shape, dtype), values)
    return converted


@dataclass(frozen=True, kw_only=True)
class AnyDepthPicture(Picture):
    """Describes pictures of (h, w, c): grey or RGB, then maybe alpha."""

    channels: int
    white: int  # 255 is for bytes. Any other pictures travel as floats, which come back unrounded.
    needs_fp32: bool = False

    @property
    def has_alpha(self) -> bool:
        return self.channels in (2, 4)

    @property
    def colours(self) -> int:
        return self.channels - self.has_alpha


class AnyDepthLayer(PictureLayer):
    def __init__(self, picture: AnyDepthPicture, is_yuv: bool) -> None:
        super().__init__(picture)
        self.is_bytes, self.needs_fp32, self.is_yuv = picture.white == 255, picture.needs_fp32, is_yuv
