"""Gives a layer's `param(...)` declarations their values from the file."""

from __future__ import annotations

import functools
import inspect
import math
import struct
from collections.abc import Mapping
from typing import Any

from ...model import Value, Word
from ..base import Layer, LayerError, Param

_INT32_RANGE = range(-(2**31), 2**31)


def _to_int(value: Value) -> int:
    if not isinstance(value, int) or int(value) not in _INT32_RANGE:
        raise LayerError("a 32-bit integer")
    return int(value)


def _to_bool(value: Value) -> bool:
    return _to_int(value) != 0


def _to_float(value: Value) -> float:
    """Rounds to float32, as sizes that ncnn computes from scales depend on it."""
    if isinstance(value, Word):
        return value.as_float()
    if not isinstance(value, int | float):
        raise LayerError("a number")
    try:
        return float(struct.unpack("<f", struct.pack("<f", float(value)))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def _to_str(value: Value) -> str:
    if not isinstance(value, str):
        raise LayerError("a string in quotes")
    return value


def _to_ints(value: Value) -> tuple[int, ...]:
    if not isinstance(value, list) or not all(isinstance(item, int) for item in value):
        raise LayerError("an array of integers (one value needs a comma after it)")
    return tuple(map(_to_int, value))


def _to_floats(value: Value) -> tuple[float, ...]:
    if not isinstance(value, list):
        raise LayerError("an array of numbers (one value needs a comma after it)")
    return tuple(map(_to_float, value))


# By annotation. A converter that fails says what it expected.
_CONVERTERS = {
    "int": _to_int,
    "bool": _to_bool,
    "float": _to_float,
    "str": _to_str,
    "tuple[int, ...]": _to_ints,
    "tuple[float, ...]": _to_floats,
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
            if kind not in _CONVERTERS:
                raise LayerError(f"annotate {definition.__name__}.{name} as one of {list(_CONVERTERS)}.")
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
    for name, (declared, kind) in declarations(definition).items():
        value = getattr(layer, declared.same_as) if declared.same_as else declared.default
        given = params.get(declared.key)
        if isinstance(given, float) and kind in ("int", "bool"):
            if given != value:
                notices.append(
                    f"key {declared.key} ({name}) takes an integer, so {given} is ignored, as in ncnn. "
                    "Write it without a point or an exponent."
                )
        elif given is not None:
            try:
                value = _CONVERTERS[kind](given)
            except LayerError as expected:
                raise LayerError(
                    f"key {declared.key} ({name}) must be {expected}, not {repr(given)[:60]}."
                ) from None
        setattr(layer, name, value)
    return notices
