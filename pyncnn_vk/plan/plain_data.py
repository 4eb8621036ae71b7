"""Writes values as JSON and reads them back, without ever running code that the text chose freely.

Besides numbers, text, tuples and arrays, a value may hold this package's frozen dataclasses and named
tuples, and the functions that are marked with `host_function`. A stored text can name nothing else, so unlike
a pickle it is safe to read from a cache folder.
"""

import base64
import dataclasses
import importlib
import json
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache, partial, reduce
from types import MethodType
from typing import Any, TypeVar

import numpy as np

_Function = TypeVar("_Function", bound=Callable[..., Any])

_PACKAGE = __name__.partition(".")[0]
_MOST_ARRAY_BYTES = 32 << 20
_NUMPY_FUNCTIONS = {
    name: getattr(np, name) for name in ("arange", "array", "asarray", "divide", "full", "tri", "zeros")
}
_host_functions: set[Callable[..., Any]] = set()


class NotPlainError(TypeError):
    """A value holds something that cannot be stored, or a text names something that may not be loaded."""


def host_function(function: _Function) -> _Function:
    """Allows stored plans to call the function. It must only compute a result from its arguments."""
    _host_functions.add(function)
    return function


def dumps(value: Any) -> bytes:
    writer = _Writer()
    root = writer.write(value)
    return json.dumps([writer.objects, root], separators=(",", ":")).encode()


def loads(text: bytes) -> Any:
    stored, root = json.loads(text)
    objects: list[Any] = []

    def read(item: Any) -> Any:
        if type(item) is list:
            return tuple([x if type(x) is int else read(x) for x in item])
        return objects[item["object"]] if type(item) is dict else item

    for kind, *parts in stored:
        objects.append(_READERS[kind](*map(read, parts)))
    return read(root)


class _Writer:
    """JSON has numbers, text and tuples. Anything else goes into `objects` once, and is referred to."""

    def __init__(self) -> None:
        self.objects: list[list[Any]] = []
        self._numbers: dict[int, tuple[int, Any]] = {}  # holds each object, so that its id stays its own

    def write(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) in (tuple, list):
            return [item if type(item) is int else self.write(item) for item in value]
        if hasattr(value, "as_plain_data"):
            return self.write(value.as_plain_data())
        if id(value) not in self._numbers:
            self.objects.append(self.write(_parts(value)))
            self._numbers[id(value)] = len(self.objects) - 1, value
        return {"object": self._numbers[id(value)][0]}


def _parts(value: Any) -> tuple[Any, ...]:
    """The kind of an object, and the arguments from which that kind's reader makes it again."""
    kind: Any = type(value)
    if _is_record(kind):
        fields = tuple(value) if issubclass(kind, tuple) else [getattr(value, n) for n in _field_names(kind)]
        return "record", kind.__module__, kind.__qualname__, *fields
    if isinstance(value, np.ndarray | np.generic) and value.nbytes <= _MOST_ARRAY_BYTES:
        text, is_scalar = base64.b64encode(value.tobytes()).decode(), isinstance(value, np.generic)
        return "array", _numeric(value.dtype).str, None if is_scalar else value.shape, text
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return "dtype", _numeric(value).str
    if kind is Fraction:
        return "fraction", value.numerator, value.denominator
    if kind is MethodType:
        return "partial", value.__func__, value.__self__
    if kind is partial and not value.keywords:
        return "partial", value.func, *value.args
    for name, function in _NUMPY_FUNCTIONS.items():
        if value is function:
            return "numpy", name
    if any(value is function for function in _host_functions):
        return "function", value.__module__, value.__qualname__
    raise NotPlainError(f"{getattr(value, '__qualname__', kind.__qualname__)} is not plain data")


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == _PACKAGE and "__" not in module


@lru_cache
def _is_record(kind: Any) -> bool:
    if not isinstance(kind, type) or not _is_ours(kind.__module__):
        return False
    is_frozen = "__dataclass_params__" in vars(kind) and vars(kind)["__dataclass_params__"].frozen
    return is_frozen or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def _field_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _numeric(description: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(description)
    if dtype.kind not in "biuf":
        raise NotPlainError(f"{dtype} is not a type of numbers")
    return dtype


@lru_cache
def _named(module: str, name: str, is_allowed: Callable[[Any], bool]) -> Any:
    if _is_ours(module):
        found = reduce(getattr, name.split("."), importlib.import_module(module))
        if is_allowed(found):
            return found
    raise NotPlainError(f"{module}.{name} may not be loaded")


def _read_record(module: str, name: str, *fields: Any) -> Any:
    kind = _named(module, name, _is_record)
    if issubclass(kind, tuple):
        return kind._make(fields)
    record = object.__new__(kind)  # its constructor has checked and converted these fields already
    for field, value in zip(_field_names(kind), fields, strict=True):
        object.__setattr__(record, field, value)
    return record


def _read_array(dtype: str, shape: tuple[int, ...] | None, text: str) -> Any:
    values = np.frombuffer(base64.b64decode(text), _numeric(dtype))
    return values[0] if shape is None else values.reshape(shape)


_READERS: dict[str, Callable[..., Any]] = {
    "record": _read_record,
    "array": _read_array,
    "dtype": _numeric,
    "fraction": Fraction,
    "partial": partial,
    "numpy": _NUMPY_FUNCTIONS.__getitem__,
    "function": lambda module, name: _named(module, name, _host_functions.__contains__),
}
