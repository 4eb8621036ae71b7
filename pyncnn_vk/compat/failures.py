"""Errors in the terms of a program that was written for the ncnn wheel."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import Advice, DeviceError, Error, InputError, OutOfMemoryError, reworded

_WHEELS_TERMS = {
    Advice.BATCH: "pass batch_index=0 to Mat",
    Advice.CUSTOM_LAYERS: "net.register_custom_layer",
    Advice.GIVE_WEIGHTS: "Call load_model after load_param",
}


class RankError(InputError, RuntimeError):
    """The wheel raises RuntimeError for a shape with too many axes."""


@contextmanager
def in_ncnn_terms() -> Iterator[None]:
    """Upscalers take "failed" in an exception's text as the sign to try smaller tiles."""
    try:
        yield
    except DeviceError as error:
        kind = OutOfMemoryError if isinstance(error, OutOfMemoryError) else DeviceError
        raise kind(f"The device failed: {error}") from error
    except Error as error:
        error.args = (reworded(error, _WHEELS_TERMS),)
        raise


def integer(name: str, value: Any, least: int = 0) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be an integer, not {value!r:.60}.") from None
    if number < least:
        raise InputError(f"{name} must be at least {least}, not {number}.")
    return number
