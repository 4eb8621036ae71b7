"""Listing the devices and choosing one."""

import functools
from dataclasses import dataclass

from ..capabilities import Capabilities
from ..errors import DeviceError
from . import api
from .adapter import Adapter
from .advice import driver_advice
from .instance import VULKAN_1_1, Instance, instance, version_text
from .overrides import is_minimal, lowered
from .preference import DEVICE_VARIABLE, preferred_device

_BEST_FIRST = ("discrete", "integrated", "virtual", "software", "other")


@dataclass(frozen=True)
class DeviceInfo:
    """A Vulkan device, with its capabilities as PYNCNN_VK_LIMITS left them."""

    index: int
    name: str
    kind: str  # "discrete", "integrated", "virtual", "software" or "other"
    driver: str
    api_version: str
    memory_bytes: int
    uuid: str
    capabilities: Capabilities
    host_import: bool = False
    minimal: bool = False  # held to Vulkan 1.1 with no optional feature
    family: str = "unknown"  # the family whose budgets it has
    wrapper: bool = False  # the driver passes the work on to another


def adapters(minimal: bool) -> list[Adapter]:
    """The physical devices, in the order of `DeviceInfo.index`."""
    return _adapters(instance(minimal))


@functools.cache
def _adapters(of: Instance) -> list[Adapter]:
    try:
        found = Adapter.all(of)
    except api.CallFailed as error:
        raise DeviceError(f"No Vulkan driver found a device ({error}). {driver_advice()}") from error
    if not found:
        raise DeviceError(f"No device supports compute with Vulkan 1.1 or later. {driver_advice()}")
    unique: list[Adapter] = []
    for adapter in sorted(found, key=lambda adapter: adapter.is_wrapper):
        if not any(map(adapter.duplicates, unique)):
            unique.append(adapter)
    return [adapter for adapter in found if adapter in unique]


def list_devices() -> list[DeviceInfo]:
    """Every usable device. Raises DeviceError, with the reason, if there is none."""
    return [_describe(index, adapter) for index, adapter in enumerate(adapters(is_minimal()))]


def _describe(index: int, adapter: Adapter) -> DeviceInfo:
    minimal = adapter.instance.minimal
    version = VULKAN_1_1 if minimal else adapter.properties.apiVersion
    capabilities, host_import = lowered(adapter.capabilities, adapter.import_alignment > 0)
    return DeviceInfo(
        index=index,
        name=adapter.name,
        kind=adapter.kind,
        driver=adapter.driver,
        api_version=version_text(version),
        memory_bytes=sum(adapter.heaps.sizes[heap] for heap in adapter.heaps.for_device),
        uuid=adapter.uuid,
        capabilities=capabilities,
        host_import=host_import,
        minimal=minimal,
        family=adapter.family.name,
        wrapper=adapter.is_wrapper,
    )


def choose_device(wanted: int | str | None = None) -> DeviceInfo:
    """The best device that has this index, or this in its name. By default PYNCNN_VK_DEVICE says which."""
    source = ""
    if wanted is None and preferred_device() != "vulkan":
        wanted, source = preferred_device(), f"{DEVICE_VARIABLE}: "
    devices = list_devices()
    matches = devices
    if wanted is not None:
        word = str(wanted).strip().casefold()
        matches = [device for device in devices if str(device.index) == word]
        # "4090" is part of a name, but "2" is only ever an index.
        if not matches and isinstance(wanted, str) and word and not (word.isdecimal() and len(word) < 3):
            matches = [device for device in devices if word in device.name.casefold()]
    if not matches:
        listing = "; ".join(f"{device.index}: {device.name}" for device in devices)
        raise DeviceError(f"{source}There is no Vulkan device {wanted!r}. The devices are {listing}.")
    return min(matches, key=_rank)


def _rank(device: DeviceInfo) -> tuple[bool, bool, int]:
    """A wrapper that could not be matched with its GPU still comes after every GPU's own driver."""
    return device.kind in ("software", "other"), device.wrapper, _BEST_FIRST.index(device.kind)
