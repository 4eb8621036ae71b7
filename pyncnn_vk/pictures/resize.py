"""`resize`: the kernel that scales pictures for a model, by itself."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from .. import ir, limits
from ..backends.devices import check_device
from ..backends.opening import open_backend
from ..errors import InputError, reporting_memory_errors
from ..ir import Array, Method, Tensor
from ..ir.symbolic import Shapes, computed
from ..options import Options, check_choice
from ..plan.plain_data import host_function
from ..runtime.interface import Backend, Delivery, Extents
from ..runtime.runner_cache import RunnerCache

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
    """Builds a resize in the IR. Its tables depend only on these settings and the two extents."""

    method: Method = "bilinear"
    sampling: Sampling = "centre"
    align_corners: bool = False
    antialias: bool = False

    def __post_init__(self) -> None:
        check_choice("method", self.method, get_args(Method))
        check_choice("sampling", self.sampling, get_args(Sampling))
        check_choice("align_corners", self.align_corners, (False, True))
        check_choice("antialias", self.antialias, (False, True))

    def __call__(self, x: Tensor, size: Size, row_axis: int, is_bytes: bool) -> Tensor:
        """Columns are the axis after the rows'. `is_bytes` says that the floats in `x` were bytes."""
        if computed(_is_same_size, *size, x.shape[row_axis + 1], x.shape[row_axis]):
            return x
        for axis, new in ((row_axis + 1, size[0]), (row_axis, size[1])):
            if self.antialias and self.method != "nearest":
                x = self.filtered(x, axis, new, self.method, is_bytes)
            # Bytes are sampled even at an unchanged length: that is exact, and needs no further plan.
            elif is_bytes or new != x.shape[axis]:
                x = ir.sample_by(x, axis, new, self.method, self.coordinates)
        return x

    def filtered(self, x: Tensor, axis: int, new: int, filter_name: str, is_bytes: bool) -> Tensor:
        """Resizes one axis with one of Pillow's filters. Bytes are rounded and saturated, as Pillow does."""
        old = x.shape[axis]
        if new == old:
            return x
        count = computed(self._tap_count, filter_name, old, new)
        y = ir.resample_by(x, axis, new, count, self._taps, filter_name, old, new)
        return ir.cast(to_bytes(y), "float32") if is_bytes else y

    @host_function
    def coordinates(self, old: int, new: int) -> Array:
        """Gives each result pixel's source position. Multiplying first keeps ties for "nearest" exact."""
        numbers, to_nearest = np.arange(new), 0.5 if self.method == "nearest" else 0.0
        if self.align_corners:
            return numbers * (old - 1) / max(new - 1, 1) + to_nearest
        if self.sampling == "top-left":
            return numbers * old / new
        return (numbers + 0.5) * old / new + (to_nearest - 0.5)

    @host_function
    def _taps(self, filter_name: str, old: int, new: int) -> tuple[Array, Array]:
        """Source positions and their weights, each (new, taps).

        The filter widens by the factor by which the axis shrinks. Its part beyond an end is left out.
        """
        (lobes, weigh), widening = _FILTERS[filter_name], self._widening(old, new)
        centres, taps = self.coordinates(old, new)[:, None], self._tap_count(filter_name, old, new)
        firsts = (np.floor(centres - widening * lobes).astype(np.int64) + 1).clip(0, old - taps)
        positions = firsts + np.arange(taps)
        weights = weigh(np.abs(positions - centres) / widening)
        return positions, (weights / weights.sum(1, keepdims=True)).astype(np.float32)

    def _widening(self, old: int, new: int) -> float:
        return max((old - 1) / max(new - 1, 1) if self.align_corners else old / new, 1)

    @host_function
    def _tap_count(self, filter_name: str, old: int, new: int) -> int:
        return min(math.ceil(2 * self._widening(old, new) * _FILTERS[filter_name][0]), old)


@host_function
def _is_same_size(width: int, height: int, old_width: int, old_height: int) -> bool:
    return (width, height) == (old_width, old_height)


def _catmull_rom(distance: Array) -> Array:
    """The cubic with a = -0.5, which Pillow takes, and PyTorch when it antialiases."""
    near, far = 1 + distance**2 * (1.5 * distance - 2.5), -0.5 * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


_FILTERS: dict[str, tuple[int, Callable[[Array], Array]]] = {  # each one's radius, and its weights
    "bilinear": (1, lambda distance: np.maximum(1 - distance, 0)),
    "bicubic": (2, _catmull_rom),
    "lanczos": (3, lambda distance: np.sinc(distance) * np.sinc(distance / 3) * (distance < 3)),
}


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
    antialias: bool = False,
    channels_first: bool = False,
    then: Callable[[Tensor], Tensor] | None = None,
    device: int | str = "auto",
) -> Array:
    """Resizes (h, w), (h, w, c) or (n, h, w, c) to `size`, which is (width, height).

    With `channels_first`, the shapes are (h, w), (c, h, w) and (n, c, h, w). uint8 gives uint8, rounded and
    saturated; anything else gives float32. `then` adds elementwise operations to the same dispatch: it gets
    the resized floats as a tensor of `pyncnn_vk.custom` with all four axes, once for each shape.
    """
    from .images import as_array  # `Picture` needs this module, but not Pillow

    array, size = as_array("pictures", pictures), as_size(size)
    resizer, is_bytes = Resizer(method, sampling, align_corners, antialias), array.dtype == np.uint8
    check_device(device)
    if not 2 <= array.ndim <= 4 or array.size == 0:
        raise InputError(f"pictures must have 2 to 4 axes and some pixels, not the shape {array.shape}.")
    if then is not None and not callable(then):
        raise InputError(f"then must be a function, not {then!r}.")
    added = {2: (0, 1 if channels_first else 3), 3: (0,), 4: ()}[array.ndim]
    array = np.expand_dims(array, added)
    backend, runners = _open(device)

    def build(shapes: Shapes) -> tuple[list[Tensor], list[Tensor]]:
        shape, (width, height) = [tuple(map(int, each)) for each in shapes] if then else shapes
        try:
            ir.check_size(shape)
            x = ir.placeholder("pictures", shape, "uint8" if is_bytes else "float32")
            y = resized = resizer(
                ir.cast(x, "float32"), (width, height), 2 if channels_first else 1, is_bytes
            )
            y = then(y) if then else y
        except ir.ShapeError as error:
            raise InputError(f"Cannot resize {shape} to {width, height}: {error}.") from error
        if not isinstance(y, Tensor) or y.shape != resized.shape:
            raise InputError(f"then must return a tensor of the shape that it gets, not {y!r}.")
        y = ir.cast(y, "float32")
        return [x], [to_bytes(y) if is_bytes else y]

    key = is_bytes, resizer, bool(channels_first), then
    with reporting_memory_errors("Resizing"):
        runner = runners.find(key) or runners.find_or_build(key, lambda: backend.runner(build, Delivery()))
        (result,) = runner.run([array, Extents(size)])
    return np.asarray(result).squeeze(added)


@lru_cache
def _open(device: int | str) -> tuple[Backend, RunnerCache]:
    return open_backend(device, Options("fp32"))[0], RunnerCache()
