"""Gives a layer's `param(...)` declarations their values from the file."""

from __future__ import annotations

import functools
import inspect
import math
import struct
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any, NamedTuple

from ...model import Value, Word
from ..base import Layer, LayerError, Param

_INT32_RANGE = range(-(2**31), 2**31)


def _to_int(value: float) -> int:
    if not isinstance(value, int) or int(value) not in _INT32_RANGE:
        raise LayerError("a 32-bit integer")
    return int(value)


def _to_float(value: float) -> float:
    """Rounds to float32, as sizes that ncnn computes from scales depend on it."""
    if isinstance(value, Word):
        return value.as_float()
    try:
        return float(struct.unpack("<f", struct.pack("<f", float(value)))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def _to_ints(values: list[float]) -> tuple[int, ...]:
    if not all(isinstance(item, int) for item in values):
        raise LayerError("an array of integers")  # ncnn refuses floats, or once took their bits for integers
    return tuple(map(_to_int, values))


class _Kind(NamedTuple):
    written_as: type | UnionType  # ncnn keeps each form in a place of its own, and so never sees another
    name: str
    advice: str
    convert: Callable[[Any], object]  # if it fails, it says what it expected


_WHOLE = "Write one number, without a point or an exponent."
_COMMA = "One value needs a comma after it."
_KINDS = {  # by annotation
    "int": _Kind(int, "an integer", _WHOLE, _to_int),
    "bool": _Kind(int, "an integer", _WHOLE, lambda value: _to_int(value) != 0),
    "float": _Kind(int | float, "a number", "Write one number, and 3.4e38 for infinity.", _to_float),
    "str": _Kind(str, "a string", "Put it in quotes.", str),
    "tuple[int, ...]": _Kind(list, "an array", _COMMA, _to_ints),
    "tuple[float, ...]": _Kind(list, "an array", _COMMA, lambda values: tuple(map(_to_float, values))),
}


@functools.lru_cache(maxsize=512)
def declarations(definition: type) -> dict[str, tuple[Param, str]]:
    """Each parameter's declaration and type, by name; one that another defaults to comes before it."""
    annotations: dict[str, Any] = {}
    for base in reversed(definition.__mro__):
        annotations.update(inspect.get_annotations(base))
    pending = dict(inspect.getmembers(definition, lambda member: isinstance(member, Param)))
    ordered: dict[str, tuple[Param, str]] = {}
    while pending:
        ready = [name for name, declared in pending.items() if declared.same_as not in pending]
        if not ready:
            raise LayerError(f"the `same_as` defaults of {definition.__name__} form a circle.")
        for name in ready:
            kind = _spell(annotations.get(name))
            if kind not in _KINDS:
                raise LayerError(f"annotate {definition.__name__}.{name} as one of {list(_KINDS)}.")
            ordered[name] = pending.pop(name), kind
    return ordered


def _spell(annotation: Any) -> str:
    """An annotation as source text, whether or not its module postpones evaluation."""
    text = annotation.__name__ if type(annotation) is type else str(annotation)
    return text.removesuffix(" | None")


def bind(layer: Layer, params: Mapping[int, Value]) -> list[str]:
    """Sets every declared parameter on `layer`. Returns notices about values that had no effect."""
    notices = []
    definition: type = type(layer)
    for name, (declared, annotation) in declarations(definition).items():
        value = getattr(layer, declared.same_as) if declared.same_as else declared.default
        given, kind = params.get(declared.key), _KINDS[annotation]
        if isinstance(given, kind.written_as):
            try:
                value = kind.convert(given)
            except LayerError as expected:
                raise LayerError(
                    f"key {declared.key} ({name}) must be {expected}, not {given!r:.60}."
                ) from None
        elif given is not None and given != value:
            notices.append(
                f"key {declared.key} ({name}) takes {kind.name}, so {given!r:.60} is ignored, as in ncnn. "
                f"{kind.advice}"
            )
        setattr(layer, name, value)
    return notices
