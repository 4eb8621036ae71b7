"""The commands that a Recording is made of, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass

from .memory import Buffer, Image
from .pipelines import Pipeline


@dataclass(slots=True)
class Range:
    buffer: Buffer
    offset: int
    size: int


@dataclass(slots=True)
class Dispatch:
    pipeline: Pipeline
    resources: Sequence[Range | Image]  # one for each binding
    push: bytes
    groups: tuple[int, int, int] | Range  # or where the device finds them, as an earlier Recording left them


@dataclass(slots=True)
class Copy:
    """Copy all of `source` to the start of `target`."""

    source: Range
    target: Range


@dataclass(slots=True)
class Barrier:
    """Later commands wait for earlier ones and see their writes."""


@dataclass(slots=True)
class Cut:
    """Later commands are submitted separately, to stay clear of the system's watchdog. Not a barrier."""


Command = Dispatch | Copy | Barrier | Cut
