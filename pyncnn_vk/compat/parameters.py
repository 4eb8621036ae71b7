"""What a Layer is loaded from: its parameters and its weights."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from .. import limits
from ..errors import InputError, warn
from ..ir import Array
from ..model import Value, WeightError, WeightReader, Word
from .mat import Mat, items_in, mat_of
from .mat_arguments import shape_from

# What `ParamDict.type` answers. A Word is a number from a .param.bin, which gives it no type.
_TYPE_CODES = {type(None): 0, Word: 1, int: 2, float: 3, list: 4, str: 7}


class ParamDict:
    def __init__(self) -> None:
        self._values: dict[int, Value] = {}

    def type(self, id: int) -> int:
        return _TYPE_CODES[type(self._values.get(id))]

    def get(self, id: int, default: Any) -> Any:
        """The value, in the type of `default`."""
        value = self._values.get(id)
        if value is None:
            return default
        if isinstance(value, list) and isinstance(default, Mat):
            whole = all(isinstance(item, int) for item in value)
            return mat_of(np.array([value], np.int32 if whole else np.float32))
        if isinstance(value, int | float) and isinstance(default, Real):
            if isinstance(default, Integral):
                return int(value)
            return value.as_float() if isinstance(value, Word) else float(np.float32(value))
        if isinstance(value, str) and isinstance(default, str):
            return value
        warn(f"Parameter {id} is {value!r:.60}, which does not fit the default {default!r}, and is ignored.")
        return default

    def set(self, id: int, value: float | Mat) -> None:
        if isinstance(value, Mat):
            self._values[id] = list(value)
        else:
            self._values[id] = int(value) if isinstance(value, Integral) else float(value)


class DataReaderFromEmpty:
    """Makes `Net.load_model` read every weight as zero."""


class ZeroWeights(WeightReader):
    def raw(self, count: int, **hints: Any) -> Array:
        if not 0 <= count <= limits.TENSOR_VALUES:
            raise WeightError(f"its parameters give it {count} weights. Correct its sizes.")
        return np.zeros(count, np.float32)

    tagged = raw


class ListedWeights(WeightReader):
    def __init__(self, buffers: Iterable[Array]) -> None:
        self._buffers = iter(buffers)

    def raw(self, count: int, **hints: Any) -> Array:
        buffer = next(self._buffers, None)
        if buffer is None or buffer.size != count:
            raise WeightError(f"its next Mat of weights must have {count} values. Give it with load_model.")
        return buffer

    tagged = raw


class ModelBin:
    """What a custom layer's `load_model` reads from."""

    def __init__(self, reader: WeightReader) -> None:
        self._reader = reader

    def load(self, *args: int, **keywords: int) -> Mat:
        """(w, [h, [d,] c], type), where type 0 is a tagged buffer and 1 is plain float32."""
        kind, sizes = (keywords.pop("type"), args) if "type" in keywords else (args[-1], args[:-1])
        if kind not in (0, 1):
            raise InputError(f"The type of a buffer is 0 or 1, not {kind!r}.")
        shape = shape_from(sizes, keywords)
        values = (self._reader.raw if kind else self._reader.tagged)(math.prod(shape))
        return mat_of(values.astype(np.int8 if values.dtype == np.int8 else np.float32).reshape(1, *shape))


class ModelBinFromMatArray(ModelBin):
    def __init__(self, weights: Mat | Sequence[Mat]) -> None:
        mats = [weights] if isinstance(weights, Mat) else weights
        self._buffers = [items_in(mat).flatten() for mat in mats]
        super().__init__(ListedWeights(self._buffers))
