"""Vulkan compute: devices, memory, pipelines and replayable commands. Knows nothing of neural nets."""

from .api import check_not_forked
from .commands import Barrier, Command, Copy, Cut, Dispatch, Range
from .device import Device, open_device
from .discovery import DeviceInfo, choose_device, list_devices, preferred_device
from .glsl import CompileFailed, ShaderFailed, compile_glsl, compiler
from .instance import validation_messages
from .memory import Buffer, Image
from .pipelines import Pipeline, PipelineSpec
from .recording import Recording
from .submission import Submission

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
