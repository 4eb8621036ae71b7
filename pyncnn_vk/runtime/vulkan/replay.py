"""An executable's recorded commands in one context, for each set of buffers that runs have brought."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ... import gpu
from ...array_types import Array
from ...plan.compiled import CACHE, FLAGS, POOLED_BYTES, RESULTS
from ..collector import collector_paused
from .blocks import Region
from .executable import Executable, Instance
from .workspace import ExecutionContext, Workspace

_Value = TypeVar("_Value")
_MOST_RECORDINGS = 128


class Recorded(NamedTuple):
    submission: gpu.Submission
    commands: list[gpu.Command]


class Views:
    """One shape's arrays in the staging buffers. Making these views anew would double a run's Python time."""

    def __init__(self, instance: Instance, upload: gpu.Buffer, readback: gpu.Buffer) -> None:
        executable, sizes = instance
        plan, self.sizes = executable.plan, sizes
        self.inputs: dict[int, Array] = {}  # by upload; each is made when an array is first fed
        starts = [each.staged_at for each in plan.uploads if each.argument is None]
        self.tables = [
            (upload.array[start : start + table.size], table)
            for start, table in zip(starts, sizes.tables, strict=True)
        ]
        self.results: list[Array | None] = [None] * len(plan.downloads)  # None for one that is not staged
        self.targeted: list[tuple[int, int]] = []  # the downloads that need memory of their own, with bytes
        for number, size in enumerate(sizes.copies[len(plan.uploads) :]):
            if not size:
                continue
            download, dtype = plan.downloads[number], executable.dtypes[number]
            if size >= POOLED_BYTES or download.resident:
                self.targeted.append((number, size))
            else:
                self.results[number] = np.ndarray(sizes.shapes[number], dtype, readback.array, download.place)


def replay_of(executable: Executable, workspace: Workspace, context: ExecutionContext) -> Replay:
    replay: Replay | None = context.recorded.get(executable)
    if replay is None:
        replay = Replay(executable, workspace, context)
        context.recorded[executable] = replay
    return replay


def recorder_of(executables: Sequence[Executable], workspace: Workspace) -> Callable[[], None]:
    """Finds their memory, which needs the Net's lock. The result records their dispatches, which does not.

    All the memory is found first, since a plan that grows the workspace undoes earlier recordings.
    """
    # The commands of a plan with caches depend on the caches that a run brings.
    executables = [x for x in executables if not (x.plan.cache_groups or x.plan.read_caches)]
    for executable in executables:
        workspace.reserve(executable.buffer_sizes, workspace.context)
    replays = [replay_of(executable, workspace, workspace.context) for executable in executables]

    @collector_paused()
    def record() -> None:
        for replay, executable in zip(replays, executables, strict=True):
            replay.body(executable)

    return record


class Replay:
    """Its executable and its context own it, so it must hold no reference to either."""

    def __init__(self, executable: Executable, workspace: Workspace, context: ExecutionContext) -> None:
        workspace.reserve(executable.buffer_sizes, context)
        self.device, reserved = workspace.device, workspace.buffers | context.buffers
        self.buffers = {
            name: gpu.Range(reserved[name], 0, reserved[name].size) for name in executable.buffer_sizes
        }
        self.upload, self.readback, self.flags = (
            reserved[name] for name in (executable.staging, RESULTS, FLAGS)
        )
        self.flag_bytes = self.flags.array[: executable.buffer_sizes[FLAGS]]
        self.no_flags = bytes(len(self.flag_bytes))
        self.recorded: _WhileAlive[Recorded] = _WhileAlive()
        self._bodies: _WhileAlive[tuple[gpu.Recording, list[gpu.Command]]] = _WhileAlive()
        self.staging: dict[int, gpu.Buffer] = {}  # for pooled results that the device cannot write itself
        self.last_key: Hashable = None
        self._views: Views | None = None

    def views(self, instance: Instance) -> Views:
        if self._views is None or self._views.sizes is not instance.sizes:
            self._views = Views(instance, self.upload, self.readback)
        return self._views

    def reserve_staging(self, download: int, nbytes: int) -> None:
        if download not in self.staging or self.staging[download].size < nbytes:
            self.recorded = _WhileAlive()
            self.staging.pop(download, None)
            self.staging[download] = self.device.buffer(nbytes, "readback")

    @collector_paused()
    def record(
        self,
        executable: Executable,
        copies_in: list[gpu.Command],
        copies_out: list[gpu.Command],
        caches: Sequence[Region],
        blocks: Iterable[object],
        is_the_only_one: bool,
    ) -> Recorded:
        """If other runs may need other copies, the dispatches are recorded apart, for all to share."""
        device = self.device
        if is_the_only_one:
            commands = _in_turn([copies_in, *executable.commands(self.buffers), copies_out])
            return Recorded(device.submission([device.record(commands)]), commands)
        body, dispatches = self.body(executable, caches, blocks)
        head, tail = ([device.record(copies)] if copies else [] for copies in (copies_in, copies_out))
        return Recorded(
            device.submission([*head, body, *tail]), _in_turn([copies_in, dispatches, copies_out])
        )

    def body(
        self, executable: Executable, caches: Sequence[Region] = (), blocks: Iterable[object] = ()
    ) -> tuple[gpu.Recording, list[gpu.Command]]:
        """The dispatches without the copies, recorded once for each set of caches, which lie in `blocks`."""
        key = tuple([region.number for region in caches])
        if found := self._bodies.get(key):
            return found
        bound = {(CACHE, number): region.memory for number, region in enumerate(caches)}
        commands = _in_turn(executable.commands(self.buffers | bound))
        return self._bodies.add(key, (self.device.record(commands), commands), blocks)


def _in_turn(steps: Iterable[list[gpu.Command]]) -> list[gpu.Command]:
    commands: list[gpu.Command] = []
    for step in steps:
        commands += [gpu.Barrier(), *step] if commands and step else step
    return commands


class _WhileAlive(Generic[_Value]):
    """A bounded cache. An entry keeps its owners' device memory alive, so it is dropped with any of them."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[_Value, list[weakref.ref[Any]]]] = {}

    def get(self, key: Hashable) -> _Value | None:
        entry = self._entries.get(key)
        return entry[0] if entry else None

    def add(self, key: Hashable, value: _Value, owners: Iterable[object]) -> _Value:
        for old in list(self._entries)[: 1 - _MOST_RECORDINGS]:
            self._entries.pop(old, None)
        forget: Callable[[Any], None] = partial(_forget, weakref.ref(self), key)
        self._entries[key] = value, [weakref.ref(owner, forget) for owner in owners]
        return value


def _forget(cache: weakref.ref[_WhileAlive[Any]], key: Hashable, owner: object) -> None:
    if alive := cache():
        alive._entries.pop(key, None)
