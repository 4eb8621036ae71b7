"""Keeps the choices that tuning made on disk, in one file for each device and driver."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from ... import gpu
from ...gpu.disk_cache import DiskCache
from ..verdicts import device_key

if TYPE_CHECKING:
    from ...compiler.tunings import Choice, Task, Tunings

_files = DiskCache("tunings", 16 << 20)


def read_tunings(info: gpu.DeviceInfo) -> dict[Task, Choice]:
    rows = json.loads(_files.read(device_key(info)) or b"[]")
    if not rows:  # as for most users, who then need not import the compiler's types
        return {}
    from ...compiler.tunings import Choice, Task

    return {
        Task(kind, tuple(numbers)): Choice(kernel, tuple(tile)) for (kind, numbers), (kernel, tile) in rows
    }


def add_tunings(info: gpu.DeviceInfo, tunings: Tunings) -> None:
    _files.write(device_key(info), json.dumps([*{**read_tunings(info), **tunings}.items()]).encode())
