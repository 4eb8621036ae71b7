"""`resize`: the kernel that scales pictures for a model, by itself."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from .. import ir, limits
from ..errors import InputError
from ..ir import Array, Method, Shape, Tensor
from ..runtime.arrays import to_array
from ..runtime.backends import check_device, open_backend
from ..runtime.interface import Backend, Options, Plan, check_choice
from ..runtime.plan_cache import PlanCache

Sampling = Literal["centre", "top-left"]
Size = tuple[int, int]  # width and height


def as_size(size: object) -> Size:
    try:
        width, height = map(operator.index, size)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        width = height = 0
    if not 1 <= min(width, height) <= max(width, height) <= limits.LENGTH:
        raise InputError(f"size must be (width, height), each from 1 to {limits.LENGTH}, not {size!r}.")
    return width, height


@dataclass(frozen=True)
class Resizer:
    method: Method = "bilinear"
    sampling: Sampling = "centre"
    align_corners: bool = False

    def __post_init__(self) -> None:
        check_choice("method", self.method, get_args(Method))
        check_choice("sampling", self.sampling, get_args(Sampling))
        check_choice("align_corners", self.align_corners, (False, True))

    def __call__(self, x: Tensor, size: Size, row_axis: int) -> Tensor:
        """Columns are the axis after the rows'."""
        for axis, extent in ((row_axis + 1, size[0]), (row_axis, size[1])):
            if extent != x.shape[axis]:
                x = ir.sample(x, axis, self._coordinates(x.shape[axis], extent), self.method)
        return x

    def _coordinates(self, old: int, new: int) -> Array:
        """Multiplying first keeps whole numbers whole, which decides the nearest pixel in a tie."""
        numbers, to_nearest = np.arange(new), 0.5 if self.method == "nearest" else 0.0
        if self.align_corners:
            return numbers * (old - 1) / max(new - 1, 1) + to_nearest
        if self.sampling == "top-left":
            return numbers * old / new
        return (numbers + 0.5) * old / new + (to_nearest - 0.5)


def to_bytes(x: Tensor) -> Tensor:
    """Rounds and saturates."""
    return ir.cast(x + 0.5, "uint8")


def resize(
    pictures: ArrayLike,
    size: Size,
    *,
    method: Method = "bilinear",
    sampling: Sampling = "centre",
    align_corners: bool = False,
    channels_first: bool = False,
    then: Callable[[Tensor], Tensor] | None = None,
    device: int | str = "auto",
) -> Array:
    """Resizes (h, w), (h, w, c) or (n, h, w, c) to `size`, which is (width, height), without antialiasing.

    With `channels_first`, the shapes are (h, w), (c, h, w) and (n, c, h, w). uint8 gives uint8, rounded and
    saturated; anything else gives float32. `then` adds elementwise operations to the same dispatch: it gets
    the resized floats as a tensor of `pyncnn_vk.custom` with all four axes, once for each shape.
    """
    array, size = to_array("pictures", pictures), as_size(size)
    resizer, is_bytes = Resizer(method, sampling, align_corners), array.dtype == np.uint8
    check_device(device)
    if not 2 <= array.ndim <= 4 or array.size == 0:
        raise InputError(f"pictures must have 2 to 4 axes and some pixels, not the shape {array.shape}.")
    if then is not None and not callable(then):
        raise InputError(f"then must be a function, not {then!r}.")
    added = {2: (0, 1 if channels_first else 3), 3: (0,), 4: ()}[array.ndim]
    array = np.expand_dims(array, added)
    backend, plans = _open(device)

    def prepare(shape: Shape = array.shape) -> Plan:
        try:
            ir.check_size(shape)
            x = ir.placeholder("pictures", shape, "uint8" if is_bytes else "float32")
            y = resized = resizer(ir.cast(x, "float32"), size, 2 if channels_first else 1)
            y = then(y) if then else y
        except ir.ShapeError as error:
            raise InputError(f"Cannot resize {shape} to {size}: {error}.") from error
        if not isinstance(y, Tensor) or y.shape != resized.shape:
            raise InputError(f"then must return a tensor of the shape that it gets, not {y!r}.")
        y = ir.cast(y, "float32")
        return backend.prepare([x], [to_bytes(y) if is_bytes else y])

    key = array.shape, is_bytes, size, resizer, bool(channels_first), then
    (result,) = (plans.find(key) or plans.find_or_build(key, prepare)).run([array])
    return result.squeeze(added)


@lru_cache
def _open(device: int | str) -> tuple[Backend, PlanCache]:
    return open_backend(device, Options("fp32"))[0], PlanCache()
