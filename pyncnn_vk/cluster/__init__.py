"""Shares work out among GPUs or machines, on Ray. The workers compute, and this process writes."""

from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from .protocol import LOCAL_RAY, Failure, Opener

__all__ = ["LOCAL_RAY", "Cluster", "Failure"]


@dataclass(frozen=True)
class Cluster:
    address: str
    workers: int | None  # by default, one for each GPU
    device: str  # a worker uses this if Ray gives it no GPU
    announce: Callable[[str], object] = lambda _worker: None

    def spread(
        self, opener: Opener, tasks: Sequence[Hashable], most_in_a_batch: int = 1
    ) -> Generator[tuple[Any, Any], None, None]:
        """Gives each task with its result, in any order."""
        from .spreading import spread

        return spread(opener, tasks, most_in_a_batch, self.address, self.workers, self.device, self.announce)
