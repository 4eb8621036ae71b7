"""Weights that are stored with fewer bits."""

from dataclasses import dataclass

import numpy as np

from ..tensor import Array, DType, Op, Shape, Tensor


def steps_of(*scales: Array) -> Array:
    """The real value of one integer step: 1 / the product of `scales`.

    A scale of 0 marks unused weights, and gives a step of 0.
    """
    with np.errstate(all="ignore"):
        product = np.prod(np.broadcast_arrays(*scales), axis=0)
        return np.where(product == 0, 0, 1 / product).astype(np.float32)


@dataclass(frozen=True)
class Dequantize(Op):
    """Unpacks block-quantised weights. The operands are two constants: packed bytes, and scales.

    Both have a row for each row of the result. A row's signed values are packed low bit first, and every
    `block` of them share a scale.
    """

    bits: int
    block: int
    columns: int

    def shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:-1], self.columns)

    def dtype(self, *dtypes: DType) -> DType:
        return "float32"

    def evaluate(self, *arrays: Array) -> Array:
        packed, scales = arrays
        steps = np.repeat(steps_of(scales), self.block, -1)[..., : self.columns]
        return np.asarray(self.integers(packed) * steps)

    def flops(self, t: Tensor) -> int:
        return t.size

    def integers(self, packed: Array) -> Array:
        """The unpacked values as int8, before scaling."""
        if self.bits == 8:
            return packed.view(np.int8)
        if self.bits == 4:
            pairs = np.stack([(packed << 4).view(np.int8), packed.view(np.int8)], -1) >> 4
            return pairs.reshape(*packed.shape[:-1], -1)[..., : self.columns]
        byte, shift = np.divmod(np.arange(self.columns) * self.bits, 8)
        following = np.minimum(byte + 1, packed.shape[-1] - 1)
        pairs = packed.take(byte, -1) | packed.take(following, -1).astype(np.uint16) << 8
        topmost = pairs << (16 - self.bits - shift).astype(np.uint16)
        return np.asarray(topmost.view(np.int16) >> (16 - self.bits), np.int8)
