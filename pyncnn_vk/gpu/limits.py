"""PYNCNN_VK_LIMITS, which makes a device report less than it has, to test or to avoid a driver's bug."""

import os
from dataclasses import asdict, replace
from typing import Any

from ..capabilities import Capabilities
from ..errors import DeviceError

_VARIABLE = "PYNCNN_VK_LIMITS"
_MINIMUM = {name: value for name, value in asdict(Capabilities()).items() if name != "software"}
_KEPT_BY_MINIMUM = ("offset_alignment", "cores")
_NAMES = (*_MINIMUM, "host_import")


def lowered(capabilities: Capabilities, host_import: bool) -> tuple[Capabilities, bool]:
    """A device's capabilities, and whether it imports host memory, as the environment limits them."""
    values: dict[str, Any] = {**vars(capabilities), "host_import": host_import}
    for name, limit in _requested():
        if _is_switch(name):
            values[name] = values[name] if limit else _MINIMUM.get(name, False)
        else:  # a weaker device has a coarser alignment, and less of everything else
            values[name] = (max if name == "offset_alignment" else min)(values[name], limit)
    if not (values["fp16_storage"] and values["fp16_arithmetic"]):
        values["matrix"] = None
    values["binding_bytes"] = min(values["binding_bytes"], values["allocation_bytes"])
    host_import = values.pop("host_import")
    return replace(capabilities, **values), host_import


def _is_switch(name: str) -> bool:
    return type(_MINIMUM.get(name)) is not int


def _requested() -> list[tuple[str, int]]:
    limits = []
    for entry in filter(None, map(str.strip, os.environ.get(_VARIABLE, "").split(","))):
        if entry == "minimum":
            limits += [(name, value or 0) for name, value in _MINIMUM.items() if name not in _KEPT_BY_MINIMUM]
        else:
            limits.append(_parse(entry))
    return limits


def _parse(entry: str) -> tuple[str, int]:
    name, _, digits = map(str.strip, entry.partition("="))
    if name not in _NAMES or not digits.isdecimal():
        problem = f"is neither 'minimum' nor FIELD=NUMBER, with FIELD one of {', '.join(_NAMES)}"
    elif (value := int(digits)) > 1 and _is_switch(name):
        problem = "must be 0 or 1"
    elif value == 0 and not _is_switch(name):
        problem = "must be positive"
    elif name == "offset_alignment" and value & (value - 1):
        problem = "must be a power of two"
    else:
        return name, value
    raise DeviceError(f"{_VARIABLE}: {entry!r} {problem}.")
