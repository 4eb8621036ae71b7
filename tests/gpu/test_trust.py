"""Fast paths are tried before use, and switched off when they are wrong or their shaders fail."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pyncnn_vk import DeviceError, gpu
from pyncnn_vk.autotune import trust, verdicts
from pyncnn_vk.autotune.targets import fast_paths, target_for
from pyncnn_vk.autotune.trials import TRIALS
from pyncnn_vk.capabilities import Capabilities, MatrixShape
from pyncnn_vk.compiler.fragments import PLAIN_FLOAT
from pyncnn_vk.compiler.kernels.chooser import CANDIDATES
from pyncnn_vk.compiler.precision import PRECISIONS
from pyncnn_vk.compiler.target import Target
from pyncnn_vk.gpu import pipelines
from pyncnn_vk.gpu.api import vk
from pyncnn_vk.net import planner_of
from support import doubling, driver
from support.gpus import H100, NVIDIA_FRAGMENTS, NVIDIA_INT8_FRAGMENTS
from support.harness import assert_close, build_model, load, precisions, random_array, single_layer
from support.kernels import compilation_of, compile_alone
from support.processes import run_python

CONVOLUTION = single_layer("Convolution", {0: 8, 1: 3, 6: 8 * 8 * 9})
DEPTHWISE = single_layer("ConvolutionDepthWise", {0: 8, 1: 3, 6: 8 * 9, 7: 8})
WITHOUT_MATRIX_UNITS = ("winograd", "gemm-packed", "attention-plain")


def launches(outputs, target):
    return compile_alone(outputs, target).launches


def trial_target(name, precision, off=()):
    capabilities, options = replace(H100, texel_reads=True), TRIALS[name].options
    fragments = None if name in WITHOUT_MATRIX_UNITS else NVIDIA_FRAGMENTS
    target = target_for(
        capabilities, options, precision, lambda: fragments, trust.off_during(name).union(off)
    )
    return replace(target, preferred=name, int8_matrix=NVIDIA_INT8_FRAGMENTS)


@pytest.mark.parametrize("name", fast_paths())
def test_a_fast_paths_trial_depends_on_it_and_takes_few_pipelines(name):
    graph, precision = TRIALS[name].graph(), PRECISIONS["fp16-arithmetic"]
    on, off = (launches(graph, trial_target(name, precision, off)) for off in ((), [name]))
    assert {launch.source for launch in on} - {launch.source for launch in off}
    assert len(on) <= 5


def test_every_kernel_and_every_shader_has_a_trial():
    kernels, shaders = set(), {"probe"}
    for name, trial in TRIALS.items():
        targets = [
            trial_target(name, PRECISIONS[precision]) for precision in ("fp32", "fp16", "fp16-arithmetic")
        ]
        for target in (*targets, Target(Capabilities(), kernels_off=fast_paths())):
            kernels |= trust.chosen_kernels(trial.graph(), target)
            shaders |= {launch.kernel.split()[0] for launch in launches(trial.graph(), target)}
    assert kernels == {candidate.name for candidate in CANDIDATES}
    assert shaders >= {path.stem for path in (Path(__file__).parents[2] / "shaders").glob("*.comp")}


@pytest.fixture
def new_process(monkeypatch, tmp_path):
    """Starts with an empty cache. Each call forgets all that is not on disk."""

    def forget():
        driver.forget_devices(monkeypatch)
        monkeypatch.setattr(trust, "_trusted", {})
        monkeypatch.setattr(verdicts, "announced", {})

    monkeypatch.setenv("PYNCNN_VK_CACHE_DIR", str(tmp_path))
    forget()
    return forget


@pytest.fixture
def tried(monkeypatch):
    """The names of the trials that have run."""
    names, real = [], trust._problem
    monkeypatch.setattr(trust, "_problem", lambda *call: names.append(call[1]) or real(*call))
    return names


def run_twice(layer, precision="fp32"):
    """Checks two Nets against NumPy. Returns the last one's executable, and the warnings."""
    model, x = build_model([layer], ["in0"]), random_array(np.random.default_rng(0), (8, 6, 6))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for net in [load(*model, precision=precision, fuse=False) for _ in range(2)]:
            assert_close(net.extract("out0", x), load(*model, device="cpu").extract("out0", x), precision)
    return planner_of(net).backend.executables()[0], [str(notice.message) for notice in caught]


def rewrite_shaders(monkeypatch, change):
    real = gpu.compile_glsl
    monkeypatch.setattr(gpu, "compile_glsl", lambda source: real(change(source)))


def need_fp16():
    if "fp16" not in precisions():
        pytest.skip("the device has no 16-bit storage")


@pytest.mark.vulkan
def test_only_what_a_model_may_use_is_tried_and_only_once(new_process, tried):
    doubling.check(doubling.load())
    assert set(tried) <= {"texel-reads"}
    for _ in range(2):
        executable, notices = run_twice(DEPTHWISE)
        assert (
            "depthwise" in [launch.kernel for launch in compilation_of(executable).launches] and not notices
        )
        new_process()
    assert tried.count("depthwise") == 1 and not {"recurrent", "int8-dot", "gemm-matrix"} & set(tried)


@pytest.mark.vulkan
def test_a_trial_waits_for_no_pipeline_of_its_own(monkeypatch, new_process):
    def problem(device, name, compiled):
        before, found = device.pipelines_created, real(device, name, compiled)
        created[name] = device.pipelines_created - before
        return found

    created, real = {}, trust._problem
    monkeypatch.setattr(trust, "_problem", problem)
    run_twice(DEPTHWISE)
    assert created["depthwise"] == 0


@pytest.mark.vulkan
def test_a_wrong_matrix_layout_is_caught_and_remembered(monkeypatch, new_process, tried):
    def swap_two_weights():
        """On a device without matrix units, the plain kernel's fragments play their part."""
        device = gpu.open_device(gpu.choose_device(None))
        right = matrix_fragments(device) or PLAIN_FLOAT
        shape = device.capabilities.matrix or MatrixShape(1, 4, 4, 1)
        device.capabilities = replace(device.capabilities, matrix=shape)
        order = right.weight_order.copy()
        order[[0, 1]] = order[[1, 0]]
        monkeypatch.setattr(trust, "matrix_fragments", lambda _: replace(right, weight_order=order))

    need_fp16()
    matrix_fragments = trust.matrix_fragments
    for _ in range(2):
        swap_two_weights()
        executable, (notice,) = run_twice(CONVOLUTION, "fp16")
        assert "'gemm-matrix' is switched off" in notice and "differ from NumPy's" in notice
        assert (
            compilation_of(executable).target.matrix is None
            and compilation_of(executable).target.precision.name == "fp16"
        )
        new_process()
    assert tried.count("gemm-matrix") == 1

    monkeypatch.setenv("PYNCNN_VK_KERNELS_OFF", "gemm-matrix")
    swap_two_weights()
    assert run_twice(CONVOLUTION, "fp16")[1] == []


@pytest.mark.vulkan
def test_a_verdict_ends_with_its_driver(new_process):
    info, fault = gpu.choose_device(None), verdicts.Fault("it is wrong", "Wait.")
    verdicts.store_fault(info, "depthwise", fault)
    assert verdicts.stored_faults(info).get("depthwise") == fault
    assert verdicts.stored_faults(replace(info, driver="newer")).get("depthwise") is None


@pytest.mark.vulkan
def test_a_compiler_that_is_too_old_costs_only_what_it_cannot_compile(monkeypatch, new_process):
    need_fp16()
    rewrite_shaders(
        monkeypatch, lambda source: source.replace("GL_EXT_shader_16bit_storage", "GL_EXT_unheard")
    )
    executable, (notice,) = run_twice(DEPTHWISE, "fp16")
    assert "'fp16-storage'" in notice and "GL_EXT_unheard" in notice and "newer glslang" in notice
    assert compilation_of(executable).target.precision.name == "fp32"
    assert "depthwise" in [launch.kernel for launch in compilation_of(executable).launches]


@pytest.mark.vulkan
@pytest.mark.parametrize("after_its_trial", [False, True])
def test_a_pipeline_that_fails_switches_off_its_own_path(monkeypatch, new_process, after_its_trial):
    def create(store, spec, *rest):
        if spec.code in refused or (not after_its_trial and spec.code in trial_sources):
            gpu.api.check(vk.VK_ERROR_UNKNOWN, "vkCreateComputePipelines")
        return real(store, spec, *rest)

    def depthwise_sources(found):
        return {gpu.compile_glsl(launch.source) for launch in found if launch.kernel == "depthwise"}

    executable, _ = run_twice(DEPTHWISE)
    refused = depthwise_sources(compilation_of(executable).launches)
    trial_sources = depthwise_sources(
        launches(TRIALS["depthwise"].graph(), compilation_of(executable).target)
    )
    if not after_its_trial:
        monkeypatch.setattr(verdicts, "has_passed", lambda *_: False)
    new_process()
    real = pipelines.PipelineStore._create_pipeline
    monkeypatch.setattr(pipelines.PipelineStore, "_create_pipeline", create)
    executable, (notice,) = run_twice(DEPTHWISE)
    assert "'depthwise' is switched off" in notice and "VK_ERROR_UNKNOWN" in notice
    assert not depthwise_sources(compilation_of(executable).launches)


@pytest.mark.vulkan
def test_a_failure_that_no_fast_path_explains_is_raised_and_blames_none(monkeypatch, new_process):
    run_twice(DEPTHWISE)
    new_process()
    rewrite_shaders(monkeypatch, lambda source: source + "nonsense")
    with pytest.raises(DeviceError, match="does not compile"):
        run_twice(DEPTHWISE)
    assert not verdicts.announced


@pytest.mark.vulkan
def test_a_trial_in_spare_time_and_one_on_another_thread_do_not_block_each_other():
    script = """
        import os, threading, time
        from pyncnn_vk import gpu
        from pyncnn_vk.autotune import trust
        from pyncnn_vk.compiler.precision import FP32
        device = gpu.open_device(gpu.choose_device(None))
        trust.run_trial = lambda *_, reuse: device.pipelines(iter([])) == []
        other = threading.Thread(target=trust._is_trusted, args=(device, "depthwise", FP32), daemon=True)

        def meanwhile():
            other.start()
            time.sleep(0.2)  # the other thread now waits for the driver
            trust._is_trusted(device, "recurrent", FP32)

        first = threading.Thread(target=device.pipelines, args=(iter([]), meanwhile), daemon=True)
        first.start()
        first.join(20)
        other.join(5)
        os._exit(first.is_alive() or other.is_alive())
    """
    done = run_python(script)
    assert (done.returncode, done.stderr) == (0, "")
