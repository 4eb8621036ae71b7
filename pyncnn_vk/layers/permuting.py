"""Layers that reorder values."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from .. import ir
from ..ir import ShapeError, Tensor
from .base import Layer, LayerError, param, register
from .common.blob_axes import MAX_BLOB_RANK
from .common.windows import as_maps, check_positive

if TYPE_CHECKING:
    from ..model import WeightReader

# ncnn numbers the orders of a blob's axes lexicographically.
_ORDERS = {rank: list(itertools.permutations(range(1, rank + 1))) for rank in range(1, MAX_BLOB_RANK + 1)}


@register()
class Permute(Layer):
    order_type: int = param(0, 0)

    def load(self, weights: WeightReader) -> None:
        if not 0 <= self.order_type < len(_ORDERS[MAX_BLOB_RANK]):
            raise LayerError(f"order_type (key 0) is {self.order_type}; it must be 0 to 23")

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if x.rank == 2:  # ncnn leaves a vector alone, whatever the order
            return x
        orders = _ORDERS[x.rank - 1]
        if self.order_type >= len(orders):
            raise ShapeError(f"order_type {self.order_type} needs more axes than {x.shape[1:]} has")
        return ir.transpose(x, (0,) + orders[self.order_type])


@register()
class ShuffleChannel(Layer):
    group: int = param(0, 1)
    reverse: bool = param(1, False)

    def load(self, weights: WeightReader) -> None:
        if self.group < 1:
            raise LayerError(f"group (key 0) is {self.group}; it must be at least 1")

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if self.group == 1:
            return x
        if x.rank < 4 or x.shape[1] % self.group:
            raise ShapeError(
                f"expected a 3-D or 4-D blob with a multiple of {self.group} channels, but got {x.shape[1:]}"
            )
        members = x.shape[1] // self.group
        grid = (members, self.group) if self.reverse else (self.group, members)
        grouped = ir.reshape(x, x.shape[:1] + grid + x.shape[2:])
        return ir.reshape(ir.transpose(grouped, (0, 2, 1, *range(3, grouped.rank))), x.shape)


def _check_mode(mode: int) -> None:
    if mode not in (0, 1):
        raise LayerError(f"mode (key 1) is {mode}; it must be 0 (channel first) or 1 (channel last)")


@register()
class PixelShuffle(Layer):
    upscale_factor: int = param(0, 1)
    mode: int = param(1, 0)

    def load(self, weights: WeightReader) -> None:
        if self.upscale_factor < 1:
            raise LayerError(f"upscale_factor (key 0) is {self.upscale_factor}; it must be at least 1")
        _check_mode(self.mode)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        factor = self.upscale_factor
        if x.rank != 4 or x.shape[1] % factor**2:
            raise ShapeError(
                f"expected a 3-D blob with a multiple of {factor**2} channels, but got {x.shape[1:]}"
            )
        batch, _, height, width = x.shape
        channels = x.shape[1] // factor**2
        if self.mode == 0:
            split, order = (channels, factor, factor), (0, 1, 4, 2, 5, 3)
        else:
            split, order = (factor, factor, channels), (0, 3, 4, 1, 5, 2)
        blocks = ir.transpose(ir.reshape(x, (batch, *split, height, width)), order)
        return ir.reshape(blocks, (batch, channels, height * factor, width * factor))


def _space_to_depth(blob: Tensor, size: int, order: tuple[int, int, int]) -> Tensor:
    """Turns square blocks into channels, and drops what does not fill a block.

    `order` lists what the new channels are sorted by, outermost first: 1 is the old channel, 3 the row
    within the block, and 5 the column within it.
    """
    x = as_maps(blob, 2)
    batch, channels, rows, columns = *x.shape[:2], x.shape[2] // size, x.shape[3] // size
    if rows == 0 or columns == 0:
        raise ShapeError(f"expected maps of at least {size} x {size}, but got {blob.shape[1:]}")
    x = ir.narrow(ir.narrow(x, 2, 0, rows * size), 3, 0, columns * size)
    blocks = ir.transpose(ir.reshape(x, (batch, channels, rows, size, columns, size)), (0, *order, 2, 4))
    return ir.reshape(blocks, (batch, channels * size * size, rows, columns))


@register()
class Reorg(Layer):
    stride: int = param(0, 1)
    mode: int = param(1, 0)

    def load(self, weights: WeightReader) -> None:
        check_positive("stride (key 0)", [self.stride])
        _check_mode(self.mode)

    def lower(self, *inputs: Tensor) -> Tensor:
        return _space_to_depth(inputs[0], self.stride, (3, 5, 1) if self.mode else (1, 3, 5))


@register()
class YoloV5Focus(Layer):
    """The custom layer of ncnn's YOLOv5 and YOLOX examples: like Reorg, but it reads blocks by columns."""

    def lower(self, *inputs: Tensor) -> Tensor:
        return _space_to_depth(inputs[0], 2, (5, 3, 1))
