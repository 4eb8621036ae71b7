"""Turns the `device` keyword into a back end."""

from __future__ import annotations

from collections.abc import Callable

from .. import gpu
from ..errors import DeviceError, warn
from ..options import Options
from ..runtime.interface import Backend
from ..sources import sources_digest
from .devices import chosen, is_opening, means_numpy


def open_backend(
    device: int | str, options: Options, model_digest: Callable[[], str | None] = lambda: None
) -> tuple[Backend, str]:
    """The back end, and its device's name. While the device opens, it reads the model's stored plans."""
    if means_numpy(device):
        return _numpy()
    # Another thread may be opening the device, so all that needs none is done before waiting for it.
    from .plan_store import read_ahead
    from .vulkan import VulkanBackend

    sources_digest()
    store = read_ahead(digest, is_opening) if (digest := model_digest()) else None
    left_to_us = device == "auto" and gpu.preferred_device() is None
    try:
        info = chosen(device)
        gpu.compiler()  # without one nothing could run
        backend = VulkanBackend(info, options, store)
    except DeviceError as error:
        if not left_to_us:
            raise
        notice = f"Running on NumPy, which is slow; device='cpu' does so without this warning. {error}"
        warn(notice)
        return _numpy()
    if left_to_us and info.kind == "software":
        notice = (
            f"Running on {info.name}, a slow software driver, because Vulkan offers no GPU here. "
            "Install the GPU's Vulkan driver; device='vulkan' runs without this warning."
        )
        warn(notice)
    return backend, info.name


def _numpy() -> tuple[Backend, str]:
    from ..runtime.numpy_backend import NumpyBackend

    return NumpyBackend(), "cpu"
