"""PYNCNN_VK_LIMITS, which makes a device report less than it has, to test or to avoid a driver's bug."""

import os
from dataclasses import asdict, replace
from typing import Any

from ..capabilities import BUDGETS, Capabilities
from ..errors import DeviceError

_VARIABLE = "PYNCNN_VK_LIMITS"
_NO_LIMITS = (
    "software",
    "metal",
    "needs_literal_sizes",
)  # these describe the driver, so they cannot be lowered
_MINIMUM = {name: value for name, value in asdict(Capabilities()).items() if name not in _NO_LIMITS}
_MINIMUM["host_import"] = False


def is_minimal() -> bool:
    """Whether devices are held to Vulkan 1.1 with no optional feature."""
    return "minimum" in _entries()


def lowered(capabilities: Capabilities, host_import: bool) -> tuple[Capabilities, bool]:
    """A device's capabilities, and whether it imports host memory, as the environment limits them."""
    values: dict[str, Any] = {**vars(capabilities), "host_import": host_import}
    for name, limit in _requested():
        if _is_switch(name):
            values[name] = values[name] if limit else _MINIMUM[name]
        else:  # a weaker device has a coarser alignment, and less of everything else
            values[name] = (max if name == "offset_alignment" else min)(values[name], limit)
    if not (values["fp16_storage"] and values["fp16_arithmetic"]):
        values["matrix"] = None
    if not values["matrix"]:
        values["int8_matrix"] = None
    values["fp16_doubled"] &= values["fp16_arithmetic"]
    values["binding_bytes"] = min(values["binding_bytes"], values["allocation_bytes"])
    host_import = values.pop("host_import")
    return replace(capabilities, **values), host_import


def _is_switch(name: str) -> bool:
    return type(_MINIMUM[name]) is not int


def _entries() -> list[str]:
    return [entry for entry in map(str.strip, os.environ.get(_VARIABLE, "").split(",")) if entry]


def _requested() -> list[tuple[str, int]]:
    limits = []
    for entry in _entries():
        if entry == "minimum":
            limits += [(name, value or 0) for name, value in _MINIMUM.items() if name not in BUDGETS]
        else:
            limits.append(_parse(entry))
    return limits


def _parse(entry: str) -> tuple[str, int]:
    name, _, digits = map(str.strip, entry.partition("="))
    if name not in _MINIMUM or not digits.isdecimal():
        problem = f"is neither 'minimum' nor FIELD=NUMBER, with FIELD one of {', '.join(_MINIMUM)}"
    elif (value := int(digits)) > 1 and _is_switch(name):
        problem = "must be 0 or 1"
    elif value == 0 and not _is_switch(name):
        problem = "must be positive"
    elif name == "offset_alignment" and _MINIMUM[name] % value:
        problem = f"must be a power of two, up to {_MINIMUM[name]}"
    else:
        return name, value
    raise DeviceError(f"{_VARIABLE}: {entry!r} {problem}.")
