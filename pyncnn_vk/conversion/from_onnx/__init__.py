"""Translates an ONNX graph into ncnn layers.

Extents that may vary are kept as formulas, so the result is right for every shape by construction, and not
only for the shapes of some samples. Importing this package needs the `convert` extra.
"""

from .model import translate
from .values import Unsupported

__all__ = ["Unsupported", "translate"]
