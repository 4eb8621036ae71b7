"""Checks a device against the NumPy reference, and finds the first layer at fault."""

from .checks import Finding, fp32_layers, verify

__all__ = ["Finding", "fp32_layers", "verify"]
