"""Runs ncnn models on Vulkan, compiled and fused, from pure Python."""

from .backends.opening import devices
from .bundle import bundled
from .catalogue import fetch
from .errors import DeviceError, Error, InputError, ModelError, OutOfMemoryError, RuntimeNotice
from .gpu import DeviceInfo
from .interpolation import interpolate
from .net import Net
from .pictures.picture import Picture
from .pictures.resize import resize
from .runtime.device_array import DeviceArray
from .upscaling import upscale

__version__ = "0.1.0"

__all__ = [
    "DeviceArray",
    "DeviceError",
    "DeviceInfo",
    "Error",
    "InputError",
    "ModelError",
    "Net",
    "OutOfMemoryError",
    "Picture",
    "RuntimeNotice",
    "__version__",
    "bundled",
    "devices",
    "fetch",
    "interpolate",
    "resize",
    "upscale",
]
