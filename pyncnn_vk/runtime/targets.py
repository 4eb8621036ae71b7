"""What a Net's options come to on a device."""

import os
from collections.abc import Callable, Container
from dataclasses import replace

from ..capabilities import Capabilities
from ..compiler.fragments import Fragments
from ..compiler.kernels import optional_kernels
from ..compiler.precision import FP16, FP16_SUMS, FP32, PRECISIONS, Precision
from ..compiler.target import Target
from ..errors import DeviceError
from ..gpu import DeviceInfo
from .interface import Options

# The fast paths that any kernel may build on. Each of them may itself build on those before it.
FEATURES = ("texel-reads", "fp16-storage", "fp16-arithmetic", "gemm-matrix", "int8-dot")


def explicit_precision(name: str, device: DeviceInfo) -> Precision:
    capabilities = device.capabilities
    if name == "auto":
        if not capabilities.fp16_storage or capabilities.software:
            return FP32
        return FP16_SUMS if capabilities.fp16_doubled and not capabilities.matrix else FP16
    precision = PRECISIONS[name]
    if precision.half_storage and not capabilities.fp16_storage:
        raise DeviceError(f"{device.name} has no 16-bit storage. Use precision='fp16-packed' or 'fp32'.")
    if precision.half_arithmetic and not capabilities.fp16_arithmetic:
        raise DeviceError(f"{device.name} has no fp16 arithmetic. Use precision='fp16'.")
    return precision


def target_for(
    capabilities: Capabilities,
    options: Options,
    precision: Precision,
    fragments: Callable[[], Fragments | None],
    off: Container[str] | None = None,
) -> Target:
    """`off` holds the fast paths to do without. It is asked only about features that would be used."""
    off = switched_off() if off is None else off
    if capabilities.texel_reads and "texel-reads" in off:
        capabilities = replace(capabilities, texel_reads=False)
    if precision.half_storage and "fp16-storage" in off:
        precision = FP32
    if precision.half_arithmetic and "fp16-arithmetic" in off:
        precision = FP16
    matrix = (
        fragments() if capabilities.matrix and precision.half_storage and "gemm-matrix" not in off else None
    )
    if capabilities.int8_dot and "int8-dot" in off:
        capabilities = replace(capabilities, int8_dot=False)
    return Target(
        capabilities,
        precision,
        options.max_elempack or (16 if matrix else 4),
        options.fuse,
        matrix,
        options.storage == "image",
        off,
    )


def fast_paths() -> list[str]:
    """All that can be switched off: the features, then the kernels that others can stand in for."""
    return list(dict.fromkeys([*FEATURES, *optional_kernels()]))


def switched_off() -> frozenset[str]:
    names = frozenset(os.environ.get("PYNCNN_VK_KERNELS_OFF", "").replace(",", " ").split())
    if unknown := sorted(names.difference(fast_paths())):
        raise DeviceError(f"PYNCNN_VK_KERNELS_OFF: {unknown[0]!r} is none of {', '.join(fast_paths())}.")
    return names
