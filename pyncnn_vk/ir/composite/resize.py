"""Resizing one axis, as tables of source positions and weights that are computed on the host."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ...plan.plain_data import host_function
from ..build import pick_by, resample_by
from ..tensor import Array, Tensor

Method = Literal["nearest", "bilinear", "bicubic"]
Coordinates = Callable[..., Array]
_OFFSETS = {"nearest": np.c_[[0.0]], "bilinear": np.c_[[0.0, 1]], "bicubic": np.c_[[-1.0, 0, 1, 2]]}
_CUBIC_SHARPNESS = -0.75


def sample(x: Tensor, axis: int, coordinates: Array, method: Method) -> Tensor:
    """Interpolates at `coordinates` along an axis, clamping at its ends. The nearest method rounds down."""
    return sample_by(x, axis, len(coordinates), method, lambda *_: coordinates)


def sample_by(x: Tensor, axis: int, size: int, method: Method, where: Coordinates, *arguments: Any) -> Tensor:
    """Like `sample`, at the coordinates `where(old extent, size, *arguments)`, called as in `table`."""
    settings = method, where, x.shape[axis], size, *arguments
    if method == "nearest":
        return pick_by(x, axis, size, _positions, *settings)
    return resample_by(x, axis, size, len(_OFFSETS[method]), _taps, *settings)


@host_function
def _positions(*settings: Any) -> Array:
    return _taps(*settings)[0]


@host_function
def _taps(method: Method, where: Coordinates, extent: int, *arguments: Any) -> tuple[Array, Array]:
    """The source positions and their weights, each of shape (size, taps).

    The first inference on each new shape waits for this. So it works in one dtype and with the long axis
    last, where NumPy is quickest.
    """
    coordinates = where(extent, *arguments)
    positions = np.floor(coordinates) + _OFFSETS[method]
    distance = np.abs(positions - coordinates)
    if method == "bicubic":  # Keys' cubic convolution
        a = _CUBIC_SHARPNESS
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        weights = np.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))
    else:
        weights = 1 - distance
    return np.minimum(np.maximum(positions, 0.0), extent - 1.0).T, weights.T
