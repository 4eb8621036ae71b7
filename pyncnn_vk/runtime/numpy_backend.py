"""Evaluates graphs as they were lowered, in NumPy: the reference, and the path without a GPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import ir
from ..ir import Tensor
from .device_array import held_on_host
from .interface import Argument, Backend, Build, Delivery, Plan, Result
from .ranges import Ranges, Variation

_Graph = tuple[Sequence[Tensor], Sequence[Tensor]]  # the placeholders and the outputs


class _Lowered:
    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self._count = len(inputs)
        self._pattern = ir.Pattern([*inputs, *outputs])
        self.dims = self._pattern.dims

    def instance(self, values: Sequence[int]) -> _Graph:
        tensors = self._pattern.instance(values)
        inputs, outputs = tensors[: self._count], tensors[self._count :]
        return inputs, [ir.constant(ir.evaluate([t], {})[0]) if t.is_constant else t for t in outputs]


class NumpyPlan(Plan):
    def __init__(self, build: Build, delivery: Delivery) -> None:
        self._build, self._delivery = build, delivery
        self.ranges: Ranges[_Graph] = Ranges(Variation())

    @ir.reporting_memory_errors("The run")
    def run(self, arguments: Sequence[Argument]) -> list[Result]:
        shapes = tuple([x.shape for x in arguments])
        inputs, outputs = self.ranges.find(shapes) or self.ranges.add(
            shapes, lambda trace: _Lowered(*self._build(trace.shapes))
        )
        # Contiguous operands make the order of sums, and so the bits, independent of the caller's strides.
        with np.errstate(all="ignore"):
            feeds = {
                tensor.op.name: np.ascontiguousarray(array, tensor.dtype).reshape(tensor.shape)
                for tensor, array in zip(inputs, arguments, strict=False)
                if isinstance(tensor.op, ir.Input)
            }
        results: list[Result] = []
        for number, (tensor, values) in enumerate(zip(outputs, ir.evaluate(outputs, feeds), strict=True)):
            # A result can be a view of an input, of a weight or of another result.
            array = np.array(values if self._delivery.batched else values[0], tensor.dtype, order="C")
            results.append(held_on_host(array) if number in self._delivery.resident else array)
        return results


class NumpyBackend(Backend):
    def plan(self, build: Build, delivery: Delivery) -> NumpyPlan:
        return NumpyPlan(build, delivery)

    def close(self) -> None:
        """NumPy holds nothing outside its plans."""
