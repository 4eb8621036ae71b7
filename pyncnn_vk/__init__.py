"""Runs ncnn models on Vulkan, compiled and fused, from pure Python."""

from typing import TYPE_CHECKING

from .errors import DeviceError, Error, InputError, ModelError, OutOfMemoryError, RuntimeNotice
from .lazy import lazy_names

if TYPE_CHECKING:
    from .backends.devices import devices
    from .bundle import bundled
    from .catalogue import fetch
    from .gpu import DeviceInfo
    from .interpolation import interpolate
    from .net import Net
    from .pictures.picture import Picture
    from .pictures.resize import resize
    from .runtime.device_array import DeviceArray
    from .upscaling import upscale
    from .video import process_video
else:
    __getattr__ = lazy_names(
        __name__,
        {
            ".backends.devices": "devices",
            ".bundle": "bundled",
            ".catalogue": "fetch",
            ".gpu": "DeviceInfo",
            ".interpolation": "interpolate",
            ".net": "Net",
            ".pictures.picture": "Picture",
            ".pictures.resize": "resize",
            ".runtime.device_array": "DeviceArray",
            ".upscaling": "upscale",
            ".video": "process_video",
        },
    )

__version__ = "0.2.0"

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
    "process_video",
    "resize",
    "upscale",
]


def __dir__() -> list[str]:
    return __all__
