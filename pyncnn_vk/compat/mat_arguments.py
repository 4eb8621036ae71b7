"""The many ways in which the wheel lets a Mat's shape or contents be given."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import limits
from ..errors import InputError, reporting_memory_errors
from ..ir import Array, Shape
from ..pictures.images import as_array
from .failures import RankError, integer

NO_BATCH_AXIS = 233
_DTYPES = {1: np.int8, 2: np.float16, 4: np.float32}
_SIZE_NAMES = {1: "w", 2: "wh", 3: "whc", 4: "whdc"}


def shape_from(args: Sequence[Any], keywords: Mapping[str, Any]) -> Shape:
    """Turns sizes in ncnn's order, given one by one, by name or as a tuple, into a NumPy shape."""
    named = {name: value for name, value in keywords.items() if name != "allocator"}
    if "shape" in named:
        args = [*args, named.pop("shape")]
    sizes = list(args[0] if len(args) == 1 and isinstance(args[0], tuple) else args)
    rank = len(sizes) + len(named)
    if rank not in _SIZE_NAMES:
        raise RankError(f"A Mat's shape must be 1, 2, 3 or 4 dims, not {rank}.")
    names = _SIZE_NAMES[rank]
    if set(names[len(sizes) :]) != set(named):
        raise InputError(f"The sizes of a Mat are ({', '.join(names)}), and do not fit {sorted(named)}.")
    sizes += [named[name] for name in names[len(sizes) :]]
    return tuple(map(integer, names, sizes))[::-1]


def new_items(
    args: Sequence[Any], /, elemsize: int = 4, elempack: int = 1, n: int = 1, **keywords: Any
) -> Array:
    """Zeros, with the batch axis."""
    if elempack != 1 or elemsize not in _DTYPES:
        raise InputError(
            f"A Mat has elemsize 1, 2 or 4 and elempack 1, not {elemsize} and {elempack}. "
            "Channels are packed on the device."
        )
    shape = (integer("n", n, 1), *shape_from(args, keywords))
    if math.prod(max(1, size) for size in shape) > limits.TENSOR_VALUES:
        raise InputError(f"A Mat of {shape[1:]} is too large: the limit is {limits.TENSOR_VALUES} values.")
    with reporting_memory_errors("Making a Mat"):
        return np.zeros(shape, _DTYPES[elemsize])


def items_of(array: Any, batch_index: int = NO_BATCH_AXIS) -> tuple[Array, bool]:
    """The array with the batch axis first, and whether that is the caller's memory, as in the wheel."""
    if isinstance(array, list):
        raise InputError("Give a Mat's sizes as a tuple, or its values as an array, but not as a list.")
    values = as_array("array", memoryview(array) if isinstance(array, bytes) else array)
    batched = batch_index != NO_BATCH_AXIS
    if values.ndim - batched not in _SIZE_NAMES:
        raise RankError(
            f"A Mat has 1 to 4 axes, and one more with batch_index, but the array has shape {values.shape}."
        )
    if not batched:
        return values[None], True
    return np.moveaxis(values, batch_axis(batch_index, values.ndim), 0).copy(), False


def batch_axis(batch_index: int, rank: int) -> int:
    if integer("batch_index", batch_index, -rank) >= rank:
        raise InputError(f"batch_index {batch_index} is out of range for {rank} axes.")
    return batch_index
