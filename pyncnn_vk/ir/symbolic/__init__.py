"""Extents that carry a formula, so that what is compiled for one shape can serve a range of them."""

from ...array_types import Shapes
from .dims import (
    computed,
    computed_many,
    dims_in,
    fixed,
    hint,
    is_symbolic,
    larger,
    pin,
    require,
    room,
    smaller,
    substituted,
    unobserved,
)
from .trace import Trace

__all__ = [
    "Shapes",
    "Trace",
    "computed",
    "computed_many",
    "dims_in",
    "fixed",
    "hint",
    "is_symbolic",
    "larger",
    "pin",
    "require",
    "room",
    "smaller",
    "substituted",
    "unobserved",
]
