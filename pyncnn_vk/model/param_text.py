"""The text form of the graph: .param."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from numbers import Integral

from ..errors import ModelError
from .graph import ARRAY_KEY_BASE, KEY_COUNT, MAGIC, Graph, LayerSpec, Value, check_layer_count
from .signatures import as_utf8

_LINE = re.compile(rb"\S[^\n]*")
_FIELD = re.compile(r'[^\s"]*"[^"]*"\S*|\S+', re.ASCII)  # blanks inside quotes do not separate
_INT = re.compile(r"[-+]?\d{1,40}", re.ASCII)
# Some converters end a float with C's suffix, as in 2.f.
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)[fF]?", re.ASCII)
_LAYER_FORM = "<type> <name> <input count> <output count> <inputs> <outputs> <key=value ...>"


class _LineError(ValueError):
    """A fault within one line. The caller adds the file and the line's number."""


def parse_param(data: bytes, source: str) -> Graph:
    """Parses a .param. The caller has checked that `data` starts with the magic number."""
    # A model embedded in a C program ends with a NUL.
    data = as_utf8(data).rstrip(b"\0").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = _filled_lines(data)
    header = list(islice(lines, 2))
    declared = _layer_count(header, source)
    check_layer_count(declared, source)
    body = list(islice(lines, declared + 1))
    if len(body) < declared:
        raise ModelError(
            f"{source}, line {header[1][0]}: the header declares {declared} layers but {len(body)} follow. "
            "The file is cut short, or the count needs correcting."
        )
    layers = []
    for number, line in body[:declared]:
        try:
            layers.append(_parse_layer(line, number))
        except _LineError as error:
            ends_here = number == body[-1][0] and not data.endswith(b"\n")
            hint = " The file ends within this line, so it may be cut short." if ends_here else ""
            raise ModelError(f"{source}, line {number}: {error}{hint}") from None
    notices = []
    if len(body) > declared:
        notices.append(
            f"{source}: the header declares {declared} layers, so line {body[declared][0]} and what follows "
            f"is ignored, as in ncnn. To use it, raise the layer count."
        )
    return Graph(source, layers, notices)


def _filled_lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields the lines that are not blank, with their numbers.

    It is lazy, so lines beyond those that the header declares cost nothing.
    """
    number, counted = 1, 0
    for line in _LINE.finditer(data):
        number += data.count(b"\n", counted, line.start())
        counted = line.end()
        yield number, line[0]


def _layer_count(lines: Sequence[tuple[int, bytes]], source: str) -> int:
    number, line = lines[1] if len(lines) > 1 else (lines[0][0] + 1, b"")
    counts = _decode(line).split(None, 2)
    if len(counts) != 2 or not all(_INT.fullmatch(count) and int(count) > 0 for count in counts):
        raise ModelError(
            f"{source}, line {number}: expected '<layer count> <blob count>', both above 0, "
            f"but found {_decode(line)[:40]!r}."
        )
    return int(counts[0])


def _decode(text: bytes) -> str:
    return text.decode("utf-8", "backslashreplace")


def _parse_layer(line: bytes, number: int) -> LayerSpec:
    head = line.split(None, 4)
    counts = [int(count) for count in head[2:4] if count.isdigit() and len(count) < 10]
    if len(counts) != 2:
        raise _LineError(f"expected '{_LAYER_FORM}', but found {_decode(line)[:80]!r}.")
    input_count, blob_count = counts[0], sum(counts)
    rest = head[4].split(None, blob_count) if len(head) > 4 else []
    if len(rest) < blob_count:
        raise _LineError(
            f"the layer declares {counts[0]} inputs and {counts[1]} outputs but names {len(rest)} blobs. "
            "Correct the counts or add the names."
        )
    blobs = [_decode(blob) for blob in rest[:blob_count]]
    fields = _FIELD.findall(_decode(b"".join(rest[blob_count:])))
    params = dict(_parse_field(field) for field in fields)
    inputs, outputs = blobs[:input_count], blobs[input_count:]
    return LayerSpec(_decode(head[0]), _decode(head[1]), inputs, outputs, params, number)


def _parse_field(field: str) -> tuple[int, Value]:
    key_text, _, text = field.partition("=")
    if not text or not _INT.fullmatch(key_text):
        raise _LineError(
            f"expected key=value but found {field[:40]!r}. If it is a blob, correct the layer's blob counts."
        )
    key = int(key_text)
    is_counted = key <= ARRAY_KEY_BASE
    if is_counted:
        key = ARRAY_KEY_BASE - key
    if not 0 <= key < KEY_COUNT:
        raise _LineError(
            f"key {key_text} is out of range: keys are 0 to {KEY_COUNT - 1}, "
            f"or {ARRAY_KEY_BASE} minus that for an array."
        )
    if not is_counted:
        return key, _parse_value(text, key_text)
    length, *values = _parse_numbers(text, key_text)
    if length != len(values):
        raise _LineError(
            f"array {key_text} declares {length} values but has {len(values)}. Correct its first number."
        )
    return key, values


def _parse_value(text: str, key: str) -> Value:
    if text.startswith('"'):
        if text.count('"') != 2 or not text.endswith('"'):
            raise _LineError(f"the string of key {key} must end with a quote.")
        return text[1:-1]
    if text[0].isalpha():
        return text
    numbers = _parse_numbers(text, key)
    return numbers if "," in text else numbers[0]


def _parse_numbers(text: str, key: str) -> list[int | float]:
    numbers: list[int | float] = []
    for item in text.removesuffix(",").split(","):
        if _INT.fullmatch(item):
            numbers.append(int(item))
        elif _FLOAT.fullmatch(item):
            numbers.append(float(item.rstrip("fF")))
        else:
            raise _LineError(
                f"key {key} holds {item[:40]!r}, which is not a number. "
                "Put a string in quotes, and write 3.4e38 for infinity."
            )
    return numbers


def format_param(specs: Sequence[LayerSpec]) -> str:
    blobs = {blob for spec in specs for blob in (*spec.inputs, *spec.outputs)}
    lines = [str(MAGIC), f"{len(specs)} {len(blobs)}"]
    for spec in specs:
        counts = f"{len(spec.inputs)} {len(spec.outputs)}"
        params = [_format_field(key, value) for key, value in spec.params.items()]
        lines.append(" ".join([spec.type, spec.name, counts, *spec.inputs, *spec.outputs, *params]))
    return "\n".join(lines) + "\n"


def _format_field(key: int, value: Value) -> str:
    if isinstance(value, str):
        return f'{key}="{value}"'
    if not isinstance(value, list | tuple):
        return f"{key}={_format_number(value)}"
    # ncnn gives a whole array one type.
    if not all(isinstance(item, Integral) for item in value):
        value = [float(item) for item in value]
    return f"{ARRAY_KEY_BASE - key}=" + ",".join(map(_format_number, [len(value), *value]))


def _format_number(number: float) -> str:
    if isinstance(number, Integral):
        return str(int(number))
    if not math.isfinite(number):
        raise ValueError(f"a .param cannot hold {number}")
    # Nine digits identify a float32, and fit the 15 characters that ncnn reads.
    return f"{number:.8e}"
