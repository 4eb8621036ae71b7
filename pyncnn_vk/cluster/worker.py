"""The actors that run on Ray."""

import os
import pickle
import socket
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from .. import gpu
from ..errors import Error, RuntimeNotice
from .gpus import device_for, nvidia_uuids
from .protocol import Failure, Opener, Work

_MOST_DEATHS = 3


@dataclass
class Reply:
    worker: str = ""
    results: list[tuple[Any, Any]] = field(default_factory=list)  # pairs of a task and its result
    notices: list[str] = field(default_factory=list)
    fatal: str | None = None  # the reason why the worker can do no task at all


class Tally:
    """Keeps counts in a Ray actor, so that they outlive a worker that dies."""

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()

    def add(self, key: Hashable, amount: int) -> int:
        self._counts[key] += amount
        return self._counts[key]


def work_with_care(work: Work, tasks: list[Any], add: Callable[[Hashable, int], int]) -> list[Any]:
    """Ray repeats a dead worker's batch without end. A repeat goes task by task, to find one that kills."""
    if add(tuple(tasks), 1) == 1:
        return work(tasks)
    results = []
    for task in tasks:
        if add(task, 1) > _MOST_DEATHS:
            results.append(Failure(f"{_MOST_DEATHS} workers died while they worked on it"))
        else:
            results += work([task])
            add(task, -1)
    return results


class Worker:
    """Maps rows for Ray Data. It takes a pickled batch of tasks, and gives a pickled `Reply`."""

    def __init__(self, opener: Opener, device: str, tally: Any) -> None:
        self._opener, self._device, self._tally = opener, device, tally
        self._work: Work | None = None
        self._name = f"process {os.getpid()} on {socket.gethostname()}"

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        import ray

        reply, tasks = Reply(), pickle.loads(row["pickle"])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeNotice)
            try:
                # Ray would take an error in __init__ for the worker's death.
                self._work = self._work or self._open()
            except (Error, OSError) as error:
                reply.fatal = str(error)
            else:
                results = work_with_care(
                    self._work, tasks, lambda *entry: ray.get(self._tally.add.remote(*entry))
                )
                reply.results = list(zip(tasks, results, strict=True))
        reply.worker = self._name
        reply.notices = [str(notice.message) for notice in caught if notice.category is RuntimeNotice]
        return {"pickle": pickle.dumps(reply)}

    def _open(self) -> Work:
        import ray

        device: int | str = self._device
        if given := ray.get_gpu_ids():
            device = device_for(str(given[0]), gpu.list_devices(), nvidia_uuids()).index
        work = self._opener(device)
        self._name += f", {work.device}" + (f" (device {device})" if given else "")
        return work
