"""Chooses and opens a Vulkan device. This module imports little, so that opening can start early."""

from __future__ import annotations

import os
import threading
from functools import partial
from typing import TYPE_CHECKING

from .. import background
from ..errors import DeviceError, InputError, warn
from ..gpu.preference import preferred_device

if TYPE_CHECKING:
    from ..gpu import DeviceInfo

_lock = threading.Lock()  # Vulkan must be loaded only once
_opened_ahead: set[int | str] = set()
_is_opening = False  # whether the background thread is opening a device now


def devices() -> list[DeviceInfo]:
    """The Vulkan devices of this machine. If there is none, a warning says why."""
    from .. import gpu

    try:
        with _lock:
            return gpu.list_devices()
    except DeviceError as error:
        warn(str(error))
        return []


def check_device(device: object) -> None:
    if isinstance(device, bool) or not isinstance(device, int | str) or device == "":
        raise InputError(
            f"device must be 'auto', 'vulkan', 'cpu', an index or part of a device's name, not {device!r}."
        )


def means_numpy(device: int | str) -> bool:
    return device == "cpu" or (device == "auto" and preferred_device() == "cpu")


def chosen(device: int | str) -> DeviceInfo:
    from .. import gpu

    with _lock:
        return gpu.choose_device(None if device in ("auto", "vulkan") else device)


def open_ahead(device: int | str) -> None:
    """Starts to open the device on another thread. The driver takes tenths of a second over it."""
    if device not in _opened_ahead and not means_numpy(device):
        _opened_ahead.add(device)
        # On the other thread, this import would share the interpreter with the caller's, and so end late.
        from ..gpu import api  # noqa: F401

        background.later(partial(_open, device))


def is_opening() -> bool:
    return _is_opening


def _open(device: int | str) -> None:
    global _is_opening
    from .. import gpu
    from ..gpu import api

    _is_opening = True
    try:
        with _lock:
            api.start_drivers()  # this is the slow call, so it comes before any other import
        info = chosen(device)  # this comes first, as even naming `gpu.open_device` imports NumPy
        gpu.open_device(info)
    finally:
        _is_opening = False


def _forget_thread() -> None:
    global _lock, _is_opening
    _lock, _is_opening = threading.Lock(), False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_thread)
