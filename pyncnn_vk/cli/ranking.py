"""A classifier's best scores, with their labels."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pyncnn_vk.errors import InputError, warn
from pyncnn_vk.ir import Array


def read_labels(path: Path) -> list[str]:
    """Reads one label from each line. A blank line counts too, or the labels after it would shift."""
    try:
        contents = path.read_bytes()
        text = contents.decode("utf-16" if contents[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read the labels in {path}: {error.strerror}") from error
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise InputError(f"{path} is not Unicode text in UTF-8, or in UTF-16 with its mark; save it as UTF-8")
    if not text.strip():
        warn(f"{path} is empty, and should hold one label a line")
        return []
    return [line.strip(" \t") for line in re.split(r"\r\n?|\n", text.rstrip(" \t\r\n"))]


def top_lines(name: str, result: Array, count: int, labels: list[str]) -> Iterator[str]:
    scores = result.ravel()
    if labels and len(labels) != scores.size:
        message = f"there are {len(labels)} labels for the {scores.size} values of '{name}'"
        warn(message)
    yield f"Top {min(count, scores.size)} of {name}:"
    for index in np.argsort(-scores, kind="stable")[:count]:
        label = labels[index] if index < len(labels) else ""
        yield f"{index:7d}  {scores[index]:9.4f}  {label}".rstrip(" ")
