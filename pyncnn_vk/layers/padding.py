"""Padding: a border of constants, of repeated edges or of reflections."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from .. import ir
from ..ir import Shape, ShapeError, Tensor
from .base import Layer, LayerError, param, register

if TYPE_CHECKING:
    from ..model import WeightReader

_MODES: tuple[Literal["constant", "edge", "reflect"], ...] = ("constant", "edge", "reflect")


@register()
class Padding(Layer):
    top: int = param(0, 0)
    bottom: int = param(1, 0)
    left: int = param(2, 0)
    right: int = param(3, 0)
    pad_type: int = param(4, 0)
    value: float = param(5, 0.0)
    per_channel_pad_data_size: int = param(6, 0)
    front: int = param(7, 0)
    behind: int = param(8, 0)

    def load(self, weights: WeightReader) -> None:
        if not 0 <= self.pad_type < len(_MODES):
            raise LayerError(
                f"type (key 4) is {self.pad_type}; it must be 0 (constant), 1 (edge) or 2 (reflect)"
            )
        self.before = (self.front, self.top, self.left)
        self.after = (self.behind, self.bottom, self.right)
        if min(self.before + self.after) < 0:
            raise LayerError(
                f"a pad is {min(self.before + self.after)}; use a Crop layer to cut a border off"
            )
        if self.per_channel_pad_data_size < 0:
            raise LayerError(
                f"per_channel_pad_data_size (key 6) is negative: {self.per_channel_pad_data_size}"
            )
        if self.per_channel_pad_data_size:
            self.channel_values = weights.raw(self.per_channel_pad_data_size, fill=(-1.0, 1.0))

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        # The pads belong to the innermost axes: front and behind are channels in 3-D, but depth in 4-D.
        padded_axes = min(x.rank - 1, len(self.before))
        untouched = (0,) * (x.rank - padded_axes)
        before, after = untouched + self.before[-padded_axes:], untouched + self.after[-padded_axes:]
        mode = _MODES[self.pad_type]
        if mode == "reflect" and any(max(pads) >= n for n, *pads in zip(x.shape, before, after, strict=True)):
            raise ShapeError(f"{x.shape[1:]} is too small to reflect by {before[1:]} and {after[1:]}")
        if mode == "constant" and self.per_channel_pad_data_size and x.rank >= 4 and any(before + after):
            return self._pad_by_channel(x, before, after)
        return ir.pad(x, before, after, mode, self.value)

    def _pad_by_channel(self, x: Tensor, before: Shape, after: Shape) -> Tensor:
        padded = ir.pad(x, before, after, "constant", 0.0)
        channels = padded.shape[1]
        if channels > self.per_channel_pad_data_size:
            raise ShapeError(
                f"there are pad values for {self.per_channel_pad_data_size} channels, "
                f"but the padded blob is {padded.shape[1:]}"
            )
        values = ir.constant(self.channel_values[:channels].reshape((1, channels) + (1,) * (x.rank - 2)))
        interior = tuple(n if any(pads) else 1 for n, *pads in zip(x.shape, before, after, strict=True))
        inside = ir.pad(ir.full(interior, 1.0), before, after, "constant", 0.0)
        return ir.elementwise("where", inside, padded, values)
