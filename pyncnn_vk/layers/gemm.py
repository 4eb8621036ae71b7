"""Gemm: alpha * (A B + beta * C), where each operand is an input or is stored in the weights."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..errors import warn
from ..ir import ShapeError, Tensor
from .base import Layer, LayerError, param, register
from .common.matrices import as_matrix, read_matrix, transposed
from .common.quantization import Quantized
from .common.stored_matrices import StoredMatrix, block_format, read_stored_matrix

if TYPE_CHECKING:
    from ..model import WeightReader

_NO_C = -1
# The rows and columns of a stored C, by its broadcast type.
_C_EXTENTS = {0: "11", 1: "M1", 2: "M1", 3: "MN", 4: "1N"}


@register()
class Gemm(Layer):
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
    # These only choose ncnn's packing, storage type and tiles.
    output_elempack: int = param(12, 0)
    output_elemtype: int = param(13, 0)
    tile_m: int = param(20, 0)
    tile_n: int = param(21, 0)
    tile_k: int = param(22, 0)

    @property
    def inputs_read(self) -> int | None:
        return 2 - self.constant_a - self.constant_b if self.constant_c else None

    def load(self, weights: WeightReader) -> None:
        blocks = block_format(self.quantize_term)
        self.in_int8 = self.needs_fp32 = bool(self.quantize_term) and not blocks
        if blocks and (self.constant_a or not self.constant_b or not self.transpose_b):
            raise LayerError(
                f"quantize_term (key 18) is {self.quantize_term}, but only a constant, transposed B "
                "can be quantised in blocks: it needs 3=1 4=0 5=1"
            )
        fewest = 2 - self.constant_a - self.constant_b
        most = fewest + (not self.constant_c)
        if not fewest <= self.input_count <= most:
            expected = fewest if fewest == most else f"{fewest} or {most}"
            raise LayerError(
                f"it has {self.input_count} inputs, but its constant operands (keys 4 to 6) leave {expected}"
            )
        self.a = self.b = self.scaled_c = None
        if self.constant_a:
            self.a = self._read(weights, "A", "KM" if self.transpose_a else "MK")
        if self.constant_b:
            self.b = self._read(weights, "B", "NK" if self.transpose_b else "KN")
        if self.constant_c and self.c_broadcast_type != _NO_C:
            if self.c_broadcast_type not in _C_EXTENTS:
                raise LayerError(
                    f"C's broadcast type (key 10) is {self.c_broadcast_type}; it must be -1 to 4"
                )
            c = read_matrix(weights, *self._extents("C", _C_EXTENTS[self.c_broadcast_type]))
            with np.errstate(all="ignore"):
                self.scaled_c = c.astype(np.float32) * np.float32(self.beta)
        if self.a is not None:
            self.a.read_scales(weights, one_per_output=True)
        if self.b is not None:
            self.b.read_scales(weights, one_per_output=False)
            self.b.read_input_scales(weights)

    def _read(self, weights: WeightReader, role: str, extents: str) -> StoredMatrix:
        rows, columns = self._extents(role, extents)
        return read_stored_matrix(weights, self.quantize_term, rows, columns, 1 + extents.index("K"))

    def _extents(self, role: str, extents: str) -> tuple[int, int]:
        rows, columns = [{"M": self.m, "N": self.n, "K": self.k, "1": 1}[name] for name in extents]
        if min(rows, columns) < 1:
            raise LayerError(
                f"the constant {role} is {' x '.join(extents)} = {rows} x {columns}; "
                "give its extents in keys 7 (M), 8 (N) and 9 (K)"
            )
        return rows, columns

    def lower(self, *inputs: Tensor) -> Tensor:
        blobs = list(inputs)
        a = _operand(blobs.pop(0), "A", self.transpose_a) if self.a is None else self.a.operand(2)
        b = _operand(blobs.pop(0), "B", self.transpose_b) if self.b is None else self.b.operand(1)
        if stacks := [x.shape[1:] for x in inputs[: len(inputs) - len(blobs)] if _is_stack(x)]:
            # Some published models have such operands, and their users expect the results that ncnn gives.
            notice = (
                f"A Gemm has an operand of shape {stacks[0]}. As in ncnn, it reads one row of each channel, "
                "and no more of B than A is wide. The model was probably converted wrongly."
            )
            warn(notice)
            b = ir.narrow(b, 1, 0, min(a.shape[2], b.shape[1])) if isinstance(b, Tensor) else b
        y = self._product(a, b)
        if self.scaled_c is not None:
            y = _add_c(y, ir.constant(self.scaled_c))
        elif blobs and blobs[0].size:
            y = _add_c(y, _scaled(_c_matrix(blobs[0], columns=y.shape[2]), self.beta))
        y = _scaled(y, self.alpha)
        if self.output_transpose:
            y = transposed(y)
        return ir.reshape(y, (*y.shape[:2], 1, y.shape[2])) if self.output_n1m else y

    def _product(self, a: Tensor | Quantized, b: Tensor | Quantized) -> Tensor:
        if a.shape[2] != b.shape[1]:
            raise ShapeError(
                f"cannot multiply A {a.shape[1:]} by B {b.shape[1:]}, as they are after transposing"
            )
        if isinstance(a, Tensor) and isinstance(b, Tensor) and not self.in_int8:
            return ir.matmul(a if self.b is None else self.b.prepare_input(a), b)
        # Each row of A has a scale of its own, and all of B shares one.
        left = a if isinstance(a, Quantized) else Quantized.by_peak(a, [2])
        return left @ (b if isinstance(b, Quantized) else Quantized.by_peak(b, [1, 2]))


def _is_stack(blob: Tensor) -> bool:
    return blob.rank == 4 and blob.shape[2] > 1


def _operand(blob: Tensor, role: str, is_transposed: bool) -> Tensor:
    blob = ir.narrow(blob, 2, 0, 1) if _is_stack(blob) else blob
    matrix = as_matrix(blob, role)
    return transposed(matrix) if is_transposed else matrix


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
