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
        # Ncnn refuses floats here; old versions read their bits as integers.
        raise LayerError("an array of integers")
    return tuple(map(_to_int, values))


class _ParamType(NamedTuple):
    # Ncnn stores numbers, strings and arrays apart, so it ignores a value that is written in another form.
    written_as: type | UnionType
    name: str
    advice: str
    convert: Callable[[Any], object]  # raises a LayerError that says what it expected


_WHOLE = "Write one number, without a point or an exponent."
_COMMA = "One value needs a comma after it."
_PARAM_TYPES = {  # by annotation
    "int": _ParamType(int, "an integer", _WHOLE, _to_int),
    "bool": _ParamType(int, "an integer", _WHOLE, lambda value: _to_int(value) != 0),
    "float": _ParamType(int | float, "a number", "Write one number, and 3.4e38 for infinity.", _to_float),
    "str": _ParamType(str, "a string", "Put it in quotes.", str),
    "tuple[int, ...]": _ParamType(list, "an array", _COMMA, _to_ints),
    "tuple[float, ...]": _ParamType(list, "an array", _COMMA, lambda values: tuple(map(_to_float, values))),
}


@functools.lru_cache(maxsize=512)
def declarations(definition: type) -> dict[str, tuple[Param, str]]:
    """Each parameter's declaration and annotation, by name. One follows the parameter it defaults to."""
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
            annotation = _spell(annotations.get(name))
            if annotation not in _PARAM_TYPES:
                raise LayerError(f"annotate {definition.__name__}.{name} as one of {list(_PARAM_TYPES)}.")
            ordered[name] = pending.pop(name), annotation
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
        given, param_type = params.get(declared.key), _PARAM_TYPES[annotation]
        if isinstance(given, param_type.written_as):
            try:
                value = param_type.convert(given)
            except LayerError as expected:
                raise LayerError(
                    f"key {declared.key} ({name}) must be {expected}, not {given!r:.60}."
                ) from None
        elif given is not None and given != value:
            notices.append(
                f"key {declared.key} ({name}) takes {param_type.name}, so {given!r:.60} is ignored, "
                f"as in ncnn. {param_type.advice}"
            )
        setattr(layer, name, value)
    return notices
