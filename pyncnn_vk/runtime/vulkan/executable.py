"""A compiled graph with its pipelines and weights, and the commands that run it."""

import struct
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from ... import gpu, ir
from ...compiler import ALIGNMENT, Dump, Target, aligned
from ...ir import Tensor
from ...kernels import Binding, History, Launch, compile_graph, launch_for
from .workspace import FLAGS, INPUTS, RESULTS, Name, Workspace

_POOLED_RESULT_BYTES = 256 << 10  # a smaller result is quicker to copy once more on the host


class Executable:
    def __init__(
        self,
        workspace: Workspace,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        target: Target,
        history: History | None,
    ) -> None:
        device = workspace.device
        self.target = target
        dump = Dump()
        self.program = program = compile_graph(outputs, target, dump)
        # The program may have an input or a result in another shape than the caller's.
        self.input_shapes, self.result_shapes = [t.shape for t in inputs], [t.shape for t in outputs]
        placed: dict[ir.Op, Tensor] = {t.op: t for t in program.placements if isinstance(t.op, ir.Input)}
        self.inputs = inputs = [placed.get(t.op, t) for t in inputs]
        self.waves = [[launch_for(p, program, target, history) for p in wave] for wave in program.waves]
        self.launches = [launch for wave in self.waves for launch in wave]
        for launch in self.launches:
            dump.write(f"{launch.kernel.split()[0]}.comp", partial(_listing, launch, dump))
        self.guarded = [launch for launch in self.launches if launch.guarded]
        self.flag_stride = max(target.capabilities.offset_alignment, 16)

        computed = [t for t in program.results if not t.is_constant]
        self.pooled = [t for t in computed if self.nbytes(t) >= _POOLED_RESULT_BYTES]
        self.input_offsets, input_bytes = self._line_up(t for t in inputs if self._is_read(t))
        self.result_offsets, result_bytes = self._line_up(t for t in computed if t not in self.pooled)
        self.sizes: dict[Name, int] = {
            **{("device", number): size for number, size in enumerate(program.arenas)},
            INPUTS: input_bytes,
            RESULTS: result_bytes,
            FLAGS: len(self.guarded) * self.flag_stride,
        }

        constants = {t: placed.layout for t, placed in program.placements.items() if t.is_constant}
        self.constants = workspace.constants.place(constants, workspace.shortfall(self.sizes))
        self._images = workspace.images(program.images)
        self.overflowing_weights = next(
            (
                launch
                for launch in self.launches
                for binding in launch.bindings
                if binding.tensor.is_constant and self.constants[binding.tensor].overflows
            ),
            None,
        )
        self._pipelines = device.pipelines([_pipeline_spec(launch) for launch in self.launches])
        self._uniforms = _upload_uniforms(device, self.launches)

    def nbytes(self, t: Tensor) -> int:
        return self.program.placements[t].layout.nbytes

    def _is_read(self, t: Tensor) -> bool:
        return isinstance(t.op, ir.Input) and t in self.program.placements

    def _line_up(self, tensors: Iterable[Tensor]) -> tuple[dict[Tensor, int], int]:
        listed = list(tensors)
        *offsets, end = accumulate((aligned(self.nbytes(t)) for t in listed), initial=0)
        return dict(zip(listed, offsets, strict=True)), end

    def memory(self, workspace: Workspace, t: Tensor, offset: int = 0, size: int = 0) -> gpu.Range:
        """Where kernels find a tensor: all of it, or a range of its storage."""
        storage = self.program.placements[t].storage
        if t.is_constant:
            buffer, start = self.constants[t].buffer, self.constants[t].offset
        elif t in self.program.direct_results:
            buffer, start = workspace.buffers[RESULTS], self.result_offsets[t]
        else:
            arena, start = self.program.addresses[storage]
            buffer = workspace.buffers["device", arena]
        return gpu.Range(buffer, start + offset, size or self.nbytes(t))

    def _resource(self, workspace: Workspace, binding: Binding) -> gpu.Range | gpu.Image:
        storage = self.program.placements[binding.tensor].storage
        if storage.image:
            return self._images[storage.image, self.program.image_numbers[storage]]
        return self.memory(workspace, binding.tensor, binding.offset, binding.size)

    def commands(self, workspace: Workspace) -> list[gpu.Command]:
        """From the staged inputs to the staged results. The pooled ones stay in their arenas."""

        def staged(name: Name, t: Tensor, offset: int) -> gpu.Range:
            return gpu.Range(workspace.buffers[name], offset, self.nbytes(t))

        copies_in: list[gpu.Command] = [
            gpu.Copy(staged(INPUTS, t, offset), self.memory(workspace, t))
            for t, offset in self.input_offsets.items()
        ]
        copies_out: list[gpu.Command] = [
            gpu.Copy(self.memory(workspace, t), staged(RESULTS, t, offset))
            for t, offset in self.result_offsets.items()
            if t not in self.program.direct_results
        ]
        commands: list[gpu.Command] = []
        for step in (copies_in, *self._dispatches(workspace), copies_out):
            commands += [gpu.Barrier(), *step] if commands and step else step
        return commands

    def _dispatches(self, workspace: Workspace) -> Iterable[list[gpu.Command]]:
        pipelines, uniforms = iter(self._pipelines), iter(self._uniforms)
        flag = work = 0
        for wave in self.waves:
            commands: list[gpu.Command] = []
            for launch in wave:
                ranges = [self._resource(workspace, binding) for binding in launch.bindings]
                if launch.guarded:
                    ranges.append(gpu.Range(workspace.buffers[FLAGS], flag, 4))
                    flag += self.flag_stride
                if launch.uniform:
                    ranges.append(next(uniforms))
                if work and work + launch.piece.flops > self.target.submission_flops:
                    commands.append(gpu.Cut())
                    work = 0
                work += launch.piece.flops
                push = struct.pack(f"{len(launch.push)}i", *launch.push)
                commands.append(gpu.Dispatch(next(pipelines), ranges, push, launch.groups))
            yield commands


def _listing(launch: Launch, dump: Dump) -> list[str]:
    return [
        launch.source,
        f"// {launch.kernel}: {dump.group(launch.piece.group)}, in {launch.groups} workgroups",
        f"// specialisation constants {launch.constants}; pushed {launch.push + launch.uniform}",
    ]


def _pipeline_spec(launch: Launch) -> gpu.PipelineSpec:
    bindings = tuple([binding.kind for binding in launch.bindings])
    bindings += ("storage",) * launch.guarded + ("uniform",) * bool(launch.uniform)
    return gpu.PipelineSpec(
        launch.source, bindings, launch.constants, 4 * len(launch.push), launch.subgroup_size
    )


def _upload_uniforms(device: gpu.Device, launches: Sequence[Launch]) -> list[gpu.Range]:
    arrays = [np.array(launch.uniform, np.int32) for launch in launches if launch.uniform]
    if not arrays:
        return []
    stride = aligned(max(ALIGNMENT, *(array.nbytes for array in arrays)))
    buffer = device.buffer(stride * len(arrays), "device")
    device.upload([(buffer, n * stride, array) for n, array in enumerate(arrays)])
    return [gpu.Range(buffer, n * stride, array.nbytes) for n, array in enumerate(arrays)]
