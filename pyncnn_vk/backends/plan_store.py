"""Keeps a model's compiled plans on disk, in a folder for that model's contents, the device and our code."""

from __future__ import annotations

import hashlib
import os
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from .. import gpu
from ..array_types import Shapes
from ..autotune.verdicts import device_key
from ..errors import DeviceError
from ..gpu import disk_cache
from ..gpu.disk_cache import SUFFIX
from ..plan import file_format, plain_data
from ..plan.compiled import CompiledPlan, WeightSource
from ..runtime.collector import collector_paused
from ..sources import sources_digest
from .weight_files import WeightFiles

_Value = TypeVar("_Value")

_VARIABLE = "PYNCNN_VK_PLAN_CACHE_MB"
_DEFAULT_MB = 4096
MOST_PREFETCHED = 16  # so many of a call's ranges are read before any call needs them
# What reading a file can raise if its checksum is right but it was not written by us.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ImportError, struct.error)


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def most_stored_bytes() -> int:
    """The size limit of the folder of plans. It is 0 if none are to be kept."""
    text = os.environ.get(_VARIABLE, "").strip() or str(_DEFAULT_MB)
    if not text.isdecimal():
        raise DeviceError(f"{_VARIABLE} must be a whole number of megabytes, not {text!r}.")
    return 0 if os.environ.get("PYNCNN_VK_DUMP") else int(text) << 20  # a stored plan has no passes to dump


def open_store(info: gpu.DeviceInfo, model_digest: str) -> PlanStore | None:
    """None if plans are not to be kept."""
    if not (most_bytes := most_stored_bytes()):
        return None
    name = f"{_model_prefix(model_digest)}-{digest_of(device_key(info))}"
    return PlanStore(_plans_folder() / name, most_bytes)


def read_ahead(model_digest: str, has_time: Callable[[], bool]) -> PlanStore | None:
    """Reads what the model's first calls are likely to need, for as long as there is nothing else to do.

    The device is not known yet, so this takes the folder of the plan that was used last.
    """
    if not (has_time() and (most_bytes := most_stored_bytes())):
        return None
    files = disk_cache.newest_first(_plans_folder().glob(f"{_model_prefix(model_digest)}-*/*{SUFFIX}"))
    paths = [path for path, _ in files if path.match("*-exact-*") or path.match("*-range-*")]
    if not paths:
        return None
    last, *others = paths
    store, key = PlanStore(last.parent, most_bytes), last.name.partition("-")[0]
    ranges = [path for path in others if path.parent == last.parent and path.match(f"{key}-range-*")]
    with collector_paused():
        store.read_ahead([last, *ranges[:MOST_PREFETCHED]], has_time)
    return store


def _plans_folder() -> Path:
    return disk_cache.cache_folder() / "plans"


def _model_prefix(model_digest: str) -> str:
    return digest_of(sources_digest(), np.__version__, model_digest)


def parsed(parse: Callable[[bytes], _Value], data: bytes | None) -> _Value | None:
    """None if the file was missing, or holds something else."""
    try:
        return parse(data) if data else None
    except _MALFORMED:
        return None


def _plan_in(path: Path) -> CompiledPlan | None:
    return parsed(file_format.from_bytes, disk_cache.peek(path))


class PlanStore:
    """A plan's `key` covers all that it depends on beside the folder and the shapes."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self.folder, self._most_bytes = folder, most_bytes
        self._weights = WeightFiles(folder)
        self._read_ahead: dict[Path, CompiledPlan] = {}

    def exact_path(self, key: str, shapes: Shapes) -> Path:
        return self.folder / f"{key}-exact-{digest_of(shapes)}{SUFFIX}"

    def paths(self, key: str, kind: str) -> list[Path]:
        """The files of the "exact" plans or of the "range" plans, the last used first."""
        return [path for path, _ in disk_cache.newest_first(self.folder.glob(f"{key}-{kind}-*{SUFFIX}"))]

    def read(self, path: Path) -> CompiledPlan | None:
        disk_cache.mark_as_used(path)
        return self._read_ahead.pop(path, None) or _plan_in(path)

    def read_ahead(self, paths: Sequence[Path], has_time: Callable[[], bool]) -> None:
        """Reads the plans, the first one's weights, and then the plans' host functions."""
        for path in paths:
            if has_time() and (plan := _plan_in(path)):
                if not self._read_ahead:
                    self._weights.read_ahead(plan.weights, has_time)
                self._read_ahead[path] = plan
        for plan in self._read_ahead.values():
            if plan.follows_shapes and len(paths) > 1 and has_time():
                with suppress(*_MALFORMED):
                    plan.functions.calls()  # imports their modules, which a stream of shapes will need

    def weights_of(self, plan: CompiledPlan) -> WeightSource | None:
        """None if one is missing. The source raises DamagedWeights if bytes turn out wrong."""
        return self._weights.source(plan.weights)

    def write(self, key: str, plan: CompiledPlan, weights: WeightSource) -> Path | None:
        """None if the plan cannot be kept: it calls a custom function, or there is no room for it."""
        try:
            data = file_format.to_bytes(plan)
        except plain_data.NotPlainError:
            return None
        # A model must not push all others out, nor its own weights while they are being written.
        if len(data) + sum(weight.nbytes for weight in plan.weights) > self._most_bytes // 2:
            return None
        if not self._weights.add(plan.weights, weights):
            return None
        path = self.exact_path(key, plan.shapes)
        if plan.follows_shapes:
            path = self.folder / f"{key}-range-{digest_of(plan.shapes, plan.formulas.symbols)}{SUFFIX}"
        self._write(path, data)
        return path

    def update(self, path: Path, plan: CompiledPlan) -> None:
        """Stores the results that the plan's host functions have given since it was written or read."""
        if plan.functions.has_learnt:
            plan.functions.has_learnt = False
            updated = partial(file_format.with_known_results, functions=plan.functions)
            if data := parsed(updated, disk_cache.peek(path)):
                disk_cache.write_file(path, data)

    def recall(self, key: str) -> Any:
        """What `remember` was given for this key, or None."""
        return parsed(plain_data.loads, disk_cache.read_file(self.folder / f"{key}-fact{SUFFIX}"))

    def remember(self, key: str, value: object) -> None:
        """The value must be plain data."""
        self._write(self.folder / f"{key}-fact{SUFFIX}", plain_data.dumps(value))

    def _write(self, path: Path, data: bytes) -> None:
        disk_cache.write_file(path, data)
        disk_cache.prune(self.folder.parent, self._most_bytes)
