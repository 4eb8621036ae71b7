"""Option, and the knobs for threads and memory that programs turn but that have nothing to tune here."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from ..options import Precision


class Allocator:
    """A token: each Net plans its own memory."""

    def clear(self) -> None: ...

    def set_size_compare_ratio(self, src: float) -> None: ...


class PoolAllocator(Allocator): ...


class UnlockedPoolAllocator(Allocator): ...


def get_cpu_count() -> int:
    return os.cpu_count() or 1


def get_little_cpu_count() -> int:
    """All cores count as big."""
    return 0


def cpu_support() -> int:
    """There are no kernels for any CPU's extensions."""
    return 0


_settings = {"powersave": 0, "dynamic": 0}  # only to be read back


def set_cpu_powersave(powersave: int) -> int:
    _settings["powersave"] = powersave
    return 0


def get_cpu_powersave() -> int:
    return _settings["powersave"]


def set_omp_dynamic(dynamic: int) -> None:
    _settings["dynamic"] = int(bool(dynamic))


def get_omp_dynamic() -> int:
    return _settings["dynamic"]


def set_omp_num_threads(num_threads: int) -> None: ...


def get_omp_num_threads() -> int:
    """Python's code is outside any parallel region, where OpenMP's team is thread 0 alone."""
    return 1


def get_omp_thread_num() -> int:
    return 0


def set_kmp_blocktime(time_ms: int) -> None: ...


def get_kmp_blocktime() -> int:
    """A wheel that is built without LLVM's OpenMP gives 0 too."""
    return 0


@dataclass(slots=True)
class Option:
    """The wheel's options and defaults. Only the first three have an effect."""

    use_vulkan_compute: bool = False
    use_fp16_packed: bool = True
    use_fp16_storage: bool = True

    lightmode: bool = True
    num_threads: int = field(default_factory=get_cpu_count)
    openmp_blocktime: int = 20
    blob_allocator: Allocator | None = None
    workspace_allocator: Allocator | None = None
    kvcache_allocator: Allocator | None = None
    kvcache_max_seqlen_hint: int = 0
    blob_vkallocator: Allocator | None = None
    workspace_vkallocator: Allocator | None = None
    staging_vkallocator: Allocator | None = None
    kvcache_vkallocator: Allocator | None = None
    use_winograd_convolution: bool = True
    use_winograd23_convolution: bool = True
    use_winograd43_convolution: bool = True
    use_winograd63_convolution: bool = True
    use_sgemm_convolution: bool = True
    use_int8_inference: bool = True
    use_int8_packed: bool = True
    use_int8_storage: bool = True
    use_int8_arithmetic: bool = True
    use_bf16_packed: bool = False
    use_bf16_storage: bool = False
    use_fp16_arithmetic: bool = True
    use_packing_layout: bool = True
    use_subgroup_ops: bool = True
    use_tensor_storage: bool = False

    # Only older wheels have these options.
    use_image_storage: bool = False
    use_shader_pack8: bool = False
    use_subgroup_basic: bool = False
    use_subgroup_vote: bool = False
    use_subgroup_ballot: bool = False
    use_subgroup_shuffle: bool = False
    use_weight_fp16_storage: bool = False


def precision_for(opt: Option) -> Precision:
    """A program that did not ask for Vulkan expects the accuracy of ncnn's CPU path."""
    return "auto" if opt.use_vulkan_compute and (opt.use_fp16_storage or opt.use_fp16_packed) else "fp32"
