"""What Gemm and MultiHeadAttention share: stored matrices, and blobs that are read as matrices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ... import ir
from ...ir import Array, ShapeError, Tensor
from .quantization import check_not_int8

if TYPE_CHECKING:
    from ...model import WeightReader


def read_matrix(weights: WeightReader, rows: int, columns: int, fan_in: int | None = None) -> Array:
    """Reads a tagged buffer of floats as an array of shape (1, rows, columns)."""
    values = weights.tagged(rows * columns, fan_in=fan_in)
    check_not_int8(values)
    return values.reshape(1, rows, columns)


def as_matrix(x: Tensor, role: str) -> Tensor:
    """Reshapes a blob to (batch, rows, columns). A 1-D blob is one row; a 3-D blob has a row per channel."""
    if x.rank > 4 or (x.rank == 4 and x.shape[2] != 1):
        raise ShapeError(
            f"{role} must have the shape (rows, columns) or (rows, 1, columns), not {x.shape[1:]}"
        )
    return ir.reshape(x, (x.shape[0], x.shape[1] if x.rank > 2 else 1, x.shape[-1]))


def transposed(matrix: Tensor) -> Tensor:
    return ir.transpose(matrix, (0, 2, 1))
