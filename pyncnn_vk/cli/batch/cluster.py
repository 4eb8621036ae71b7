"""Spreads a folder's files over Ray's workers."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from pyncnn_vk.cli.batch.jobs import JobMaker, Outcome, Outcomes, Task, work_through
from pyncnn_vk.cli.terminal import say
from pyncnn_vk.cluster import Cluster, Failure
from pyncnn_vk.net import Net, loader_of

_MOST_IN_A_BATCH = 4  # within a batch, reading and encoding overlap with the GPU


def cluster_at(address: str, workers: int | None, device: str) -> Cluster:
    return Cluster(address, workers, device, lambda worker: say(f"Worker: {worker}"))


def spread(
    net: Net, make_job: JobMaker, tasks: list[Task], address: str, workers: int | None, device: str
) -> Outcomes:
    """Gives an outcome for each task, in any order. Each worker loads `net` anew, on its own device."""
    opener = partial(_FileWork, loader_of(net), make_job, Path.cwd())
    with closing(cluster_at(address, workers, device).spread(opener, tasks, _MOST_IN_A_BATCH)) as results:
        for task, result in results:
            yield (
                Outcome(task, error=result.message)
                if isinstance(result, Failure)
                else replace(result, task=task)
            )


class _FileWork:
    """`folder` is the command's working folder."""

    def __init__(self, load: Callable[..., Net], make_job: JobMaker, folder: Path, device: int | str) -> None:
        net = load(device=device)
        self.device, self._job, self._folder = net.device, make_job(net), folder

    def __call__(self, tasks: list[Task]) -> list[Outcome]:
        return list(
            work_through(self._job, [replace(task, source=self._folder / task.source) for task in tasks])
        )
