"""The errors and the warning that users meet."""


class Error(Exception):
    """Base class of every error that pyncnn_vk raises."""


class ModelError(Error):
    """The model's files are missing, damaged or ask for something unsupported."""


class InputError(Error):
    """The arguments of a call do not fit the model."""


class DeviceError(Error):
    """The Vulkan device is missing, lacks a feature, is out of memory or was lost."""


class RuntimeNotice(UserWarning):
    """The result is right, but something happened that the user should know about."""
