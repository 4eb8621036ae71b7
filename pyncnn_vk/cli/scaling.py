"""The options that relate pixel values to a model's values, as a `Picture`."""

import numpy as np

from pyncnn_vk.errors import InputError
from pyncnn_vk.ir import Array
from pyncnn_vk.pictures.picture import CHANNELS, Picture


def scaling_from(mean: str | None, norm: str | None, bgr: bool) -> Picture:
    means = None if mean is None else _parse_numbers(mean or "0", "--mean")
    norms = None if norm is None else _parse_numbers(norm or "1", "--norm")
    if norms and 0 in norms:
        raise InputError("--norm cannot be 0")
    for option, numbers in (("--mean", means), ("--norm", norms)):
        if numbers and len(numbers) not in CHANNELS:
            raise InputError(f"{option} takes one number, or one for each of 3 or 4 channels")
    return Picture(mean=means, norm=norms, swap_rb=bgr)


def scaling_of_range(text: str) -> Picture:
    """The scaling that takes black and white to the two numbers in `text`."""
    ends = _parse_numbers(text, "--output-range")
    if len(ends) != 2 or ends[0] == ends[1]:
        raise InputError(f"--output-range takes two different numbers, such as 0,1, not '{text}'")
    norm = (ends[1] - ends[0]) / 255
    return Picture(mean=-ends[0] / norm, norm=norm)


def check_channels(scaling: Picture, channels: int) -> None:
    for option, numbers in (("--mean", scaling.mean), ("--norm", scaling.norm)):
        if (count := np.size(np.asarray(numbers))) not in (1, channels):
            raise InputError(f"{option} has {count} numbers for {channels} channel(s)")


def to_pixels(scaling: Picture, planes: Array) -> Array:
    """This runs on the host, as only the result tells which scaling suits it, and bytes would hide a NaN."""
    check_channels(scaling, len(planes))
    mean, norm = (np.array(numbers, np.float32)[:, None, None] for numbers in (scaling.mean, scaling.norm))
    pixels: Array = planes / norm + mean
    return pixels


def _parse_numbers(text: str, option: str) -> tuple[float, ...]:
    """Reads numbers joined by commas. Each may be a fraction, since models are documented with 1/255."""
    problem = f"{option} takes numbers joined by commas, such as 0.5 or 1/58,1/57,1/57, not '{text}'"
    try:
        fractions = (item.partition("/") for item in text.split(","))
        numbers = tuple(float(above) / float(below if bar else 1) for above, bar, below in fractions)
    except (ValueError, ZeroDivisionError):
        raise InputError(problem) from None
    if not np.isfinite(numbers).all():
        raise InputError(problem)
    return numbers
