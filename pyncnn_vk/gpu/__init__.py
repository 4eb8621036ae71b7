"""Vulkan compute: devices, memory, pipelines and replayable commands. Knows nothing of neural nets."""

from typing import TYPE_CHECKING

from ..lazy import lazy_names

if TYPE_CHECKING:
    from .api import check_not_forked
    from .commands import Barrier, Command, Copy, Cut, Dispatch, Range
    from .device import Device, open_device
    from .discovery import DeviceInfo, choose_device, list_devices
    from .glsl import CompileFailed, ShaderFailed, compile_glsl, compiler
    from .instance import validation_messages
    from .memory import Buffer, Image
    from .pipelines import Pipeline, PipelineSpec
    from .preference import preferred_device
    from .recording import Recording
    from .submission import Submission
else:  # the driver can then start before NumPy and the rest of this package are imported
    __getattr__ = lazy_names(
        __name__,
        {
            ".api": "check_not_forked",
            ".commands": "Barrier Command Copy Cut Dispatch Range",
            ".device": "Device open_device",
            ".discovery": "DeviceInfo choose_device list_devices",
            ".glsl": "CompileFailed ShaderFailed compile_glsl compiler",
            ".instance": "validation_messages",
            ".memory": "Buffer Image",
            ".pipelines": "Pipeline PipelineSpec",
            ".preference": "preferred_device",
            ".recording": "Recording",
            ".submission": "Submission",
        },
    )

__all__ = [
    "Barrier",
    "Buffer",
    "Command",
    "CompileFailed",
    "Copy",
    "Cut",
    "Device",
    "DeviceInfo",
    "Dispatch",
    "Image",
    "Pipeline",
    "PipelineSpec",
    "Range",
    "Recording",
    "ShaderFailed",
    "Submission",
    "check_not_forked",
    "choose_device",
    "compile_glsl",
    "compiler",
    "list_devices",
    "open_device",
    "preferred_device",
    "validation_messages",
]
