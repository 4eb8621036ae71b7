"""Turns the `device` keyword into a back end."""

from __future__ import annotations

from .. import gpu
from ..errors import DeviceError, InputError, warn
from ..runtime.interface import Backend, Options
from ..runtime.numpy_backend import NumpyBackend


def devices() -> list[gpu.DeviceInfo]:
    """The Vulkan devices of this machine. If there is none, a warning says why."""
    try:
        return gpu.list_devices()
    except DeviceError as error:
        warn(str(error))
        return []


def check_device(device: object) -> None:
    if isinstance(device, bool) or not isinstance(device, int | str) or device == "":
        raise InputError(
            f"device must be 'auto', 'vulkan', 'cpu', an index or part of a device's name, not {device!r}."
        )


def open_backend(device: int | str, options: Options) -> tuple[Backend, str]:
    """The back end, and its device's name."""
    preferred = gpu.preferred_device()
    if device == "cpu" or (device == "auto" and preferred == "cpu"):
        return NumpyBackend(), "cpu"
    left_to_us = device == "auto" and preferred is None
    try:
        info = gpu.choose_device(None if device in ("auto", "vulkan") else device)
        gpu.compiler()  # without one nothing could run
        # Imported late, so that the NumPy path does not pay for the compiler and its templates.
        from .vulkan import VulkanBackend

        backend = VulkanBackend(info, options)
    except DeviceError as error:
        if not left_to_us:
            raise
        notice = f"Running on NumPy, which is slow; device='cpu' does so without this warning. {error}"
        warn(notice)
        return NumpyBackend(), "cpu"
    if left_to_us and info.kind == "software":
        notice = (
            f"Running on {info.name}, a slow software driver, because Vulkan offers no GPU here. "
            "Install the GPU's Vulkan driver; device='vulkan' runs without this warning."
        )
        warn(notice)
    return backend, info.name
