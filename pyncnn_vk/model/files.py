"""Finds and opens a model's files."""

from __future__ import annotations

import os
from pathlib import Path

from ..errors import InputError, ModelError
from .graph import Graph
from .param_binary import BINARY_MAGIC, parse_param_bin
from .param_text import parse_param
from .weights import BinReader

Source = str | os.PathLike[str] | bytes | bytearray | memoryview  # a path, or a file's contents

_LFS_POINTER = b"version https://git-lfs"


def read_graph(param: Source) -> Graph:
    """Parses a .param or a .param.bin; the contents tell which it is."""
    data, source = _read(param, "the .param")
    parse = parse_param_bin if data.startswith(BINARY_MAGIC) else parse_param
    return parse(data, source)


def open_weights(weights: Source | None, param: Source) -> BinReader:
    """Opens `weights`, or else the sibling of `param`, whose absence matters only once a layer reads."""
    if weights is not None:
        return BinReader(*_read(weights, "the .bin"))
    if not isinstance(param, str | os.PathLike):
        return BinReader(None, "the .bin")
    sibling = sibling_weights(Path(param))
    if sibling == Path(param):
        return BinReader(None, "the .bin")
    if not os.path.exists(sibling):
        return BinReader(None, str(sibling))
    return BinReader(*_read(sibling, "the .bin"))


def sibling_weights(param: Path) -> Path:
    """Where the weights of a .param or a .param.bin are by default."""
    return param.with_name(param.name.removesuffix(".bin").removesuffix(".param") + ".bin")


def _read(source: Source, role: str) -> tuple[bytes, str]:
    """The contents, and what messages call them."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), role  # copies only what the caller could change later
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give {role} as a path or as bytes, not as {type(source).__name__}.")
    path = os.fspath(source)
    try:
        data = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        if "\n" in path or "\0" in path:
            raise ModelError(f"A str is taken as the path of {role}. Pass its contents as bytes.") from None
        reason = getattr(error, "strerror", None) or error
        raise ModelError(f"Cannot read {role} at {path}: {reason}.") from None
    if data.startswith(_LFS_POINTER):
        raise ModelError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return data, path
