"""Evaluates a graph in NumPy."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..errors import host_shortage
from .families import Remap
from .leaves import Constant, Input
from .tensor import Array, ShapeError, Tensor, topological

Memo = Callable[[Tensor, Callable[[Tensor], Array]], Array]


def evaluate(
    outputs: Sequence[Tensor],
    feeds: Mapping[str, Array],
    *,
    keep_half: bool = False,
    memo: Memo | None = None,
) -> list[Array]:
    """The values of `outputs`. They may be read-only views of feeds, of constants or of each other.

    With `keep_half`, float16 constants, and what mere remaps make of them, come back as float16.
    `memo` gets each tensor and the call that computes it, and may give values that it has kept instead.
    """
    order = topological(outputs)
    readers = Counter(x for tensor in order for x in tensor.inputs)
    readers.update(outputs)
    values: dict[Tensor, Array] = {}

    def compute(tensor: Tensor) -> Array:
        return _compute(tensor, [values[x] for x in tensor.inputs], feeds, keep_half)

    with np.errstate(all="ignore"):
        for tensor in order:
            try:
                values[tensor] = memo(tensor, compute) if memo else compute(tensor)
            except MemoryError as error:
                values.clear()  # the traceback would keep them alive
                subject = f"Layer {tensor.origin.name!r}" if tensor.origin else "The model"
                raise host_shortage(subject, error) from None
            for x in tensor.inputs:
                readers[x] -= 1
                if not readers[x]:
                    del values[x]
    return [values[x] for x in outputs]


def _compute(tensor: Tensor, operands: list[Array], feeds: Mapping[str, Array], keep_half: bool) -> Array:
    op = tensor.op
    if isinstance(op, Input):
        fed = np.asarray(feeds[op.name], tensor.dtype)
        if fed.shape != tensor.shape:
            raise ShapeError(f"input {op.name!r} was built for shape {tensor.shape}, but fed {fed.shape}")
        return fed
    if keep_half and isinstance(op, Constant | Remap):
        return op.evaluate(*operands)
    widened = [x.astype(np.float32) if x.dtype == np.float16 else x for x in operands]
    return np.asarray(op.evaluate(*widened), tensor.dtype)
