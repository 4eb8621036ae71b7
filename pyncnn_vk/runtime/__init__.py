"""Runs graphs of primitives, on Vulkan or in NumPy."""

from .interface import Backend, Options, Plan
from .numpy_backend import NumpyBackend

__all__ = ["Backend", "NumpyBackend", "Options", "Plan"]
