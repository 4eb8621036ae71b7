"""What is known of a device's fast paths, in this process and on disk."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from .. import gpu
from ..errors import warn
from ..gpu.disk_cache import findings
from ..sources import sources_digest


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
    # Programs that call our commands take the word "failed" for a failure, and this is none.
    answer = str(error.__cause__).replace(" failed with ", " gave ")
    return Fault(f"the driver refuses its shader ({answer})", UPDATE_DRIVER)


def device_key(info: gpu.DeviceInfo, *conditions: object) -> str:
    """A cache key that changes with the device, its driver, the shader compiler and our own code."""
    return repr((sources_digest(), gpu.compiler().identity, info, *conditions))


def has_passed(info: gpu.DeviceInfo, name: str, conditions: object) -> bool:
    return findings.read(device_key(info, name, conditions)) == b"passed"


def store_pass(info: gpu.DeviceInfo, name: str, conditions: object) -> None:
    findings.write(device_key(info, name, conditions), b"passed")


def stored_faults(info: gpu.DeviceInfo) -> dict[str, Fault]:
    stored = json.loads(findings.read(device_key(info, "faults")) or b"{}")
    return {name: Fault(*fault) for name, fault in stored.items()}


def faults(info: gpu.DeviceInfo) -> dict[str, Fault]:
    """The fast paths that have failed on the device, in this process or another."""
    return stored_faults(info) | {name: fault for (on, name), fault in list(announced.items()) if on == info}


def store_fault(info: gpu.DeviceInfo, name: str, fault: Fault | None) -> None:
    """A fault holds under all conditions. None withdraws it."""
    updated = {name: fault for name, fault in (stored_faults(info) | {name: fault}).items() if fault}
    findings.write(device_key(info, "faults"), json.dumps(updated).encode())


def announce_among(info: gpu.DeviceInfo, names: Iterable[str]) -> None:
    """Tells the user, once in a process, of each of these fast paths that has failed."""
    known = faults(info)
    for name in names:
        if name in known:
            announce(info, name, known[name])


def announce(info: gpu.DeviceInfo, name: str, fault: Fault) -> None:
    if (info, name) not in announced:
        announced[info, name] = fault
        warn(
            f"The fast path {name!r} is switched off on {info.name}, because {fault.problem}. Slower kernels "
            f"stand in for it. {fault.remedy} `pyncnn-vk doctor` tries it again, and "
            f"PYNCNN_VK_KERNELS_OFF={name} does without it and without this warning."
        )
