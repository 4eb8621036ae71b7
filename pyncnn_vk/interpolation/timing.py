"""Finds out whether a model heeds its time input. Its graph does not tell, since training decides."""

import numpy as np

from .. import ir
from ..ir import Array
from ..layers.loading.loader import LoadedModel
from ..layers.loading.lowering import lower
from .signature import Signature

_SIDE = 64  # small, so that NumPy is done before a device could have compiled
_MOTION = 6  # pixels from the first picture to the second
_WAVES = 12
_MIDDLE = slice(_SIDE // 4, 3 * _SIDE // 4)


def heeds_time(model: LoadedModel, signature: Signature) -> bool:
    """Asks for the picture a quarter of the way along a pan, and sees whether the middle one comes."""
    if signature.time is None:
        return False
    shapes = signature.shapes(_SIDE, _SIDE)
    _, outputs = lower(model, shapes, [signature.output])

    def truth(time: float) -> Array:
        return _pattern(signature.padded(_SIDE), time * _MOTION) - np.float32(signature.grey)

    def result(time: float) -> Array:
        assert signature.time
        inputs = {signature.first: truth(0), signature.second: truth(1)}
        inputs[signature.time] = np.full(shapes[signature.time], time, np.float32)
        return np.asarray(ir.evaluate(outputs, inputs)[0])

    def distance(a: Array, b: Array) -> float:
        return float(np.abs(a - b)[..., _MIDDLE, _MIDDLE].mean())

    quarter, half = result(0.25), result(0.5)
    if np.array_equal(quarter, half):
        return False
    # IFRNet's Vimeo90K weights were trained on the middle alone. They read the time, but do not follow it.
    follows_motion = distance(half, truth(0.5)) < distance(truth(0.25), truth(0.5)) / 2
    return not (follows_motion and distance(quarter, truth(0.5)) < distance(quarter, truth(0.25)))


def _pattern(side: int, shift: float) -> Array:
    """A smooth picture of (1, 3, side, side) in 0..1, moved to the right by so many pixels."""
    random = np.random.default_rng(0)
    rows, columns = np.indices((side, side))[..., None, None]
    down, across = random.uniform(-0.4, 0.4, (2, _WAVES))
    waves = np.sin(down * rows + across * (columns - shift) + random.uniform(0, 2 * np.pi, (3, _WAVES)))
    picture: Array = (0.5 + 0.06 * waves.sum(-1)).clip(0, 1).transpose(2, 0, 1)[None].astype(np.float32)
    return picture
