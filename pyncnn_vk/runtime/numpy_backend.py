"""Evaluates graphs as they were lowered, in NumPy: the reference, and the path without a GPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import ir
from ..array_types import Shapes
from ..errors import reporting_memory_errors
from ..ir import Tensor
from ..ir.symbolic import Trace
from ..plan.formulas import Evaluator
from .collector import collector_paused
from .device_array import held_on_host
from .interface import Argument, Backend, Build, Delivery, GraphKey, Result, Runner
from .ranges import Ranges, Variation
from .widening import widening_once

_Graph = tuple[Sequence[Tensor], Sequence[Tensor]]  # the placeholders and the outputs


class _Lowered:
    """A graph for a range of shapes."""

    def __init__(self, build: Build, trace: Trace) -> None:
        inputs, outputs = build(trace.shapes)
        self._count = len(inputs)
        self._pattern = ir.Pattern([*inputs, *outputs])
        self._evaluate = Evaluator(trace.close(self._pattern.dims), trace.functions)

    def instance(self, shapes: Shapes) -> _Graph | None:
        values = self._evaluate(shapes)
        if values is None:
            return None
        tensors = self._pattern.instance(values)
        inputs, outputs = tensors[: self._count], tensors[self._count :]
        return inputs, [ir.constant(ir.evaluate([t], {})[0]) if t.is_constant else t for t in outputs]


class NumpyRunner(Runner):
    def __init__(self, build: Build, delivery: Delivery) -> None:
        self._build, self._delivery = build, delivery
        self.ranges: Ranges[_Graph] = Ranges()
        self._variation = Variation()

    @reporting_memory_errors("The run")
    def run(self, arguments: Sequence[Argument]) -> list[Result]:
        shapes = tuple([x.shape for x in arguments])
        inputs, outputs = self.ranges.find(shapes) or self._lowered(shapes)
        # Contiguous operands make the order of sums, and so the bits, independent of the caller's strides.
        with np.errstate(all="ignore"):
            feeds = {
                tensor.op.name: np.ascontiguousarray(array, tensor.dtype).reshape(tensor.shape)
                for tensor, array in zip(inputs, arguments, strict=False)
                if isinstance(tensor.op, ir.Input)
            }
        results: list[Result] = []
        evaluated = ir.evaluate(outputs, feeds, memo=widening_once)
        for number, (tensor, values) in enumerate(zip(outputs, evaluated, strict=True)):
            # A result can be a view of an input, of a weight or of another result.
            array = np.array(values if self._delivery.batched else values[0], tensor.dtype, order="C")
            results.append(held_on_host(array) if number in self._delivery.resident else array)
        return results

    def _lowered(self, shapes: Shapes) -> _Graph:
        with collector_paused():
            lowered = _Lowered(self._build, Trace(shapes, self._variation.varying(shapes)))
        self._variation.note(shapes)
        return self.ranges.add(shapes, lowered.instance)


class NumpyBackend(Backend):
    is_numpy = True

    def runner(self, build: Build, delivery: Delivery, key: GraphKey | None = None) -> NumpyRunner:
        return NumpyRunner(build, delivery)

    def close(self) -> None:
        """NumPy holds nothing outside its runners."""
