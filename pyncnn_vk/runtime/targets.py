"""What a Net's options come to on a device."""

import os
from collections.abc import Callable

from ..capabilities import Capabilities
from ..compiler import Target
from ..compiler.fragments import Fragments
from ..compiler.precision import FP16, FP32, PRECISIONS, Precision
from ..errors import DeviceError
from ..gpu import DeviceInfo
from ..kernels import optional_kernels
from .interface import Options


def explicit_precision(name: str, device: DeviceInfo) -> Precision:
    capabilities = device.capabilities
    if name == "auto":
        return FP16 if capabilities.fp16_storage and not capabilities.software else FP32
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
) -> Target:
    matrix = fragments() if precision.half_storage else None
    return Target(
        capabilities,
        precision,
        options.max_elempack or (16 if matrix else 4),
        options.fuse,
        matrix,
        options.storage == "image",
        _kernels_off(),
    )


def _kernels_off() -> frozenset[str]:
    names = frozenset(os.environ.get("PYNCNN_VK_KERNELS_OFF", "").replace(",", " ").split())
    if unknown := sorted(names.difference(optional_kernels())):
        raise DeviceError(
            f"PYNCNN_VK_KERNELS_OFF: {unknown[0]!r} is none of {', '.join(optional_kernels())}."
        )
    return names
