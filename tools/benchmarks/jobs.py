"""The jobs of worker processes. A contender yields `Loaded`, then `Timed` for each warm-up it is sent."""

import importlib.util
import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.cases import Arrays, Case
from benchmarks.worker import Steps, usable_cores
from pyncnn_vk import Net
from pyncnn_vk.cli.timing import time_calls
from pyncnn_vk.compiler.codegen.builder import ShaderBuilder
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.tolerances import TOLERANCES, relative_errors

_LOADING_THREADS = 2  # while other workers load too; ncnn's idle threads spin


@dataclass(frozen=True)
class Loaded:
    device: str
    first_result_s: float
    blobs: Arrays


@dataclass(frozen=True)
class Timed:
    milliseconds: dict[str, float]  # the median of each variant
    outputs: Arrays  # of the fastest variant, after the timing


def write_weights(case: Case, path: Path) -> Steps:
    path.write_bytes(random_weights(case.param, half=case.name.startswith("llm/")))  # as published
    yield path


def reference(case: Case) -> Steps:
    if case.has_booleans:  # ncnn reads such a mask as floats
        yield Net.load(case.param, case.weights, device="cpu").run(case.inputs(), case.checked_blobs())
    yield on_the_cpu(case, case.inputs(), case.checked_blobs(), _LOADING_THREADS)


def on_the_cpu(case: Case, inputs: Arrays, names: list[str], threads: int) -> Arrays:
    """ncnn on the CPU at fp32, which everything else is held against."""
    os.environ["OMP_WAIT_POLICY"] = "passive"  # spinning threads would starve the workers that are loading
    import ncnn

    net = ncnn.Net()
    _set_fp16(net.opt, False)
    net.opt.use_vulkan_compute = net.opt.lightmode = False
    net.opt.use_winograd63_convolution = False  # the one fast path that costs digits
    if case.has_int8:  # each of these rounds int8 values its own way
        net.opt.use_packing_layout = net.opt.use_winograd_convolution = net.opt.use_sgemm_convolution = False
    if case.has_gemm_of_blobs:
        net.opt.use_packing_layout = False  # a packed B with spare rows makes Gemm read unwritten memory
    net.opt.num_threads = threads
    net.opt.openmp_blocktime = 0
    _load(net, case)
    key = int if _is_binary(case) else str
    results = extract(net, {key(n): mat for n, mat in _to_mats(inputs).items()}, list(map(key, names)))
    return {str(name): array for name, array in _copy(results).items()}


def ours(case: Case, precision: str, seconds: float) -> Steps:
    inputs = case.inputs()
    start = time.perf_counter()
    with Net.load(case.param, case.weights, device="vulkan", precision=precision) as net:
        run = partial(net.run, inputs, case.outputs)
        blobs = run()
        first_result_s = time.perf_counter() - start
        if seconds and (inner := [name for name in case.checked_blobs() if name not in blobs]):
            blobs |= net.run(inputs, inner)
        yield from _rounds(Loaded(net.device, first_result_s, blobs), {"default": run}, seconds)


def with_and_without_guard(case: Case, precision: str, seconds: float) -> Steps:
    """Users cannot switch the overflow guard off. One process has both, as processes differ by more."""
    os.environ["PYNCNN_VK_PLAN_CACHE_MB"] = "0"  # or the second Net would take the first one's stored plan
    inputs, runs = case.inputs(), {}
    for variant in ("guarded", "unguarded"):
        net = Net.load(case.param, case.weights, device="vulkan", precision=precision)
        runs[variant] = partial(net.run, inputs, case.outputs)
        never = mock.patch.object(
            ShaderBuilder, "guarded", property(lambda _: False, lambda *_: None), create=True
        )
        with never if variant == "unguarded" else nullcontext():
            blobs = runs[variant]()
    yield from _rounds(Loaded(net.device, 0, blobs), runs, seconds)


def beside_baseline(checkout: Path, case: Case, precision: str, seconds: float) -> Steps:
    """One process has both versions, as processes differ by more than the few per cent that matter."""
    inputs, runs = case.inputs(), {}
    for variant, kind in (("baseline", _package_in(checkout).Net), ("present", Net)):
        net = kind.load(case.param, case.weights, device="vulkan", precision=precision)
        runs[variant] = partial(net.run, inputs, case.outputs)
    theirs, blobs = (run() for run in runs.values())
    for name, blob in blobs.items():
        if not relative_errors(theirs[name], blob).l2 <= 2 * TOLERANCES[precision].model:
            raise RuntimeError(f"the two versions disagree on {name!r}")
    yield from _rounds(Loaded(net.device, 0, blobs), runs, seconds)


def _package_in(checkout: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("baseline", checkout / "pyncnn_vk" / "__init__.py")
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def _rounds(
    loaded: Loaded,
    runs: dict[str, Callable[[], Any]],
    seconds: float,
    convert: Callable[[Any], Arrays] = dict,
) -> Steps:
    warm_up = yield loaded
    while True:
        time_calls(next(iter(runs.values())), warm_up)
        medians = {variant: median_ms(run, seconds) for variant, run in runs.items()}
        warm_up = yield Timed(medians, convert(runs[min(medians, key=medians.__getitem__)]()))


class Peer:
    """ncnn at its best. It uses cooperative matrices unless told not to."""

    def __init__(self, precision: str) -> None:
        import ncnn

        if ncnn.get_gpu_count() == 0:
            raise RuntimeError("ncnn finds no Vulkan device")
        self._index, self._precision = ncnn.get_default_gpu_index(), precision
        self.device_name = ncnn.get_gpu_info(self._index).device_name()
        device = ncnn.get_gpu_device(self._index)
        self._device_pools = device.acquire_blob_allocator(), device.acquire_staging_allocator()
        self._host_pool = ncnn.PoolAllocator()
        self.threads = min(ncnn.Option().num_threads, usable_cores())

    def load(self, case: Case, winograd: bool, threads: int, on_vulkan: bool = True) -> Any:
        import ncnn

        net = ncnn.Net()
        _set_fp16(net.opt, self._precision != "fp32")
        net.opt.use_vulkan_compute = on_vulkan
        net.opt.use_winograd_convolution = winograd
        net.opt.num_threads = threads
        net.opt.blob_vkallocator, net.opt.staging_vkallocator = self._device_pools
        net.opt.workspace_vkallocator = self._device_pools[0]
        net.opt.blob_allocator = net.opt.workspace_allocator = self._host_pool
        net.set_vulkan_device(self._index)
        _load(net, case)
        return net


def peer(case: Case, precision: str, seconds: float) -> Steps:
    mats = _to_mats(case.inputs())
    start = time.perf_counter()
    contender = Peer(precision)
    load = partial(
        contender.load,
        case,
        threads=min(contender.threads, _LOADING_THREADS) if seconds else contender.threads,
    )
    # Both variants share a process, as a driver admits only so many of those.
    nets = {"winograd": load(winograd=True)}
    blobs = _copy(extract(nets["winograd"], mats, case.outputs))
    first_result_s = time.perf_counter() - start
    if not seconds:
        yield Loaded(contender.device_name, first_result_s, blobs)
    nets["direct"] = load(winograd=False)
    runs = {variant: partial(extract, net, mats, case.outputs) for variant, net in nets.items()}
    runs["direct"]()
    for name in case.checked_blobs():
        if name not in blobs:
            blobs |= _copy(extract(nets["winograd"], mats, [name]))
    for net in nets.values():
        net.opt.num_threads = contender.threads
    yield from _rounds(Loaded(contender.device_name, first_result_s, blobs), runs, seconds, _copy)


def median_ms(run: Callable[[], object], seconds: float) -> float:
    return statistics.median(time_calls(run, seconds)) * 1000


def _set_fp16(options: Any, enabled: bool) -> None:
    options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = enabled
    options.use_bf16_packed = options.use_bf16_storage = False


def _is_binary(case: Case) -> bool:
    return case.param.suffix == ".bin"


def _load(net: Any, case: Case) -> None:
    load_param = net.load_param_bin if _is_binary(case) else net.load_param
    if load_param(str(case.param)) or net.load_model(str(case.weights)):
        raise RuntimeError("ncnn cannot load the model")


def _to_mats(arrays: Arrays) -> dict[str, Any]:
    """ncnn must own its inputs, and ignores strides. The copy is not timed, which favours ncnn."""
    import ncnn

    dense = {
        name: np.ascontiguousarray(array) for name, array in arrays.items()
    }  # a Mat does not keep it alive
    return {name: ncnn.Mat(array).clone() for name, array in dense.items()}


def extract(net: Any, mats: dict[Any, Any], names: list[Any]) -> dict[Any, Any]:
    results = {}
    with net.create_extractor() as extractor:
        for name, mat in mats.items():
            extractor.input(name, mat)
        for name in names:
            status, results[name] = extractor.extract(name)
            if status:
                raise RuntimeError(f"ncnn returned {status} for '{name}'")
    return results


def _copy(mats: dict[str, Any]) -> Arrays:
    return {
        name: np.empty(0, np.float32) if mat.empty() else mat.numpy().copy() for name, mat in mats.items()
    }
