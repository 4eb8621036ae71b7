"""Softmax, and the files from before ncnn renumbered its axes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import ir
from ..ir import Tensor
from .base import Layer, LayerError, param, register
from .common.blob_axes import tensor_axis_or_width

if TYPE_CHECKING:
    from ..model import WeightReader

# Until March 2019 the axes 1 and 2 of a 3-D blob were swapped. Such a file lacks 1=1, but so does a later
# one that was edited by hand. Every other axis has always had one meaning.
_ONCE_SWAPPED = (1, 2)


@register()
class Softmax(Layer):
    axis: int = param(0, 0)
    has_fixed_axes: bool = param(1, False)

    def load(self, weights: WeightReader) -> None:
        if self.axis != 0 and not self.has_fixed_axes:
            exception = " unless the blob is 3-D, which is an error" if self.axis in _ONCE_SWAPPED else ""
            self.notices.append(
                f"axis (key 0) is {self.axis} without 1=1, which ncnn refuses as too old. The axis has "
                f"its present meaning{exception}. Append 1=1 to the line to confirm that meaning."
            )

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if self.axis in _ONCE_SWAPPED and not self.has_fixed_axes and x.rank == 4:
            raise LayerError(
                f"axis (key 0) is {self.axis} without 1=1, which on the 3-D blob {x.shape[1:]} has two "
                "meanings: until March 2019, ncnn took axis 1 for w and axis 2 for h. "
                f"Replace 0={self.axis} by `0=2 1=1` for a softmax over w (the last axis), "
                "or by `0=1 1=1` for one over h."
            )
        return ir.softmax(x, tensor_axis_or_width(self.axis, x))
