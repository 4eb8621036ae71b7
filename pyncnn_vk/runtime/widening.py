"""Keeps the fp32 form of fp16 and quantised weights between evaluations.

Widening a matrix takes many times as long as multiplying a vector by it.
"""

import weakref
from collections.abc import Callable, Hashable

import numpy as np

from ..array_types import Array
from ..ir import Constant, Dequantize, Tensor

_kept: weakref.WeakKeyDictionary[Tensor, Array] = weakref.WeakKeyDictionary()
# Each plan has tensors of its own on the same weights. An entry lasts only while such a tensor does, and
# the tensor keeps the weights alive, so their address cannot be reused meanwhile.
_by_memory: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


def _is_narrow_weight(tensor: Tensor) -> bool:
    op = tensor.op
    return op.array.dtype == np.float16 if isinstance(op, Constant) else isinstance(op, Dequantize)


def widening_once(tensor: Tensor, compute: Callable[[Tensor], Array]) -> Array:
    """A memo for `ir.evaluate`. It computes a narrow weight only if no living tensor has its values."""
    if not _is_narrow_weight(tensor):
        return compute(tensor)
    values = _kept.get(tensor)
    if values is None:
        key = _memory_of(tensor)
        values = None if key is None else _by_memory.get(key)
        values = _kept[tensor] = compute(tensor) if values is None else values
        if key is not None:
            _by_memory[key] = values
    return values


def _memory_of(tensor: Tensor) -> Hashable | None:
    if isinstance(tensor.op, Constant):
        array = tensor.op.array
        return array.ctypes.data, array.shape, array.strides, array.dtype
    operands = tuple(map(_memory_of, tensor.inputs))
    return (tensor.op, operands) if operands and None not in operands else None
