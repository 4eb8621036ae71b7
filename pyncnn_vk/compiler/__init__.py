"""Passes from an IR graph to waves of dispatches with their memory. Pure Python: no device is needed."""

from .program import ALIGNMENT, Program, aligned, compile_graph
from .target import Target, TooLargeError

__all__ = ["ALIGNMENT", "Program", "Target", "TooLargeError", "aligned", "compile_graph"]
