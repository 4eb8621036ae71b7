"""The process's VkInstance, and what the validation layer says about it."""

import functools
import os
import threading
from dataclasses import dataclass
from typing import Any

from ..errors import DeviceError
from . import api
from .advice import driver_advice
from .api import enumerated, ffi, strings, struct, text, vk

VULKAN_1_1, VULKAN_1_2, VULKAN_1_3 = (1 << 22 | minor << 12 for minor in (1, 2, 3))
_VALIDATION_LAYER = "VK_LAYER_KHRONOS_validation"
_PORTABILITY = "VK_KHR_portability_enumeration"

_messages: list[str] = []
_lock = threading.Lock()


def validation_messages() -> list[str]:
    """The live list of the validation layer's warnings and errors; filled when PYNCNN_VK_VALIDATE=1."""
    return _messages


@dataclass(frozen=True)
class Instance:
    raw: Any
    version: int
    minimal: bool  # it is held to Vulkan 1.1, and its devices use no optional extension

    def function(self, name: str) -> Any:
        """An extension's function, which the loader does not export."""
        return ffi.cast(f"PFN_{name}", vk.vkGetInstanceProcAddr(self.raw, name.encode()))


def instance(minimal: bool) -> Instance:
    api.check_not_forked()
    with _lock:
        return _create(minimal)


@functools.cache
def _create(minimal: bool) -> Instance:
    version = min(loader_version(), VULKAN_1_1 if minimal else VULKAN_1_3)
    offered = enumerated(vk.vkEnumerateInstanceExtensionProperties, "ExtensionProperties", ffi.NULL)
    portable = any(text(extension.extensionName) == _PORTABILITY for extension in offered)
    validate = os.environ.get("PYNCNN_VK_VALIDATE", "") not in ("", "0")
    layers = [_VALIDATION_LAYER] * validate
    extensions = [_PORTABILITY] * portable + ["VK_EXT_debug_utils"] * validate
    info = struct(
        "InstanceCreateInfo",
        flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
        pApplicationInfo=struct(
            "ApplicationInfo", pEngineName=ffi.new("char[]", b"pyncnn_vk"), apiVersion=version
        ),
        enabledLayerCount=len(layers),
        ppEnabledLayerNames=strings(layers),
        enabledExtensionCount=len(extensions),
        ppEnabledExtensionNames=strings(extensions),
    )
    out = ffi.new("VkInstance*")
    try:
        api.check(vk.vkCreateInstance(info, ffi.NULL, out), "vkCreateInstance")
    except api.CallFailed as error:
        if validate and error.result == vk.VK_ERROR_LAYER_NOT_PRESENT:
            raise DeviceError(
                f"PYNCNN_VK_VALIDATE is set, but {_VALIDATION_LAYER} cannot be loaded. Install the Vulkan "
                "validation layers, or point VK_LAYER_PATH at them."
            ) from error
        raise DeviceError(f"No Vulkan driver works ({error}). {driver_advice()}") from error
    created = Instance(out[0], version, minimal)
    if validate:
        _collect_messages(created)
    return created


def version_text(version: int) -> str:
    return f"{version >> 22 & 0x7F}.{version >> 12 & 0x3FF}.{version & 0xFFF}"


def loader_version() -> int:
    call = "vkEnumerateInstanceVersion"
    address = vk.vkGetInstanceProcAddr(ffi.NULL, call.encode())
    if not address:
        raise DeviceError("The Vulkan loader only supports Vulkan 1.0. Update it to 1.1 or later.")
    version = ffi.new("uint32_t*")
    api.check(ffi.cast(f"PFN_{call}", address)(version), call)
    return int(version[0])


def _collect_messages(created: Instance) -> None:
    def collect(severity: int, kind: int, data: Any, user: Any) -> int:
        _messages.append(text(data.pMessage))
        return 0

    callback = ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", collect)
    api.pin(callback)
    info = struct(
        "DebugUtilsMessengerCreateInfoEXT",
        messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
        | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        # General messages are the loader's remarks on other drivers.
        messageType=vk.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT
        | vk.VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
        pfnUserCallback=callback,
    )
    call = "vkCreateDebugUtilsMessengerEXT"
    api.check(created.function(call)(created.raw, info, ffi.NULL, ffi.new("VkDebugUtilsMessengerEXT*")), call)
