"""Samples feature maps at coordinates that are computed at run time.

All the taps of a sample are laid along one axis, so every interpolation is one gather and one sum.
Coordinates stay in fp32 on a device, since they become indices.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from ... import ir
from ...ir import ShapeError, Tensor, Window

Kernel = Literal["nearest", "linear", "cubic"]
# A function that reflects a coordinate back onto an axis of the given extent.
Mirror = Callable[[Tensor, int], Tensor]

_TAP_OFFSETS: dict[Kernel, range] = {"nearest": range(1), "linear": range(2), "cubic": range(-1, 3)}
_CUBIC_SHARPNESS = -0.75
_TAP_AXIS = 2
_BEYOND_REACH = 3  # from this far outside a map, no tap reaches into it


def sample(
    x: Tensor, coordinates: Sequence[Tensor], kernel: Kernel, outside: Literal["zero", "edge"] | Mirror
) -> Tensor:
    """Interpolates `x`, of shape (batch, channels, *spatial), to (batch, channels, *points).

    `coordinates` has a tensor of shape (batch, 1, *points) for each spatial axis, in units of elements.
    `outside` says what a tap beyond the map reads.
    """
    if x.size == 0:
        raise ShapeError("an empty blob cannot be sampled")
    extents, points = x.shape[2:], coordinates[0].shape[2:]
    margin = int(outside == "zero")
    offsets = np.array(list(itertools.product(_TAP_OFFSETS[kernel], repeat=len(extents))), np.float32)
    index, weight = None, None
    for coordinate, extent, steps in zip(coordinates, extents, offsets.T, strict=True):
        coordinate = ir.reshape(coordinate, (coordinate.shape[0], 1, 1, *points))
        if callable(outside):
            coordinate = outside(coordinate, extent)
        else:
            coordinate = ir.elementwise("clip", coordinate, -_BEYOND_REACH, extent + _BEYOND_REACH)
        if kernel == "nearest":
            tap = ir.elementwise("floor", coordinate + 0.5)
        else:
            along_taps = ir.with_extent((1,) * coordinate.rank, _TAP_AXIS, len(steps))
            tap = ir.elementwise("floor", coordinate) + ir.constant(steps.reshape(along_taps))
            share = _weight(ir.elementwise("abs", coordinate - tap), kernel)
            weight = share if weight is None else weight * share
            tap = outside(tap, extent) if callable(outside) else tap
        padded = extent + 2 * margin
        position = ir.cast(ir.elementwise("clip", tap + margin if margin else tap, 0, padded - 1), "int32")
        index = position if index is None else index * padded + position
    assert index is not None

    border = (0, 0) + (margin,) * len(extents)
    flat = ir.reshape(ir.pad(x, border, border), (*x.shape[:2], *[1] * len(points), -1))
    values = ir.gather(flat, index, -1)
    if weight is not None:
        values = ir.pool(
            weight * values, "sum", [Window(len(offsets), len(offsets)), *[Window()] * len(points)]
        )
    return ir.reshape(values, (*values.shape[:2], *points))


def _weight(distance: Tensor, kernel: Kernel) -> Tensor:
    rest = 1 - distance
    if kernel == "linear":
        return rest
    near = 1 + distance * (1 - (_CUBIC_SHARPNESS + 2) * distance)
    gap = 2 - distance
    return rest * ir.elementwise(
        "where", ir.elementwise("less", distance, 1), near, -_CUBIC_SHARPNESS * gap * gap
    )
