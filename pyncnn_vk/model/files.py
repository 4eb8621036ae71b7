"""Finds and opens a model's files."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from .. import limits
from ..errors import InputError, ModelError, OutOfMemoryError
from .contents import Contents, read_whole
from .graph import MAGIC, Graph
from .param_binary import parse_param_bin
from .param_text import parse_param
from .signatures import BINARY_PARAM, HEAD_BYTES, TEXT_PARAM, WEIGHTS, recognise
from .weights import BinReader

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | Contents  # a path, or a file's contents

_CHUNK_BYTES = 1 << 20
_MOST_FILES_LISTED = 4


def read_graph(param: Source) -> Graph:
    return parse_graph(*read_param(param))


def read_param(param: Source) -> tuple[Contents, str]:
    """The contents of a .param or a .param.bin, and what messages call them."""
    return _read(param, "the .param", limits.PARAM_BYTES, _check_is_param)


def parse_graph(contents: Contents, source: str) -> Graph:
    """Parses a .param or a .param.bin; the contents tell which it is."""
    data = bytes(contents.data)
    parse = parse_param_bin if recognise(data) is BINARY_PARAM else parse_param
    graph = parse(data, source)
    graph.contents = data
    return graph


def open_weights(weights: Source | None, param: Source) -> BinReader:
    """Opens `weights`, or else the sibling of `param`, whose absence matters only once a layer reads."""
    if weights is None:
        if not isinstance(param, str | os.PathLike):
            return BinReader(None, "the .bin")
        path = Path(os.fsdecode(param))
        weights = sibling_weights(path)
        if weights == path:
            return BinReader(None, "the .bin")
        if not os.path.exists(weights):
            return BinReader(None, str(weights))
    contents, source = _read(weights, "the .bin", limits.WEIGHT_BYTES, _check_may_be_weights)
    found = recognise(bytes(contents.data[:HEAD_BYTES]))
    return BinReader(contents, source, found.message if found and found is not WEIGHTS else None)


def sibling_weights(param: Path) -> Path:
    """Where the weights of a .param or a .param.bin are by default."""
    return param.with_name(param.name.removesuffix(".bin").removesuffix(".param") + ".bin")


def _check_is_param(head: bytes, name: str) -> None:
    found = recognise(head)
    if found is None:
        raise ModelError(
            f"{name} is not an ncnn .param: it starts with {head[:24]!r}, not {MAGIC}. "
            "Give the .param first and the .bin second, and check that the download is the file itself."
        )
    if found not in (TEXT_PARAM, BINARY_PARAM):
        raise ModelError(f"{name} is not an ncnn .param. {found.message}")


def _check_may_be_weights(head: bytes, name: str) -> None:
    found = recognise(head)
    if found and found.certain:
        raise ModelError(f"{name} holds no weights. {found.message}")


def _read(
    source: Source, role: str, most: int, check_head: Callable[[bytes, str], None]
) -> tuple[Contents, str]:
    """The contents, and what messages call them. A wrong or oversized file is refused before it is read."""

    def check(head: bytes, size: int, name: str) -> None:
        check_head(head, name)
        if size > most:
            raise ModelError(f"{name} is too large: the limit for {role} is {most >> 20} MiB.")

    if isinstance(source, Contents):
        return source, role
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        raise InputError(f"Give {role} as a path or as bytes, not as {type(source).__name__}.")
    name = os.fsdecode(source) if isinstance(source, str | os.PathLike) else role
    try:
        if not isinstance(source, str | os.PathLike):
            view = memoryview(source)
            check(bytes(view[:HEAD_BYTES]), view.nbytes, name)
            return Contents(bytes(source)), name  # copies only what the caller could change later
        with open(name, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if stat.S_ISCHR(status.st_mode):
                raise OSError("it is a device, not a file")
            if not stat.S_ISREG(status.st_mode):
                return Contents(_read_stream(file, lambda head, size: check(head, size, name))), name
            check(file.read(HEAD_BYTES), status.st_size, name)
            return read_whole(file, status.st_size), name
    except MemoryError:
        raise OutOfMemoryError(f"Reading {name} ran out of host memory.") from None
    except (OSError, ValueError) as error:
        raise _unreadable(name, role, error) from None


def _read_stream(file: BinaryIO, check: Callable[[bytes, int], None]) -> bytes:
    """A pipe tells its size only by ending."""
    data = bytearray()
    while chunk := file.read(_CHUNK_BYTES):
        data += chunk
        if len(data) >= HEAD_BYTES:
            check(bytes(data[:HEAD_BYTES]), len(data))
    check(bytes(data[:HEAD_BYTES]), len(data))
    return bytes(data)


def _unreadable(path: str, role: str, error: Exception) -> ModelError:
    if "\n" in path or "\0" in path:
        return ModelError(f"A str is taken as the path of {role}. Pass its contents as bytes.")
    if os.path.isdir(path):
        files = sorted(file.name for file in Path(path).glob("*" + role.removeprefix("the ")))
        listing = f", such as {', '.join(map(repr, files[:_MOST_FILES_LISTED]))}" if files else ""
        return ModelError(f"Cannot read {role} at {path}: it is a folder. Name a file in it{listing}.")
    return ModelError(f"Cannot read {role} at {path}: {getattr(error, 'strerror', None) or error}.")
