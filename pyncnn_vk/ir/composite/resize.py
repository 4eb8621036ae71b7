"""Resizing one axis, as tables of source positions and weights that are computed on the host."""

from typing import Literal

import numpy as np

from ..build import resample
from ..tensor import Array, Tensor

Method = Literal["nearest", "bilinear", "bicubic"]
_CUBIC_SHARPNESS = -0.75


def sample(x: Tensor, axis: int, coordinates: Array, method: Method) -> Tensor:
    """The values at `coordinates` along an axis whose ends repeat. The nearest method rounds down."""
    left = np.floor(coordinates).astype(np.int64)[:, None]
    positions = left + {"nearest": [0], "bilinear": [0, 1], "bicubic": [-1, 0, 1, 2]}[method]
    distance = np.abs(positions - coordinates[:, None])
    if method == "bicubic":  # Keys' cubic convolution
        a = _CUBIC_SHARPNESS
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        weights = np.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))
    else:
        weights = 1 - distance if method == "bilinear" else np.ones_like(distance)
    return resample(x, axis, positions.clip(0, x.shape[axis] - 1), weights.astype(np.float32))
