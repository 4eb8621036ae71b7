"""Interp: resizing, with ncnn's rounding of sizes and positions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .. import ir, limits
from ..ir import Array, ShapeError, Tensor
from ..ir.symbolic import computed
from ..plan.plain_data import host_function
from .base import Layer, LayerError, param, register
from .common.blob_axes import named_extents
from .common.expressions import Expression

if TYPE_CHECKING:
    from ..model import WeightReader

_NEAREST, _BILINEAR, _BICUBIC = 1, 2, 3
_METHODS: dict[int, ir.Method] = {_NEAREST: "nearest", _BILINEAR: "bilinear", _BICUBIC: "bicubic"}


@host_function
def _scaled(extent: int, scale: float) -> int:
    with np.errstate(over="ignore", invalid="ignore"):
        size = np.float32(extent) * np.float32(scale)
    if not math.isfinite(size):
        raise ShapeError(f"cannot scale an axis of {extent} by {scale}")
    return int(size)


@register()
class Interp(Layer):
    takes = (1, None)

    resize_type: int = param(0, 0)
    height_scale: float = param(1, 1.0)
    width_scale: float = param(2, 1.0)
    output_height: int = param(3, 0)
    output_width: int = param(4, 0)
    dynamic_target_size: bool = param(5, False)
    align_corner: bool = param(6, False)
    size_expr: str = param(9, "")

    def load(self, weights: WeightReader) -> None:
        if not 0 <= self.resize_type <= _BICUBIC:
            raise self._unknown_type(LayerError)
        self.sizes = Expression(self.size_expr, self.input_count)
        if self.sizes.length > 2:
            raise LayerError(f"size_expr (key 9) has {self.sizes.length} results; it must give w, or w and h")
        if self.dynamic_target_size and not self.sizes.length and self.input_count < 2:
            raise LayerError("dynamic_target_size (key 5) needs a second input, whose size is the target")

    def lower(self, *inputs: Tensor) -> Tensor:
        x = inputs[0]
        if x.rank > 4:
            raise ShapeError(f"expected a blob of 1 to 3 axes, but got {x.shape[1:]}")
        if x.rank == 2:  # each element of a vector is a channel of one pixel
            x = ir.reshape(x, x.shape + (1, 1))
        height, width, by_scale = self._target(x, inputs)
        # Rows of a 2-D blob are channels, so only its width changes.
        target = x.shape[:2] + ((width,) if x.rank == 3 else (height, width))
        if x.size == 0 or not all(1 <= size <= limits.LENGTH for size in target[2:]):
            raise ShapeError(
                f"cannot resize {inputs[0].shape[1:]} to {target[1:]}; a size is 1 to {limits.LENGTH}"
            )
        ir.check_size(target)
        # The bicubic method applies a scale even if it is too near 1 to change a size.
        if (target == x.shape and self.resize_type != _BICUBIC) or inputs[0].rank == 2:
            return ir.broadcast(x, target)
        x = self._resize(x, -1, width, self.width_scale if by_scale else None)
        if x.rank == 4:
            x = self._resize(x, -2, height, self.height_scale if by_scale else None)
        return x

    def _target(self, x: Tensor, inputs: tuple[Tensor, ...]) -> tuple[int, int, bool]:
        """The height and the width of the result, and whether they come from the scales."""
        if self.sizes.length:
            width, *height = self.sizes.evaluate(inputs)
            return height[0] if height else named_extents(inputs[0])["h"], width, False
        if self.dynamic_target_size:
            reference = named_extents(inputs[1])
            return reference["h"], reference["w"], False
        if self.output_height and self.output_width:
            return self.output_height, self.output_width, False
        rows, columns = x.shape[-2:]
        return computed(_scaled, rows, self.height_scale), computed(_scaled, columns, self.width_scale), True

    def _resize(self, x: Tensor, axis: int, size: int, scale: float | None) -> Tensor:
        extent = x.shape[axis]
        step = None if scale is None else 1 / float(np.float32(scale))
        # If an axis keeps its size under a scale other than 1, only the bilinear method leaves it unchanged.
        if extent == 1 or (size == extent and (step in (None, 1) or self.resize_type == _BILINEAR)):
            shape = list(x.shape)
            shape[axis] = size
            return ir.broadcast(x, tuple(shape))
        if not self.resize_type:  # ncnn accepts type 0 as long as there is nothing to interpolate
            raise self._unknown_type(ShapeError)
        return ir.sample_by(
            x,
            axis,
            size,
            _METHODS[self.resize_type],
            _coordinates,
            step,
            self.resize_type == _NEAREST,
            bool(self.align_corner),
        )

    def _unknown_type(self, error: type[Exception]) -> Exception:
        return error(
            f"resize_type (key 0) is {self.resize_type}; it must be 1 (nearest), 2 (bilinear) or 3 (bicubic)"
        )


@host_function
def _coordinates(extent: int, size: int, step: float | None, nearest: bool, align_corner: bool) -> Array:
    """Where each output samples the input: computed in double and rounded to float32, as in ncnn."""
    step = extent / size if step is None else step
    if nearest:
        # The product is rounded to float32 before it is truncated, which decides ties as ncnn does.
        return np.arange(size, dtype=np.float32) * np.float32(step)
    if align_corner:
        return (np.arange(size) * ((extent - 1) / max(size - 1, 1))).astype(np.float32)
    return ((np.arange(size) + 0.5) * step - 0.5).astype(np.float32)
