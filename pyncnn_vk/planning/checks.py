"""Checks what callers pass to a Net, and says how to put it right."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..array_types import Shape
from ..errors import Advice, InputError, Message

if TYPE_CHECKING:
    from ..layers.loading.loader import LoadedModel
    from ..model import Graph

_MOST_NAMES_LISTED = 12
_MOST_CHANNELS = 4  # of a picture
_REARRANGING = {"Split", "Permute", "ExpandDims", "Squeeze", "Reshape"}


def name_single_input(names: Sequence[str]) -> str:
    if len(names) != 1:
        raise InputError(f"The model's inputs are {_listing(names)}: pass a dict of arrays by blob name.")
    return names[0]


def check_custom_layers(layers: object) -> None:
    from ..layers import Layer

    if not isinstance(layers, Mapping):
        raise InputError(f"layers must be a dict of functions or classes by type name, not {layers!r}.")
    for name, definition in layers.items():
        fits = issubclass(definition, Layer) if isinstance(definition, type) else callable(definition)
        if not (isinstance(name, str) and fits):
            raise InputError(
                "layers must map type names to functions or to subclasses of pyncnn_vk.custom.Layer, "
                f"not {name!r} to {definition!r}."
            )


def check_call(model: LoadedModel, fed: Iterable[object], wanted: Sequence[object], batch: object) -> None:
    if not isinstance(batch, bool | np.bool_):
        raise InputError(f"batch must be True or False, not {batch!r}.")
    if not wanted:
        raise InputError("Name at least one blob to compute.")
    graph = model.graph
    check_blob_names(graph, fed, "inputs", graph.input_names)
    check_blob_names(graph, wanted, "outputs", graph.output_names)


def check_blob_names(graph: Graph, names: Iterable[object], role: str, usual: Sequence[str]) -> None:
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"Blob names are strings, such as {_listing(usual)}, not {name!r}.")
        if name not in graph.blob_names:
            import difflib

            near = difflib.get_close_matches(name, usual, 1)
            near = near or difflib.get_close_matches(name, graph.blob_names, 1)
            advice = f" Did you mean {near[0]!r}?" if near else ""
            for layer in graph.layers:
                if layer.name == name and layer.outputs:
                    advice = f" That is a layer, which produces {_listing(layer.outputs)}."
            raise InputError(
                f"{graph.source} has no blob {name!r}.{advice} The model's {role} are {_listing(usual)}."
            )


def check_nothing_is_missing(missing: Sequence[str], wanted: Sequence[str]) -> None:
    if missing:
        raise InputError(f"To compute {_listing(wanted)}, also feed {_listing(missing)}.")


def check_is_one_item(name: str, shape: Shape) -> None:
    if shape[0] != 1:
        raise InputError(Message(f"Blob {name!r} is a batch of {shape[0]} items: ", Advice.BATCH, "."))


def with_batch_axis(shapes: Mapping[str, Shape], batched: bool) -> dict[str, Shape]:
    """The shapes of the fed arrays as the IR has them."""
    result = {name: shape if batched else (1, *shape) for name, shape in shapes.items()}
    for name, shape in result.items():
        if not 2 <= len(shape) <= 5:
            problem = f"Input {name!r} has shape {shapes[name]}, but a blob has 1 to 4 axes."
            if batched:
                problem += " With batch=True, one more axis comes first."
            elif len(shape) == 6:
                problem = Message(problem, " If its first axis is a batch, ", Advice.BATCH, ".")
            raise InputError(problem)
    counts = [shape[0] for shape in result.values() if shape[0] != 1]
    if 0 in counts or any(count != counts[0] for count in counts):
        found = ", ".join(f"{shape[0]} in {name!r}" for name, shape in result.items())
        raise InputError(
            f"Every input needs the same number of items, at least 1, or a single shared one; found {found}."
        )
    return result


def shape_advice(model: LoadedModel, shapes: Mapping[str, Shape]) -> Message:
    """Guesses why fed blobs (shapes with the batch axis) did not fit."""
    advice: list[str | Advice] = []
    for name, (_, *extents) in shapes.items():
        shape, hint = tuple(extents), model.hinted_shape(name)
        if name not in model.graph.input_names or name in model.caches | model.byte_blobs:
            continue
        if hint and shape != hint:
            advice.append(f" Input {name!r} has shape {shape}, and the model declares {hint}.")
        if 0 in shape:
            advice.append(f" Input {name!r} is empty.")
        elif len(shape) == (len(hint) + 1 if hint else 4):
            advice += [f" If the first axis of {name!r} is a batch, ", Advice.BATCH, "."]
            if _is_picture(shape[:0:-1]):
                advice.append(
                    " If it is (n, h, w, c), also pass it as (n, c, h, w): array.transpose(0, 3, 1, 2)."
                )
        elif len(shape) == 3 and shape[2] <= _MOST_CHANNELS < shape[0]:
            advice.append(f" If {name!r} is (h, w, c), pass it as (c, h, w): array.transpose(2, 0, 1).")
    return Message(*advice)


def as_declared(model: LoadedModel, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """The shapes (with the batch axis), with any picture turned into the layout that its model declares."""
    meant = dict(shapes)
    for name, (batch, *shape) in shapes.items():
        hint = model.hinted_shape(name)
        if hint and _is_picture(hint):
            if len(shape) == 4 and batch == 1:
                batch, *shape = shape
            if _is_picture(shape[::-1]):
                shape = [shape[2], *shape[:2]]
            if len(shape) == 3 and shape[0] == hint[0]:
                meant[name] = (batch, *shape)
    return meant


def check_nothing_is_empty(model: LoadedModel, shapes: Mapping[str, Shape], needed: Sequence[int]) -> None:
    """Only a cache may be empty: one that an attention layer takes, or that a Concat appends to."""
    empty = {name: name for name, shape in shapes.items() if 0 in shape}  # blob -> the fed one behind it
    for index in needed if empty else ():
        spec = model.graph.layers[index]
        for position, blob in enumerate(spec.inputs):
            if blob not in empty or spec.type == "Concat" or position in model.layers[index].cache_inputs:
                continue
            if spec.type not in _REARRANGING:
                raise InputError(
                    f"Input {empty[blob]!r} is empty: its shape is {shapes[empty[blob]][1:]}, and "
                    f"{model.graph.locate(index)} needs values. Check the crop or the slice that made it."
                )
            empty |= dict.fromkeys(spec.outputs, empty[blob])


def _is_picture(shape: Sequence[int]) -> bool:
    """Whether the shape can only be read as (c, h, w)."""
    return len(shape) == 3 and shape[0] <= _MOST_CHANNELS < shape[1] and shape[2] > _MOST_CHANNELS


def _listing(names: Sequence[str]) -> str:
    text = ", ".join(map(repr, names[:_MOST_NAMES_LISTED])) or "none"
    unlisted = len(names) - _MOST_NAMES_LISTED
    return f"{text} and {unlisted} more" if unlisted > 0 else text


def resident_numbers(resident: object, wanted: Sequence[str]) -> frozenset[int]:
    """Which of the wanted blobs stay on the device."""
    if isinstance(resident, bool | np.bool_):
        return frozenset(range(len(wanted)) if resident else ())
    if not isinstance(resident, tuple):
        raise InputError(f"resident must be True, False or a list of blob names, not {resident!r}.")
    for name in resident:
        if name not in wanted:
            raise InputError(
                f"resident names {name!r}, which is not asked for. The outputs are {_listing(wanted)}."
            )
    return frozenset(number for number, name in enumerate(wanted) if name in resident)
