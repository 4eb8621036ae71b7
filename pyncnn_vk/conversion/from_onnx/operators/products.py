"""Products of matrices. A constant factor becomes the weights of a Gemm layer."""

import string
from collections import Counter
from typing import Any

import numpy as np

from ....layers.common.blob_axes import MAX_BLOB_RANK
from ..axis_groups import group_axes
from ..extents import padded, product
from ..translator import Translator, translates
from ..values import FLOAT, Blob, Node, Unsupported, Value
from ..writer import Tagged

_NO_BIAS, _BIAS_PER_COLUMN = -1, 4


def is_matrix(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype == FLOAT


def is_bias(value: Value, matrix: Value) -> bool:
    return isinstance(value, np.ndarray) and value.shape[-1:] == matrix.shape[1:] == (value.size,)


def linear(t: Translator, x: Value, matrix: Value, bias: Value = None) -> Blob:
    """x @ matrix + bias. The matrix is stored transposed, the one form that can be quantised in blocks."""
    depth, width = matrix.shape
    rows = product(x.shape[:-1])
    t.extents.common(x.shape[-1], depth)
    params = {3: 1, 5: 1, 6: 1, 8: width, 9: depth, 10: _NO_BIAS if bias is None else _BIAS_PER_COLUMN}
    weights = [Tagged(matrix.T)] + ([] if bias is None else [Tagged(bias, is_exact=True)])
    shape = (*x.shape[:-1], width)
    return t.layer(
        "Gemm", [t.blob(x, (rows, depth))], params, stored=(rows, width), shape=shape, weights=weights
    )


@translates("MatMul")
def _matmul(t: Translator, node: Node) -> Value:
    a, b = node.inputs
    if is_matrix(b):
        return linear(t, a, b)
    if len(b.shape) == 1:
        return t.op("Squeeze", t.op("MatMul", a, t.op("Unsqueeze", b, [1])), [-1])
    if len(a.shape) == 1:
        return t.op("Squeeze", t.op("MatMul", t.op("Unsqueeze", a, [0]), b), [-2])
    t.extents.common(a.shape[-1], b.shape[-2])
    shape = (*t.extents.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    rank = len(shape)
    groups = group_axes([padded(x.shape, rank) for x in (a, b)], [rank - 2, rank - 1])
    blobs = [t.blob(x, groups.of(padded(x.shape, rank))) for x in (a, b)]
    return t.layer("MatMul", blobs, stored=groups.of(shape), shape=shape)


@translates("Gemm")
def _gemm(t: Translator, node: Node) -> Value:
    a, b = (
        t.op("Transpose", x) if node.get(f"trans{name}") else x
        for name, x in zip("AB", node.inputs, strict=False)
    )
    c, alpha, beta = node.input(2), node.get("alpha", 1.0), node.get("beta", 1.0)
    c = c if c is None or beta == 1 else t.op("Mul", c, beta)
    if is_matrix(b) and alpha == 1 and is_bias(c, b):
        return linear(t, a, b, c)
    y = t.op("MatMul", a, b)
    y = y if alpha == 1 else t.op("Mul", y, alpha)
    return y if c is None else t.op("Add", y, c)


@translates("MatMulInteger")
def _matmul_of_integers(t: Translator, node: Node) -> Value:
    a, b = (t.cast(x, FLOAT) for x in node.inputs[:2])
    if (zero := node.input(2)) is not None:
        a = t.op(
            "Sub", a, t.reshape(t.cast(zero, FLOAT), (*zero.shape, 1) if len(zero.shape) == 1 else zero.shape)
        )
    if (zero := node.input(3)) is not None:
        b = t.op("Sub", b, t.cast(zero, FLOAT))
    return t.cast(t.op("MatMul", a, b), np.dtype(np.int32))


@translates("Einsum")
def _einsum(t: Translator, node: Node) -> Value:
    """Multiplies the operands in turn, each product as a MatMul of (shared, own, summed) axes."""
    terms, result = _parsed(node.get("equation"), [len(x.shape) for x in node.inputs])
    if any(len(set(letters)) < len(letters) for letters in terms):
        return _diagonal(t, node, terms, result)
    x, letters = node.inputs[0], terms[0]
    for number, (y, others) in enumerate(zip(node.inputs[1:], terms[1:], strict=True), 2):
        needed = result + "".join(terms[number:])
        (x, letters), (y, others) = (
            _summed(t, x, letters, needed + others),
            _summed(t, y, others, needed + letters),
        )
        shared = "".join(c for c in letters if c in others and c in needed)
        summed = "".join(c for c in letters if c in others and c not in needed)
        rows, columns = ("".join(c for c in own if c not in shared + summed) for own in (letters, others))
        extents = dict(zip(letters + others, x.shape + y.shape, strict=True))
        z = t.op(
            "MatMul",
            _grouped(t, x, letters, [*shared, rows, summed]),
            _grouped(t, y, others, [*shared, summed, columns]),
        )
        x, letters = (
            t.reshape(z, [*z.shape[:-2], *(extents[c] for c in rows + columns)]),
            shared + rows + columns,
        )
    return _grouped(t, *_summed(t, x, letters, result), list(result))


def _parsed(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with an ellipsis spelled out."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(c for c in string.ascii_letters if c not in equation)[: max(hidden)]
    if not arrow:
        result = "..." + "".join(
            sorted(c for c, count in Counter(left).items() if count == 1 and c.isalpha())
        )
    terms = [
        term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)
    ]
    return terms, result.replace("...", spare)


def _summed(t: Translator, x: Value, letters: str, needed: str) -> tuple[Value, str]:
    axes = [axis for axis, c in enumerate(letters) if c not in needed]
    return t.op("ReduceSum", x, axes, keepdims=0) if axes else x, "".join(c for c in letters if c in needed)


def _grouped(t: Translator, x: Value, letters: str, groups: list[str]) -> Value:
    order = [letters.index(c) for c in "".join(groups)]
    shape = [product(x.shape[letters.index(c)] for c in group) for group in groups]
    return t.reshape(t.op("Transpose", x, perm=order) if order else x, shape)


def _diagonal(t: Translator, node: Node, terms: list[str], result: str) -> Value:
    """A letter that repeats within an operand is left to ncnn's own Einsum."""
    if not all(0 < len(letters) <= MAX_BLOB_RANK for letters in [*terms, result or "i"]):
        raise Unsupported(f"it takes a diagonal of a tensor with more than {MAX_BLOB_RANK} axes")
    extents: dict[str, Any] = dict(
        zip("".join(terms), (n for x in node.inputs for n in x.shape), strict=True)
    )
    shape, equation = tuple(extents[c] for c in result), f"{','.join(terms)}->{result}"
    blobs = [t.blob(x, x.shape) for x in node.inputs]
    return t.layer("Einsum", blobs, {0: list(equation.encode())}, stored=shape or (1,), shape=shape)
