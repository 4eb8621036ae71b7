"""Runs graphs on a Vulkan device, and again in fp32 when fp16 cannot hold their values."""

import threading
import traceback
import weakref
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from ... import gpu, ir
from ...compiler import FP32, Precision, TooLargeError
from ...errors import DeviceError, InputError, OutOfMemoryError, warn
from ...ir import Array, Shape, Tensor
from ...kernels import History, Launch
from ..interface import Options
from ..plan_cache import collector_paused
from ..targets import explicit_precision
from .executable import Executable
from .replay import Replay
from .trust import compile_trusted
from .workspace import Workspace


class VulkanBackend:
    """One Net's use of a device. `lock` guards the workspace, from copying in to reading out."""

    def __init__(self, info: gpu.DeviceInfo, options: Options) -> None:
        self.options = options
        self.precision = explicit_precision(options.precision, info)
        self.lock = threading.Lock()
        self.device = gpu.open_device(info)
        self._workspace: Workspace | None = Workspace(self.device)
        self._closed = False
        self.flags_are_clear = True  # not after an overflow, nor for certain after a run that was cut short
        self._first_shapes: dict[tuple[str, ...], list[Shape]] = {}
        self.histories: defaultdict[Precision, History] = defaultdict(dict)
        self._plans: weakref.WeakSet[VulkanPlan] = weakref.WeakSet()

    def prepare(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> "VulkanPlan":
        names = tuple(t.op.name if isinstance(t.op, ir.Input) else "" for t in inputs)
        shapes = [t.shape for t in inputs]
        plan = VulkanPlan(self, inputs, outputs, self._first_shapes.setdefault(names, shapes) == shapes)
        gpu.check_not_forked()  # before taking the lock, which a forked child may have inherited locked
        with self.lock:
            self._plans.add(plan)
        return plan

    def workspace(self) -> Workspace:
        """On a fresh device, if the last was lost. Call with `lock` held, and once for a run."""
        workspace = self._workspace
        if workspace is not None and workspace.device.lost:
            for plan in self._plans:
                plan.executables.clear()
            self.device = gpu.open_device(self.device.info)
            workspace = self._workspace = Workspace(self.device)
        if workspace is None or self._closed:
            self._workspace = None
            raise InputError("This Net is closed. Load the model again to run it.")
        return workspace

    def executables(self) -> list[Executable]:
        """Those that have run since the workspace last grew, oldest first. Call with `lock` held."""
        return list(self.workspace().recorded)

    def close(self) -> None:
        """A run in progress keeps what it uses. Waiting for it would hang a signal handler, or the exit."""
        self._closed = True
        self._workspace = None
        self.device.close()


class VulkanPlan:
    def __init__(
        self, backend: VulkanBackend, inputs: Sequence[Tensor], outputs: Sequence[Tensor], specialise: bool
    ) -> None:
        self.backend, self._inputs, self._outputs, self._specialise = backend, inputs, outputs, specialise
        self.executables: dict[Precision, Executable] = {}

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        backend = self.backend
        gpu.check_not_forked()  # as in `prepare`
        try:
            with backend.lock:
                results, overflow = self._run(backend.precision, arrays)
                if overflow and backend.options.precision == "auto":
                    del results
                    results, _ = self._run(FP32, arrays)
        except DeviceError as error:
            # A handler that tries again needs the memory that the failed call's frames refer to.
            traceback.clear_frames(error.__traceback__)
            raise
        if overflow:
            _warn_of_overflow(overflow, redone=backend.options.precision == "auto")
        return results

    def _compile(self, precision: Precision, workspace: Workspace) -> Executable:
        history = None if self._specialise else self.backend.histories[precision]
        build = partial(Executable, workspace, self._inputs, self._outputs, history=history)
        try:
            with collector_paused():
                compiled = compile_trusted(
                    workspace.device, self.backend.options, precision, self._outputs, build
                )
        except TooLargeError as error:
            raise OutOfMemoryError(f"The run does not fit {workspace.device.info.name}: {error}.") from None
        self.executables[precision] = compiled
        return compiled

    def _run(self, precision: Precision, arrays: Sequence[Array]) -> tuple[list[Array], Launch | None]:
        backend = self.backend
        workspace = backend.workspace()
        executable = self.executables.get(precision) or self._compile(precision, workspace)
        flags_were_clear, backend.flags_are_clear = backend.flags_are_clear, False
        replay = workspace.recorded.get(executable)
        if replay is None:
            replay = Replay(executable, workspace)
            workspace.recorded[executable] = replay
        if not flags_were_clear:
            workspace.clear_flags()
        results = replay.run(arrays)
        flag = replay.first_flag()
        backend.flags_are_clear = flag is None
        return results, executable.overflowing_weights or (None if flag is None else executable.guarded[flag])


def _warn_of_overflow(launch: Launch, redone: bool) -> None:
    names = launch.piece.group.layer_names()
    where = f"layer {names[0]!r}" if len(names) == 1 else f"the fused layers {', '.join(map(repr, names))}"
    if redone:
        advice = "The run was repeated in fp32; precision='fp32' does that from the start."
    else:
        advice = "The result may be wrong; use precision='auto' or 'fp32'."
    warn(f"A value overflows fp16 in {where}. {advice}")
