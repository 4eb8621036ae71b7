"""Errors in the terms of a program that was written for the ncnn wheel."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import DeviceError, Error, InputError

# The native API's advice, and the same in the wheel's.
_ADVICE = {
    "pass batch=True": "pass batch_index=0 to Mat",
    "Net.load(..., layers={name: function or class})": "net.register_custom_layer",
    "Give the .bin along with the .param": "Call load_model after load_param",
}


class RankError(InputError, RuntimeError):
    """The wheel raises RuntimeError for a shape with too many axes."""


@contextmanager
def in_ncnn_terms() -> Iterator[None]:
    """Upscalers take "failed" in an exception's text as the sign to try smaller tiles."""
    try:
        yield
    except DeviceError as error:
        raise DeviceError(f"The device failed: {error}") from error
    except Error as error:
        text = str(error)
        for native, ours in _ADVICE.items():
            text = text.replace(native, ours)
        error.args = (text,)
        raise


def integer(name: str, value: Any, least: int = 0) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be an integer, not {value!r:.60}.") from None
    if number < least:
        raise InputError(f"{name} must be at least {least}, not {number}.")
    return number
