"""One inference, from copying in to reading out. Every inference takes this path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import gpu
from ...compiler.codegen.builder import Launch
from ...ir import Array, Shape
from ..device_array import DeviceArray, held_on_host
from ..interface import Argument, Result
from ..workers import copy
from .blocks import DENSE, Lease, Region
from .edges import POOLED_BYTES, Download, Route, Shelf, copy_size
from .executable import Instance
from .replay import Recorded, Replay, Views
from .result_pool import Slot
from .workspace import Lane, Workspace

_CACHE = Route.CACHE  # an enum's members are slow to look up, and a decoder has dozens of caches
_LEAST_SPARE_TOKENS = 128
_SPARE_SHARE = 4  # a cache that has to move gets room for a quarter more


class Run:
    """Making one copies the inputs and finds the commands. That needs the Net's lock; the rest does not."""

    def __init__(
        self, instance: Instance, workspace: Workspace, lane: Lane, arguments: Sequence[Argument]
    ) -> None:
        self._executable, self._sizes = executable, sizes = instance
        self._workspace, self._lane = workspace, lane
        replay: Replay | None = lane.recorded.get(executable)
        if replay is None:
            replay = Replay(executable, workspace, lane)
            lane.recorded[executable] = replay
        views = replay.last_views
        if views is None or views.sizes is not sizes:
            views = replay.last_views = Views(executable.edges, sizes, replay.upload, replay.readback)
        self._replay, self._views = replay, views
        self.arguments: list[Any] = list(arguments)  # an array gives way to its copy
        # The memory that this run brings along. Runs that bring the same share their commands.
        self._key: list[Any] = [sizes.copies]
        self._sources: dict[int, Region] = {}  # by upload
        self._caches: list[Region] = []  # as the executable's external storages
        self._leases: list[Lease] = []  # of each of those
        self._moves: list[gpu.Command] = []
        self._targets: dict[int, tuple[Slot | Lease, Any]] = {}  # by download, with the result

        self._faint_input = None
        for number, name, least in executable.watched_inputs:
            if type(array := arguments[number]) is np.ndarray and _is_faint(array, least):
                self._faint_input = self._faint_input or name
        self._stage()
        if executable.edges.external:
            self._place_caches()
        if views.targeted:
            self._place_results()
        if not lane.flags_are_clear:
            replay.flags.array[:] = 0
            replay.flags.flush()
        lane.flags_are_clear = False
        replay.last_key = key = tuple(self._key)
        self.submission, self.commands = replay.recorded.get(key) or self._record(key)

    def _stage(self) -> None:
        staging, arguments, edges = self._replay.upload, self.arguments, self._executable.edges
        for place, table in self._views.tables:
            place[:] = table
        views, copies = self._views.inputs, []
        for number, argument, dtype in edges.input_uploads:
            array = arguments[argument]
            if type(array) is DeviceArray:
                if array.dtype == dtype:
                    self._sources[number] = region = _region(array)
                    self._key.append((number, region.number))
                    continue
                array = np.asarray(array)
            if (view := views.get(number)) is None:
                offset = edges.uploads[number].staged_at
                view = views[number] = np.ndarray(array.shape, dtype, staging.array, offset)
            arguments[argument] = view
            copies.append((view, array))
        copy(copies)
        staging.flush()

    def _place_caches(self) -> None:
        edges = self._executable.edges
        for shelf, (old_length, length) in zip(edges.shelves, self._sizes.lengths, strict=True):
            lease, regions = self._extended(shelf, old_length, length)
            self._caches += regions
            self._leases += [lease] * len(regions)
        for array in [self.arguments[number] for number in edges.read_caches.values()]:
            self._caches.append(_region(array))
            self._leases.append(array._lease)
        self._key.append(tuple([region.number for region in self._caches]))

    def _extended(self, shelf: Shelf, old_length: int, length: int) -> tuple[Lease, list[Region]]:
        """In place if the rows behind the old caches are free. Otherwise those are copied first."""
        arrays = [self.arguments[number] for number in shelf.arguments or ()]
        old: list[Region] = [array._residence for array in arrays]
        pool, leases = self._workspace.blocks, {array._lease for array in arrays}
        if len(leases) == 1 and len(set(old)) == len(old):
            (last,) = leases
            if lease := last.block.lease(last, length):
                return lease, old
            if length > last.block.capacity:
                pool.retire(last.block)
        most = self._executable.target.binding_room // max(size for size, _ in shelf.rows)
        lease = pool.take(
            shelf.rows, length, min(length + max(length // _SPARE_SHARE, _LEAST_SPARE_TOKENS), most)
        )
        for source, target, (row_bytes, _) in zip(old, lease.block.regions, shelf.rows, strict=False):
            size = copy_size(old_length * row_bytes, min(source.memory.size, target.memory.size))
            self._moves.append(gpu.Copy(_first(source.memory, size), target.memory))
            self._key.append((source.number, size))
        return lease, lease.block.regions

    def _place_results(self) -> None:
        edges, sizes, workspace = self._executable.edges, self._sizes, self._workspace
        for number, size in self._views.targeted:
            download, shape = edges.downloads[number], sizes.shapes[number]
            if download.resident:
                lease = workspace.blocks.take(DENSE, size, size)
                (region,) = lease.block.regions
                self._targets[number] = lease, DeviceArray(shape, download.dtype, region, lease)
                self._key.append(region.number)
            else:
                self._targets[number] = slot, _ = workspace.results.take(shape, download.dtype, size)
                self._key.append(slot.number)
                if slot.buffer is None:
                    self._replay.reserve_staging(number, size)

    def _record(self, key: tuple[Any, ...]) -> Recorded:
        executable, replay, sizes = self._executable, self._replay, self._sizes.copies
        edges, copies_in, copies_out = executable.edges, list(self._moves), list[gpu.Command]()
        for number, (upload, size) in enumerate(zip(edges.uploads, sizes, strict=False)):
            target = executable.memory(replay.buffers, upload.tensor)
            if region := self._sources.get(number):
                copies_in.append(gpu.Copy(_first(region.memory, size), target))
            elif not edges.is_direct:
                copies_in.append(gpu.Copy(gpu.Range(replay.upload, upload.staged_at, size), target))
        for number, (download, size) in enumerate(
            zip(edges.downloads, sizes[len(edges.uploads) :], strict=True)
        ):
            if download.route in (Route.COPIED, Route.RESIDENT):
                source = executable.memory(replay.buffers, download.tensor)
                copies_out.append(gpu.Copy(_first(source, size), self._target(number, download, source.size)))
        caches = {lease.block for lease in self._leases}
        is_the_only_one = len(key) == 1 and not executable.follows_shapes
        recorded = replay.record(executable, copies_in, copies_out, self._caches, caches, is_the_only_one)
        fed = [x._lease for x in self.arguments if type(x) is DeviceArray]
        holders = [*fed, *self._leases, *(holder for holder, _ in self._targets.values())]
        return replay.recorded.add(key, recorded, {x.block if type(x) is Lease else x for x in holders})

    def _target(self, number: int, download: Download, most: int) -> gpu.Range:
        replay = self._replay
        if number not in self._targets:
            return gpu.Range(replay.readback, download.place, min(most, POOLED_BYTES))
        holder, _ = self._targets[number]
        if isinstance(holder, Lease):
            return holder.block.regions[0].memory
        buffer = holder.buffer or replay.staging[number]
        return gpu.Range(buffer, 0, buffer.size)

    def loss(self) -> str | None:
        """What fp16 could not hold, once the submission has ended."""
        if launch := self._overflow():
            names = launch.piece.group.layer_names()
            layers = "layer" if len(names) == 1 else "the fused layers"
            return f"A value overflows fp16 in {layers} {', '.join(map(repr, names))}."
        if self._faint_input is not None:
            return (
                f"The values of input {self._faint_input!r} are so small that what follows underflows fp16."
            )
        return None

    def arguments_as_given(self) -> list[Any]:
        """For a redo, once the submission has ended. The caller may have changed its arrays since."""
        edges, arguments, staging = self._executable.edges, list(self.arguments), self._replay.upload
        for number, argument, dtype in edges.input_uploads:
            if number not in self._sources:
                view = arguments[argument]
                staged = gpu.Range(staging, edges.uploads[number].staged_at, view.nbytes)
                arguments[argument] = self._workspace.device.download(staged).view(dtype).reshape(view.shape)
        return arguments

    def _overflow(self) -> Launch | None:
        """The first launch in which a value was too large for fp16."""
        replay, executable = self._replay, self._executable
        replay.flags.invalidate()
        if replay.flag_bytes.tobytes() == replay.no_flags:
            self._lane.flags_are_clear = True
            return executable.overflowing_weights
        first = int(np.flatnonzero(replay.flag_bytes)[0]) // executable.flag_stride
        return executable.overflowing_weights or executable.guarded[first]

    def results(self) -> list[Result]:
        """Once the submission has ended."""
        self._replay.readback.invalidate()
        results: list[Result] = []
        for number, view in enumerate(self._views.results):
            results.append(self._unstaged(number) if view is None else view.copy())
        return results

    def _unstaged(self, number: int) -> Result:
        download, shape = self._executable.edges.downloads[number], self._sizes.shapes[number]
        if download.route is _CACHE:
            place = download.place
            return DeviceArray(shape, download.dtype, self._caches[place], self._leases[place])
        return (
            self._from_target(number, shape) if number in self._targets else self._passed_on(download, shape)
        )

    def _from_target(self, number: int, shape: Shape) -> Result:
        holder, result = self._targets[number]
        if isinstance(holder, Slot) and holder.buffer is None:
            staging = self._replay.staging[number]
            staging.invalidate()
            copy([(result, np.ndarray(shape, result.dtype, staging.array))])
        return result  # type: ignore[no-any-return]

    def _passed_on(self, download: Download, shape: Shape) -> Result:
        if download.route is Route.CONSTANT:
            source = self._sizes.constants[download.place]
        else:
            source = self.arguments[download.place]
            if download.resident:
                return source  # type: ignore[no-any-return]
        with np.errstate(all="ignore"):
            array: Array = np.array(source, download.dtype, order="C").reshape(shape)
        return held_on_host(array) if download.resident else array


def _is_faint(array: Array, least: float) -> bool:
    """A few values mostly tell."""
    last = array.size - 1
    for place in (last // 2, last // 3, last, 0, last // 5, last - last // 7):
        if abs(array.item(place)) >= least:
            return False
    return bool(0 < max(float(array.max()), -float(array.min())) < least)


def _region(array: DeviceArray) -> Region:
    assert isinstance(array._residence, Region)
    return array._residence


def _first(memory: gpu.Range, size: int) -> gpu.Range:
    return gpu.Range(memory.buffer, memory.offset, min(size, memory.size))
