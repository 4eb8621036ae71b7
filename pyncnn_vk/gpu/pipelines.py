"""Compute pipelines: shared by specification, created on threads, and remembered on disk."""

import contextlib
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from ..errors import DeviceError, OutOfMemoryError
from .adapter import Adapter
from .api import CallFailed, Handle, chain, ffi, struct, vk
from .context import Context
from .disk_cache import DiskCache
from .glsl import ShaderFailed, keeping_half_subnormals

_RECENT_PIPELINES = 512  # so many are kept even if no plan refers to them
_PIPELINES_PER_SAVE = 512  # saving is also what bounds the cache, and a Net need never be closed
_MOST_THREADS = 16
_UNCHECKED = 1  # VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED
_MOST_CACHE_BYTES = 64 << 20  # a larger cache for one device would take longer to load than it saves
_DESCRIPTORS = {
    "storage": "STORAGE_BUFFER",
    "uniform": "UNIFORM_BUFFER",
    "image": "STORAGE_IMAGE",
}


@dataclass(frozen=True)
class PipelineSpec:
    code: bytes  # SPIR-V
    # By binding number in set 0: "storage", "uniform", "image", or the VkFormat of a range read as texels.
    bindings: tuple[str, ...]
    constants: tuple[int, ...] = ()  # int32 specialisation constants, by id
    push_bytes: int = 0
    subgroup_size: int | None = None  # if given, subgroups must be full and of this size


@dataclass(frozen=True, eq=False)
class PipelineLayout:
    descriptor_types: tuple[int, ...]
    descriptor_set: Handle
    pipeline: Handle


@dataclass(frozen=True, eq=False)
class Pipeline:
    spec: PipelineSpec
    layout: PipelineLayout
    handle: Handle


_disk = DiskCache("pipelines", 4 * _MOST_CACHE_BYTES)


def _cache_key(adapter: Adapter) -> str:
    device = adapter.properties
    return repr((device.vendorID, device.deviceID, adapter.driver, [*device.pipelineCacheUUID]))


def stored_cache(adapter: Adapter) -> bytes:
    """The driver's cache as an earlier process saved it. Reading it needs no open device."""
    return _disk.read(_cache_key(adapter)) or b""


class PipelineStore:
    """A device's pipelines."""

    def __init__(self, context: Context, stored: bytes) -> None:
        self._context = context
        self.created = 0
        self.creation_lock = threading.RLock()
        self._lookup_lock = threading.Lock()  # separate, so that finding never waits for creating
        self._live: weakref.WeakValueDictionary[PipelineSpec, Pipeline] = weakref.WeakValueDictionary()
        self._recent: OrderedDict[Pipeline, None] = OrderedDict()
        self._layouts: weakref.WeakValueDictionary[object, PipelineLayout] = weakref.WeakValueDictionary()
        self._key = _cache_key(context.adapter)
        self._unsaved = 0
        try:
            self._start_cache(stored)
        except CallFailed:  # a driver should ignore data that it cannot use, but may refuse it
            self._start_cache(b"")

    def _start_cache(self, stored: bytes) -> None:
        self._cache = self._context.create(
            "PipelineCache",
            initialDataSize=len(stored),
            pInitialData=ffi.from_buffer(stored) if stored else ffi.NULL,
        )
        self._stored_bytes = len(stored)

    def get(self, specs: Iterable[PipelineSpec], meanwhile: Callable[[], object]) -> list[Pipeline]:
        """`specs` may compile shaders as it goes. The driver starts on each spec while the next is made."""
        if isinstance(specs, Sequence) and len(found := self._find(specs)) == len(set(specs)):
            meanwhile()
            return [found[spec] for spec in specs]
        with self.creation_lock:
            drawn, found, made = self._create_missing(specs, meanwhile)
            self.created += len(made)
            self._unsaved += len(made)
            with self._lookup_lock:
                self._live.update((pipeline.spec, pipeline) for pipeline in made)
            found = self._find(drawn)
            if self._unsaved >= _PIPELINES_PER_SAVE:
                self.save()
        return [found[spec] for spec in drawn]

    def _find(self, specs: Sequence[PipelineSpec]) -> dict[PipelineSpec, Pipeline]:
        with self._lookup_lock:
            found = {spec: pipeline for spec in specs if (pipeline := self._live.get(spec))}
            recent = self._recent
            for pipeline in found.values():
                recent[pipeline] = None
                recent.move_to_end(pipeline)
            while len(recent) > _RECENT_PIPELINES:
                recent.popitem(last=False)
        return found

    def forget_unused(self) -> None:
        self._recent = OrderedDict()

    def _create_missing(
        self, specs: Iterable[PipelineSpec], meanwhile: Callable[[], object]
    ) -> tuple[list[PipelineSpec], dict[PipelineSpec, Pipeline], list[Pipeline]]:
        """The specs, the pipelines that were there already, and the new ones."""
        drawn, found = [], dict[PipelineSpec, Pipeline]()
        jobs: dict[PipelineSpec, Callable[[], Pipeline]] = {}
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS), "pyncnn_vk-pipeline")
        try:
            for spec in specs:
                drawn.append(spec)
                found |= self._find([spec])
                if spec not in found and spec not in jobs:
                    jobs[spec] = partial(self._create, spec, self._layout(spec))
                    # If no thread can start, as after the main thread has ended, this one does the job.
                    with contextlib.suppress(RuntimeError):
                        jobs[spec] = pool.submit(jobs[spec]).result
            meanwhile()
            return drawn, found, [job() for job in jobs.values()]
        finally:
            pool.shutdown(cancel_futures=True)

    def _layout(self, spec: PipelineSpec) -> PipelineLayout:
        self._check_fits(spec)
        key = (spec.bindings, spec.push_bytes)
        layout = self._layouts.get(key)
        if layout is None:
            compute = vk.VK_SHADER_STAGE_COMPUTE_BIT
            names = [_DESCRIPTORS.get(kind, "UNIFORM_TEXEL_BUFFER") for kind in spec.bindings]
            types = tuple(getattr(vk, f"VK_DESCRIPTOR_TYPE_{name}") for name in names)
            bindings = [(number, kind, 1, compute) for number, kind in enumerate(types)]
            descriptor_set = self._context.create(
                "DescriptorSetLayout",
                bindingCount=len(bindings),
                pBindings=ffi.new("VkDescriptorSetLayoutBinding[]", bindings),
            )
            pipeline = self._context.create(
                "PipelineLayout",
                descriptor_set,
                setLayoutCount=1,
                pSetLayouts=ffi.new("VkDescriptorSetLayout*", descriptor_set.raw),
                pushConstantRangeCount=1 if spec.push_bytes else 0,
                pPushConstantRanges=struct("PushConstantRange", stageFlags=compute, size=spec.push_bytes),
            )
            layout = self._layouts[key] = PipelineLayout(types, descriptor_set, pipeline)
        return layout

    def _check_fits(self, spec: PipelineSpec) -> None:
        """Drivers do not check these limits, and may crash beyond them."""
        info = self._context.info
        for what, needed, most in (
            ("storage buffers", spec.bindings.count("storage"), info.capabilities.storage_buffers),
            ("storage images", spec.bindings.count("image"), info.capabilities.storage_images),
            ("bytes of push constants", spec.push_bytes, info.capabilities.push_constant_bytes),
        ):
            if needed > most:
                raise DeviceError(f"A shader needs {needed} {what}, and {info.name} has {most}.")
        if set(spec.bindings) - set(_DESCRIPTORS) and not info.capabilities.texel_reads:
            raise DeviceError(f"A shader needs texel buffers, which are not in use on {info.name}.")
        if spec.subgroup_size and not self._context.adapter.controls_subgroups:
            raise DeviceError(f"A shader needs a fixed subgroup size, which {info.name} cannot promise.")

    def _create(self, spec: PipelineSpec, layout: PipelineLayout) -> Pipeline:
        try:
            return self._create_pipeline(spec, layout)
        except OutOfMemoryError:
            raise
        except CallFailed as error:
            message = f"The driver of {self._context.info.name} refuses a shader: {error}."
            raise ShaderFailed(message) from error

    def _create_pipeline(self, spec: PipelineSpec, layout: PipelineLayout) -> Pipeline:
        context, cache, code = self._context, self._cache, spec.code
        if context.adapter.asks_for_subnormals:
            code = keeping_half_subnormals(code)
        module = context.create("ShaderModule", codeSize=len(code), pCode=ffi.from_buffer("uint32_t[]", code))
        count = len(spec.constants)
        constants = struct(
            "SpecializationInfo",
            mapEntryCount=count,
            pMapEntries=ffi.new("VkSpecializationMapEntry[]", [(i, 4 * i, 4) for i in range(count)]),
            dataSize=4 * count,
            pData=ffi.new("int32_t[]", spec.constants),
        )
        stage = struct(
            "PipelineShaderStageCreateInfo",
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=module.raw,
            pName=ffi.new("char[]", b"main"),
            pSpecializationInfo=constants if count else ffi.NULL,
        )
        if spec.subgroup_size:
            size = struct(
                "PipelineShaderStageRequiredSubgroupSizeCreateInfo", requiredSubgroupSize=spec.subgroup_size
            )
            stage.pNext = size
            stage.flags = vk.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
        info = struct(
            "ComputePipelineCreateInfo", stage=stage[0], layout=layout.pipeline.raw, basePipelineIndex=-1
        )
        if context.adapter.checks_unasked:
            info = chain(info, [struct("PipelineRobustnessCreateInfoEXT", storageBuffers=_UNCHECKED)])
        out = ffi.new("VkPipeline*")
        context.call("vkCreateComputePipelines", cache.raw, 1, info, ffi.NULL, out)
        return Pipeline(spec, layout, context.own("Pipeline", out[0], layout))

    def save(self) -> None:
        """Write the driver's cache to disk, if it grew. Failing to costs only time."""
        with self.creation_lock, contextlib.suppress(DeviceError):
            self._context.check_usable()
            if not self._unsaved:
                return
            self._unsaved, cache, size = 0, self._cache, ffi.new("size_t*")
            self._context.call("vkGetPipelineCacheData", cache.raw, size, ffi.NULL)
            if size[0] > _MOST_CACHE_BYTES:  # entries cannot be dropped one by one, so start afresh
                _disk.write(self._key, b"")
                self._start_cache(b"")
            elif size[0] > self._stored_bytes:
                data = ffi.new("char[]", size[0])
                self._context.call("vkGetPipelineCacheData", cache.raw, size, data)
                _disk.write(self._key, ffi.buffer(data, size[0])[:])
                self._stored_bytes = size[0]
