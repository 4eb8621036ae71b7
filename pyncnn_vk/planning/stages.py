"""Splits a run at its host layers, whose output shapes are known only once they have run.

Arrays pass between stages without copies. Those that are borrowed, from the caller or from a plan, are marked
read-only, and are copied only if they are results of the run.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from .. import ir
from ..errors import InputError
from ..ir.tensor import Array, Shape, Tensor
from ..layers.loading.loader import LoadedModel
from ..layers.loading.lowering import blame, one_per_output
from ..runtime.interface import Backend, Plan
from .checks import check_is_one_item

# The plan from fed blobs, by name and shape with the batch axis, to others, where no host layer lies between.
FindPlan = Callable[[tuple[tuple[str, Shape], ...], tuple[str, ...]], Plan]


@dataclass
class Stage:
    """One plan, then the host layers that can run after it. The dicts are ordered sets of blobs."""

    inputs: dict[str, None] = field(default_factory=dict)
    outputs: dict[str, None] = field(default_factory=dict)
    hosts: list[int] = field(default_factory=list)


def split_into_stages(model: LoadedModel, fed: Collection[str], wanted: Sequence[str]) -> list[Stage]:
    """Puts each layer in the earliest stage that has its inputs."""
    stages = [Stage()]
    stored = {blob for blob in model.caches if blob not in fed}  # any plan can fold these by itself
    ready_in = dict.fromkeys([*fed, *stored], 0)
    computed_by = dict.fromkeys(stored, stages[0])  # the blobs that stay inside a plan unless it outputs them
    for index in model.graph.trace(fed, wanted)[0]:
        spec, is_host = model.graph.layers[index], model.layers[index].runs_on_host
        number = max((ready_in[blob] for blob in spec.inputs), default=0)
        stage = stages[number]
        for blob in spec.inputs:
            source = computed_by.get(blob)
            if is_host or (source is not stage and blob not in stored):
                if source is not None:
                    source.outputs[blob] = None
                if not is_host:
                    stage.inputs[blob] = None
        outputs = [blob for blob in spec.outputs if blob not in fed]
        if is_host:
            stage.hosts.append(index)
            number += 1
            if number == len(stages):
                stages.append(Stage())
        else:
            computed_by.update(dict.fromkeys(outputs, stage))
            if stored.issuperset(spec.inputs):
                stored.update(outputs)
        ready_in.update(dict.fromkeys(outputs, number))
    for blob in wanted:
        if blob in computed_by:
            computed_by[blob].outputs[blob] = None
    return stages


def needs_computing(tensor: Tensor) -> bool:
    return not tensor.is_constant and not isinstance(tensor.op, ir.Input)


class LendingPlan:
    """One stage's plan. It lends the outputs that are constants or mere inputs, and computes the rest."""

    def __init__(self, backend: Backend, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self._inputs, self._outputs = inputs, outputs
        constants = [tensor for tensor in outputs if tensor.is_constant]
        self._constants = dict(zip(constants, map(_borrowed, ir.evaluate(constants, {})), strict=True))
        computed = list(filter(needs_computing, outputs))
        self._plan = backend.prepare(inputs, computed) if computed else None

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        lent = self._constants | dict(zip(self._inputs, map(_borrowed, arrays), strict=True))
        computed = iter(self._plan.run(arrays) if self._plan else ())
        return [lent[tensor] if tensor in lent else next(computed) for tensor in self._outputs]


def _borrowed(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


class StagedPlan:
    """A plan for a run with host layers. Each stage's own plan depends on shapes that change with values."""

    def __init__(
        self,
        model: LoadedModel,
        fed: Sequence[str],
        wanted: Sequence[str],
        batched: bool,
        find_plan: FindPlan,
    ) -> None:
        self._model = model
        self._fed = fed
        self._wanted = wanted
        self._batched = batched
        self._find_plan = find_plan
        self._stages = split_into_stages(model, set(fed), wanted)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        blobs = {
            name: _borrowed(x if self._batched else x[None])
            for name, x in zip(self._fed, arrays, strict=True)
        }
        batch = max(map(len, blobs.values()), default=1)
        for stage in self._stages:
            if stage.outputs:
                shapes = tuple([(name, blobs[name].shape) for name in stage.inputs])
                plan = self._find_plan(shapes, tuple(stage.outputs))
                blobs.update(
                    zip(stage.outputs, plan.run([blobs[name] for name in stage.inputs]), strict=True)
                )
            for index in stage.hosts:
                run_host_layer(self._model, index, blobs)
        return [self._as_result(name, blobs[name], batch) for name in self._wanted]

    def _as_result(self, name: str, x: Array, batch: int) -> Array:
        if not self._batched:
            check_is_one_item(name, x.shape)
        if len(x) == 1 < batch:
            x = np.broadcast_to(x, (batch, *x.shape[1:]))
        return (
            x
            if x.flags.writeable
            else np.array(x, np.uint8 if name in self._model.byte_blobs else np.float32, order="C")
        )


def run_host_layer(model: LoadedModel, index: int, blobs: dict[str, Array]) -> None:
    """Adds the layer's results to `blobs`, which have the batch axis. A fed blob stays fed."""
    spec = model.graph.layers[index]
    results = _forward(model, index, [blobs[name] for name in spec.inputs])
    for name, result in zip(spec.outputs, results, strict=True):
        blobs.setdefault(name, result)


def _forward(model: LoadedModel, index: int, inputs: Sequence[Array]) -> list[Array]:
    layer, names = model.layers[index], model.graph.layers[index].outputs
    items = []
    try:
        (count,) = ir.broadcast_shapes((1,), *[x.shape[:1] for x in inputs])
        with np.errstate(all="ignore"):
            for item in range(count):
                result = layer.forward(*[np.ascontiguousarray(x[item % len(x)], np.float32) for x in inputs])
                items.append(one_per_output([result] if isinstance(result, np.ndarray) else result, names))
    except (ValueError, ArithmeticError) as error:
        raise blame(model, index, [x.shape for x in inputs], error) from error
    if count == 1:
        return [(x if x.flags.owndata else x.copy())[None] for x in items[0]]
    if len({tuple(x.shape for x in results) for results in items}) > 1:
        raise InputError(
            f"{model.graph.locate(index)}: the items of the batch give results of different "
            "shapes, which one array cannot hold. Run them one at a time."
        )
    return [np.stack(column) for column in zip(*items, strict=True)]
