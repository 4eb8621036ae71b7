"""The translation of each ONNX operator. Importing a module registers those that it holds."""

from . import (
    arithmetic,
    control,
    fusions,
    indexing,
    products,
    recurrent,
    reshaping,
    resizing,
    rows,
    slicing,
    spectra,
    windows,
)

__all__ = [
    "arithmetic",
    "control",
    "fusions",
    "indexing",
    "products",
    "recurrent",
    "reshaping",
    "resizing",
    "rows",
    "slicing",
    "spectra",
    "windows",
]
