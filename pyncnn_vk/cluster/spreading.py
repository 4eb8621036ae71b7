"""Connects to Ray, and spreads tasks over Ray Data actors."""

import logging
import math
import os
import pickle
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

from .. import gpu
from ..errors import DeviceError, InputError, warn
from .gpus import gpus_among
from .protocol import LOCAL_RAY, Opener
from .worker import Tally, Worker

# Ray reads these when it is imported.
_NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DATA_USAGE_DISABLED": "1"}
# Despite its name, this keeps Ray on loopback on any system, and from finding its address by a public one.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_GPU_MASKS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")


def spread(
    opener: Opener,
    tasks: Sequence[Hashable],
    most_in_a_batch: int,
    address: str,
    workers: int | None,
    device: str,
    announce: Callable[[str], object],
) -> Generator[tuple[Any, Any], None, None]:
    with _connected(address, workers, device) as ray:
        workers, gpus_each = _size_pool(ray, workers, device)
        workers = min(workers, len(tasks))
        size = min(most_in_a_batch, math.ceil(len(tasks) / workers / 2))
        rows = [{"pickle": pickle.dumps(list(tasks[n : n + size]))} for n in range(0, len(tasks), size)]
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        context.execution_no_progress_timeout_s = -1  # a huge picture or a slow model may take any time
        tally = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Tally).remote()
        replies = ray.data.from_items(rows, override_num_blocks=len(rows)).map(
            Worker,
            fn_constructor_args=(opener, device, tally),
            compute=ray.data.ActorPoolStrategy(size=workers),
            num_cpus=0 if gpus_each else 1,
            num_gpus=gpus_each,
        )
        announced = set()
        for batch in replies.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for reply in map(pickle.loads, batch["pickle"].to_pylist()):
                if reply.fatal:
                    raise DeviceError(f"{reply.worker}: {reply.fatal}")
                if reply.worker not in announced:
                    announced.add(reply.worker)
                    announce(reply.worker)
                for notice in reply.notices:
                    warn(notice)
                yield from reply.results


def _size_pool(ray: Any, workers: int | None, device: str) -> tuple[int, int]:
    """Decides how many workers there are, and the GPUs of each. Ray would wait for ever for too many."""
    resources = ray.cluster_resources()
    gpus = 0 if device == "cpu" else int(resources.get("GPU", 0))
    most, kind = (gpus, "GPU") if gpus else (int(resources.get("CPU", 0)), "CPU")
    workers = workers or gpus or 1
    if workers > most:
        raise InputError(f"Ray has {most} {kind}(s), too few for {workers} worker(s)")
    if not gpus and device != "cpu":
        notice = (
            f"Ray knows of no GPU, so each of {workers} worker(s) takes its machine's default device, "
            "which they may share. A node declares GPUs with `ray start --num-gpus N`."
        )
        warn(notice)
    return workers, min(gpus, 1)


@contextmanager
def _connected(address: str, workers: int | None, device: str) -> Iterator[Any]:
    os.environ.update(_NO_REPORTS | (_LOOPBACK if address == LOCAL_RAY else {}))
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # Ray Data makes its core log a harmless error
    try:
        import ray.data
    except ImportError as error:
        raise InputError(f"--ray needs Ray ({error}): pip install 'pyncnn-vk[ray]'") from error
    connect = partial(ray.init, address, log_to_driver=False)
    logging.disable()  # Ray logs its progress and tracebacks to the terminal
    try:
        try:
            if address == LOCAL_RAY:
                _start_locally(connect, workers, device)
            else:
                connect()
        except (OSError, ValueError, RuntimeError, ImportError) as error:
            raise InputError(f"cannot use the Ray at '{address}': {error}") from error
        yield ray
    except ray.exceptions.RayError as error:
        raise DeviceError(f"Ray failed: {str(error).strip().splitlines()[-1]}") from error
    finally:
        ray.shutdown()
        logging.disable(logging.NOTSET)


def _start_locally(init: Callable[..., object], workers: int | None, device: str) -> None:
    """Starts a Ray for this command alone, which neither listens nor calls beyond this machine."""
    from ray._private.node import Node

    # With its dashboard and statistics off, Ray still starts the dashboard's process, which asks three cloud
    # providers' metadata addresses where it is. No option prevents that.
    with mock.patch.object(Node, "start_api_server"):
        init(
            include_dashboard=False,
            num_cpus=workers or 1,
            num_gpus=0 if device == "cpu" else _count_gpus(),
            resources={"TPU": 0},  # a TPU that Ray found would be looked up in the cloud's metadata too
        )


def _count_gpus() -> int | None:
    """Ray misses GPUs without a vendor's own library. It still counts them if a variable masks some."""
    if any(mask in os.environ for mask in _GPU_MASKS):
        return None
    try:
        return len(gpus_among(gpu.list_devices()))
    except DeviceError:
        return 0
