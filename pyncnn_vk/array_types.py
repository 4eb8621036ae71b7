"""The names of the types that all parts use for arrays and their shapes."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Shapes = tuple[Shape, ...]
