"""RADV's compiler, without a GPU: it makes pipelines for any Radeon, and says what they take."""

import os
from dataclasses import dataclass
from typing import Any

from pyncnn_vk import gpu
from pyncnn_vk.gpu.adapter import Adapter
from pyncnn_vk.gpu.api import enumerated, ffi, struct, text, vk

_STATISTICS = "vkGetPipelineExecutableStatisticsKHR"


@dataclass(frozen=True)
class Usage:
    registers: int  # vector ones, of each thread
    spills: bool
    waves: int  # that a SIMD can hold


def open_null_device(family: str) -> gpu.Device:
    """Once in a process, which must then end with `os._exit`: this device crashes when it is destroyed."""
    os.environ["RADV_FORCE_FAMILY"] = family
    requirements, create = Adapter.requirements, vk.vkCreateComputePipelines

    def with_statistics(*arguments: Any) -> tuple[list[str], list[Any]]:
        extensions, features = requirements(*arguments)
        feature = struct("PhysicalDevicePipelineExecutablePropertiesFeaturesKHR", pipelineExecutableInfo=1)
        return [*extensions, "VK_KHR_pipeline_executable_properties"], [*features, feature]

    def capturing(device: Any, cache: Any, count: int, info: Any, *rest: Any) -> Any:
        info.flags |= vk.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR
        return create(device, cache, count, info, *rest)

    Adapter.requirements, vk.vkCreateComputePipelines = with_statistics, capturing
    return gpu.open_device(gpu.choose_device(f"RADV {family}"))


def usage_of(device: gpu.Device, pipeline: gpu.Pipeline) -> Usage:
    raw = device._context.raw
    query = ffi.cast(f"PFN_{_STATISTICS}", vk.vkGetDeviceProcAddr(raw, _STATISTICS.encode()))
    which = struct("PipelineExecutableInfoKHR", pipeline=pipeline.handle.raw)
    found = {
        text(s.name): s.value.u64 for s in enumerated(query, "PipelineExecutableStatisticKHR", raw, which)
    }
    # An array that is indexed at run time goes to scratch memory without counting as a spill.
    spills = found["Spilled VGPRs"] or found["Scratch size"]
    return Usage(found["VGPRs"], bool(spills), found["Subgroups per SIMD"])
