"""Runs ncnn models on Vulkan, compiled and fused, from pure Python."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import DeviceError, Error, InputError, ModelError, OutOfMemoryError, RuntimeNotice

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
    "process_video",
    "resize",
    "upscale",
]

# Each of these is imported when it is first used, so that a program waits only for what it needs.
_MODULES = {
    "devices": ".backends.devices",
    "bundled": ".bundle",
    "fetch": ".catalogue",
    "DeviceInfo": ".gpu",
    "interpolate": ".interpolation",
    "Net": ".net",
    "Picture": ".pictures.picture",
    "resize": ".pictures.resize",
    "DeviceArray": ".runtime.device_array",
    "upscale": ".upscaling",
    "process_video": ".video",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_MODULES[name], __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
