"""A compiled plan that is loaded on a device: its pipelines and weights, and the commands that run it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ... import gpu
from ...array_types import Array, Shape, Shapes
from ...plan.compiled import (
    DIRECT_INPUTS,
    FLAGS,
    IMAGE,
    INPUTS,
    UNIFORMS,
    WEIGHT,
    BufferId,
    BufferRange,
    CompiledPlan,
    Dispatch,
    Table,
    WeightSource,
)
from ...plan.formulas import Evaluator, HostFunctions, Values, getter
from .weights import DeviceWeight
from .workspace import Workspace

# These limit the cache of each table that the host computes from the shapes.
_REMEMBERED_TABLES, _REMEMBERED_TABLE_BYTES = 4096, 32 << 20

Buffers = Mapping[BufferId, gpu.Range]


class Sizes(NamedTuple):
    """All that differs between the shapes that one plan serves."""

    copies: tuple[int, ...]  # the bytes of each upload, then of each download
    shapes: tuple[Shape, ...]  # the results' shapes, as the caller gets them
    tables: list[Array]  # the bytes of each upload that is not an input
    constants: dict[int, Array]  # the results that are constants, by download
    lengths: list[tuple[int, int]]  # each group of caches' length, before and after the run


class Instance(NamedTuple):
    """An executable with its sizes for one shape."""

    executable: Executable
    sizes: Sizes


class Executable:
    """Any thread may load a plan, without the Net's lock."""

    def __init__(self, plan: CompiledPlan, weights: WeightSource, workspace: Workspace) -> None:
        self.plan = plan
        self.buffer_sizes = dict(plan.buffers)
        self.staging = DIRECT_INPUTS if DIRECT_INPUTS in self.buffer_sizes else INPUTS
        self.input_uploads = [  # the number, the argument and the dtype of each
            (number, upload.argument, np.dtype(upload.dtype))
            for number, upload in enumerate(plan.uploads)
            if upload.argument is not None
        ]
        self.dtypes = [np.dtype(download.dtype) for download in plan.downloads]
        self._sizes_for = _SizeFinder(plan)
        workspace.check_room(plan)
        self._images = workspace.images(plan.images)
        self.weights: list[DeviceWeight] = []
        self._pipelines = workspace.device.pipelines(
            pipeline_specs(plan), lambda: self.weights.extend(workspace.weights.place(plan.weights, weights))
        )
        self._own_buffers = {(WEIGHT, number): weight.memory for number, weight in enumerate(self.weights)}
        if plan.uniforms:
            self._own_buffers[UNIFORMS] = _uploaded(workspace.device, np.array(plan.uniforms, np.int32))
        overflowing = {(WEIGHT, number) for number, weight in enumerate(self.weights) if weight.overflows}
        self.overflowing_weights = (
            self._first_to_bind(lambda x: x.buffer in overflowing) if overflowing else None
        )

    def instance(self, shapes: Shapes) -> Instance | None:
        """None if the shapes are outside the plan's range."""
        sizes = self._sizes_for(shapes)
        return sizes and Instance(self, sizes)

    def flagged_at(self, byte: int) -> Dispatch | None:
        """The dispatch that owns this byte of the overflow flags."""
        return self._first_to_bind(lambda x: x.buffer == FLAGS and x.offset <= byte < x.offset + 4)

    def _first_to_bind(self, is_meant: Callable[[BufferRange], bool]) -> Dispatch | None:
        return next((each for each in self.plan.dispatches if any(map(is_meant, each.bindings))), None)

    def commands(self, shared: Buffers) -> Iterable[list[gpu.Command]]:
        """The dispatches, wave after wave. `shared` has the workspace's buffers, and the caches."""
        buffers = {**shared, **self._own_buffers}
        for wave in self.plan.waves:
            commands: list[gpu.Command] = []
            for dispatch in wave:
                resources = [
                    self._images[x.buffer[1]] if x.buffer[0] == IMAGE else located(x, buffers)
                    for x in dispatch.bindings
                ]
                if dispatch.starts_submission:
                    commands += [gpu.Barrier(), gpu.Cut()]  # the pieces of a tensor may bind the same range
                push, grid = struct.pack(f"{len(dispatch.push)}i", *dispatch.push), dispatch.grid
                groups = located(grid, buffers) if isinstance(grid, BufferRange) else grid
                commands.append(gpu.Dispatch(self._pipelines[dispatch.pipeline], resources, push, groups))
            yield commands


def located(part: BufferRange, buffers: Buffers) -> gpu.Range:
    whole, size = buffers[part.buffer], part.size
    return gpu.Range(
        whole.buffer, whole.offset + part.offset, whole.size - part.offset if size is None else size
    )


def pipeline_specs(plan: CompiledPlan) -> list[gpu.PipelineSpec]:
    return [gpu.PipelineSpec(plan.shaders[pipeline.shader], *pipeline[1:]) for pipeline in plan.pipelines]


def _uploaded(device: gpu.Device, array: Array) -> gpu.Range:
    buffer = device.buffer(array.nbytes, "device")
    device.upload([(buffer, 0, array)])
    return gpu.Range(buffer, 0, array.nbytes)


class _SizeFinder:
    """Works out a plan's Sizes. A language model has a new shape for each token, so this must be quick."""

    def __init__(self, plan: CompiledPlan) -> None:
        self._evaluate = Evaluator(plan.formulas, plan.functions)
        self._copies = getter([x.nbytes for x in plan.uploads] + [x.nbytes for x in plan.downloads])
        distinct = list(dict.fromkeys(download.shape for download in plan.downloads))
        self._distinct_shapes = [getter(slots) for slots in distinct]
        self._shapes = getter([distinct.index(download.shape) for download in plan.downloads])
        self._lengths = [getter([group.old_length, group.length]) for group in plan.cache_groups]
        self._tables = [_table_maker(upload.table, plan.functions) for upload in plan.uploads if upload.table]
        if plan.words:
            places = {slot: place for place, slot in enumerate(dict.fromkeys(plan.words))}
            order = np.array([places[slot] for slot in plan.words], np.intp)
            self._tables.append(partial(_words, getter(list(places)), order))
        self._constants = {
            number: _table_maker(download.table, plan.functions)
            for number, download in enumerate(plan.downloads)
            if download.table
        }

    def __call__(self, shapes: Shapes) -> Sizes | None:
        values = self._evaluate(shapes)
        if values is None:
            return None
        return Sizes(
            self._copies(values),
            self._shapes(tuple([shape(values) for shape in self._distinct_shapes])),
            [table(values) for table in self._tables],
            {number: table(values) for number, table in self._constants.items()},
            [lengths(values) for lengths in self._lengths],
        )


def _words(distinct: Callable[[Values], Any], order: Array, values: Values) -> Array:
    return np.array(distinct(values), np.int32).take(order).view(np.uint8)


def _table_maker(table: Table, functions: HostFunctions) -> Callable[[Values], Array]:
    remembered = min(max(_REMEMBERED_TABLE_BYTES // max(table.nbytes, 1), 1), _REMEMBERED_TABLES)
    arguments = getter(table.arguments)
    array = lru_cache(remembered)(lambda *values: functions.calls()[table.function](*values))
    return lambda values: array(*arguments(values))
