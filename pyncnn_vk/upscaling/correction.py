"""Recognises a model that gives only a correction, which its own program adds to the enlarged input."""

import numpy as np

from .. import ir
from ..errors import collected_notices
from ..ir import Array
from ..layers.loading.lowering import lower
from ..net import Net, planner_of
from .geometry import Geometry

_SIDE = 12  # small, so that NumPy is done before a device could have compiled
_FLAT_VALUES = (0.8, 0.4)  # both are greys, whether a model takes 0..1 or -1..1
_NEXT_TO_NOTHING = 0.1  # as a share of the input's value


def gives_a_correction(net: Net, geometry: Geometry, full_scale: float) -> bool:
    """An upscaler keeps a flat picture as it is, and a correction to one is next to nothing.

    `full_scale` is the size of the values that the model takes: 1, or perhaps 255.
    """
    height, width = (len(axis.spans(_SIDE, _SIDE)[0].source) for axis in (geometry.rows, geometry.columns))
    for value in _FLAT_VALUES:
        flat = np.full((geometry.channels, height, width), value * full_scale, np.float32)
        with collected_notices():  # its notices would be about a picture that the user never gave
            colours = _result(net, geometry, flat)[:3]
        rows, columns = (slice(n // 4, n - n // 4) for n in colours.shape[1:])
        middle = colours[:, rows, columns]
        if not np.abs(middle).mean() < _NEXT_TO_NOTHING * value * full_scale:
            return False
    return True


def _result(net: Net, geometry: Geometry, picture: Array) -> Array:
    if geometry.rows.is_fixed:  # its one size may be far too large for NumPy
        return np.asarray(net.extract(geometry.output, {geometry.input: picture}))
    _, outputs = lower(planner_of(net).model, {geometry.input: (1, *picture.shape)}, [geometry.output])
    result: Array = ir.evaluate(outputs, {geometry.input: picture[None]})[0][0]
    return result
