"""The wheel's view of Vulkan devices."""

from __future__ import annotations

from typing import Any

from .. import gpu
from ..errors import DeviceError, warn
from ..gpu.discovery import adapters
from .failures import in_ncnn_terms, integer
from .options import Allocator, Option

_TYPES = {"discrete": 0, "integrated": 1, "virtual": 2, "software": 3}
_has_said_numpy = False  # a program may load dozens of Nets


class GpuInfo:
    def __init__(self, info: gpu.DeviceInfo) -> None:
        self._info = info

    def device_name(self) -> str:
        return self._info.name

    def type(self) -> int:
        return _TYPES.get(self._info.kind, -1)

    def api_version(self) -> int:
        return int(self._properties.apiVersion)

    def driver_version(self) -> int:
        return int(self._properties.driverVersion)

    def vendor_id(self) -> int:
        return int(self._properties.vendorID)

    def device_id(self) -> int:
        return int(self._properties.deviceID)

    def pipeline_cache_uuid(self) -> memoryview:
        return memoryview(bytes(self._properties.pipelineCacheUUID))

    @property
    def _properties(self) -> Any:
        return adapters(self._info.minimal)[self._info.index].properties


class VulkanDevice:
    def __init__(self, device_index: int = 0) -> None:
        with in_ncnn_terms():
            self._info = gpu.choose_device(integer("device_index", device_index))

    def info(self) -> GpuInfo:
        return GpuInfo(self._info)

    def get_heap_budget(self) -> int:
        """The device memory that is still free, in MiB."""
        with in_ncnn_terms():
            return gpu.open_device(self._info).available_bytes() >> 20

    def acquire_blob_allocator(self) -> VkAllocator:
        return VkBlobAllocator(self)

    def acquire_staging_allocator(self) -> VkAllocator:
        return VkStagingAllocator(self)

    def reclaim_blob_allocator(self, vkallocator: VkAllocator) -> None: ...

    def reclaim_staging_allocator(self, vkallocator: VkAllocator) -> None: ...


class VkAllocator(Allocator):
    def __init__(self, vkdev: VulkanDevice) -> None:
        self.vkdev = vkdev


class VkBlobAllocator(VkAllocator): ...


class VkStagingAllocator(VkAllocator): ...


class VkWeightAllocator(VkAllocator): ...


class VkWeightStagingAllocator(VkAllocator): ...


def _default_device() -> gpu.DeviceInfo | None:
    if gpu.preferred_device() == "cpu":
        return None
    try:
        return gpu.choose_device()
    except DeviceError:
        return None


def get_gpu_count() -> int:
    return len(gpu.list_devices()) if _default_device() else 0


def get_default_gpu_index() -> int:
    info = _default_device()
    return info.index if info else -1


def get_gpu_device(device_index: int = 0) -> VulkanDevice:
    return VulkanDevice(device_index)


def get_gpu_info(device_index: int = 0) -> GpuInfo:
    return VulkanDevice(device_index).info()


def create_gpu_instance(driver_path: str | None = None) -> int:
    """Programs ask in order to learn whether there is Vulkan, so here a lack is -1 and no exception."""
    if driver_path:
        raise DeviceError(f"Choosing the driver {driver_path!r} failed: name it in VK_DRIVER_FILES instead.")
    return 0 if _default_device() else -1


def destroy_gpu_instance() -> None:
    """Vulkan is shut down at exit, so Nets that are still alive go on working."""


def device_for(opt: Option, chosen: VulkanDevice | None) -> int | str:
    """A GPU is used even unasked. A software driver is not: the program asked for the CPU, as NumPy is."""
    if chosen is not None:
        return chosen._info.index
    if opt.use_vulkan_compute or gpu.preferred_device():
        return "auto"
    try:
        info = gpu.choose_device()
    except DeviceError as error:
        reason = str(error)
    else:
        if info.kind != "software":
            return "auto"
        reason = f"Vulkan offers no GPU here, only {info.name}."
    global _has_said_numpy
    if not _has_said_numpy:
        _has_said_numpy = True
        warn(
            "Running on NumPy, which is slower than ncnn on a CPU; PYNCNN_VK_DEVICE=cpu does so without this "
            f"warning. {reason}"
        )
    return "cpu"
