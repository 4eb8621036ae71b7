"""Embed, which looks tokens up in a table, and RotaryEmbed, the rotary position embedding."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..ir import Array, ShapeError, Tensor
from .base import Layer, LayerError, param, register
from .common.quantization import Quantized, as_integers, check_not_int8, quantize_weights
from .common.windows import check_positive

if TYPE_CHECKING:
    from ..model import WeightReader

_SIGNS = np.array([-1, 1], np.float32)
_CODES_AT_ONCE = 1 << 20  # NumPy widens indices to eight bytes each


@register()
class Embed(Layer):
    """Gives one row of its table for each id. An id out of range takes the first or the last row."""

    num_output: int = param(0, 0)
    input_dim: int = param(1, 0)
    bias_term: bool = param(2, False)
    weight_data_size: int = param(3, 0)
    int8_scale_term: int = param(18, 0)
    counts_back: bool = param(29, False)  # a negative id counts from the end; ncnn ignores this key

    def load(self, weights: WeightReader) -> None:
        check_positive("num_output (key 0)", [self.num_output])
        check_positive("input_dim (key 1)", [self.input_dim])
        size, used = self.weight_data_size, self.input_dim * self.num_output
        if size < used:
            raise LayerError(f"weight_data_size (key 3) is {size}; it must be num_output * input_dim, {used}")
        flat, codebook = (
            (weights.quantized(size), None) if self.int8_scale_term else weights.coded(size, fan_in=1)
        )
        self.table = flat[:used].reshape(1, self.input_dim, self.num_output)
        self.codebook = None if codebook is None else _used_entries(codebook, flat[:used])
        self.bias = weights.raw(self.num_output).reshape(1, 1, -1) if self.bias_term else None
        if self.int8_scale_term:
            scale = weights.scales(1).reshape(1, 1, 1)
            self.table, self.step = quantize_weights(self.table, scale), ir.steps_of(scale)
        else:
            check_not_int8(self.table)

    def lower(self, *inputs: Tensor) -> Tensor:
        (ids,) = inputs
        if math.prod(ids.shape[1:-1]) != 1:
            raise ShapeError(f"expected one row of ids, got shape {ids.shape[1:]}")
        column = ir.reshape(as_integers(ids), (ids.shape[0], ids.shape[-1], 1))
        if self.counts_back:
            column = column + ir.elementwise("less", column, 0) * self.input_dim
        if self.codebook is None:
            rows = ir.gather(ir.constant(self.table), column, 1)
        else:
            rows = ir.gather(ir.constant(self.codebook.reshape(1, 1, -1)), self._codes(column), 2)
        if self.int8_scale_term:
            rows = Quantized(rows, ir.constant(self.step)).restored()
        return rows if self.bias is None else rows + ir.constant(self.bias)

    def _codes(self, column: Tensor) -> Tensor:
        """Looks up the ids' codebook indices. Tensors lack 16-bit integers, so it joins their bytes."""
        parts = ir.cast(ir.gather(ir.constant(self.table.view(np.uint8)), column, 1), "int32")
        if self.table.itemsize == 1:
            return parts
        shape = (*column.shape[:2], self.num_output)
        low, high = [ir.strided_slice(parts, (0, 0, first), (1, 1, 2), shape) for first in (0, 1)]
        return low + high * 256


def _used_entries(codebook: Array, codes: Array) -> Array:
    """Zeroes the entries that no code uses, as their magnitudes would mislead the choice of precision."""
    is_used = np.zeros(len(codebook), bool)
    for first in range(0, len(codes), _CODES_AT_ONCE):
        is_used[codes[first : first + _CODES_AT_ONCE]] = True
    return np.where(is_used, codebook, np.float32(0))


@register()
class RotaryEmbed(Layer):
    """Inputs: (heads, tokens, features), then cosines and sines of shape (tokens, features / 2).

    It rotates pairs of features: neighbours if `interleaved`, and else one from each half. The tables may be
    larger than needed. If they are exactly as wide as the features, each half has angles of its own.
    """

    takes = (3, 3)

    interleaved: bool = param(0, False)

    def lower(self, *inputs: Tensor) -> Tensor:
        blob, *tables = inputs
        tokens, features = (1, *blob.shape[1:])[-2:]
        x = ir.reshape(blob, (blob.shape[0], math.prod(blob.shape[1:-2]), tokens, features))
        half = features // 2
        by_half = not self.interleaved and tables[0].shape[-1] == features == 2 * half
        cos, sin = [self._angles(table, tokens, half, 1 + by_half) for table in tables]

        # With the two members of a pair on an axis of their own, a flip gives each its partner.
        axis, pair_shape = (4, (half, 2)) if self.interleaved else (3, (2, half))
        pairs = ir.reshape(ir.narrow(x, 3, 0, 2 * half), (*x.shape[:3], *pair_shape))
        signs = ir.constant(_SIGNS.reshape(ir.with_extent((1,) * 5, axis, 2)))
        rotated = pairs * cos + ir.flip(pairs, [axis]) * (sin * signs)
        y = ir.reshape(rotated, (*rotated.shape[:3], 2 * half))
        y = ir.concat([y, ir.narrow(x, 3, 2 * half, features % 2)], 3)
        return ir.reshape(y, (y.shape[0], *blob.shape[1:]))

    def _angles(self, table: Tensor, tokens: int, half: int, halves: int) -> Tensor:
        """Cosines or sines, shaped to broadcast over the pairs."""
        batch, width = table.shape[0], half * halves
        rows, columns = (1, *table.shape[1:])[-2:]
        if math.prod(table.shape[1:-2]) != 1 or rows < tokens or columns < width:
            raise ShapeError(
                f"expected cosines and sines of shape ({tokens}, {width}), got {table.shape[1:]}"
            )
        matrix = ir.reshape(table, (batch, rows, columns))
        used = ir.strided_slice(matrix, (0, 0, 0), (1, 1, 1), (batch, tokens, width))
        return ir.reshape(used, (batch, 1, tokens, *((half, 1) if self.interleaved else (halves, half))))
