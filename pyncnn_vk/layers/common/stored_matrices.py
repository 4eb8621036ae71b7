"""The weights of Gemm and MultiHeadAttention, in each format that quantize_term (key 18) can ask for.

A matrix is read in several calls, as its scales come after all the other buffers of its layer.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ... import ir
from ...integers import ceil_div
from ...ir import Array, Tensor
from ..base import LayerError
from .matrices import read_matrix, transposed
from .quantization import Quantized, quantize_weights

if TYPE_CHECKING:
    from ...model import WeightReader

_FIRST_BLOCK_TERM = 400
_RETIRED_TERMS = (4, 5, 6)


@dataclass(frozen=True)
class BlockFormat:
    """Block quantisation: every `size` consecutive weights of a row share a scale."""

    bits: int
    size: int
    has_input_scales: bool


_BLOCK_FORMATS = {
    bits * 100 + scaled * 10 + code: BlockFormat(bits, 32 << code, bool(scaled))
    for bits in (4, 6, 8)
    for scaled in (0, 1)
    for code in (0, 1, 2)
}


def block_format(quantize_term: int) -> BlockFormat | None:
    """Decodes quantize_term. The result is None for floats (0) and for plain int8 (other small numbers)."""
    if quantize_term < _FIRST_BLOCK_TERM and quantize_term not in _RETIRED_TERMS:
        return None
    if quantize_term not in _BLOCK_FORMATS:
        raise LayerError(
            f"quantize_term (key 18) is {quantize_term}; it must be 0 (floats), 2 (int8), or three digits: "
            "the bits (4, 6, 8), input scales (0, 1) and the block size (0, 1, 2 for 32, 64, 128)"
        )
    return _BLOCK_FORMATS[quantize_term]


class StoredMatrix:
    """A matrix of floats, and the base of the quantised ones.

    `summed_axis` is the axis of (1, rows, columns) that a product sums over.
    """

    def __init__(self, weights: WeightReader, rows: int, columns: int, summed_axis: int = 2) -> None:
        self.shape = (1, rows, columns)
        self.summed_axis = summed_axis
        self.depth = self.shape[summed_axis]
        self.values = self._read_values(weights)

    def _read_values(self, weights: WeightReader) -> Array:
        return read_matrix(weights, *self.shape[1:], fan_in=self.depth)

    def read_scales(self, weights: WeightReader, one_per_output: bool) -> None:
        """Reads a quantised matrix's scales. Plain int8 has one in all, unless `one_per_output`."""

    def read_input_scales(self, weights: WeightReader) -> None:
        pass

    def prepare_input(self, x: Tensor) -> Tensor:
        """Scales and rounds the other operand of a float product, (batch, rows, depth), as need be."""
        return x

    def operand(self, summed_axis: int) -> Tensor | Quantized:
        """The matrix, transposed if need be so that a product sums over its `summed_axis`."""
        return self._oriented(self.values, summed_axis)

    def _oriented(self, array: Array, summed_axis: int) -> Tensor:
        return ir.constant(array) if summed_axis == self.summed_axis else transposed(ir.constant(array))


class Int8Matrix(StoredMatrix):
    def _read_values(self, weights: WeightReader) -> Array:
        return weights.quantized(math.prod(self.shape)).reshape(self.shape)

    def read_scales(self, weights: WeightReader, one_per_output: bool) -> None:
        shape = ir.with_extent(self.shape, self.summed_axis, 1) if one_per_output else (1, 1, 1)
        scales = weights.scales(math.prod(shape), spread=self.depth**-0.5).reshape(shape)
        self.values, self.steps = quantize_weights(self.values, scales), ir.steps_of(scales)

    def operand(self, summed_axis: int) -> Quantized:
        return Quantized(self._oriented(self.values, summed_axis), self._oriented(self.steps, summed_axis))


class BlockMatrix(StoredMatrix):
    """A block-quantised matrix with a row for each output. Its values stay packed as in the file."""

    def __init__(self, weights: WeightReader, rows: int, columns: int, blocks: BlockFormat) -> None:
        self.format = blocks
        self.block_count = ceil_div(columns, blocks.size)
        self.input_scales: Array | None = None
        super().__init__(weights, rows, columns)

    def _read_values(self, weights: WeightReader) -> Array:
        rows, bits = self.shape[1], self.format.bits
        return weights.packed(rows * ceil_div(self.depth * bits, 8)).reshape(1, rows, -1)

    def read_scales(self, weights: WeightReader, one_per_output: bool) -> None:
        # `fill` is for random weights: with such scales, their sums are about as large as the inputs.
        typical = 2 ** (self.format.bits - 1) * math.sqrt(self.depth / 3)
        scales = weights.raw(self.shape[1] * self.block_count, fill=(0.8 * typical, 1.25 * typical))
        self.scales = scales.reshape(1, -1, self.block_count)

    def operand(self, summed_axis: int) -> Tensor:
        op = ir.Dequantize(self.format.bits, self.format.size, self.depth)
        matrix = ir.apply(op, ir.constant(self.values), ir.constant(self.scales))
        return matrix if summed_axis == self.summed_axis else transposed(matrix)

    def read_input_scales(self, weights: WeightReader) -> None:
        if self.format.has_input_scales:
            self.input_scales = weights.raw(self.depth, fill=(0.5, 1.5)).reshape(1, 1, -1)

    def prepare_input(self, x: Tensor) -> Tensor:
        if self.input_scales is not None:
            x = x * ir.constant(self.input_scales)
        if self.format.bits < 8:
            return x
        # ncnn multiplies 8-bit weights as integers, so it rounds each block of the input to 8 bits too.
        size = min(self.format.size, self.depth)
        padded = ir.pad(x, (0, 0, 0), (0, 0, -self.depth % size))
        blocks = Quantized.by_peak(ir.reshape(padded, (*x.shape[:2], self.block_count, size)), [3])
        return ir.narrow(ir.reshape(blocks.restored(), padded.shape), 2, 0, self.depth)


def read_stored_matrix(
    weights: WeightReader, quantize_term: int, rows: int, columns: int, summed_axis: int = 2
) -> StoredMatrix:
    if blocks := block_format(quantize_term):
        return BlockMatrix(weights, rows, columns, blocks)
    return (Int8Matrix if quantize_term else StoredMatrix)(weights, rows, columns, summed_axis)
