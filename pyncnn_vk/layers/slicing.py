"""Layers that join blobs or cut parts out of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..errors import reporting_memory_errors
from ..ir import Array, ShapeError, Tensor
from .base import Layer, LayerError, param, register
from .common.blob_axes import UNSET, axis_names, named_extents, tensor_axis, tensor_axis_or_width
from .common.expressions import Expression

if TYPE_CHECKING:
    from ..model import WeightReader

_Region = dict[int, tuple[int, int]]  # by tensor axis: start and size
_SMALLEST_NORMAL_BITS = 1 << 23


def _cut(x: Tensor, axis: int, start: int, size: int) -> Tensor:
    extent = x.shape[axis]
    if start < 0 or size < min(extent, 1) or start + size > extent:
        raise ShapeError(
            f"cannot take {size} values from position {start} on axis {axis - 1} of {x.shape[1:]}"
        )
    return ir.narrow(x, axis, start, size)


def _position(index: int, extent: int) -> int:
    """Where one end of a slice lies. It stays on the axis, whereas ncnn reads before a row's start."""
    return max(index + extent, 0) if index < 0 else min(index, extent)


def _region_numbers(values: Array) -> list[float]:
    """ncnn reads the bits of this blob as int32, so one from a .bin holds what look like subnormal floats."""
    bits = values.view(np.int32)
    is_subnormal = (bits > 0) & (bits < _SMALLEST_NORMAL_BITS)
    return [float(value) for value in np.where(is_subnormal, bits, values)]


@register()
class Concat(Layer):
    takes = (1, None)

    axis: int = param(0, 0)

    def lower(self, *inputs: Tensor) -> Tensor:
        parts = [x for x in inputs if x.size] or list(inputs[:1])
        axis = tensor_axis(self.axis, parts[0])
        others = [(x.rank, x.shape[1:axis], x.shape[axis + 1 :]) for x in parts]
        if others.count(others[0]) != len(others):
            shapes = ", ".join(dict.fromkeys(str(x.shape[1:]) for x in inputs))
            raise ShapeError(f"expected blobs that differ only along axis {self.axis}, but got {shapes}")
        return ir.concat(parts, axis)


@register()
class Slice(Layer):
    gives = (1, None)

    slices: tuple[int, ...] = param(0, ())
    axis: int = param(1, 0)
    indices: tuple[int, ...] = param(2, ())

    def load(self, weights: WeightReader) -> None:
        parts = len(self.indices) + 1 if self.indices else len(self.slices)
        if parts < self.output_count:
            raise LayerError(
                f"slices (key 0) or indices (key 2) give {parts} part(s) for {self.output_count} output(s)"
            )

    def lower(self, *inputs: Tensor) -> list[Tensor]:
        (x,) = inputs
        axis = tensor_axis_or_width(self.axis, x)
        parts = []
        start = 0
        for part in range(self.output_count):
            size = self._size(part, start, x.shape[axis])
            parts.append(_cut(x, axis, start, size))
            start += size
        return parts

    def _size(self, part: int, start: int, extent: int) -> int:
        parts_left = self.output_count - part
        if not self.indices:
            return (extent - start) // parts_left if self.slices[part] == UNSET else self.slices[part]
        end = extent if parts_left == 1 else self.indices[part]
        return (end + extent if end < 0 else end) - start


@register()
class Crop(Layer):
    takes = (1, None)

    woffset: int = param(0, 0)
    hoffset: int = param(1, 0)
    doffset: int = param(13, 0)
    coffset: int = param(2, 0)
    outw: int = param(3, 0)
    outh: int = param(4, 0)
    outd: int = param(14, 0)
    outc: int = param(5, 0)
    woffset2: int = param(6, 0)
    hoffset2: int = param(7, 0)
    doffset2: int = param(15, 0)
    coffset2: int = param(8, 0)
    starts: tuple[int, ...] = param(9, ())
    ends: tuple[int, ...] = param(10, ())
    axes: tuple[int, ...] = param(11, ())
    starts_expr: str = param(19, "")
    ends_expr: str = param(20, "")
    axes_expr: str = param(21, "")

    def load(self, weights: WeightReader) -> None:
        texts = (self.starts_expr, self.ends_expr, self.axes_expr)
        self.expressions = [Expression(text, self.input_count) for text in texts]
        self.by_expressions = bool(self.starts_expr and self.ends_expr)
        self.by_ranges = bool(self.starts and self.ends)
        sized = any(getattr(self, f"out{name}") or getattr(self, f"{name}offset2") for name in "whdc")
        self.by_reference = not (self.by_expressions or self.by_ranges or sized)
        if self.by_reference and self.input_count < 2:
            raise LayerError("no region is given; set sizes, starts and ends, or add a reference input")

    @property
    def runs_on_host(self) -> bool:
        """With a woffset of -233, the values of the second input are the region."""
        return self.by_reference and self.woffset == UNSET

    @reporting_memory_errors("A Crop layer")
    def forward(self, *inputs: Array) -> Array:
        x, numbers = ir.constant(inputs[0][None]), _region_numbers(inputs[1].ravel())
        order = "whdc" if x.rank == 5 else "whc"
        names = axis_names(x.rank - 1)
        needed = len(order) + len(names)
        if len(numbers) < needed:
            raise ShapeError(
                f"expected a region of {needed} values or more: the offsets along {', '.join(order)}, "
                f"then the sizes; got {len(numbers)}"
            )
        for axis, name in enumerate(names, 1):
            start, size = numbers[order.index(name) :: len(order)][:2]
            if not (start.is_integer() and size.is_integer()):
                raise ShapeError(f"expected a region of whole numbers, got {start} and {size} for {name}")
            x = _cut(x, axis, int(start), int(size))
        cropped: Array = ir.evaluate([x], {})[0][0]
        return cropped

    def lower(self, *inputs: Tensor) -> Tensor:
        x = inputs[0]
        if self.by_expressions:
            region = self._ranges(x, *[expression.evaluate(inputs) for expression in self.expressions])
        elif self.by_ranges:
            region = self._ranges(x, self.starts, self.ends, self.axes)
        elif self.by_reference:
            region = self._like(x, inputs[1])
        else:
            region = self._margins(x)
        for axis, (start, size) in region.items():
            x = _cut(x, axis, start, size)
        return x

    @staticmethod
    def _ranges(x: Tensor, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int]) -> _Region:
        """As in NumPy, except that an end of 0 also means the whole extent."""
        axes = axes or range(min(x.rank - 1, len(starts)))
        if min(len(starts), len(ends)) < len(axes):
            raise ShapeError(f"expected {len(axes)} starts and ends, but got {len(starts)} and {len(ends)}")
        region = {}
        for blob_axis, start, end in zip(axes, starts, ends, strict=False):
            axis = tensor_axis(blob_axis, x)
            extent = x.shape[axis]
            first = 0 if start == UNSET else _position(start, extent)
            last = extent if end in (UNSET, 0) else _position(end, extent)
            region[axis] = (first, last - first)
        return region

    def _like(self, x: Tensor, reference: Tensor) -> _Region:
        sizes = named_extents(reference)
        if reference.rank != x.rank:
            sizes["c"] = x.shape[1]
        names = axis_names(x.rank - 1)
        return {axis: (getattr(self, f"{name}offset"), sizes[name]) for axis, name in enumerate(names, 1)}

    def _margins(self, x: Tensor) -> _Region:
        region = {}
        for axis, name in enumerate(axis_names(x.rank - 1), 1):
            start, most = getattr(self, f"{name}offset"), getattr(self, f"out{name}")
            size = x.shape[axis] - start - getattr(self, f"{name}offset2")
            region[axis] = (start, size if most == UNSET else min(size, most))
        return region
