"""The actors that run on Ray."""

import os
import pickle
import socket
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pyncnn_vk import gpu
from pyncnn_vk.cli.batch.cluster_gpus import device_for, nvidia_uuids
from pyncnn_vk.cli.batch.jobs import Job, JobMaker, Outcome, Task, work_through
from pyncnn_vk.errors import Error, RuntimeNotice
from pyncnn_vk.net import Net

_MOST_DEATHS = 3


@dataclass
class Reply:
    worker: str = ""
    outcomes: list[Outcome] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    fatal: str | None = None  # the worker can do no file at all


class Tally:
    """Counts that outlive the workers."""

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()

    def add(self, key: Hashable, amount: int) -> int:
        self._counts[key] += amount
        return self._counts[key]


def work_with_care(job: Job, tasks: list[Task], add: Callable[[Hashable, int], int]) -> list[Outcome]:
    """Ray repeats a dead worker's batch without end. A repeat goes file by file, to find one that kills."""
    if add(tuple(tasks), 1) == 1:
        return list(work_through(job, tasks))
    outcomes = []
    for task in tasks:
        if add(task, 1) > _MOST_DEATHS:
            outcomes.append(Outcome(task, error=f"{_MOST_DEATHS} workers died while they worked on it"))
        else:
            outcomes += work_through(job, [task])
            add(task, -1)
    return outcomes


class Worker:
    """Its rows are pickles: a batch of tasks in, a `Reply` out. `folder` is the command's working folder."""

    def __init__(
        self, load: Callable[..., Net], make_job: JobMaker, device: str, folder: Path, tally: Any
    ) -> None:
        self._load, self._make_job, self._device = load, make_job, device
        self._folder, self._tally = folder, tally
        self._job: Job | None = None
        self._name = f"process {os.getpid()} on {socket.gethostname()}"

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        reply = Reply()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeNotice)
            try:
                self._job = self._job or self._open()  # not in __init__, whose errors Ray turns into a death
            except (Error, OSError) as error:
                reply.fatal = str(error)
            else:
                reply.outcomes = self._work(self._job, pickle.loads(row["pickle"]))
        reply.worker = self._name
        reply.notices = [str(notice.message) for notice in caught if notice.category is RuntimeNotice]
        return {"pickle": pickle.dumps(reply)}

    def _open(self) -> Job:
        import ray

        device: int | str = self._device
        if given := ray.get_gpu_ids():
            device = device_for(str(given[0]), gpu.list_devices(), nvidia_uuids()).index
        net = self._load(device=device)
        self._name += f", {net.device}" + (f" (device {device})" if given else "")
        return self._make_job(net)

    def _work(self, job: Job, tasks: list[Task]) -> list[Outcome]:
        import ray

        absolute = [replace(task, source=self._folder / task.source) for task in tasks]
        outcomes = work_with_care(job, absolute, lambda *entry: ray.get(self._tally.add.remote(*entry)))
        return [replace(outcome, task=task) for outcome, task in zip(outcomes, tasks, strict=True)]
