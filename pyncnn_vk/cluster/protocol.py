"""What the workers and the process that feeds them agree on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

LOCAL_RAY = "local"  # the address that starts a Ray for this machine alone


@dataclass(frozen=True)
class Failure:
    """Stands for the result of a task that could not be done."""

    message: str


class Work(Protocol):
    """What a worker does. It is made once in each worker, by a picklable function of its device."""

    device: str

    def __call__(self, tasks: list[Any]) -> list[Any]:
        """Gives a result for each task."""


Opener = Callable[[int | str], Work]
