"""The device that the user prefers. This module imports nothing slow, as it is needed before any other."""

import os

DEVICE_VARIABLE = "PYNCNN_VK_DEVICE"


def preferred_device() -> str | None:
    """The value of PYNCNN_VK_DEVICE, or None if it is empty or "auto"."""
    word = os.environ.get(DEVICE_VARIABLE, "").strip()
    return None if word in ("", "auto") else word
