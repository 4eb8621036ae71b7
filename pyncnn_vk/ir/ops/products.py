"""Matrix products, and attention, which is two of them."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from ..tensor import Array, DType, Op, Shape, ShapeError, Tensor, broadcast_shapes, common_dtype
from .reductions import Softmax

# The most elements that a temporary array may have during a NumPy evaluation.
SCRATCH = 1 << 21
_EXACT_TERMS = 1 << 10  # float32 holds a sum of so many products of int8 values exactly
_BLOCK = 1 << 17  # so many float32 values fit in a core's cache


class Product(Op):
    """A sum of products of two operands. int8 operands give int32 sums."""

    def dtype(self, *dtypes: DType) -> DType:
        dtype = common_dtype(dtypes)
        if dtype not in ("float32", "int8"):
            raise ShapeError(f"products need float32 or int8 operands, not {dtype}")
        return "int32" if dtype == "int8" else dtype

    def evaluate(self, *arrays: Array) -> Array:
        a, b = arrays
        if a.dtype == np.int8:
            # BLAS has no integers, but float64 holds every such sum exactly.
            sums = self.multiply(a.astype(np.float64), b.astype(np.float64))
            return sums.astype(np.int64).astype(np.int32)
        return self.multiply(a, b)

    @abstractmethod
    def multiply(self, a: Array, b: Array) -> Array:
        """The result for float operands, in their dtype."""


def _for_blas(x: Array) -> Array:
    """NumPy takes a slow loop for a matrix that is neither dense nor the transpose of a dense one."""
    return x if x.swapaxes(-1, -2).flags.c_contiguous else np.ascontiguousarray(x)


@dataclass(frozen=True)
class MatMul(Product):
    """(.., m, k) by (.., k, n); leading axes broadcast. int8 operands give int32 sums."""

    def shape(self, *shapes: Shape) -> Shape:
        a, b = shapes
        if len(a) != len(b) or len(a) < 2 or a[-1] != b[-2]:
            raise ShapeError(f"cannot multiply matrices of shapes {a} and {b}")
        return broadcast_shapes(a[:-2], b[:-2]) + (a[-2], b[-1])

    def evaluate(self, *arrays: Array) -> Array:
        """int8 matrices are widened block by block, as a whole one would go through main memory twice."""
        a, b = arrays
        if a.dtype != np.int8:
            return self.multiply(a, b)
        sums = np.zeros(self.shape(a.shape, b.shape), np.int32)
        for top in range(0, a.shape[-1], _EXACT_TERMS):
            terms = slice(top, top + _EXACT_TERMS)
            rows = a[..., terms].astype(np.float32)
            step = _BLOCK // rows.shape[-1]
            for left in range(0, b.shape[-1], step):
                columns = slice(left, left + step)
                block = b[..., terms, columns].astype(np.float32)
                sums[..., columns] += self.multiply(rows, block).astype(np.int32)
        return sums

    def multiply(self, a: Array, b: Array) -> Array:
        shape = self.shape(a.shape, b.shape)
        if a.size and all(extent == 1 for extent in b.shape[:-2]):
            a, b = a.reshape(-1, a.shape[-1]), b.reshape(b.shape[-2:])
        product: Array = _for_blas(a) @ _for_blas(b)
        return product.reshape(shape)

    def flops(self, t: Tensor) -> int:
        return 2 * t.size * t.inputs[0].shape[-1]


@dataclass(frozen=True)
class Attention(Op):
    """softmax(scale * q k' + mask) v.

    q: (n, heads, queries, d), k: (n, kv_heads, keys, d), v: (n, kv_heads, keys, e), and an optional
    mask: (n, heads, queries, keys). Query head h uses key head h // (heads / kv_heads). Any operand's
    batch, and any axis of the mask, may be 1.
    """

    scale: float

    def shape(self, *shapes: Shape) -> Shape:
        q, k, v, *masks = shapes
        fits = all(len(shape) == 4 for shape in shapes) and k[1:3] == v[1:3] and q[3] == k[3]
        if not fits or k[1] == 0 or q[1] % k[1]:
            raise ShapeError(f"queries {q[1:]}, keys {k[1:]} and values {v[1:]} do not fit each other")
        scores = (q[1], q[2], k[2])
        for mask in masks:
            if any(given not in (1, due) for given, due in zip(mask[1:], scores, strict=True)):
                raise ShapeError(f"expected a mask of shape {scores}, got {mask[1:]}")
        return broadcast_shapes(*[shape[:1] for shape in shapes]) + (q[1], q[2], v[3])

    def dtype(self, *dtypes: DType) -> DType:
        return common_dtype(dtypes)

    def flops(self, t: Tensor) -> int:
        q, k, v = t.inputs[:3]
        return 2 * t.shape[0] * t.shape[1] * t.shape[2] * k.shape[2] * (q.shape[3] + v.shape[3])

    def evaluate(self, *arrays: Array) -> Array:
        result = np.zeros(self.shape(*[x.shape for x in arrays]), np.float32)
        batch, heads, queries, _ = result.shape
        q, k, v = [np.broadcast_to(x, (batch,) + x.shape[1:]) for x in arrays[:3]]
        keys = k.shape[2]
        if keys == 0:
            return result
        masks = [np.broadcast_to(mask, (batch, heads, queries, keys)) for mask in arrays[3:]]
        step = max(1, SCRATCH // keys)
        for item, head in np.ndindex(batch, heads):
            shared = (item, head // (heads // k.shape[1]))
            head_keys, head_values = _for_blas(k[shared].T), _for_blas(v[shared])
            for start in range(0, queries, step):
                rows = (item, head, slice(start, start + step))
                scores = (q[rows] * np.float32(self.scale)) @ head_keys
                for mask in masks:
                    scores += mask[rows]
                result[rows] = Softmax(1).evaluate(scores) @ head_values
        return result
