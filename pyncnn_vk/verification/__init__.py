"""Checks a device against the NumPy reference, and finds the first layer at fault."""

from .checks import Finding, verify

__all__ = ["Finding", "verify"]
