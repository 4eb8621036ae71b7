"""The API of the ncnn wheel, over pyncnn_vk: `import pyncnn_vk.compat as ncnn`, or call `install()`."""

from .devices import (
    GpuInfo,
    VkAllocator,
    VkBlobAllocator,
    VkStagingAllocator,
    VkWeightAllocator,
    VkWeightStagingAllocator,
    VulkanDevice,
    create_gpu_instance,
    destroy_gpu_instance,
    get_default_gpu_index,
    get_gpu_count,
    get_gpu_device,
    get_gpu_info,
)
from .extractor import Extractor
from .functions import (
    BorderType,
    cast_float16_to_float32,
    cast_float32_to_float16,
    copy_cut_border,
    copy_make_border,
    copy_make_border_3d,
    flatten,
    resize_bicubic,
    resize_bilinear,
    resize_nearest,
)
from .installing import WHEEL_VERSION, install
from .layers import Layer, create_layer, layer_to_index
from .mat import Mat
from .net import Blob, Net
from .options import (
    Allocator,
    Option,
    PoolAllocator,
    UnlockedPoolAllocator,
    get_cpu_count,
    get_little_cpu_count,
    set_cpu_powersave,
    set_kmp_blocktime,
    set_omp_dynamic,
    set_omp_num_threads,
)
from .parameters import DataReaderFromEmpty, ModelBin, ModelBinFromMatArray, ParamDict

__version__ = WHEEL_VERSION
get_big_cpu_count = get_physical_cpu_count = get_physical_big_cpu_count = get_cpu_count
get_physical_little_cpu_count = get_little_cpu_count

__all__ = [
    "Allocator",
    "Blob",
    "BorderType",
    "DataReaderFromEmpty",
    "Extractor",
    "GpuInfo",
    "Layer",
    "Mat",
    "ModelBin",
    "ModelBinFromMatArray",
    "Net",
    "Option",
    "ParamDict",
    "PoolAllocator",
    "UnlockedPoolAllocator",
    "VkAllocator",
    "VkBlobAllocator",
    "VkStagingAllocator",
    "VkWeightAllocator",
    "VkWeightStagingAllocator",
    "VulkanDevice",
    "__version__",
    "cast_float16_to_float32",
    "cast_float32_to_float16",
    "copy_cut_border",
    "copy_make_border",
    "copy_make_border_3d",
    "create_gpu_instance",
    "create_layer",
    "destroy_gpu_instance",
    "flatten",
    "get_big_cpu_count",
    "get_cpu_count",
    "get_default_gpu_index",
    "get_gpu_count",
    "get_gpu_device",
    "get_gpu_info",
    "get_little_cpu_count",
    "get_physical_big_cpu_count",
    "get_physical_cpu_count",
    "get_physical_little_cpu_count",
    "install",
    "layer_to_index",
    "resize_bicubic",
    "resize_bilinear",
    "resize_nearest",
    "set_cpu_powersave",
    "set_kmp_blocktime",
    "set_omp_dynamic",
    "set_omp_num_threads",
]
