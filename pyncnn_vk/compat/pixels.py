"""Turns bytes into float planes, with the wheel's integer arithmetic, so that values match exactly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .. import limits
from ..errors import InputError
from ..ir import Array
from ..pictures.images import as_array, images_in
from .failures import integer
from .options import Allocator

_FORMATS = {"RGB": 1, "BGR": 2, "GRAY": 3, "RGBA": 4, "BGRA": 5}
_SHIFT = 16
_GREY_WEIGHTS = {"R": 77, "G": 150, "B": 29}  # in 256ths
_WEIGHT_ONE = 2048

# Each pixel type has a name, and the channels before and after the conversion. Y is grey.
_TYPES = {
    low | (0 if source == target else high << _SHIFT): (
        f"PIXEL_{source}" if source == target else f"PIXEL_{source}2{target}",
        source.replace("GRAY", "Y"),
        target.replace("GRAY", "Y"),
    )
    for source, low in _FORMATS.items()
    for target, high in _FORMATS.items()
}
_MEMBERS = {name: value for value, (name, _, _) in _TYPES.items()} | {
    "PIXEL_CONVERT_SHIFT": _SHIFT,
    "PIXEL_FORMAT_MASK": 0xFFFF,
    "PIXEL_CONVERT_MASK": 0xFFFF << _SHIFT,
}
PixelType: Any = IntEnum("PixelType", _MEMBERS)  # type: ignore[misc]  # the members are computed

ROI = ("roix", "roiy", "roiw", "roih")
TARGET = ("target_width", "target_height")


def planes_from_pixels(extra: Sequence[str], args: Sequence[Any], keywords: Mapping[str, Any]) -> Array:
    """Float32 (c, h, w) for any `Mat.from_pixels*`. `extra` names the arguments after the optional stride."""
    given = _name_arguments(extra, args, keywords)
    array = given.pop("array")
    numbers = {name: integer(name, value, int(name not in ROI[:2])) for name, value in given.items()}
    if numbers["type"] not in _TYPES:
        raise InputError(f"type must be a format or a conversion in Mat.PixelType, not {numbers['type']}.")
    _, source, target = _TYPES[numbers["type"]]
    w, h = numbers["w"], numbers["h"]
    picture = _as_picture(array, w, h, len(source), numbers.get("stride"))
    if ROI[0] in numbers:
        x, y, width, height = (numbers[name] for name in ROI)
        if x + width > w or y + height > h:
            raise InputError(f"The {width}x{height} region at ({x}, {y}) leaves the {w}x{h} picture.")
        picture = picture[y : y + height, x : x + width]
    if TARGET[0] in numbers:
        picture = _resize(picture, *(numbers[name] for name in TARGET))
    return _convert(picture, source, target)


def _name_arguments(extra: Sequence[str], args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The wheel's overloads differ in whether a stride comes after `h`."""
    if args and (args[-1] is None or isinstance(args[-1], Allocator)):
        args = args[:-1]
    named = {name: value for name, value in keywords.items() if name != "allocator"}
    names = ["array", "type", "w", "h", "stride", *extra]
    usage = ", ".join(names).replace("stride", "[stride]")
    if len(args) + len(named) < len(names):
        names.remove("stride")
    if len(args) > len(names) or set(names[len(args) :]) != set(named):
        raise InputError(f"The arguments are ({usage}).")
    return dict(zip(names, args, strict=False)) | named


def _as_picture(buffer: Any, w: int, h: int, channels: int, stride: int | None) -> Array:
    """An (h, w, channels) array. The wheel reads raw memory; here an array's axes and strides count."""
    buffer = as_array("array", buffer) if images_in(buffer) else buffer
    array = np.asarray(memoryview(buffer) if isinstance(buffer, bytes) else buffer)
    if array.dtype != np.uint8:
        raise InputError(
            f"Pixels must be uint8, not {type(buffer).__name__} with dtype {array.dtype}. "
            "For floats, use Mat(array.transpose(2, 0, 1))."
        )
    row = w * channels
    misfit = InputError(
        f"Pixels of shape {array.shape} do not fit w={w}, h={h} and {channels} channels"
        f"{'' if stride is None else f' with stride={stride}'}. Check the pixel type, and that w comes first."
    )
    while array.ndim > 3 and len(array) == 1:
        array = array[0]
    if array.ndim > 3 or (array.ndim == 3 and array.shape[2] != channels) or not array.size:
        raise misfit
    if array.ndim > 1 and array.shape != (w * h, channels):
        length = array[0].size
        if length == (stride or row) or stride == array.strides[0]:
            if len(array) < h or length < row:
                raise misfit
            return array[:h].reshape(h, length)[:, :row].reshape(h, w, channels)
        if stride is None or not array.flags.c_contiguous:
            raise misfit
    stride = stride or row
    if stride < row or array.size < (h - 1) * stride + row:
        raise misfit
    return as_strided(np.ascontiguousarray(array), (h, w, channels), (stride, channels, 1), writeable=False)


def _taps(size: int, new_size: int) -> tuple[Array, Array]:
    """The two neighbours of each new pixel, and their fixed-point weights: both (2, new_size)."""
    position = ((np.arange(new_size) + 0.5) * (size / new_size) - 0.5).astype(np.float32).clip(0, size - 1)
    before = np.floor(position)
    fraction = position - before
    weights = (np.stack([1 - fraction, fraction]) * _WEIGHT_ONE + 0.5).astype(np.int32)
    return np.stack([before, before + 1]).astype(np.intp).clip(max=size - 1), weights


def _resize(picture: Array, width: int, height: int) -> Array:
    """Bilinear: across, then down, dropping the same low bits after each step as ncnn."""
    h, w, channels = picture.shape
    if (w, h) == (width, height):
        return picture
    if width * height * channels > limits.TENSOR_VALUES:
        raise InputError(f"A picture of {width}x{height} is too large.")
    columns, across = _taps(w, width)
    rows, down = _taps(h, height)
    used, rows = np.unique(rows.ravel(), return_inverse=True)
    lines = picture[used].reshape(len(used), -1)
    offsets = (columns[..., None] * channels + np.arange(channels)).reshape(2, -1)
    across = across.repeat(channels, axis=1)
    wide = lines.take(offsets[0], axis=1) * across[0]
    wide += lines.take(offsets[1], axis=1) * across[1]
    wide >>= 4
    parts = wide[rows]
    parts *= down.reshape(-1, 1)
    parts >>= 16
    total: Array = parts[:height] + parts[height:]
    total += 2
    total >>= 2
    return total.reshape(height, width, channels)


def _convert(picture: Array, source: str, target: str) -> Array:
    planes = np.empty((len(target), *picture.shape[:2]), np.float32)
    channel = {letter: picture[..., number] for number, letter in enumerate(source)}
    for plane, letter in zip(planes, target, strict=True):
        if letter in channel:
            plane[...] = channel[letter]
        elif letter == "A":
            plane[...] = 255
        elif letter == "Y":
            plane[...] = sum(channel[x].astype(np.int32) * part for x, part in _GREY_WEIGHTS.items()) >> 8
        else:
            plane[...] = channel["Y"]
    return planes
