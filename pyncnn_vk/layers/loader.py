"""Turns a parsed graph into layers that hold their parameters and weights."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ..errors import ModelError
from ..ir.tensor import Origin, Shape
from ..model import Graph, LayerSpec, WeightReader
from .base import REGISTRY, Layer, LayerError
from .binding import bind
from .plumbing import Input, Split

_FEATMASK_KEY = 31
_NO_FP16_BITS = 0b11  # no fp16 arithmetic, no fp16 storage
_MOST_SUGGESTIONS = 20  # finding a near name is slow, and a damaged file can have any number of types


@dataclass(frozen=True)
class LoadedModel:
    """`layers` and `origins` run parallel to `graph.layers`."""

    graph: Graph
    layers: list[Layer]
    origins: list[Origin]
    notices: list[str]

    @cached_property
    def caches(self) -> frozenset[str]:
        """The inputs that only serve as key/value caches, and so may stay unfed."""
        is_cache: dict[str, bool] = {}
        for spec, layer in zip(reversed(self.graph.layers), reversed(self.layers), strict=True):
            uses = {is_cache[blob] for blob in spec.outputs if blob in is_cache}
            passes_on = isinstance(layer, Split) and uses == {True}
            for position, blob in enumerate(spec.inputs):
                is_cache[blob] = is_cache.get(blob, True) and (passes_on or position in layer.cache_inputs)
        return frozenset(blob for blob in self.graph.input_names if is_cache.get(blob))

    def hinted_shape(self, blob: str) -> Shape | None:
        index = self.graph.producers.get(blob)
        if index is None or not isinstance(layer := self.layers[index], Input):
            return None
        return layer.hinted_shape(self.graph.layers[index].outputs.index(blob))


def load_layers(
    graph: Graph, weights: WeightReader, custom: Mapping[str, type[Layer]] | None = None
) -> LoadedModel:
    definitions = {**REGISTRY, **(custom or {})}
    _check_types_are_known(graph, definitions)
    model = LoadedModel(graph, [], [], list(graph.notices))
    for index, spec in enumerate(graph.layers):
        layer = definitions[spec.type]()
        layer.input_count, layer.output_count = len(spec.inputs), len(spec.outputs)
        try:
            _check_count("inputs", layer.input_count, *layer.takes)
            _check_count("outputs", layer.output_count, *layer.gives)
            layer.notices = bind(layer, spec.params)
            layer.load(weights)
        except (ValueError, ArithmeticError) as error:  # LayerError, WeightError, or NumPy on absurd sizes
            raise ModelError(f"{graph.locate(index)}: {error}") from error
        model.layers.append(layer)
        model.origins.append(Origin(index, spec.name, _forbids_fp16(spec)))
        model.notices.extend(f"{graph.locate(index)}: {notice}" for notice in layer.notices)
    return model


def _forbids_fp16(spec: LayerSpec) -> bool:
    featmask = spec.params.get(_FEATMASK_KEY)
    return isinstance(featmask, int) and bool(featmask & _NO_FP16_BITS)


def _check_count(what: str, count: int, fewest: int, most: int | None) -> None:
    if count < fewest or (most is not None and count > most):
        if most is None:
            allowed = f"at least {fewest}"
        else:
            allowed = str(most) if fewest == most else f"{fewest} to {most}"
        raise LayerError(f"it has {count} {what}, but this type has {allowed}. Correct its blob list.")


def _check_types_are_known(graph: Graph, definitions: Mapping[str, type[Layer]]) -> None:
    unknown: dict[str, list[int]] = {}
    for index, spec in enumerate(graph.layers):
        if spec.type not in definitions:
            unknown.setdefault(spec.type, []).append(index)
    if not unknown:
        return
    lines = [f"{graph.source} uses layer types that are not supported:"]
    for type_name, indices in unknown.items():
        line = f"  {type_name[:80]!r} at {graph.position(indices[0])}"
        if len(indices) > 1:
            line += f" and {len(indices) - 1} more"
        if len(lines) <= _MOST_SUGGESTIONS:
            for near in difflib.get_close_matches(type_name[:80], definitions, 1, 0.85):
                line += f" (did you mean {near!r}?)"
        lines.append(line)
    lines.append("Define them with Net.load(..., layers={name: class}), or convert the model without them.")
    raise ModelError("\n".join(lines))
