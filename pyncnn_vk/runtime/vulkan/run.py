"""One inference, from copying in to reading out. Every inference takes this path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import gpu
from ...array_types import Array
from ...plan.compiled import INPUTS, POOLED_BYTES, CacheGroup, Dispatch, Download
from ...plan.formulas import copy_size
from ...workers import copy
from ..device_array import DeviceArray, held_on_host
from ..interface import Argument, Result
from .blocks import DENSE, Lease, Region
from .executable import Instance, located
from .faint_inputs import faint_input
from .replay import Recorded, replay_of
from .result_pool import Slot
from .workspace import ExecutionContext, Workspace

_LEAST_SPARE_TOKENS = 128
_SPARE_SHARE = 4  # a cache that has to move gets room for a quarter more


class _Memory(NamedTuple):
    """What a run copies and binds beside the workspace. Runs that agree in it share their commands."""

    copies: tuple[int, ...]  # the bytes of each upload and download
    sources: tuple[tuple[int, int], ...]  # each upload from a DeviceArray, with its region's number
    moves: tuple[tuple[int, int], ...]  # each cache that must move: its old region's number, and its bytes
    caches: tuple[int, ...]  # the numbers of the caches' regions
    targets: tuple[int, ...]  # the numbers of the regions and slots that receive results


class Run:
    """`prepare` needs the Net's lock. Waiting for the submission and reading the results do not."""

    def __init__(self, instance: Instance, workspace: Workspace, context: ExecutionContext) -> None:
        self._executable, self._sizes = instance
        self._plan, self._workspace, self._context = instance.executable.plan, workspace, context
        self._replay = replay_of(instance.executable, workspace, context)
        self._views = self._replay.views(instance)
        self._arguments: list[Any] = []  # each array is replaced by its staged copy
        self._sources: dict[int, Region] = {}  # the regions of resident inputs, by upload
        self._caches: list[Region] = []  # in the order of the plan's CACHE buffers
        self._leases: list[Lease] = []  # the lease of each cache
        self._moves: list[tuple[Region, Region, int]] = []  # the old cache, the new one, and the bytes
        self._targets: dict[int, tuple[Slot | Lease, Any]] = {}  # each result's memory and array, by download
        self._wrapped: dict[int, DeviceArray] = {}  # the caches as results, by download
        self._faint_input: str | None = None

    def prepare(self, arguments: Sequence[Argument]) -> Recorded:
        """Copies the inputs and finds memory for the results. Returns the commands to submit."""
        plan, replay = self._plan, self._replay
        if plan.watched_inputs:
            self._faint_input = faint_input(plan, arguments)
        self._arguments = list(arguments)
        sources = self._stage_inputs()
        moves, caches = self._place_caches() if plan.cache_groups or plan.read_caches else ((), ())
        targets = self._place_results() if self._views.targeted else ()
        self._clear_flags()
        replay.last_key = key = self._sizes.copies, sources, moves, caches, targets
        return replay.recorded.get(key) or self._record(_Memory(*key))

    def _stage_inputs(self) -> tuple[tuple[int, int], ...]:
        staging, arguments = self._replay.upload, self._arguments
        for place, table in self._views.tables:
            place[:] = table
        views, copies, sources = self._views.inputs, [], []
        for number, argument, dtype in self._executable.input_uploads:
            array = arguments[argument]
            if type(array) is DeviceArray:
                if array.dtype == dtype:
                    self._sources[number] = region = _region(array)
                    sources.append((number, region.number))
                    continue
                array = np.asarray(array)
            if (view := views.get(number)) is None:
                offset = self._plan.uploads[number].staged_at
                view = views[number] = np.ndarray(array.shape, dtype, staging.array, offset)
            arguments[argument] = view
            copies.append((view, array))
        copy(copies)
        staging.flush()
        return tuple(sources)

    def _place_caches(self) -> tuple[tuple[tuple[int, int], ...], tuple[int, ...]]:
        for group, (old_length, length) in zip(self._plan.cache_groups, self._sizes.lengths, strict=True):
            lease, regions = self._extended(group, old_length, length)
            self._caches += regions
            self._leases += [lease] * len(regions)
        for array in [self._arguments[number] for number in self._plan.read_caches]:
            self._caches.append(_region(array))
            self._leases.append(array._lease)
        moves = tuple([(source.number, size) for source, _, size in self._moves])
        return moves, tuple([region.number for region in self._caches])

    def _extended(self, group: CacheGroup, old_length: int, length: int) -> tuple[Lease, list[Region]]:
        """Caches grow in place if the rows behind them are free. Otherwise they are copied first."""
        arrays = [self._arguments[number] for number in group.arguments]
        old: list[Region] = [array._residence for array in arrays]
        pool, leases = self._workspace.blocks, {array._lease for array in arrays}
        if len(leases) == 1 and len(set(old)) == len(old):
            (last,) = leases
            if lease := last.block.lease(last, length):
                return lease, old
            if length > last.block.capacity:
                pool.retire(last.block)
        capacity = min(length + max(length // _SPARE_SHARE, _LEAST_SPARE_TOKENS), group.most_tokens)
        lease = pool.take(group.rows, length, capacity)
        for source, target, (row_bytes, _) in zip(old, lease.block.regions, group.rows, strict=False):
            size = copy_size(old_length * row_bytes, min(source.memory.size, target.memory.size))
            self._moves.append((source, target, size))
        return lease, lease.block.regions

    def _place_results(self) -> tuple[int, ...]:
        workspace, numbers = self._workspace, []
        for number, size in self._views.targeted:
            shape, dtype = self._sizes.shapes[number], self._executable.dtypes[number]
            if self._plan.downloads[number].resident:
                lease = workspace.blocks.take(DENSE, size, size)
                (region,) = lease.block.regions
                self._targets[number] = lease, DeviceArray(shape, dtype, region, lease)
                numbers.append(region.number)
            else:
                self._targets[number] = slot, _ = workspace.results.take(shape, dtype, size)
                numbers.append(slot.number)
                if slot.buffer is None:
                    self._replay.reserve_staging(number, size)
        return tuple(numbers)

    def _clear_flags(self) -> None:
        if not self._context.flags_are_clear:
            self._replay.flags.array[:] = 0
            self._replay.flags.flush()
        self._context.flags_are_clear = False

    def _record(self, memory: _Memory) -> Recorded:
        replay, count = self._replay, len(self._plan.uploads)
        copies_in, copies_out = (
            self._copies_in(memory.copies[:count]),
            self._copies_out(memory.copies[count:]),
        )
        blocks = {lease.block for lease in self._leases}
        is_the_only_one = not any(memory[1:]) and not self._plan.follows_shapes
        recorded = replay.record(
            self._executable, copies_in, copies_out, self._caches, blocks, is_the_only_one
        )
        fed = [x._lease for x in self._arguments if type(x) is DeviceArray]
        holders = [*fed, *self._leases, *(holder for holder, _ in self._targets.values())]
        return replay.recorded.add(memory, recorded, {x.block if type(x) is Lease else x for x in holders})

    def _copies_in(self, sizes: Sequence[int]) -> list[gpu.Command]:
        replay = self._replay
        copies: list[gpu.Command] = [
            gpu.Copy(_first(source.memory, size), target.memory) for source, target, size in self._moves
        ]
        for number, (upload, size) in enumerate(zip(self._plan.uploads, sizes, strict=True)):
            target = located(upload.target, replay.buffers)
            if region := self._sources.get(number):
                copies.append(gpu.Copy(_first(region.memory, size), target))
            elif self._executable.staging == INPUTS:
                copies.append(gpu.Copy(gpu.Range(replay.upload, upload.staged_at, size), target))
        return copies

    def _copies_out(self, sizes: Sequence[int]) -> list[gpu.Command]:
        copies: list[gpu.Command] = []
        for number, (download, size) in enumerate(zip(self._plan.downloads, sizes, strict=True)):
            if download.source:
                source = located(download.source, self._replay.buffers)
                copies.append(gpu.Copy(_first(source, size), self._target(number, download, source.size)))
        return copies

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
        """Says what fp16 could not hold, if anything. The submission must have ended."""
        if dispatch := self._overflow():
            layers = "layer" if len(dispatch.layers) == 1 else "the fused layers"
            return f"A value overflows fp16 in {layers} {', '.join(map(repr, dispatch.layers))}."
        if self._faint_input is not None:
            return (
                f"The values of input {self._faint_input!r} are so small that what follows underflows fp16."
            )
        return None

    def arguments_as_given(self) -> list[Any]:
        """Reads the inputs back for a redo, as the caller may have changed its arrays since the start."""
        arguments, staging = list(self._arguments), self._replay.upload
        for number, argument, dtype in self._executable.input_uploads:
            if number not in self._sources:
                view = arguments[argument]
                staged = gpu.Range(staging, self._plan.uploads[number].staged_at, view.nbytes)
                arguments[argument] = self._workspace.device.download(staged).view(dtype).reshape(view.shape)
        return arguments

    def _overflow(self) -> Dispatch | None:
        """The first dispatch in which a value was too large for fp16."""
        replay, executable = self._replay, self._executable
        replay.flags.invalidate()
        if replay.flag_bytes.tobytes() == replay.no_flags:
            self._context.flags_are_clear = True
            return executable.overflowing_weights
        return executable.overflowing_weights or executable.flagged_at(
            int(np.flatnonzero(replay.flag_bytes)[0])
        )

    def wrap_caches(self) -> None:
        """Makes the caches' DeviceArrays. A decoder has dozens, so this is done while the device works."""
        if self._caches and not self._wrapped:
            shapes, dtypes = self._sizes.shapes, self._executable.dtypes
            self._wrapped = {
                n: DeviceArray(shapes[n], dtypes[n], self._caches[x.place], self._leases[x.place])
                for n, x in enumerate(self._plan.downloads)
                if x.route == "cache"
            }

    def results(self) -> list[Result]:
        """The results, in the order of the plan's downloads. The submission must have ended."""
        self._replay.readback.invalidate()
        self.wrap_caches()
        wrapped = self._wrapped
        return [
            wrapped.get(number) or self._unstaged(number) if view is None else view.copy()
            for number, view in enumerate(self._views.results)
        ]

    def _unstaged(self, number: int) -> Result:
        return self._from_target(number) if number in self._targets else self._passed_on(number)

    def _from_target(self, number: int) -> Result:
        holder, result = self._targets[number]
        if isinstance(holder, Slot) and holder.buffer is None:
            staging = self._replay.staging[number]
            staging.invalidate()
            copy([(result, np.ndarray(result.shape, result.dtype, staging.array))])
        return result  # type: ignore[no-any-return]

    def _passed_on(self, number: int) -> Result:
        download = self._plan.downloads[number]
        if download.route == "constant":
            source = self._sizes.constants[number]
        else:
            source = self._arguments[download.place]
            if download.resident:
                return source  # type: ignore[no-any-return]
        with np.errstate(all="ignore"):
            array: Array = np.array(source, download.dtype, order="C").reshape(self._sizes.shapes[number])
        return held_on_host(array) if download.resident else array


def run_now(instance: Instance, workspace: Workspace, arguments: Sequence[Argument]) -> Run:
    """Runs in the workspace's own context, and waits for the end."""
    run = Run(instance, workspace, workspace.context)
    run.prepare(arguments).submission.run()
    return run


def _region(array: DeviceArray) -> Region:
    assert isinstance(array._residence, Region)
    return array._residence


def _first(memory: gpu.Range, size: int) -> gpu.Range:
    return gpu.Range(memory.buffer, memory.offset, min(size, memory.size))
