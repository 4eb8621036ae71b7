"""Layers that only name blobs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import limits
from ..ir.tensor import Shape, Tensor
from ..model import WeightReader
from .base import Layer, LayerError, param, register

SHAPE_HINTS_KEY = 30  # any layer may have it


@register()
class Input(Layer):
    """Declares blobs to be fed, so it is never lowered."""

    takes = (0, 0)
    gives = (1, None)

    w: int = param(0, 0)
    h: int = param(1, 0)
    d: int = param(11, 0)
    c: int = param(2, 0)
    shape_hints: tuple[int, ...] = param(SHAPE_HINTS_KEY, ())

    def hinted_shape(self, output: int) -> Shape | None:
        """The shape that the file suggests for one of the outputs, if it states every extent."""
        rank = 4 if self.d else 3 if self.c else 2 if self.h else 1
        declared = _blob_shape(rank, self.w, self.h, self.d, self.c)
        return declared or recorded_shape(self.shape_hints, output, self.output_count)


def recorded_shape(hints: Sequence[int], output: int, output_count: int) -> Shape | None:
    """The shape that a layer's shape hints (key 30) give for one of its outputs, if any."""
    stride = len(hints) // output_count
    match hints[output * stride : (output + 1) * stride]:
        case (rank, w, h, d, c):
            return _blob_shape(rank, w, h, d, c)
        case (rank, w, h, c):
            return _blob_shape(rank, w, h, 1, c)
    return None


def _blob_shape(rank: int, w: int, h: int, d: int, c: int) -> Shape | None:
    shape = {1: (w,), 2: (h, w), 3: (c, h, w), 4: (c, d, h, w)}.get(rank)
    return shape if shape and min(shape) > 0 and math.prod(shape) <= limits.TENSOR_VALUES else None


@register()
class Split(Layer):
    gives = (1, None)

    def lower(self, *inputs: Tensor) -> Sequence[Tensor]:
        return inputs * self.output_count


@register()
class Noop(Layer):
    """Each output is the input in the same position; further inputs are dropped."""

    takes = (0, None)
    gives = (0, None)

    def load(self, weights: WeightReader) -> None:
        if self.output_count > self.input_count:
            raise LayerError("it has more outputs than inputs. Use a Split to repeat a blob.")

    def lower(self, *inputs: Tensor) -> Sequence[Tensor]:
        return inputs[: self.output_count]
