"""One Net's use of a Vulkan device."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from .. import gpu
from ..autotune import verdicts
from ..autotune.targets import explicit_precision, named_off
from ..autotune.tuning.store import read_tunings
from ..compiler.precision import Rung
from ..errors import InputError
from ..options import Options
from ..runtime.interface import Backend, Build, Delivery, GraphKey
from ..runtime.vulkan.executable import Executable
from ..runtime.vulkan.workspace import Workspace
from .plan_store import PlanStore, digest_of, open_store
from .precision_choice import PrecisionChoice
from .vulkan_runner import VulkanRunner

if TYPE_CHECKING:
    from ..ir import Tensor
    from .compiling import Compiler


class VulkanBackend(Backend):
    """Makes a Net's runners. `lock` guards the workspace, and the executables that they have found."""

    keeps_plans = True

    def __init__(self, info: gpu.DeviceInfo, options: Options, likely_store: PlanStore | None = None) -> None:
        """`likely_store` has read some plans ahead. It is dropped if they are another device's."""
        self.options, self.asked_precision = options, options.precision
        self.precision = explicit_precision(options.precision, info)
        self.lock = threading.Lock()
        self.device = gpu.open_device(info)
        self._workspace: Workspace | None = Workspace(self.device)
        self._closed = False
        self.tunings = read_tunings(self.device.info)
        self._compiler: Compiler | None = None
        self._choices: weakref.WeakValueDictionary[GraphKey, PrecisionChoice] = weakref.WeakValueDictionary()
        self._stores: dict[str, PlanStore | None] = {}
        self._likely_store = likely_store
        self._runners: weakref.WeakSet[VulkanRunner] = weakref.WeakSet()

    def runner(self, build: Build, delivery: Delivery, key: GraphKey | None = None) -> VulkanRunner:
        runner = VulkanRunner(self, build, delivery, key, checks_precision=True)
        gpu.check_not_forked()  # before taking the lock, which a forked child may have inherited locked
        with self.lock:
            self._runners.add(runner)
        return runner

    def prepare(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> VulkanRunner:
        """`verify` compares such graphs with NumPy, so fp32 must not stand in for a faulty kernel."""
        return VulkanRunner(self, lambda _: (inputs, outputs), Delivery())

    def spare_bytes(self, most_on_host: int) -> int:
        spare = self.device.available_bytes() // 2  # the rest is for weights, other programs and fp32 reruns
        return min(spare, most_on_host) if self.device.info.kind == "software" else spare

    def precision_choice(self, key: GraphKey | None) -> PrecisionChoice | None:
        """None if the precision is given, or is fp32. Calls that differ only in their delivery share one."""
        if self.options.precision != "auto" or not self.precision.half_quads:
            return None
        capabilities = self.device.capabilities
        adds_halves = capabilities.fp16_doubled or bool(capabilities.matrix)
        if key is None:
            return PrecisionChoice(self.precision, adds_halves, None, lambda _: None)
        verdict = key._replace(call=b"precision of " + key.call)
        choice = PrecisionChoice(
            self.precision, adds_halves, self.recall(verdict), partial(self.remember, verdict)
        )
        return self._choices.setdefault(key, choice)

    def rungs(self) -> list[Rung]:
        """The precisions that the calls so far have settled on."""
        return [runner.rung for runner in self._runners if runner.rung]

    @property
    def compiler(self) -> Compiler:
        if self._compiler is None:
            from .compiling import Compiler

            self._compiler = Compiler(self.options, self.tunings)
        return self._compiler

    @property
    def compilations(self) -> int:
        return self._compiler.count if self._compiler else 0

    def store(self, model_digest: str) -> PlanStore | None:
        if model_digest not in self._stores:
            store = open_store(self.device.info, model_digest)
            likely, self._likely_store = self._likely_store, None
            is_likely = store and likely and likely.folder == store.folder
            self._stores[model_digest] = likely if is_likely else store
        return self._stores[model_digest]

    def stored_key(self, *parts: object) -> str:
        """A hash of `parts`, and of every setting that a compilation depends on."""
        options, device = {**vars(self.options), "tune": None}, self.device
        off = sorted(named_off()), sorted(verdicts.faults(device.info))
        return digest_of(parts, options, device.capabilities, off, sorted(self.tunings.items()))

    def recall(self, key: GraphKey) -> Any:
        store = self.store(key.model)
        return store and store.recall(self.stored_key(key.call))

    def remember(self, key: GraphKey, value: object) -> None:
        if store := self.store(key.model):
            store.remember(self.stored_key(key.call), value)

    def workspace(self) -> Workspace:
        """It is on a fresh device if the last was lost. Call this once for a run, with `lock` held."""
        workspace = self._workspace
        if workspace is not None and workspace.device.lost:
            for runner in self._runners:
                runner.finders.clear()
            self.device = gpu.open_device(self.device.info)
            workspace = self._workspace = Workspace(self.device)
        if workspace is None or self._closed:
            self._workspace = None
            raise InputError("This Net is closed. Load the model again to run it.")
        return workspace

    def executables(self) -> list[Executable]:
        """The executables that have run since the workspace last grew, oldest first. Hold `lock`."""
        return list(self.workspace().context.recorded)

    def close(self) -> None:
        """A run in progress keeps what it uses. Waiting for it would hang a signal handler, or the exit."""
        self._closed = True
        self._workspace = self._likely_store = None
        self.device.close()
