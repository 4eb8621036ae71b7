"""The mapping between pixel values and a model's values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pyncnn_vk.errors import InputError

Array = NDArray[np.float32]


@dataclass(frozen=True)
class Scaling:
    """value = (pixel - mean) * norm, with one number for all channels or one for each. By default, 0..1."""

    mean: tuple[float, ...] = (0.0,)
    norm: tuple[float, ...] = (1 / 255,)

    @classmethod
    def from_options(cls, mean: str | None, norm: str | None) -> "Scaling":
        """As in ncnn's substract_mean_normalize, the one that is left out does nothing."""
        if mean is None and norm is None:
            return cls()
        scaling = cls(_parse_numbers(mean or "0", "--mean"), _parse_numbers(norm or "1", "--norm"))
        if 0 in scaling.norm:
            raise InputError("--norm cannot be 0")
        return scaling

    @classmethod
    def from_range(cls, text: str) -> "Scaling":
        """The scaling that takes black and white to the two numbers in `text`."""
        ends = _parse_numbers(text, "--output-range")
        if len(ends) != 2 or ends[0] == ends[1]:
            raise InputError(f"--output-range takes two different numbers, such as 0,1, not '{text}'")
        norm = (ends[1] - ends[0]) / 255
        return cls((-ends[0] / norm,), (norm,))

    def to_values(self, pixels: NDArray[np.uint8]) -> Array:
        mean, norm = self._for_channels(len(pixels))
        return (pixels.astype(np.float32) - mean) * norm

    def to_pixels(self, values: Array) -> Array:
        mean, norm = self._for_channels(len(values))
        return values / norm + mean

    def _for_channels(self, channels: int) -> tuple[Array, Array]:
        for option, numbers in (("--mean", self.mean), ("--norm", self.norm)):
            if len(numbers) not in (1, channels):
                raise InputError(f"{option} has {len(numbers)} numbers for {channels} channel(s)")
        return np.array(self.mean, np.float32)[:, None, None], np.array(self.norm, np.float32)[:, None, None]


def _parse_numbers(text: str, option: str) -> tuple[float, ...]:
    """Numbers joined by commas. Each may be a fraction, since models are documented with 1/255."""
    problem = f"{option} takes numbers joined by commas, such as 0.5 or 1/58,1/57,1/57, not '{text}'"
    try:
        fractions = (item.partition("/") for item in text.split(","))
        numbers = tuple(float(above) / float(below if bar else 1) for above, bar, below in fractions)
    except (ValueError, ZeroDivisionError):
        raise InputError(problem) from None
    if not np.isfinite(numbers).all():
        raise InputError(problem)
    return numbers
