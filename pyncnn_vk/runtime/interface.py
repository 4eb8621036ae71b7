"""What a Net asks of a back end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ..array_types import Array, Shape, Shapes
from .device_array import DeviceArray

if TYPE_CHECKING:
    from ..ir import Tensor


class Extents(NamedTuple):
    """Numbers that change from call to call as shapes do. A runner takes them after the arrays."""

    shape: Shape


Result = Array | DeviceArray
Argument = Result | Extents
# Makes the placeholders and the outputs from the arguments' shapes, which may hold Dims. Some placeholders
# may be unused, or constant because they are empty. It raises for shapes that do not fit.
Build = Callable[[Shapes], tuple[Sequence["Tensor"], Sequence["Tensor"]]]


@dataclass(frozen=True)
class Delivery:
    """How a runner gives its results."""

    batched: bool = True  # if not, arrays come and go without their batch axis
    resident: frozenset[int] = frozenset()  # the numbers of the results that are DeviceArrays


class GraphKey(NamedTuple):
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
        """There is nothing to free."""


class Runner(ABC):
    """Runs a graph on inputs of any shape. It does its own locking; dropping it frees it."""

    @abstractmethod
    def run(self, arguments: Sequence[Argument]) -> list[Result]:
        """The results are the caller's for ever. Arrays may have any strides and any real dtype."""

    def start(self, arguments: Sequence[Argument]) -> Pending:
        """Starts a run, and may return as soon as it has copied the arrays."""
        return Finished(self.run(arguments))


class Backend(ABC):
    keeps_plans = False  # whether it stores plans on disk
    is_numpy = False
    asked_precision = "auto"  # as the user gave it; NumPy always computes in fp32

    @abstractmethod
    def runner(self, build: Build, delivery: Delivery, key: GraphKey | None = None) -> Runner: ...

    def spare_bytes(self, most_on_host: int) -> int:
        """The memory that one job may take. A device that uses the host's memory gives at most that limit."""
        return most_on_host

    def recall(self, key: GraphKey) -> Any:
        """What `remember` was given for this key, perhaps in an earlier process; or else None."""
        return None

    def remember(self, key: GraphKey, value: object) -> None:  # noqa: B027  (NumPy keeps nothing on disk)
        """The value must be plain data."""

    @abstractmethod
    def close(self) -> None: ...

    def prepare(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Runner:
        """A runner for a graph of fixed shapes."""
        return self.runner(lambda _: (inputs, outputs), Delivery())
