"""Finds the Vulkan device of the GPU that Ray gives a worker. Vulkan ignores CUDA_VISIBLE_DEVICES."""

import subprocess
from collections.abc import Sequence

from ..errors import DeviceError
from ..gpu import DeviceInfo

_QUERY = ("nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader")
_QUERY_SECONDS = 60


def gpus_among(devices: Sequence[DeviceInfo]) -> list[DeviceInfo]:
    """Picks the devices that count as GPUs. An integrated one counts only if there is no better."""
    for kinds in (("discrete", "virtual"), ("integrated",)):
        if found := [device for device in devices if device.kind in kinds]:
            return found
    return []


def nvidia_uuids() -> list[str]:
    """Lists NVIDIA's GPUs in the order in which Ray counts them. Without their driver there are none."""
    try:
        return subprocess.check_output(
            _QUERY, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, text=True, timeout=_QUERY_SECONDS
        ).split()
    except (OSError, subprocess.SubprocessError):
        return []


def device_for(gpu_id: str, devices: Sequence[DeviceInfo], uuids: Sequence[str]) -> DeviceInfo:
    """Finds the device for Ray's id: a UUID, or a number that counts NVIDIA's `uuids` first."""

    def having(uuid: str) -> list[DeviceInfo]:
        digits = uuid.lower().removeprefix("gpu-").removeprefix("mig-").replace("-", "")
        return [device for device in devices if digits and device.uuid.startswith(digits)]

    if gpu_id.isdecimal():
        numbered = [having(uuid) for uuid in uuids]
        numbered += [[device] for device in gpus_among(devices) if [device] not in numbered]
        matches = numbered[int(gpu_id)] if int(gpu_id) < len(numbered) else []
    else:
        matches = having(gpu_id)
    if len(matches) != 1:
        listing = "; ".join(f"{device.index}: {device.name}, UUID {device.uuid}" for device in devices)
        raise DeviceError(
            f"Ray gave a worker GPU {gpu_id}, which is none of Vulkan's devices there ({listing}). Install "
            "its Vulkan driver; a container needs 'graphics' in NVIDIA_DRIVER_CAPABILITIES."
        )
    return matches[0]
