"""Times each command of a Net's plans, by the device's own clock."""

from dataclasses import dataclass

import numpy as np

from .. import gpu
from ..backends.vulkan import VulkanBackend
from ..runtime.vulkan.executable import Executable
from ..runtime.vulkan.workspace import Workspace

_RUNS = 7


@dataclass(frozen=True)
class Step:
    """A dispatch, or a copy between host and device. Steps of one wave overlap, and share their time."""

    kernel: str
    layers: list[str]
    wave: int
    seconds: float
    flops: int
    nbytes: int  # of the tensors that it reads and writes


def profile(backend: VulkanBackend) -> list[Step]:
    """The steps of every plan that has run, on the inputs that it was last given."""
    steps: list[Step] = []
    with backend.lock:
        workspace = backend.workspace()
        for executable in backend.executables():
            steps += _steps(executable, workspace, steps[-1].wave + 1 if steps else 0)
    return steps


def _steps(executable: Executable, workspace: Workspace, wave: int) -> list[Step]:
    device = workspace.device
    replay = workspace.context.recorded[executable]
    recorded = replay.recorded.get(replay.last_key)
    if recorded is None:  # the memory of its last run is gone
        return []
    commands = recorded.commands
    # The caller may still hold the last results.
    last_dispatch = max((n for n, c in enumerate(commands) if isinstance(c, gpu.Dispatch)), default=0)
    commands = [
        gpu.Copy(c.source, gpu.Range(device.buffer(c.source.size, "readback"), 0, c.source.size))
        if n > last_dispatch and isinstance(c, gpu.Copy)
        else c
        for n, c in enumerate(commands)
    ]
    recording = device.record(commands, timestamps=True)  # it finds the grids that the last run left
    submission, runs = device.submission([recording]), []
    for _ in range(_RUNS):
        submission.run()
        runs.append([end - start for start, end in recording.times()])
    workspace.context.flags_are_clear = False

    times, dispatches, steps = iter(np.median(runs, 0) / 1e9), iter(executable.plan.dispatches), []
    for command in commands:
        if isinstance(command, gpu.Barrier):
            wave += 1
        elif isinstance(command, gpu.Copy):
            steps.append(Step("copy", [], wave, next(times), 0, command.source.size))
        elif isinstance(command, gpu.Dispatch):
            own = next(dispatches)
            steps.append(Step(own.kernel, list(own.layers), wave, next(times), own.flops, own.nbytes))
    return steps
