"""One Net's use of a Vulkan device."""

import threading
import weakref

from ... import gpu
from ...compiler.codegen.builder import History
from ...compiler.precision import Precision
from ...errors import InputError
from ..interface import Backend, Build, Delivery, Options
from ..targets import explicit_precision
from .executable import Executable
from .plan import VulkanPlan
from .tuning.store import read_tunings
from .workspace import Workspace


class VulkanBackend(Backend):
    """`lock` guards the workspace and the plans' compiled forms."""

    def __init__(self, info: gpu.DeviceInfo, options: Options) -> None:
        self.options = options
        self.precision = explicit_precision(options.precision, info)
        self.lock = threading.Lock()
        self.device = gpu.open_device(info)
        self._workspace: Workspace | None = Workspace(self.device)
        self._closed = False
        self.histories: dict[Precision, History] = {}
        self.compilations = 0
        self.tunings = read_tunings(self.device.info)
        self._plans: weakref.WeakSet[VulkanPlan] = weakref.WeakSet()

    def plan(self, build: Build, delivery: Delivery) -> VulkanPlan:
        plan = VulkanPlan(self, build, delivery)
        gpu.check_not_forked()  # before taking the lock, which a forked child may have inherited locked
        with self.lock:
            self._plans.add(plan)
        return plan

    def workspace(self) -> Workspace:
        """On a fresh device, if the last was lost. Call with `lock` held, and once for a run."""
        workspace = self._workspace
        if workspace is not None and workspace.device.lost:
            for plan in self._plans:
                plan.ranges.clear()
            self.device = gpu.open_device(self.device.info)
            workspace = self._workspace = Workspace(self.device)
        if workspace is None or self._closed:
            self._workspace = None
            raise InputError("This Net is closed. Load the model again to run it.")
        return workspace

    def executables(self) -> list[Executable]:
        """Those that have run since the workspace last grew, oldest first. Call with `lock` held."""
        return list(self.workspace().lane.recorded)

    def close(self) -> None:
        """A run in progress keeps what it uses. Waiting for it would hang a signal handler, or the exit."""
        self._closed = True
        self._workspace = None
        self.device.close()
