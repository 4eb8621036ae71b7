"""A classifier's best scores, with their labels."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pyncnn_vk.cli.scaling import Array
from pyncnn_vk.errors import InputError, RuntimeNotice


def read_labels(path: Path) -> list[str]:
    """One label a line. A blank line among them counts, or the labels after it would shift."""
    try:
        contents = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the labels in {path}: {error.strerror}") from error
    encoding = "utf-16" if contents[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return [line.strip() for line in contents.decode(encoding, "replace").rstrip().split("\n")]


def top_lines(name: str, result: Array, count: int, labels: list[str]) -> Iterator[str]:
    scores = result.ravel()
    if labels and len(labels) != scores.size:
        message = f"there are {len(labels)} labels for the {scores.size} values of '{name}'"
        warnings.warn(message, RuntimeNotice, stacklevel=2)
    yield f"Top {min(count, scores.size)} of {name}:"
    for index in np.argsort(-scores, kind="stable")[:count]:
        label = labels[index] if index < len(labels) else ""
        yield f"{index:7d}  {scores[index]:9.4f}  {label}".rstrip()
