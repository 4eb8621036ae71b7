"""Runs ncnn models on Vulkan, compiled and fused, from pure Python."""

from .device_choice import devices
from .errors import DeviceError, Error, InputError, ModelError, RuntimeNotice
from .gpu import DeviceInfo
from .net import Net
from .pixels import Picture
from .resizing import resize
from .upscaling import upscale

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "DeviceInfo",
    "Error",
    "InputError",
    "ModelError",
    "Net",
    "Picture",
    "RuntimeNotice",
    "__version__",
    "devices",
    "resize",
    "upscale",
]
