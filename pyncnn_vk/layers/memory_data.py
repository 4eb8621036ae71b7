"""MemoryData: a blob that is stored in the weights."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..ir import Tensor
from .base import Layer, LayerError, param, register
from .common.blob_axes import axis_names

if TYPE_CHECKING:
    from ..model import WeightReader


@register()
class MemoryData(Layer):
    takes = (0, 0)

    w: int = param(0, 0)
    h: int = param(1, 0)
    c: int = param(2, 0)
    d: int = param(11, 0)
    load_type: int = param(21, 1)

    def load(self, weights: WeightReader) -> None:
        if self.load_type not in (0, 1):
            raise LayerError(f"load_type (key 21) is {self.load_type}; it must be 0 (tagged) or 1 (raw)")
        rank = max((i for i, size in enumerate((self.w, self.h, self.c, self.d), 1) if size), default=0)
        if rank == 0:  # nothing is stored, and ncnn gives one undefined value
            self.values = np.zeros((1, 1), np.float32)
            return
        shape = tuple(getattr(self, name) for name in axis_names(rank))
        if min(shape) < 1:
            raise LayerError(f"the shape is {shape}; every extent must be at least 1")
        count = math.prod(shape)
        values = weights.raw(count) if self.load_type else weights.tagged(count)
        self.values = values.reshape((1, *shape))

    def lower(self, *inputs: Tensor) -> Tensor:
        return ir.constant(self.values)
