"""Partitions a graph at its host layers, whose output shapes are known only once they have run.

Arrays pass between partitions without copies. Those that are borrowed, from the caller, are marked
read-only, and are copied only if they are results of the run.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Protocol

import numpy as np

from .. import ir
from ..array_types import Array, Shapes
from ..errors import InputError
from ..ir import Tensor
from ..layers.base import SplitLayer
from ..layers.loading.loader import LoadedModel
from ..layers.loading.lowering import blame, one_per_output
from ..runtime.device_array import held_on_host
from ..runtime.interface import Argument, Backend, Delivery, GraphKey, Result, Runner
from .checks import check_is_one_item

_CHECKED_SHAPES = 64


@dataclass
class Partition:
    """Layers that share one plan, and the host layers that can run after it."""

    # The dicts are ordered sets of blobs.
    inputs: dict[str, None] = field(default_factory=dict)
    outputs: dict[str, None] = field(default_factory=dict)
    hosts: list[int] = field(default_factory=list)
    split: int | None = None  # the host layer whose front ends the plan, and gives its last results


def partition_graph(model: LoadedModel, fed: Collection[str], wanted: Sequence[str]) -> list[Partition]:
    """Puts each layer in the earliest partition that has its inputs."""
    partitions = [Partition()]
    stored = {blob for blob in model.caches if blob not in fed}  # these are constants in any plan
    ready_in = dict.fromkeys([*fed, *stored], 0)
    # These blobs stay inside their partition's plan, unless they are among its outputs.
    computed_by = dict.fromkeys(stored, partitions[0])
    for index in model.graph.trace(fed, wanted)[0]:
        spec, is_host = model.graph.layers[index], model.layers[index].runs_on_host
        number = max((ready_in[blob] for blob in spec.inputs), default=0)
        partition = partitions[number]
        for blob in spec.inputs:
            source = computed_by.get(blob)
            if is_host or (source is not partition and blob not in stored):
                if source is not None:
                    source.outputs[blob] = None
                if not is_host:
                    partition.inputs[blob] = None
        outputs = [blob for blob in spec.outputs if blob not in fed]
        if is_host:
            partition.hosts.append(index)
            number += 1
            if number == len(partitions):
                partitions.append(Partition())
        else:
            computed_by.update(dict.fromkeys(outputs, partition))
            if stored.issuperset(spec.inputs):
                stored.update(outputs)
        ready_in.update(dict.fromkeys(outputs, number))
    for blob in wanted:
        if blob in computed_by:
            computed_by[blob].outputs[blob] = None
    return partitions


def needs_computing(tensor: Tensor) -> bool:
    return not tensor.is_constant and not isinstance(tensor.op, ir.Input)


def _borrowed(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


class Lowerable(Protocol):
    """What a PartitionedRunner asks of its request."""

    model: LoadedModel
    fed: list[str]
    wanted: list[str]

    def check(self, shapes: Shapes) -> None: ...

    def build_partition(
        self, fed: Sequence[str], wanted: Sequence[str], shapes: Shapes
    ) -> tuple[list[Tensor], list[Tensor]]: ...


def _move_fronts_into_plans(model: LoadedModel, partitions: list[Partition], wanted: Sequence[str]) -> None:
    """A plan also computes the front of a split layer, whose inputs then need not leave the device."""
    specs = model.graph.layers
    for partition in partitions:
        splits = [n for n in partition.hosts if isinstance(model.layers[n], SplitLayer)]
        partition.split = next((n for n in splits if partition.outputs.keys() >= set(specs[n].inputs)), None)
    needed = {*wanted, *(blob for partition in partitions for blob in partition.inputs)}
    needed.update(blob for s in partitions for n in s.hosts if n != s.split for blob in specs[n].inputs)
    for partition in partitions:
        partition.outputs = {blob: None for blob in partition.outputs if blob in needed}


def _build(request: Lowerable, partition: Partition, shapes: Shapes) -> tuple[list[Tensor], list[Tensor]]:
    if partition.split is None:
        return request.build_partition(list(partition.inputs), list(partition.outputs), shapes)
    model, count = request.model, len(partition.outputs)
    layer, read = model.layers[partition.split], model.graph.layers[partition.split].inputs
    assert isinstance(layer, SplitLayer)
    inputs, outputs = request.build_partition(list(partition.inputs), [*partition.outputs, *read], shapes)
    try:
        fronts = layer.lower_front(*outputs[count:])
    except (ValueError, ArithmeticError) as error:
        raise blame(model, partition.split, [x.shape for x in outputs[count:]], error) from error
    ir.stamp(fronts, replace(model.origins[partition.split], precise=True, self_contained=True))
    return inputs, [*outputs[:count], *fronts]


class PartitionedRunner(Runner):
    """Runs a graph that has host layers. The blobs between its partitions pass through the host."""

    def __init__(
        self, request: Lowerable, backend: Backend, delivery: Delivery, key: GraphKey | None
    ) -> None:
        self._request, self._delivery = request, delivery
        self._check = lru_cache(_CHECKED_SHAPES)(request.check)
        self._partitions = partition_graph(request.model, set(request.fed), request.wanted)
        _move_fronts_into_plans(request.model, self._partitions, request.wanted)
        keys = [
            key and key._replace(call=b"%b partition %d" % (key.call, n))
            for n in range(len(self._partitions))
        ]
        self._runners = [
            backend.runner(partial(_build, request, partition), Delivery(), its_key)
            for partition, its_key in zip(self._partitions, keys, strict=True)
        ]

    def run(self, arguments: Sequence[Argument]) -> list[Result]:
        request, batched = self._request, self._delivery.batched
        self._check(tuple([x.shape for x in arguments]))
        arrays, sizes = map(np.asarray, arguments), arguments[len(request.fed) :]
        blobs = {
            name: _borrowed(x if batched else x[None]) for name, x in zip(request.fed, arrays, strict=False)
        }
        batch = max(map(len, blobs.values()), default=1)
        for partition, runner in zip(self._partitions, self._runners, strict=True):
            results = []
            if partition.outputs or partition.split is not None:
                results = list(
                    map(np.asarray, runner.run([*(blobs[name] for name in partition.inputs), *sizes]))
                )
                blobs.update(zip(partition.outputs, results, strict=False))
            for index in partition.hosts:
                fronts = results[len(partition.outputs) :] if index == partition.split else []
                run_host_layer(request.model, index, blobs, fronts)
        return [
            self._as_result(number, name, blobs[name], batch) for number, name in enumerate(request.wanted)
        ]

    def _as_result(self, number: int, name: str, x: Array, batch: int) -> Result:
        if not self._delivery.batched:
            check_is_one_item(name, x.shape)
            x = x[0]
        elif len(x) == 1 < batch:
            x = np.broadcast_to(x, (batch, *x.shape[1:]))
        resident = number in self._delivery.resident
        if resident or not x.flags.writeable:
            x = np.array(x, np.uint8 if name in self._request.model.byte_blobs else np.float32, order="C")
        return held_on_host(x) if resident else x


def run_host_layer(
    model: LoadedModel, index: int, blobs: dict[str, Array], fronts: Sequence[Array] = ()
) -> None:
    """Adds the layer's results to `blobs`, which have the batch axis. A fed blob stays fed.

    `fronts` are the results of a split layer's front, if a plan has computed that.
    """
    spec, layer = model.graph.layers[index], model.layers[index]
    if fronts and isinstance(layer, SplitLayer):
        results = _forward(model, index, layer.finish, fronts)
    else:
        results = _forward(
            model, index, layer.forward, [np.asarray(blobs[x], np.float32) for x in spec.inputs]
        )
    for name, result in zip(spec.outputs, results, strict=True):
        blobs.setdefault(name, result)


def _forward(
    model: LoadedModel, index: int, forward: Callable[..., Array | Sequence[Array]], inputs: Sequence[Array]
) -> list[Array]:
    names, items = model.graph.layers[index].outputs, []
    try:
        (count,) = ir.broadcast_shapes((1,), *[x.shape[:1] for x in inputs])
        with np.errstate(all="ignore"):
            for item in range(count):
                result = forward(*[np.ascontiguousarray(x[item % len(x)]) for x in inputs])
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
