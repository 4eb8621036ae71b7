"""What is known of a device's fast paths, in this process and on disk."""

import importlib
import json
from typing import NamedTuple

from ... import gpu
from ...errors import warn
from ...gpu.disk_cache import findings


class Fault(NamedTuple):
    problem: str
    remedy: str


UPDATE_DRIVER = "Update the GPU's driver."

# The faults that this process has met or read of, by device and fast path.
announced: dict[tuple[gpu.DeviceInfo, str], Fault] = {}


def fault_of(error: gpu.ShaderFailed) -> Fault:
    if isinstance(error, gpu.CompileFailed):
        remedy = "Install a newer glslang, such as conda-forge's."
        return Fault(f"{gpu.compiler().path.name} cannot compile it ({error.summary})", remedy)
    return Fault(f"the driver refuses its shader ({error.__cause__})", UPDATE_DRIVER)


def device_key(info: gpu.DeviceInfo, *conditions: object) -> str:
    """Another driver, compiler or release starts afresh."""
    release = importlib.import_module(__name__.partition(".")[0]).__version__
    return repr((release, gpu.compiler().identity, info, *conditions))


def has_passed(info: gpu.DeviceInfo, name: str, conditions: object) -> bool:
    return findings.read(device_key(info, name, conditions)) == b"passed"


def store_pass(info: gpu.DeviceInfo, name: str, conditions: object) -> None:
    findings.write(device_key(info, name, conditions), b"passed")


def stored_fault(info: gpu.DeviceInfo, name: str) -> Fault | None:
    stored = findings.read(device_key(info, name))
    return Fault(*json.loads(stored)) if stored else None


def store_fault(info: gpu.DeviceInfo, name: str, fault: Fault | None) -> None:
    """A fault holds under all conditions. None withdraws it."""
    findings.write(device_key(info, name), json.dumps(fault).encode() if fault else b"")


def announce(info: gpu.DeviceInfo, name: str, fault: Fault) -> None:
    if (info, name) not in announced:
        announced[info, name] = fault
        warn(
            f"The fast path {name!r} is switched off on {info.name}, because {fault.problem}. Slower kernels "
            f"stand in for it. {fault.remedy} `pyncnn-vk doctor` tries it again, and "
            f"PYNCNN_VK_KERNELS_OFF={name} does without it and without this warning."
        )
