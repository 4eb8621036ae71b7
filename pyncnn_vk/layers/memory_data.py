"""MemoryData: a blob that is stored in the weights."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..ir import Tensor
from .base import LayerError, param, register
from .common.blob_axes import axis_names
from .common.quantization import Quantizable

if TYPE_CHECKING:
    from ..model import WeightReader


_TAGGED, _FLOATS, _BYTES = 0, 1, (3, 4, 6, 8)  # pnnx stores a tensor of booleans as type 3


@register()
class MemoryData(Quantizable):
    takes = (0, 0)

    w: int = param(0, 0)
    h: int = param(1, 0)
    c: int = param(2, 0)
    d: int = param(11, 0)
    load_type: int = param(21, 1)

    def load(self, weights: WeightReader) -> None:
        if self.load_type not in (_TAGGED, _FLOATS, *_BYTES):
            raise LayerError(
                f"load_type (key 21) is {self.load_type}; it must be 0 (tagged), 1 (floats) or 3 (bytes)"
            )
        self.gives_int8 = self.load_type in _BYTES
        rank = max((i for i, size in enumerate((self.w, self.h, self.c, self.d), 1) if size), default=0)
        if rank == 0:  # nothing is stored, and ncnn gives one undefined value
            self.values = np.zeros((1, 1), np.float32)
            return
        shape = tuple(getattr(self, name) for name in axis_names(rank))
        if min(shape) < 1:
            raise LayerError(f"the shape is {shape}; every extent must be at least 1")
        count = math.prod(shape)
        read = weights.flags if self.gives_int8 else weights.raw if self.load_type else weights.tagged
        self.values = read(count).reshape((1, *shape))

    def lower(self, *inputs: Tensor) -> Tensor:
        return ir.constant(self.values)
