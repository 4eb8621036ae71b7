"""What a Net's options come to on a device."""

from collections.abc import Callable

from ..capabilities import Capabilities
from ..compiler import Target
from ..compiler.fragments import Fragments
from ..errors import DeviceError
from ..gpu import DeviceInfo
from .interface import Options


def explicit_precision(precision: str, device: DeviceInfo) -> str:
    name, capabilities = device.name, device.capabilities
    if precision == "auto":
        return "fp16" if capabilities.fp16_storage and not capabilities.software else "fp32"
    if precision in ("fp16", "fp16-arithmetic") and not capabilities.fp16_storage:
        raise DeviceError(f"{name} has no 16-bit storage. Use precision='fp16-packed' or 'fp32'.")
    if precision == "fp16-arithmetic" and not capabilities.fp16_arithmetic:
        raise DeviceError(f"{name} has no fp16 arithmetic. Use precision='fp16'.")
    return precision


def target_for(
    capabilities: Capabilities, options: Options, precision: str, fragments: Callable[[], Fragments | None]
) -> Target:
    matrix = fragments() if precision in ("fp16", "fp16-arithmetic") else None
    return Target(
        capabilities,
        precision,
        options.max_elempack or (16 if matrix else 4),
        options.fuse,
        matrix,
        options.storage == "image",
    )
