"""Turns a parsed graph into layers that hold their parameters and weights."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

from ..errors import ModelError
from ..ir.tensor import Origin, Shape
from ..model import Graph, LayerSpec, WeightReader
from .base import REGISTRY, Layer, LayerError
from .binding import bind, declarations
from .plumbing import Input, Split
from .user_defined import CustomLayers, FunctionLayer, UsersLayer, running_users_code

_SHAPE_HINTS_KEY = 30
_FEATMASK_KEY = 31
_NO_FP16_BITS = 0b11  # no fp16 arithmetic, no fp16 storage
_MOST_PLACES = 8  # listed for one fault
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


def load_layers(graph: Graph, weights: WeightReader, custom: CustomLayers | None = None) -> LoadedModel:
    custom = custom or {}
    definitions = {**REGISTRY, **custom}
    _check_types_are_known(graph, definitions)
    model = LoadedModel(graph, [], [], list(graph.notices))
    noticed: dict[tuple[str, str], list[int]] = {}  # the layers, by type and notice
    for index, spec in enumerate(graph.layers):
        definition, place, is_custom = definitions[spec.type], graph.locate(index), spec.type in custom
        try:
            with running_users_code(place) if is_custom else nullcontext():
                layer = definition() if isinstance(definition, type) else FunctionLayer(definition)
                _load_layer(layer, spec, weights)
        except (ValueError, ArithmeticError) as error:  # LayerError, WeightError, or NumPy on absurd sizes
            raise ModelError(f"{place}: {error}") from error
        model.layers.append(UsersLayer(layer, place) if is_custom else layer)
        model.origins.append(Origin(index, spec.name, layer.needs_fp32 or _forbids_fp16(spec)))
        for notice in layer.notices:
            noticed.setdefault((spec.type, notice), []).append(index)
    for (_, notice), (first, *others) in noticed.items():
        likewise = f" The same goes for {_list_places(graph, others)}." if others else ""
        model.notices.append(f"{graph.locate(first)}: {notice}{likewise}")
    return model


def _load_layer(layer: Layer, spec: LayerSpec, weights: WeightReader) -> None:
    layer.input_count, layer.output_count = len(spec.inputs), len(spec.outputs)
    _check_count("inputs", layer.input_count, *layer.takes)
    _check_count("outputs", layer.output_count, *layer.gives)
    layer.notices = bind(layer, spec.params)
    if not isinstance(layer, FunctionLayer):
        definition: type = type(layer)
        known = {declared.key for declared, _ in declarations(definition).values()}
        unknown = spec.params.keys() - known - {_SHAPE_HINTS_KEY, _FEATMASK_KEY}
        layer.notices += [f"key {key} is unknown for this type, and is ignored." for key in sorted(unknown)]
    layer.load(weights)


def _list_places(graph: Graph, indices: Sequence[int]) -> str:
    listing = ", ".join(map(graph.position, indices[:_MOST_PLACES]))
    return f"{listing} and {len(indices) - _MOST_PLACES} more" if len(indices) > _MOST_PLACES else listing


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


def _check_types_are_known(graph: Graph, definitions: Collection[str]) -> None:
    unknown: dict[str, list[int]] = {}
    for index, spec in enumerate(graph.layers):
        if spec.type not in definitions:
            unknown.setdefault(spec.type, []).append(index)
    if not unknown:
        return
    lines = [f"{graph.source} uses layer types that are not supported:"]
    for type_name, indices in unknown.items():
        line = f"  {type_name[:80]!r} at {_list_places(graph, indices)}"
        if len(lines) <= _MOST_SUGGESTIONS:
            for near in difflib.get_close_matches(type_name[:80], definitions, 1, 0.85):
                line += f" (did you mean {near!r}?)"
        lines.append(line)
    lines.append(
        "Define them with Net.load(..., layers={name: function or class}), or convert the model without them."
    )
    raise ModelError("\n".join(lines))
