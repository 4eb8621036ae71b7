"""What a Net's options come to on a device."""

from __future__ import annotations

import os
from collections.abc import Callable, Set
from dataclasses import replace
from typing import TYPE_CHECKING

from ..capabilities import Capabilities
from ..compiler.precision import FP16, FP32, PRECISIONS, Precision
from ..errors import DeviceError
from ..gpu import DeviceInfo
from ..options import Options

if TYPE_CHECKING:
    from ..compiler.fragments import Fragments
    from ..compiler.target import Target

# The fast paths that any kernel may build on. Each of them may itself build on those before it.
FEATURES = ("texel-reads", "fp16-storage", "fp16-arithmetic", "gemm-matrix", "int8-dot")


def explicit_precision(name: str, device: DeviceInfo) -> Precision:
    """For "auto" this is the usual one, which a model must earn; see `precision/ladder.py`."""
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
    off: Set[str] | None = None,
    has_int8: bool = True,
) -> Target:
    """`off` holds the fast paths to do without. The target's `wanted` starts with the features that apply."""
    from ..compiler.target import Target

    target = Target(capabilities, kernels_off=switched_off() if off is None else off)
    if capabilities.texel_reads and not target.may_use("texel-reads"):
        capabilities = replace(capabilities, texel_reads=False)
    if precision.half_storage and not target.may_use("fp16-storage"):
        precision = FP32
    if precision.half_arithmetic and not target.may_use("fp16-arithmetic"):
        precision = FP16
    uses_matrices = capabilities.matrix and precision.half_storage and target.may_use("gemm-matrix")
    matrix = fragments() if uses_matrices else None
    if capabilities.int8_dot and has_int8 and not target.may_use("int8-dot"):
        capabilities = replace(capabilities, int8_dot=False)
    return replace(
        target,
        capabilities=capabilities,
        precision=precision,
        elempack=options.max_elempack or (16 if matrix else 4),
        fuse=options.fuse,
        matrix=matrix,
        images=options.storage == "image",
    )


def fast_paths() -> list[str]:
    """All that can be switched off: the features, then the kernels that others can stand in for."""
    from ..compiler.pipeline import optional_kernels

    return list(dict.fromkeys([*FEATURES, *optional_kernels()]))


def named_off() -> frozenset[str]:
    """The names that the user switched off, unchecked: checking them would import the compiler."""
    return frozenset(os.environ.get("PYNCNN_VK_KERNELS_OFF", "").replace(",", " ").split())


def switched_off() -> frozenset[str]:
    names = named_off()
    if unknown := sorted(names.difference(fast_paths())):
        raise DeviceError(f"PYNCNN_VK_KERNELS_OFF: {unknown[0]!r} is none of {', '.join(fast_paths())}.")
    return names
