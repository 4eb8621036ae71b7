"""A fast path is used only once its trial has matched NumPy on the device, and while its shaders work."""

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import gpu, ir
from ..compiler.kernels.chooser import CANDIDATES, offers
from ..compiler.kernels.gemm.candidates import INT8_MATRIX
from ..compiler.pipeline import Assemble, Call, Compilation, compile_plan
from ..compiler.precision import Precision
from ..compiler.target import Target
from ..ir import Array, Tensor
from ..options import Options
from ..plan.compiled import CompiledPlan
from ..runtime.vulkan.executable import Executable, Instance, pipeline_specs
from ..runtime.vulkan.run import Run, run_now
from ..runtime.vulkan.workspace import Workspace
from . import verdicts
from .matrix_probe import matrix_fragments
from .targets import FEATURES, fast_paths, switched_off, target_for
from .trials import TRIALS, noise
from .verdicts import UPDATE_DRIVER, Fault

# These are shares of a result's largest value. A misplaced element is wrong by a good part of that.
_FP32_TOLERANCE, _FP16_TOLERANCE = 1e-3, 1e-2

_trusted: dict[tuple[gpu.DeviceInfo, str, Precision], bool] = {}


def assembler(
    workspace: Workspace,
    between_shaders: Callable[[], None] = lambda: None,
    others: Sequence[gpu.PipelineSpec] = (),
    meanwhile: Callable[[], None] = lambda: None,
) -> Assemble:
    """Compiles a plan's shaders, while other threads have the driver create the pipelines of earlier ones.

    Those threads create the `others` too. `meanwhile` is called while they finish the last pipelines.
    """

    def assemble(sources: Sequence[str], plan: CompiledPlan) -> list[bytes]:
        workspace.check_room(plan)  # a run that cannot fit is refused before the slow part
        codes: dict[int, bytes] = {}

        def specs() -> Iterator[gpu.PipelineSpec]:
            yield from others
            for shader, *settings in plan.pipelines:
                between_shaders()
                if shader not in codes:
                    codes[shader] = gpu.compile_glsl(sources[shader])
                yield gpu.PipelineSpec(codes[shader], *settings)  # type: ignore[arg-type]

        workspace.device.pipelines(specs(), meanwhile)
        return [codes[shader] for shader in range(len(sources))]

    return assemble


def _target_without(
    device: gpu.Device,
    options: Options,
    precision: Precision,
    outputs: Sequence[Tensor],
    off: Set[str],
    on_trial: str = "",
) -> Target:
    """A target that does without `off`, and without the features that fail their trials."""
    has_int8 = any(t.dtype == "int8" for t in ir.topological(outputs))
    off = switched_off() | off | (verdicts.faults(device.info).keys() - {on_trial})
    for feature in FEATURES:
        wanted = target_for(device.capabilities, options, precision, lambda: None, off, has_int8).wanted
        if feature in wanted - off - {on_trial} and not _is_trusted(device, feature, precision):
            off |= {feature}
    target = target_for(
        device.capabilities, options, precision, lambda: matrix_fragments(device), off, has_int8
    )
    if device.capabilities.int8_matrix and has_int8 and INT8_MATRIX not in off:
        with suppress(gpu.ShaderFailed):  # as with a compiler that is too old
            return replace(target, int8_matrix=matrix_fragments(device, int8=True))
    return target


def compile_trusted(
    device: gpu.Device,
    options: Options,
    precision: Precision,
    outputs: Sequence[Tensor],
    compile_for: Callable[[Target], Compilation],
) -> Compilation:
    """Compiles, tries the fast paths that the plan uses, and compiles again without any that fails."""

    def works_without(names: Sequence[str]) -> bool:
        try:
            compile_for(_target_without(device, options, precision, outputs, {*off, *names}))
        except gpu.ShaderFailed:
            return False
        return True

    off: set[str] = set()
    while True:
        target = _target_without(device, options, precision, outputs, off)
        try:
            compilation = compile_for(target)
        except gpu.ShaderFailed as error:
            if not (untrusted := _untrusted(device, target, precision)):
                # Dropping a feature changes most shaders, so the narrowest suspects go first.
                suspects = _used(target)[::-1]
                culprit = next((x for n, x in enumerate(suspects) if works_without(suspects[: n + 1])), None)
                if culprit is None:
                    raise
                _condemn(device.info, culprit, verdicts.fault_of(error))
        else:
            if not (untrusted := _untrusted(device, target, precision)):
                return compilation
        off.update(untrusted)


def _used(target: Target) -> list[str]:
    return [name for name in fast_paths() if name in target.wanted and name not in target.kernels_off]


def _untrusted(device: gpu.Device, target: Target, precision: Precision) -> list[str]:
    return [name for name in _used(target) if not _is_trusted(device, name, precision)]


def _condemn(info: gpu.DeviceInfo, name: str, fault: Fault) -> None:
    verdicts.store_fault(info, name, fault)
    verdicts.announce(info, name, fault)


def _is_trusted(device: gpu.Device, name: str, precision: Precision) -> bool:
    info, key = device.info, (device.info, name, precision)

    def needs_trial() -> bool:
        return key not in _trusted and (info, name) not in verdicts.announced

    if needs_trial():
        # Trials create pipelines, and a thread may need a trial while it creates pipelines. With a separate
        # lock for trials, two threads could each hold one of the locks and wait for the other.
        with device.creation_lock:
            if needs_trial():
                outcome = run_trial(device, name, precision, reuse=True)
                if isinstance(outcome, Fault):
                    _condemn(info, name, outcome)
                    return False
                _trusted[key] = outcome
    return (info, name) not in verdicts.announced and _trusted[key]


def trial_pipelines(device: gpu.Device, target: Target, precision: Precision) -> list[gpu.PipelineSpec]:
    """The pipelines of the trials that the target's fast paths have yet to pass.

    A driver may take seconds over each, so they are created together with the plan's, and not trial by trial.
    """
    specs: list[gpu.PipelineSpec] = []
    for name in _used(target):
        if (key := (device.info, name, precision)) not in _trusted:
            with suppress(gpu.ShaderFailed):  # the trial itself will report it
                compiled = _compile_trial(device, name, precision, reuse=True)
                if isinstance(compiled, bool):
                    _trusted[key] = compiled
                else:
                    specs += pipeline_specs(compiled.compilation.plan)
    return specs


def run_trial(device: gpu.Device, name: str, precision: Precision, reuse: bool = False) -> Fault | bool:
    """True if it passes, and False if the device would not use the kernel or the feature of that name.

    With `reuse`, a pass that is stored on disk stands.
    """
    try:
        compiled = _compile_trial(device, name, precision, reuse)
        if isinstance(compiled, bool):
            return compiled
        problem = _problem(device, name, compiled)
    except gpu.ShaderFailed as error:
        return verdicts.fault_of(error)
    if problem:
        return Fault(problem, UPDATE_DRIVER)
    verdicts.store_pass(device.info, name, compiled.conditions)
    return True


class _CompiledTrial(NamedTuple):
    inputs: dict[str, Tensor]
    outputs: Sequence[Tensor]
    compilation: Compilation
    conditions: object  # a pass holds only for these


def _compile_trial(device: gpu.Device, name: str, precision: Precision, reuse: bool) -> _CompiledTrial | bool:
    """Gives the outcome instead, as `run_trial` does, if that is known without a run."""
    trial = TRIALS[name]
    outputs = trial.graph()
    target = _target_without(device, trial.options, precision, outputs, off_during(name), name)
    target = replace(target, preferred=name)
    if name in FEATURES and name not in _used(target):
        return False
    is_kernel = any(c.name == name and c.optional for c in CANDIDATES)
    if is_kernel and name not in chosen_kernels(outputs, target):
        return False
    matrix = target.int8_matrix or target.matrix
    conditions = target.precision, matrix and (matrix, matrix.inputs, matrix.sums)
    if reuse and verdicts.has_passed(device.info, name, conditions):
        return True
    inputs = {t.op.name: t for t in ir.topological(outputs) if isinstance(t.op, ir.Input)}
    call = Call(history=None if trial.specialised else {}, finds_needs=False)
    compilation = compile_plan(
        [*inputs.values()], outputs, target, call, lambda sources, _: [*map(gpu.compile_glsl, sources)]
    )
    return _CompiledTrial(inputs, outputs, compilation, conditions)


def off_during(name: str) -> set[str]:
    """The fast paths that a trial does without: all but its own and the features that it may build on."""
    return set(fast_paths()) - {name, *(FEATURES[: FEATURES.index(name)] if name in FEATURES else FEATURES)}


def chosen_kernels(outputs: Sequence[Tensor], target: Target) -> set[str]:
    computed = ir.topological(outputs, lambda t: not t.is_constant and not isinstance(t.op, ir.Input))
    return {next(offers(t, target)).name for t in computed}


def _problem(device: gpu.Device, name: str, compiled: _CompiledTrial) -> str:
    """Runs the trial. Returns what is wrong with its results, if anything."""
    inputs, outputs, compilation, _ = compiled
    precision, workspace = compilation.target.precision, Workspace(device)
    feeds = {name: noise(t.shape, 1000 * seed) for seed, (name, t) in enumerate(inputs.items())}
    run = run_now(instance_of(compilation, workspace), workspace, [*feeds.values()])
    results = map(np.asarray, run.results())
    if TRIALS[name].overflows and precision.half_quads:
        return "an overflow of fp16 goes unnoticed" if run.loss() is None else ""
    for result, expected in zip(results, ir.evaluate(outputs, feeds), strict=True):
        if problem := mismatch(result, expected, precision):
            return f"{problem} differ from NumPy's"
    return ""


def instance_of(compilation: Compilation, workspace: Workspace) -> Instance:
    """Loads the plan, for the shapes that it was compiled for."""
    instance = Executable(compilation.plan, compilation.weights, workspace).instance(compilation.plan.shapes)
    assert instance
    return instance


def compile_and_run(
    workspace: Workspace,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    target: Target,
    call: Call,
    arrays: Sequence[Array],
) -> Run:
    compilation = compile_plan(inputs, outputs, target, call, assembler(workspace))
    return run_now(instance_of(compilation, workspace), workspace, arrays)


def mismatch(result: Array, expected: Array, precision: Precision) -> str:
    """Says how many values are wrong, if any."""
    tolerance = (
        0 if expected.dtype.kind != "f" else _FP16_TOLERANCE if precision.half_quads else _FP32_TOLERANCE
    )
    most = tolerance * float(np.abs(expected).max())
    wrong = np.count_nonzero(~(np.abs(result - expected) <= most))
    return f"{wrong} of {expected.size} results in {precision.name}" if wrong else ""
