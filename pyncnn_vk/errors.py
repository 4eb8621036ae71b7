"""The errors and the warning that users meet."""

import sys
import warnings


class Error(Exception):
    """Base class of every error that pyncnn_vk raises."""


class ModelError(Error):
    """The model's files are missing, damaged or ask for something unsupported."""


class InputError(Error):
    """The arguments of a call do not fit the model."""


class DeviceError(Error):
    """The Vulkan device is missing, lacks a feature, is out of memory or was lost."""


class OutOfMemoryError(DeviceError):
    """The run needs more memory than the device or the host can give it. A smaller one may fit."""


class RuntimeNotice(UserWarning):
    """The result is right, but something happened that the user should know about."""


def warn(notice: str) -> None:
    """Gives a RuntimeNotice at the line that called into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(notice, RuntimeNotice, stacklevel=level)
