"""The winners, on disk: one file for each device and driver."""

import json

from ... import gpu
from ...compiler.tunings import Choice, Task, Tunings
from ...gpu.disk_cache import DiskCache
from ..verdicts import device_key

_files = DiskCache("tunings", 16 << 20)


def read_tunings(info: gpu.DeviceInfo) -> dict[Task, Choice]:
    rows = json.loads(_files.read(device_key(info)) or b"[]")
    return {
        Task(kind, tuple(numbers)): Choice(kernel, tuple(tile)) for (kind, numbers), (kernel, tile) in rows
    }


def add_tunings(info: gpu.DeviceInfo, tunings: Tunings) -> None:
    _files.write(device_key(info), json.dumps([*{**read_tunings(info), **tunings}.items()]).encode())
