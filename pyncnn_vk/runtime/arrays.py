"""Turns what a caller passes into an array that a plan can take."""

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..ir import Array

REAL_KINDS = "fiub"


def to_array(name: str, value: ArrayLike) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Input {name!r} cannot be made an array: {error}") from error
    if array.dtype.kind not in REAL_KINDS:
        raise InputError(
            f"Input {name!r} must be an array of real numbers, "
            f"not {type(value).__name__} with dtype {array.dtype}."
        )
    return array
