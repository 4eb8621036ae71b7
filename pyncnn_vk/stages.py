"""Splits a run at its host layers, whose output shapes are known only once they have run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from .errors import InputError
from .ir.tensor import Array
from .layers import Layer
from .layers.loader import LoadedModel
from .layers.lowering import blame, one_per_output

# Computes the named blobs from the given ones, all with a batch axis, where no host layer lies between.
RunStage = Callable[[dict[str, Array], tuple[str, ...]], list[Array]]


@dataclass
class _Stage:
    """One plan, then the host layers that can run after it. The dicts are ordered sets of blobs."""

    inputs: dict[str, None] = field(default_factory=dict)
    outputs: dict[str, None] = field(default_factory=dict)
    hosts: list[tuple[int, Layer]] = field(default_factory=list)


def _split(model: LoadedModel, fed: Collection[str], wanted: Sequence[str]) -> list[_Stage]:
    """Puts each layer in the earliest stage that has its inputs."""
    stages = [_Stage()]
    ready_in = dict.fromkeys([*fed, *model.caches], 0)
    computed_by: dict[str, _Stage] = {}  # the blobs that stay inside a plan unless it outputs them
    for index in model.graph.trace(fed, wanted)[0]:
        spec, layer = model.graph.layers[index], model.layers[index]
        number = max((ready_in[blob] for blob in spec.inputs), default=0)
        stage = stages[number]
        is_host = layer.runs_on_host
        for blob in spec.inputs:
            source = computed_by.get(blob)
            if source is not None and (is_host or source is not stage):
                source.outputs[blob] = None
            if not is_host and source is not stage and (blob in fed or blob not in model.caches):
                stage.inputs[blob] = None
        outputs = [blob for blob in spec.outputs if blob not in fed]
        if is_host:
            stage.hosts.append((index, layer))
            number += 1
            if number == len(stages):
                stages.append(_Stage())
        else:
            computed_by.update(dict.fromkeys(outputs, stage))
        ready_in.update(dict.fromkeys(outputs, number))
    for blob in wanted:
        if blob in computed_by:
            computed_by[blob].outputs[blob] = None
    return stages


class StagedPlan:
    """A plan for a run with host layers. Each stage's own plan depends on shapes that change with values."""

    def __init__(
        self,
        model: LoadedModel,
        fed: Sequence[str],
        wanted: Sequence[str],
        batched: bool,
        run_stage: RunStage,
    ) -> None:
        self._model = model
        self._fed = fed
        self._wanted = wanted
        self._batched = batched
        self._run_stage = run_stage
        self._stages = _split(model, set(fed), wanted)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        blobs = {name: x if self._batched else x[None] for name, x in zip(self._fed, arrays, strict=True)}
        batch = max(map(len, blobs.values()), default=1)
        for stage in self._stages:
            if stage.outputs:
                results = self._run_stage({name: blobs[name] for name in stage.inputs}, tuple(stage.outputs))
                blobs.update(zip(stage.outputs, results, strict=True))
            for index, layer in stage.hosts:
                spec = self._model.graph.layers[index]
                results = self._run_host(index, layer, [blobs[name] for name in spec.inputs])
                for name, result in zip(spec.outputs, results, strict=True):
                    blobs.setdefault(name, result)
        wanted = [blobs[name] for name in self._wanted]
        return [np.repeat(x.astype(np.float32, copy=False), batch if len(x) == 1 else 1, 0) for x in wanted]

    def _run_host(self, index: int, layer: Layer, inputs: Sequence[Array]) -> list[Array]:
        names = self._model.graph.layers[index].outputs
        items = []
        for item in range(max(map(len, inputs), default=1)):
            # Copies, so that a layer that writes its inputs harms neither the caller nor other layers.
            operands = [np.array(x[item if len(x) > 1 else 0], np.float32, order="C") for x in inputs]
            try:
                result = layer.forward(*operands)
                items.append(one_per_output([result] if isinstance(result, np.ndarray) else result, names))
            except (ValueError, ArithmeticError) as error:
                raise blame(self._model, index, [x.shape for x in inputs], error) from error
        if len({tuple(x.shape for x in results) for results in items}) > 1:
            raise InputError(
                f"{self._model.graph.locate(index)}: the items of the batch give results of different "
                "shapes, which one array cannot hold. Run them one at a time."
            )
        return [np.stack([np.atleast_1d(x) for x in column]) for column in zip(*items, strict=True)]
