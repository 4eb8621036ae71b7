"""A fast path is used only once its trial has matched NumPy on the device, and while its shaders work."""

import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ... import gpu, ir
from ...compiler.kernels.chooser import CANDIDATES, offers
from ...compiler.kernels.gemm.candidates import INT8_MATRIX
from ...compiler.precision import Precision
from ...compiler.target import Target
from ...ir import Array, Tensor
from ..interface import Options
from ..targets import FEATURES, fast_paths, switched_off, target_for
from . import verdicts
from .executable import Executable
from .matrix_probe import matrix_fragments
from .run import Run
from .trials import TRIALS, noise
from .verdicts import UPDATE_DRIVER, Fault
from .workspace import Workspace

# As shares of a result's largest value. A misplaced element is wrong by a good part of that.
_FP32_TOLERANCE, _FP16_TOLERANCE = 1e-3, 1e-2

_lock = threading.RLock()  # a trial may wait for that of a feature which it builds on
_trusted: dict[tuple[gpu.DeviceInfo, str, Precision], bool] = {}


class _Unavailable:
    """The fast paths that a graph must do without. Each is tried only when the compiler asks about it."""

    def __init__(
        self,
        device: gpu.Device,
        precision: Precision,
        outputs: Sequence[Tensor],
        off: Collection[str],
        on_trial: str = "",
    ) -> None:
        self._device, self._precision, self._outputs = device, precision, outputs
        self._off, self._on_trial = switched_off().union(off), on_trial
        self.granted: set[str] = set()

    def __contains__(self, name: object) -> bool:
        assert isinstance(name, str)
        if name in self.granted:
            return False
        if name in self._off:
            return True
        if name == "int8-dot" and not self._has_int8():
            return False  # nothing will use it
        if name != self._on_trial and not _is_trusted(self._device, name, self._precision):
            return True
        self.granted.add(name)
        return False

    def target(self, options: Options) -> Target:
        device = self._device
        target = target_for(
            device.capabilities, options, self._precision, lambda: matrix_fragments(device), self
        )
        if device.capabilities.int8_matrix and INT8_MATRIX not in self._off and self._has_int8():
            with suppress(gpu.ShaderFailed):  # as with a compiler that is too old
                return replace(target, int8_matrix=matrix_fragments(device, int8=True))
        return target

    def _has_int8(self) -> bool:
        return any(t.dtype == "int8" for t in ir.topological(self._outputs))


def compile_trusted(
    device: gpu.Device,
    options: Options,
    precision: Precision,
    outputs: Sequence[Tensor],
    build: Callable[[Target], Executable],
) -> Executable:
    """Builds for the fast paths that can be trusted. If a shader fails, the path that needs it is dropped."""

    def works_without(names: Collection[str]) -> bool:
        try:
            build(_Unavailable(device, precision, outputs, names).target(options))
        except gpu.ShaderFailed:
            return False
        return True

    while True:
        unavailable = _Unavailable(device, precision, outputs, ())
        try:
            return build(unavailable.target(options))
        except gpu.ShaderFailed as error:
            # Dropping a feature changes most shaders, so the narrowest suspects go first.
            suspects = [name for name in reversed(fast_paths()) if name in unavailable.granted]
            culprit = next(
                (name for n, name in enumerate(suspects) if works_without(suspects[: n + 1])), None
            )
            if culprit is None:
                raise
            _condemn(device.info, culprit, verdicts.fault_of(error))


def _condemn(info: gpu.DeviceInfo, name: str, fault: Fault) -> None:
    verdicts.store_fault(info, name, fault)
    verdicts.announce(info, name, fault)


def _is_trusted(device: gpu.Device, name: str, precision: Precision) -> bool:
    info = device.info
    with _lock:
        if (info, name) in verdicts.announced:
            return False
        if (info, name, precision) not in _trusted:
            if fault := verdicts.stored_fault(info, name):
                verdicts.announce(info, name, fault)
                return False
            outcome = run_trial(device, name, precision, reuse=True)
            if isinstance(outcome, Fault):
                _condemn(info, name, outcome)
                return False
            _trusted[info, name, precision] = outcome
        return _trusted[info, name, precision]


def run_trial(device: gpu.Device, name: str, precision: Precision, reuse: bool = False) -> Fault | bool:
    """True if it passes, and False if the device would not use the kernel or the feature of that name.

    With `reuse`, a pass that is stored on disk stands.
    """
    trial = TRIALS[name]
    outputs = trial.graph()
    unavailable = _Unavailable(device, precision, outputs, off_during(name), name)
    try:
        target = replace(unavailable.target(trial.options), preferred=name)
        if name in FEATURES and name not in unavailable.granted:
            return False
        if any(c.name == name and c.optional for c in CANDIDATES) and name not in chosen_kernels(
            outputs, target
        ):
            return False
        matrix = target.int8_matrix or target.matrix
        conditions = target.precision, matrix and (matrix, matrix.inputs, matrix.sums)
        if reuse and verdicts.has_passed(device.info, name, conditions):
            return True
        problem = _problem(device, name, outputs, target)
    except gpu.ShaderFailed as error:
        return verdicts.fault_of(error)
    if problem:
        return Fault(problem, UPDATE_DRIVER)
    verdicts.store_pass(device.info, name, conditions)
    return True


def off_during(name: str) -> set[str]:
    """The fast paths that a trial does without: all but its own and the features that it may build on."""
    return set(fast_paths()) - {name, *(FEATURES[: FEATURES.index(name)] if name in FEATURES else FEATURES)}


def chosen_kernels(outputs: Sequence[Tensor], target: Target) -> set[str]:
    computed = ir.topological(outputs, lambda t: not t.is_constant and not isinstance(t.op, ir.Input))
    return {next(offers(t, target)).name for t in computed}


def _problem(device: gpu.Device, name: str, outputs: Sequence[Tensor], target: Target) -> str:
    """Runs the trial. Returns what is wrong with its results, if anything."""
    trial, half = TRIALS[name], target.precision.half_quads
    inputs = {t.op.name: t for t in ir.topological(outputs) if isinstance(t.op, ir.Input)}
    feeds = {name: noise(t.shape, 1000 * seed) for seed, (name, t) in enumerate(inputs.items())}
    workspace = Workspace(device)
    executable = Executable(workspace, [*inputs.values()], outputs, target, None if trial.specialised else {})
    run = Run(executable.instance(executable.dims), workspace, workspace.lane, [*feeds.values()])
    run.submission.run()
    results = map(np.asarray, run.results())
    if trial.overflows and half:
        return "an overflow of fp16 goes unnoticed" if run.loss() is None else ""
    for result, expected in zip(results, ir.evaluate(outputs, feeds), strict=True):
        if problem := mismatch(result, expected, target.precision):
            return f"{problem} differ from NumPy's"
    return ""


def mismatch(result: Array, expected: Array, precision: Precision) -> str:
    """Says how many values are wrong, if any."""
    tolerance = (
        0 if expected.dtype.kind != "f" else _FP16_TOLERANCE if precision.half_quads else _FP32_TOLERANCE
    )
    most = tolerance * float(np.abs(expected).max())
    wrong = np.count_nonzero(~(np.abs(result - expected) <= most))
    return f"{wrong} of {expected.size} results in {precision.name}" if wrong else ""
