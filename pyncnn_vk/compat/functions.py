"""The wheel's functions of a Mat. Each returns its result, or puts it in a Mat that is given second."""

from __future__ import annotations

import functools
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from ..errors import InputError
from ..ir import Array
from ..model import Value, from_bfloat16
from .failures import integer
from .layers import run_layer
from .mat import Mat, items_in, mat_of


class BorderType(IntEnum):
    BORDER_CONSTANT = 0
    BORDER_REPLICATE = 1


def _overloaded(function: Callable[..., Array]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(src: Mat, *args: Any, dst: Mat | None = None, **keywords: Any) -> Mat | None:
        if args and isinstance(args[0], Mat):
            dst, args = args[0], args[1:]
        result = function(src, *args, **keywords)
        if dst is None:
            return mat_of(result)
        dst._hold(result)
        return None

    return call


def _pad(src: Mat, borders: dict[int, int], kind: int, value: float) -> Array:
    params: dict[int, Value] = {key: integer("A border", size) for key, size in borders.items()}
    return run_layer("Padding", params | {4: integer("type", kind), 5: float(value)}, [src])[0]


@_overloaded
def copy_make_border(
    src: Mat, top: int, bottom: int, left: int, right: int, type: int, v: float, opt: Any = None
) -> Array:
    return _pad(src, {0: top, 1: bottom, 2: left, 3: right}, type, v)


@_overloaded
def copy_make_border_3d(
    src: Mat,
    top: int,
    bottom: int,
    left: int,
    right: int,
    front: int,
    behind: int,
    type: int,
    v: float,
    opt: Any = None,
) -> Array:
    return _pad(src, {0: top, 1: bottom, 2: left, 3: right, 7: front, 8: behind}, type, v)


@_overloaded
def copy_cut_border(src: Mat, top: int, bottom: int, left: int, right: int, opt: Any = None) -> Array:
    items = items_in(src)
    top, bottom, left, right = (integer("A border", size) for size in (top, bottom, left, right))
    if top + bottom >= src.h or left + right >= src.w:
        raise InputError(f"Cutting {top}, {bottom}, {left} and {right} leaves nothing of {src!r}.")
    columns = items[..., left : src.w - right]
    return (columns[..., top : src.h - bottom, :] if src.dims > 1 else columns).copy()


def _resize(src: Mat, method: int, w: int, h: int) -> Array:
    return run_layer("Interp", {0: method, 3: integer("h", h, 1), 4: integer("w", w, 1)}, [src])[0]


@_overloaded
def resize_nearest(src: Mat, w: int, h: int, opt: Any = None) -> Array:
    return _resize(src, 1, w, h)


@_overloaded
def resize_bilinear(src: Mat, w: int, h: int, opt: Any = None) -> Array:
    return _resize(src, 2, w, h)


@_overloaded
def resize_bicubic(src: Mat, w: int, h: int, opt: Any = None) -> Array:
    return _resize(src, 3, w, h)


@_overloaded
def flatten(src: Mat, opt: Any = None) -> Array:
    return run_layer("Flatten", {}, [src])[0]


@_overloaded
def cast_float32_to_float16(src: Mat, opt: Any = None) -> Array:
    return items_in(src).astype(np.float16)


@_overloaded
def cast_float16_to_float32(src: Mat, opt: Any = None) -> Array:
    return items_in(src).astype(np.float32)


@_overloaded
def cast_int8_to_float32(src: Mat, opt: Any = None) -> Array:
    return items_in(src).astype(np.float32)


@_overloaded
def cast_float32_to_bfloat16(src: Mat, opt: Any = None) -> Array:
    """NumPy has no such type, so the Mat shows the bits as float16, as the wheel's does."""
    rounded = run_layer("Cast", {0: 1, 1: 4}, [src])[0]
    return (rounded.view(np.uint32) >> 16).astype(np.uint16).view(np.float16)


@_overloaded
def cast_bfloat16_to_float32(src: Mat, opt: Any = None) -> Array:
    if src.elemsize != 2:
        raise InputError(f"A Mat of bfloat16 has elemsize 2, not {src.elemsize}.")
    return from_bfloat16(items_in(src).view(np.uint16))


def quantize_to_int8(src: Mat, *args: Any, **keywords: Any) -> Mat | None:
    """(src, [dst], scale_data, [opt]). Only the count of Mats tells whether the second is `dst`."""
    names = ["dst"] * (sum(isinstance(x, Mat) for x in args) + ("scale_data" in keywords) > 1)
    named = dict(zip([*names, "scale_data", "opt"], args, strict=False))
    result: Mat | None = _quantize(src, **named, **keywords)
    return result


@_overloaded
def _quantize(src: Mat, scale_data: Mat, opt: Any = None) -> Array:
    scales = items_in(scale_data).ravel()
    return run_layer("Quantize", {0: scales.size}, [src], weights=[scales])[0].astype(np.int8)


@_overloaded
def convert_packing(src: Mat, elempack: int, opt: Any = None) -> Array:
    if elempack != 1:
        raise InputError(f"A Mat has elempack 1, not {elempack}. Channels are packed on the device.")
    return items_in(src)
