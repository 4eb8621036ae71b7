"""The errors and the warning that users meet, and the advice in their messages."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum


class Error(Exception):
    """Base class of every error that pyncnn_vk raises."""


class ModelError(Error):
    """The model's files are missing, damaged or ask for something unsupported."""


class InputError(Error):
    """The arguments of a call do not fit the model."""


class DeviceError(Error):
    """The Vulkan device is missing, lacks a feature, is out of memory or was lost."""


class OutOfMemoryError(DeviceError):
    """The run needs more memory than the device or the host can give it. A smaller one may fit."""


class RuntimeNotice(UserWarning):
    """The result is right, but something happened that the user should know about."""


@contextmanager
def reporting_memory_errors(subject: str) -> Iterator[None]:
    """Running out of host memory is the same error as running out of the device's."""
    try:
        yield
    except MemoryError as error:
        raise host_shortage(subject, error) from None


def host_shortage(subject: str, error: MemoryError) -> OutOfMemoryError:
    reason = f": {str(error).rstrip('.')}" if str(error) else ""  # NumPy gives the bytes and the shape
    return OutOfMemoryError(f"{subject} ran out of host memory{reason}. Free some, or use a smaller input.")


_collected: ContextVar[list[str] | None] = ContextVar("notices", default=None)


@contextmanager
def collected_notices() -> Iterator[list[str]]:
    """Within it, this thread's notices go into the list, and not to the user."""
    notices: list[str] = []
    token = _collected.set(notices)
    try:
        yield notices
    finally:
        _collected.reset(token)


def warn(notice: str) -> None:
    """Gives a RuntimeNotice at the line that called into this package."""
    if (collected := _collected.get()) is not None:
        collected.append(notice)
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(notice, RuntimeNotice, stacklevel=level)


class Advice(Enum):
    """The parts of messages that a front end puts in its own terms. The values are the Python API's."""

    BATCH = "pass batch=True"
    CUSTOM_LAYERS = "Net.load(..., layers={name: function or class})"
    PAD = "Pad the input, as `pyncnn-vk run --pad-to` does, or resize it"
    GIVE_WEIGHTS = "Give the .bin along with the .param"
    ALLOW_UNUSED_WEIGHTS = "pass allow_unused_weights=True"


class Message(str):
    """A text that remembers its parts. Those may be strings, advice, messages, or errors that hold one."""

    parts: list[str | Advice]

    def __new__(cls, *given: str | Advice | Exception) -> Message:
        parts = [part for item in given for part in _parts_of(item)]
        message = super().__new__(cls, _joined(parts, {}))
        message.parts = parts
        return message


def reworded(error: Exception, terms: Mapping[Advice, str]) -> str:
    return _joined(_parts_of(error), terms)


def _parts_of(item: str | Advice | Exception) -> list[str | Advice]:
    if isinstance(item, Exception):
        item = item.args[0] if item.args and isinstance(item.args[0], Message) else str(item)
    return item.parts if isinstance(item, Message) else [item]


def _joined(parts: list[str | Advice], terms: Mapping[Advice, str]) -> str:
    return "".join(terms.get(part, part.value) if isinstance(part, Advice) else part for part in parts)
