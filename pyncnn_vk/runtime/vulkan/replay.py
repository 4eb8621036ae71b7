"""An executable's recorded commands on one lane, for each set of buffers that runs have brought."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ... import gpu
from ...ir import Array
from .blocks import Region
from .edges import POOLED_BYTES, Edges, Route, Sizes
from .executable import Executable
from .workspace import FLAGS, RESULTS, Lane, Workspace

_Value = TypeVar("_Value")
_MOST_RECORDINGS = 128
_STAGED = (Route.DIRECT, Route.COPIED)


class Recorded(NamedTuple):
    submission: gpu.Submission
    commands: list[gpu.Command]


class Views:
    """Where one shape's arrays lie in the staging buffers. Finding that would take half of a run's Python."""

    def __init__(self, edges: Edges, sizes: Sizes, upload: gpu.Buffer, readback: gpu.Buffer) -> None:
        self.sizes = sizes
        self.inputs: dict[int, Array] = {}  # by upload; each is made when an array is first fed
        self.tables = [
            (upload.array[staged.staged_at : staged.staged_at + table.size], table)
            for staged, table in zip(edges.table_uploads, sizes.tables, strict=True)
        ]
        self.results: list[Array | None] = [None] * len(edges.downloads)  # None: it is not staged
        self.targeted: list[tuple[int, int]] = []  # the downloads that need memory of their own, with bytes
        for number, size in enumerate(sizes.copies[len(edges.uploads) :]):
            route, _, dtype, place, resident = edges.downloads[number]
            if size >= POOLED_BYTES or (size and resident):
                self.targeted.append((number, size))
            elif route in _STAGED:
                self.results[number] = np.ndarray(sizes.shapes[number], dtype, readback.array, place)


class Replay:
    """Holds no reference to its executable or its lane: they own it."""

    def __init__(self, executable: Executable, workspace: Workspace, lane: Lane) -> None:
        workspace.reserve(executable.sizes, lane)
        self.device = workspace.device
        self.buffers: dict[Any, Any] = {
            name: (workspace.buffers | lane.buffers)[name] for name in executable.sizes
        }
        self.upload, self.readback, self.flags = (
            lane.buffers[name] for name in (executable.edges.staging, RESULTS, FLAGS)
        )
        self.flag_bytes = self.flags.array[: executable.sizes[FLAGS]]
        self.no_flags = bytes(len(self.flag_bytes))
        self.recorded: _WhileAlive[Recorded] = _WhileAlive()
        self._bodies: _WhileAlive[tuple[gpu.Recording, list[gpu.Command]]] = _WhileAlive()
        self.staging: dict[int, gpu.Buffer] = {}  # for pooled results that the device cannot write itself
        self.last_key: Hashable = None
        self.last_views: Views | None = None

    def reserve_staging(self, download: int, nbytes: int) -> None:
        if download not in self.staging or self.staging[download].size < nbytes:
            self.recorded = _WhileAlive()
            self.staging.pop(download, None)
            self.staging[download] = self.device.buffer(nbytes, "readback")

    def record(
        self,
        executable: Executable,
        copies_in: list[gpu.Command],
        copies_out: list[gpu.Command],
        caches: Sequence[Region],
        blocks: Iterable[object],
        is_the_only_one: bool,
    ) -> Recorded:
        """The dispatches are recorded apart from the copies if other runs may need other copies."""
        device = self.device
        buffers = self.buffers | {s: x.memory for s, x in zip(executable.edges.external, caches, strict=True)}
        if is_the_only_one:
            commands = _in_turn([copies_in, *executable.dispatches(buffers), copies_out])
            return Recorded(device.submission([device.record(commands)]), commands)

        def record_body() -> tuple[gpu.Recording, list[gpu.Command]]:
            commands = _in_turn(executable.dispatches(buffers))
            return device.record(commands), commands

        key = tuple([region.number for region in caches])
        body, dispatches = self._bodies.get(key) or self._bodies.add(key, record_body(), blocks)
        head, tail = ([device.record(copies)] if copies else [] for copies in (copies_in, copies_out))
        return Recorded(
            device.submission([*head, body, *tail]), _in_turn([copies_in, dispatches, copies_out])
        )


def _in_turn(steps: Iterable[list[gpu.Command]]) -> list[gpu.Command]:
    commands: list[gpu.Command] = []
    for step in steps:
        commands += [gpu.Barrier(), *step] if commands and step else step
    return commands


class _WhileAlive(Generic[_Value]):
    """A bounded cache. An entry keeps its owners' device memory, so it goes when any of them does."""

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
