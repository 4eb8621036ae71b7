"""The keywords of `Net.load` and of a call."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from .errors import InputError

Precision = Literal["auto", "fp32", "fp16", "fp16-packed", "fp16-arithmetic"]
StorageMode = Literal["buffer", "image"]

_TUNING_SECONDS = 60


@dataclass(frozen=True)
class Options:
    precision: Precision = "auto"
    max_elempack: int | None = None  # None: the widest that pays
    storage: StorageMode = "buffer"
    fuse: bool = True
    tune: bool | float = False  # a number is the budget in seconds

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, get_args(Precision))
        check_choice("max_elempack", self.max_elempack, (None, 16, 8, 4, 1))
        check_choice("storage", self.storage, get_args(StorageMode))
        check_choice("fuse", self.fuse, (True, False))
        if not isinstance(self.tune, int | float) or not 0 <= self.tune < math.inf:
            raise InputError(f"tune must be True, False or a number of seconds, not {self.tune!r}.")

    @property
    def tuning_seconds(self) -> float:
        return _TUNING_SECONDS if self.tune is True else self.tune


def check_choice(keyword: str, value: object, choices: Sequence[object]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise InputError(f"{keyword} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


class CallOptions(NamedTuple):
    """A call's arguments beside its inputs, as yet unchecked."""

    wanted: tuple[str, ...]
    batch: bool = False
    pictures: Mapping[str, Any] | None = None  # a Picture for each blob that is one
    resident: bool | tuple[str, ...] = False
