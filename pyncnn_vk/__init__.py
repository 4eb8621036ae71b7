"""Runs ncnn models on Vulkan, compiled and fused, from pure Python."""

from .device_choice import devices
from .errors import DeviceError, Error, InputError, ModelError, RuntimeNotice
from .gpu import DeviceInfo
from .net import Net

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "DeviceInfo",
    "Error",
    "InputError",
    "ModelError",
    "Net",
    "RuntimeNotice",
    "__version__",
    "devices",
]
