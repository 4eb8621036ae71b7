"""Gemm: alpha * (A B + beta * C), where each operand is an input or is stored in the weights."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..ir import Array, ShapeError, Tensor
from .base import Layer, LayerError, param, register
from .matrices import as_matrix, read_matrix, refuse_quantization, transposed

if TYPE_CHECKING:
    from ..model import WeightReader

_NO_C = -1
# The rows and columns of a stored C, by its broadcast type.
_C_EXTENTS = {0: "11", 1: "M1", 2: "M1", 3: "MN", 4: "1N"}


@register()
class Gemm(Layer):
    """Keys 12, 13 and 20 to 22 choose ncnn's packing, storage type and tiles, and change no value."""

    takes = (0, 3)

    alpha: float = param(0, 1.0)
    beta: float = param(1, 1.0)
    transpose_a: bool = param(2, False)
    transpose_b: bool = param(3, False)
    constant_a: bool = param(4, False)
    constant_b: bool = param(5, False)
    constant_c: bool = param(6, False)
    m: int = param(7, 0)
    n: int = param(8, 0)
    k: int = param(9, 0)
    c_broadcast_type: int = param(10, 0)
    output_n1m: bool = param(11, False)
    output_transpose: bool = param(14, False)
    quantize_term: int = param(18, 0)

    def load(self, weights: WeightReader) -> None:
        refuse_quantization(self.quantize_term)
        fewest = 2 - self.constant_a - self.constant_b
        most = fewest + (not self.constant_c)
        if not fewest <= self.input_count <= most:
            expected = fewest if fewest == most else f"{fewest} or {most}"
            raise LayerError(
                f"it has {self.input_count} inputs, but its constant operands (keys 4 to 6) leave {expected}"
            )
        self.a = self.b = self.scaled_c = None
        if self.constant_a:
            self.a = self._read(weights, "A", "KM" if self.transpose_a else "MK", self.k)
        if self.constant_b:
            self.b = self._read(weights, "B", "NK" if self.transpose_b else "KN", self.k)
        if self.constant_c and self.c_broadcast_type != _NO_C:
            if self.c_broadcast_type not in _C_EXTENTS:
                raise LayerError(
                    f"C's broadcast type (key 10) is {self.c_broadcast_type}; it must be -1 to 4"
                )
            c = self._read(weights, "C", _C_EXTENTS[self.c_broadcast_type])
            with np.errstate(all="ignore"):
                self.scaled_c = c.astype(np.float32) * np.float32(self.beta)

    def _read(self, weights: WeightReader, role: str, extents: str, fan_in: int | None = None) -> Array:
        rows, columns = [{"M": self.m, "N": self.n, "K": self.k, "1": 1}[name] for name in extents]
        if min(rows, columns) < 1:
            raise LayerError(
                f"the constant {role} is {' x '.join(extents)} = {rows} x {columns}; "
                "give its extents in keys 7 (M), 8 (N) and 9 (K)"
            )
        return read_matrix(weights, rows, columns, fan_in)

    def lower(self, *inputs: Tensor) -> Tensor:
        blobs = list(inputs)
        a = as_matrix(blobs.pop(0), "A") if self.a is None else ir.constant(self.a)
        b = as_matrix(blobs.pop(0), "B") if self.b is None else ir.constant(self.b)
        y = _product(transposed(a) if self.transpose_a else a, transposed(b) if self.transpose_b else b)
        if self.scaled_c is not None:
            y = _add_c(y, ir.constant(self.scaled_c))
        elif blobs and blobs[0].size:
            y = _add_c(y, _scaled(_c_matrix(blobs[0], columns=y.shape[2]), self.beta))
        y = _scaled(y, self.alpha)
        if self.output_transpose:
            y = transposed(y)
        return ir.reshape(y, (*y.shape[:2], 1, y.shape[2])) if self.output_n1m else y


def _product(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[2] != b.shape[1]:
        raise ShapeError(f"cannot multiply A {a.shape[1:]} by B {b.shape[1:]}, as they are after transposing")
    return ir.matmul(a, b)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


def _c_matrix(c: Tensor, columns: int) -> Tensor:
    """A 1-D C is a row if it fits as one, and else a column."""
    if c.rank == 3:
        return c
    if c.rank > 3 and max(c.shape[1:]) > 1:
        raise ShapeError(f"C must have 1 or 2 axes, but has the shape {c.shape[1:]}")
    batch, length = c.shape[:2]
    return ir.reshape(c, (batch, 1, length) if length == columns else (batch, length, 1))


def _add_c(product: Tensor, c: Tensor) -> Tensor:
    if any(given not in (1, due) for given, due in zip(c.shape[1:], product.shape[1:], strict=True)):
        raise ShapeError(f"C {c.shape[1:]} does not broadcast to the product {product.shape[1:]}")
    return product + c
