"""Passes from a graph whose kernels are chosen to waves of dispatches with their memory. Needs no device."""

from .dump import Dump
from .needs import with_needs
from .precision import FP32, PRECISIONS, Precision
from .program import ALIGNMENT, Program, aligned, build_program
from .target import Target, TooLargeError

__all__ = [
    "ALIGNMENT",
    "FP32",
    "PRECISIONS",
    "Dump",
    "Precision",
    "Program",
    "Target",
    "TooLargeError",
    "aligned",
    "build_program",
    "with_needs",
]
