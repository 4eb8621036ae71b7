"""Evaluates graphs as they were lowered, in NumPy: the reference, and the path without a GPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import ir
from ..ir.tensor import Array, Tensor


class NumpyPlan:
    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self._inputs = inputs
        self._outputs = outputs

    @ir.reporting_memory_errors("The run")
    def run(self, arrays: Sequence[Array]) -> list[Array]:
        # Contiguous operands make the order of sums, and so the bits, independent of the caller's strides.
        with np.errstate(all="ignore"):
            feeds = {
                tensor.op.name: np.ascontiguousarray(array, tensor.dtype).reshape(tensor.shape)
                for tensor, array in zip(self._inputs, arrays, strict=True)
                if isinstance(tensor.op, ir.Input)
            }
        results = ir.evaluate(self._outputs, feeds)
        # A result can be a view of an input, of a weight or of another result.
        return [
            np.array(result, tensor.dtype, order="C")
            for tensor, result in zip(self._outputs, results, strict=True)
        ]


class NumpyBackend:
    def prepare(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> NumpyPlan:
        return NumpyPlan(inputs, outputs)

    def close(self) -> None:
        """NumPy holds nothing outside its plans."""
