"""A compiled graph with its pipelines and weights, and the dispatches that run it."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ... import gpu
from ...compiler.codegen.builder import Binding, History, Launch, Reuse
from ...compiler.kernels import compile_graph
from ...compiler.kernels.launching import launch_for
from ...compiler.layout import Storage
from ...compiler.passes.caches import CacheForm, bind_caches
from ...compiler.passes.dump import Dump
from ...compiler.passes.program import ALIGNMENT, aligned
from ...compiler.target import Target
from ...ir import Input, Tensor
from ...ir.symbolic import Trace, is_symbolic, room
from ..interface import Delivery
from .edges import Edges, Sizes, is_computed
from .shape_words import ShapeWords
from .workspace import FLAGS, RESULTS, TABLES, Name, Workspace

_TOLERATED_SLOWDOWN = 1.4  # of tiles that were chosen for another shape, before a new plan chooses again
_WORK_GROWTH = 2


class Call(NamedTuple):
    """What a graph is compiled for, beside its target."""

    delivery: Delivery = Delivery()
    caches: Mapping[int, CacheForm] = {}  # the inputs that are caches on this device
    trace: Trace | None = None
    least_peaks: Mapping[Tensor, float] = {}  # see `Needs`


class Instance(NamedTuple):
    """An executable, for one shape."""

    executable: Executable
    sizes: Sizes


class Executable:
    def __init__(
        self,
        workspace: Workspace,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        target: Target,
        history: History | None,
        call: Call = Call(),  # noqa: B008
    ) -> None:
        """With a history, its pipelines are made to serve other shapes as well."""
        device, delivery = workspace.device, call.delivery
        self.target = target
        dump = Dump()
        results = bind_caches(
            outputs, {inputs[n]: form for n, form in call.caches.items()}, delivery.resident, target
        )
        numbers = [n for n, (t, _) in enumerate(results) if is_computed(t, n, delivery)]
        resident = {place for place, n in enumerate(numbers) if n in delivery.resident}
        self.program = program = compile_graph([results[n][0] for n in numbers], target, dump, resident)
        reuse = Reuse(history, history is not None and (call.trace is None or call.trace.pinned))
        self.waves = [[launch_for(p, program, target, reuse) for p in wave] for wave in program.waves]
        self.launches = launches = [launch for wave in self.waves for launch in wave]
        for launch in launches:
            dump.write(f"{launch.kernel.split()[0]}.comp", partial(_listing, launch, dump))
        _guard_tiles(launches)
        self._cuts = _cuts(launches, target.submission_flops)
        self.guarded = [launch for launch in launches if launch.guarded]
        self.watched_inputs = [
            (number, t.op.name, call.least_peaks[t])
            for number, t in enumerate(inputs)
            if self.guarded and t in call.least_peaks and isinstance(t.op, Input) and t.dtype == "float32"
        ]
        self.flag_stride = max(target.capabilities.offset_alignment, 16)

        self._words = ShapeWords(launches, target.capabilities.offset_alignment)
        self.edges = edges = Edges(
            program, inputs, results, self._words, delivery, target.capabilities.direct_inputs
        )
        self.follows_shapes = bool(call.trace and call.trace.has_symbols)
        self._uploaded: dict[Tensor | None, tuple[Name, int]] = (  # those that lie outside the arenas
            {upload.tensor: (edges.staging, upload.staged_at) for upload in edges.uploads}
            if edges.is_direct
            else {upload.tensor: (TABLES, upload.table_at) for upload in edges.table_uploads}
        )
        self._staged = {download.tensor: download.place for download in edges.downloads}
        self.sizes: dict[Name, int] = {
            **{("device", number): size for number, size in enumerate(program.arenas)},
            **{name: size for name, size in edges.buffer_sizes.items() if size or name != TABLES},
            FLAGS: len(self.guarded) * self.flag_stride,
        }

        weights = {
            t: p.layout for t, p in program.placements.items() if t.is_constant and t not in self._uploaded
        }
        self.constants = workspace.constants.place(weights, workspace.shortfall(self.sizes))
        self._images = workspace.images(program.images)
        overflowing = {t for t, resident in self.constants.items() if resident.overflows}
        self.overflowing_weights = next(
            (launch for launch in launches if any(b.tensor in overflowing for b in launch.bindings)), None
        )
        self._pipelines = device.pipelines([pipeline_spec(launch) for launch in launches])
        self._uniforms = _upload_uniforms(device, launches)

    @property
    def dims(self) -> Sequence[Any]:
        return self.edges.dims

    def instance(self, values: Any) -> Instance:
        return Instance(self, self.edges.sizes(values))

    def memory(self, buffers: Mapping[Name | Storage, Any], t: Tensor | None) -> gpu.Range:
        """Where kernels find a tensor's storage, or with None the shape's words.

        `buffers` also has a range for each external storage.
        """
        if t is None:
            name, start = self._uploaded[t]
            return gpu.Range(buffers[name], start, self._words.nbytes)
        storage = self.program.placements[t].storage
        if storage.external:
            return buffers[storage]  # type: ignore[no-any-return]
        if t in self._uploaded:
            name, start = self._uploaded[t]
            buffer = buffers[name]
        elif t.is_constant:
            buffer, start = self.constants[t].buffer, self.constants[t].offset
        elif t in self.program.direct_results:
            buffer, start = buffers[RESULTS], self._staged[t]
        else:
            arena, start = self.program.addresses[storage]
            buffer = buffers["device", arena]
        return gpu.Range(buffer, start, storage.nbytes)

    def _resource(self, buffers: Mapping[Name | Storage, Any], binding: Binding) -> gpu.Range | gpu.Image:
        storage = self.program.placements[binding.tensor].storage
        if storage.image:
            return self._images[storage.image, self.program.image_numbers[storage]]
        return _part(self.memory(buffers, binding.tensor), binding.offset, binding.size)

    def dispatches(self, buffers: Mapping[Name | Storage, Any]) -> Iterable[list[gpu.Command]]:
        """Wave after wave."""
        words = self.memory(buffers, None) if self._words.nbytes else None
        number = flag = 0
        for wave in self.waves:
            commands: list[gpu.Command] = []
            for launch in wave:
                ranges = [self._resource(buffers, binding) for binding in launch.bindings]
                if launch.guarded:
                    ranges.append(gpu.Range(buffers[FLAGS], flag, 4))
                    flag += self.flag_stride
                uniform, grid = self._words.uniforms[number], self._words.grids[number]
                if words and uniform is not None:
                    ranges.append(_part(words, uniform, 4 * len(launch.uniform)))
                elif launch.uniform:
                    ranges.append(self._uniforms[number])
                if number in self._cuts:
                    commands += [gpu.Barrier(), gpu.Cut()]  # the pieces of a tensor may bind the same range
                push = struct.pack(f"{len(launch.push)}i", *launch.push)
                groups = _part(words, grid, 12) if words and grid is not None else launch.groups
                commands.append(gpu.Dispatch(self._pipelines[number], ranges, push, groups))
                number += 1
            yield commands


def _part(whole: gpu.Range, offset: int, size: int | None) -> gpu.Range:
    return gpu.Range(whole.buffer, whole.offset + offset, whole.size - offset if size is None else size)


def _guard_tiles(launches: Sequence[Launch]) -> None:
    own, best = (sum(launch.cycles[n] for launch in launches) for n in (0, 1))
    _guard = own * 10 <= best * round(_TOLERATED_SLOWDOWN * 10)


def _cuts(launches: Sequence[Launch], most_flops: int) -> set[int]:
    """The launches that start a new submission."""
    cuts: set[int] = set()
    if sum(launch.piece.flops for launch in launches) <= most_flops:
        return cuts
    work = 0
    for number, launch in enumerate(launches):
        flops = room(launch.piece.flops, _WORK_GROWTH, most_flops)
        if work and work + flops > most_flops:
            cuts.add(number)
            work = 0
        work += flops
    return cuts


def _listing(launch: Launch, dump: Dump) -> list[str]:
    return [
        launch.source,
        f"// {launch.kernel}: {dump.group(launch.piece.group)}, in {launch.groups} workgroups",
        f"// specialisation constants {launch.constants}; pushed {launch.push}; uniform {launch.uniform}",
    ]


def pipeline_spec(launch: Launch) -> gpu.PipelineSpec:
    bindings = tuple([binding.kind for binding in launch.bindings])
    bindings += ("storage",) * launch.guarded + ("uniform",) * bool(launch.uniform)
    return gpu.PipelineSpec(
        launch.source, bindings, launch.constants, 4 * len(launch.push), launch.subgroup_size
    )


def _upload_uniforms(device: gpu.Device, launches: Sequence[Launch]) -> dict[int, gpu.Range]:
    """Those that are the same for every shape, by the launch's number."""
    arrays = {
        number: np.array(launch.uniform, np.int32)
        for number, launch in enumerate(launches)
        if launch.uniform and not is_symbolic(*launch.uniform)
    }
    if not arrays:
        return {}
    stride = aligned(max(ALIGNMENT, *(array.nbytes for array in arrays.values())))
    buffer = device.buffer(stride * len(arrays), "device")
    device.upload([(buffer, n * stride, array) for n, array in enumerate(arrays.values())])
    return {number: gpu.Range(buffer, n * stride, arrays[number].nbytes) for n, number in enumerate(arrays)}
