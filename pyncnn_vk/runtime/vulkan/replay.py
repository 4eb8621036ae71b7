"""An executable recorded against a workspace's buffers. Every inference takes this path."""

from collections.abc import Sequence

import numpy as np

from ... import gpu, ir
from ...ir import Array, Tensor
from ..workers import copy
from .executable import Executable
from .result_pool import Slot
from .workspace import FLAGS, INPUTS, RESULTS, Workspace


class Replay:
    """Holds no reference to its executable or its workspace: they own it."""

    def __init__(self, executable: Executable, workspace: Workspace) -> None:
        workspace.reserve(executable.sizes)
        self._device, self._pool = workspace.device, workspace.results
        self._recording = self._device.record(executable.commands(workspace))
        self._submission = self._device.submission([self._recording])
        self._upload, self._readback = workspace.buffers[INPUTS], workspace.buffers[RESULTS]
        self._flags = workspace.buffers[FLAGS]
        self._flag_bytes = self._flags.array[: executable.sizes[FLAGS]]
        self._no_flags = bytes(len(self._flag_bytes))
        self._flag_stride = executable.flag_stride

        self._inputs = [
            (
                number,
                _view(self._upload, executable.input_offsets[t], t).reshape(executable.input_shapes[number]),
            )
            for number, t in enumerate(executable.inputs)
            if t in executable.input_offsets
        ]
        self._pooled = [(t, executable.memory(workspace, t)) for t in executable.pooled]
        self._staging: list[gpu.Buffer] = []  # for pooled results that the device cannot write itself
        self._shapes = executable.result_shapes
        self._results: list[Array | None] = []
        for t in executable.program.results:
            if t.is_constant:
                self._results.append(np.asarray(ir.evaluate([t], {})[0], t.dtype))
            elif t in executable.result_offsets:
                self._results.append(_view(self._readback, executable.result_offsets[t], t))
            else:
                self._results.append(None)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        for number, view in self._inputs:
            copy(view, arrays[number])
        self._upload.flush()
        if self._pooled:
            pooled = iter(self._run_into_pool())
        else:
            self._submission.run()
        self._readback.invalidate()
        results = (next(pooled) if view is None else view.copy() for view in self._results)
        return [result.reshape(shape) for result, shape in zip(results, self._shapes, strict=True)]

    def first_flag(self) -> int | None:
        """Which of the guarded launches was the first to overflow in the last run."""
        self._flags.invalidate()
        if self._flag_bytes.tobytes() == self._no_flags:
            return None
        return int(np.flatnonzero(self._flag_bytes)[0]) // self._flag_stride

    def _run_into_pool(self) -> list[Array]:
        taken = [self._pool.take(t, source.size) for t, source in self._pooled]
        slots = [slot for slot, _ in taken]
        self._submission_into(slots).run()
        for number, (slot, array) in enumerate(taken):
            if slot.buffer is None:
                self._staging[number].invalidate()
                copy(array, _view(self._staging[number], 0, self._pooled[number][0]))
        return [array for _, array in taken]

    def _submission_into(self, slots: list[Slot]) -> gpu.Submission:
        numbers = [slot.number for slot in slots]
        known = slots[0].submissions.get(self)
        if known and known[0] == numbers:
            return known[1]
        if not self._staging and any(slot.buffer is None for slot in slots):
            self._staging = [self._device.buffer(source.size, "readback") for _, source in self._pooled]
        copies = [
            gpu.Copy(source, gpu.Range(slot.buffer or self._staging[number], 0, source.size))
            for number, (slot, (_, source)) in enumerate(zip(slots, self._pooled, strict=True))
        ]
        submission = self._device.submission([self._recording, self._device.record(copies)])
        slots[0].submissions[self] = numbers, submission
        return submission


def _view(buffer: gpu.Buffer, offset: int, t: Tensor) -> Array:
    return np.frombuffer(buffer.array, t.dtype, t.size, offset).reshape(t.shape)
