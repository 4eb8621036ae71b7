"""What a Net asks of a back end."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, get_args

from ..errors import InputError
from ..ir import Array, Shape, Tensor
from ..ir.symbolic import Shapes
from .device_array import DeviceArray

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


class Extents(NamedTuple):
    """Passed to a plan after the arrays: numbers that change from call to call as shapes do."""

    shape: Shape


Result = Array | DeviceArray
Argument = Result | Extents
# From the arguments' shapes, which may hold Dims, to the placeholders and the outputs. Some placeholders
# may be unused, or constant because they are empty. It raises for shapes that do not fit.
Build = Callable[[Shapes], tuple[Sequence[Tensor], Sequence[Tensor]]]


@dataclass(frozen=True)
class Delivery:
    """How a plan gives its results."""

    batched: bool = True  # if not, arrays come and go without their batch axis
    resident: frozenset[int] = frozenset()  # the numbers of those that are DeviceArrays


class PlanKey(NamedTuple):
    """Names a graph across processes, so that what was made of it can be kept on disk."""

    model: str  # a hash of the model's files
    call: bytes  # all else that the graph follows from, the shapes aside


class Pending(Protocol):
    """A run that has started. Call `finish` once, or `abandon`, which may also follow it."""

    def is_done(self) -> bool: ...

    def finish(self) -> list[Result]: ...

    def abandon(self) -> None: ...


@dataclass(frozen=True)
class Finished:
    results: list[Result]

    def is_done(self) -> bool:
        return True

    def finish(self) -> list[Result]:
        return self.results

    def abandon(self) -> None:
        """It holds nothing."""


class Plan(ABC):
    """Runs a graph on inputs of any shape. It does its own locking; dropping it frees it."""

    @abstractmethod
    def run(self, arguments: Sequence[Argument]) -> list[Result]:
        """The results are the caller's for ever. Arrays may have any strides and any real dtype."""

    def start(self, arguments: Sequence[Argument]) -> Pending:
        """Likewise, but it may end as soon as it has copied the arrays."""
        return Finished(self.run(arguments))


class Backend(ABC):
    keeps_plans = False  # on disk

    @abstractmethod
    def plan(self, build: Build, delivery: Delivery, key: PlanKey | None = None) -> Plan: ...

    def recall(self, key: PlanKey) -> Any:
        """What `remember` was given for this key, perhaps in an earlier process; or else None."""
        return None

    def remember(self, key: PlanKey, value: object) -> None:  # noqa: B027  (NumPy keeps nothing on disk)
        """The value must be plain data."""

    @abstractmethod
    def close(self) -> None: ...

    def prepare(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Plan:
        """For a graph of fixed shapes."""
        return self.plan(lambda _: (inputs, outputs), Delivery())
