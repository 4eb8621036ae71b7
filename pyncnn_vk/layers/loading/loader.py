"""Turns a parsed graph into layers that hold their parameters and weights."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...errors import Advice, Message, ModelError, reporting_memory_errors
from ...ir import Origin, Shape
from ...model import BinReader, Graph, LayerSpec, WeightReader
from ...model.contents import Contents
from .. import layer_types
from ..base import Layer, LayerError
from ..plumbing import SHAPE_HINTS_KEY, Input, Split
from .binding import bind, declarations
from .int8_blobs import find_int8_blobs
from .user_defined import CustomLayers, FunctionLayer, UsersLayer, running_users_code

_FEATMASK_KEY = 31
_NO_FP16_BITS = 0b11  # no fp16 arithmetic, no fp16 storage
_MOST_PLACES = 8  # listed for one fault
_MOST_TYPES = 100  # listed as unknown; a damaged file can have any number


@dataclass(frozen=True)
class LoadedModel:
    """`layers` and `origins` run parallel to `graph.layers`."""

    graph: Graph
    layers: list[Layer]
    origins: list[Origin]
    notices: list[str]
    byte_blobs: frozenset[str] = frozenset()  # pictures, which are fed and returned as uint8
    # The files that define the model. There are none if it has custom layers or made-up weights.
    files: tuple[Contents, ...] = ()
    yuv_blobs: frozenset[str] = frozenset()  # the `byte_blobs` that are frames of YUV 4:2:0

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

    @cached_property
    def int8_blobs(self) -> set[str]:
        return find_int8_blobs(self.graph, self.layers)

    @cached_property
    def _hinted_shapes(self) -> dict[str, Shape | None]:
        return {
            blob: layer.hinted_shape(number)
            for spec, layer in zip(self.graph.layers, self.layers, strict=True)
            if isinstance(layer, Input)
            for number, blob in enumerate(spec.outputs)
        }

    def hinted_shape(self, blob: str) -> Shape | None:
        return self._hinted_shapes.get(blob)


@np.errstate(all="ignore")  # weights may hold any bits
def load_layers(graph: Graph, weights: WeightReader, custom: CustomLayers | None = None) -> LoadedModel:
    custom = custom or {}
    definitions = {**layer_types({spec.type for spec in graph.layers} - custom.keys()), **custom}
    _check_types_are_known(graph, definitions)
    graph = copy.copy(graph)  # its layers lose their spare inputs, and its outputs stay the file's
    graph.layers = specs = list(graph.layers)
    constants: set[str] = set()
    model = LoadedModel(graph, [], [], list(graph.notices))
    if graph.contents and isinstance(weights, BinReader) and not any(spec.type in custom for spec in specs):
        model = replace(model, files=(Contents(graph.contents), weights.file or Contents(b"")))
    noticed: dict[tuple[str, str], list[int]] = {}  # the layers, by type and notice
    for index, spec in enumerate(graph.layers):
        definition, place, is_custom = definitions[spec.type], graph.locate(index), spec.type in custom
        try:
            with reporting_memory_errors(place), running_users_code(place) if is_custom else nullcontext():
                layer = definition() if isinstance(definition, type) else FunctionLayer(definition)
                specs[index] = _load_layer(layer, spec, weights, () if is_custom else constants)
        except (ValueError, ArithmeticError) as error:  # LayerError, WeightError, or NumPy on absurd sizes
            raise ModelError(Message(place, ": ", error)) from error
        if spec.type != "Input" and constants.issuperset(spec.inputs):
            constants.update(spec.outputs)
        model.layers.append(UsersLayer(layer, place) if is_custom else layer)
        precise = layer.needs_fp32 or _forbids_fp16(spec)
        model.origins.append(Origin(index, spec.name, precise, self_contained=layer.needs_fp32))
        for notice in layer.notices:
            noticed.setdefault((spec.type, notice), []).append(index)
    for (_, notice), (first, *others) in noticed.items():
        likewise = f" The same goes for {_list_places(graph, others)}." if others else ""
        model.notices.append(f"{graph.locate(first)}: {notice}{likewise}")
    return model


def _load_layer(
    layer: Layer, spec: LayerSpec, weights: WeightReader, constants: Collection[str]
) -> LayerSpec:
    """Returns `spec` without the `constants` that a converter left behind the inputs that are read."""
    layer.notices = bind(layer, spec.params)
    if constants and (count := layer.inputs_read) is not None:
        spare = spec.inputs[count:]
        if spare and all(blob in constants for blob in spare):
            spec = replace(spec, inputs=spec.inputs[:count])
            layer.notices.append(
                f"it reads {count} input(s), so the constants after them are ignored, as in ncnn. "
                "If they hold bounds, sizes or axes, check that its parameters say the same."
            )
    layer.input_count, layer.output_count = len(spec.inputs), len(spec.outputs)
    _check_count("inputs", layer.input_count, *layer.takes)
    _check_count("outputs", layer.output_count, *layer.gives)
    if not isinstance(layer, FunctionLayer):
        definition: type = type(layer)
        known = {declared.key for declared, _ in declarations(definition).values()}
        unknown = spec.params.keys() - known - {SHAPE_HINTS_KEY, _FEATMASK_KEY}
        layer.notices += [f"key {key} is unknown for this type, and is ignored." for key in sorted(unknown)]
    weights.start_layer(spec)
    layer.load(weights)
    return spec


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
    for type_name, indices in list(unknown.items())[:_MOST_TYPES]:
        line = f"  {type_name[:80]!r} at {_list_places(graph, indices)}"
        for near in difflib.get_close_matches(type_name[:80], definitions, 1, 0.85):
            line += f" (did you mean {near!r}?)"
        lines.append(line)
    if len(unknown) > _MOST_TYPES:
        lines.append(f"  and {len(unknown) - _MOST_TYPES} more")
    lines.append("Define them with ")
    raise ModelError(Message("\n".join(lines), Advice.CUSTOM_LAYERS, ", or convert the model without them."))
