"""The short-time Fourier transform and its inverse, as convolutions with windowed waves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from .. import ir, limits
from ..integers import ceil_div
from ..ir import Array, ShapeError, Tensor, Window
from .base import Layer, LayerError, param, register
from .common.windows import as_maps, check_lengths, check_positive

if TYPE_CHECKING:
    from ..model import WeightReader

# Each window is mean - (1 - mean) * cos.
_WINDOW_MEANS = {"rectangular": 1.0, "Hann": 0.5, "Hamming": 0.54}
_PAD_MODES: tuple[Literal["constant", "edge", "reflect"], ...] = ("constant", "edge", "reflect")
_COMPLEX = 0
_MAGNITUDE = 1
_REAL, _IMAGINARY = 1, 2


def _check_choice(name: str, value: int, meanings: Sequence[str]) -> None:
    if not 0 <= value < len(meanings):
        choices = ", ".join(f"{number} ({meaning})" for number, meaning in enumerate(meanings))
        raise LayerError(f"{name} is {value}; it must be one of {choices}")


class _Fourier(Layer):
    needs_fp32 = True  # quiet bins would drown in the rounding of loud ones

    n_fft: int = param(0, 0)
    hoplen: int | None = param(2)  # by default, a quarter of n_fft
    winlen: int = param(3, same_as="n_fft")
    window_type: int = param(4, 0)
    center: int = param(5, 1)
    normalized: int = param(7, 0)

    def load(self, weights: WeightReader) -> None:
        if not 1 <= self.n_fft <= limits.FOURIER_FRAME:
            raise LayerError(f"n_fft (key 0) is {self.n_fft}; it must be 1 to {limits.FOURIER_FRAME}")
        self.hop = self.n_fft // 4 if self.hoplen is None else self.hoplen
        check_positive("hoplen (key 2)", [self.hop])
        check_lengths("hoplen (key 2)", [self.hop])
        if not 1 <= self.winlen <= self.n_fft:
            raise LayerError(f"winlen (key 3) is {self.winlen}; it must be 1 to n_fft, {self.n_fft}")
        _check_choice("window_type (key 4)", self.window_type, list(_WINDOW_MEANS))
        _check_choice("center (key 5)", self.center, ["off", "on"])
        _check_choice("normalized (key 7)", self.normalized, ["off", "by n_fft", "by the window's energy"])

        mean = list(_WINDOW_MEANS.values())[self.window_type]
        taper = mean - (1 - mean) * np.cos(2 * np.pi * np.arange(self.winlen) / self.winlen)
        if not taper.any():
            raise LayerError("a Hann window of length 1 lets nothing through. Raise winlen (key 3).")
        spare = self.n_fft - self.winlen
        self.window = np.pad(taper, (spare // 2, spare - spare // 2))
        self.norm = math.sqrt((1, self.n_fft, np.square(taper).sum())[self.normalized])
        self.margin = self.n_fft // 2 if self.center else 0
        self.onesided_bins = self.n_fft // 2 + 1

    def waves(self, bins: int) -> Array:
        """The real and imaginary parts of window(t) * exp(-2 pi i bin t / n_fft), as (bins, 2, n_fft)."""
        ir.check_size((bins, 2, self.n_fft))
        times = np.arange(self.n_fft)
        angles = 2 * np.pi * times / self.n_fft
        circle = np.stack([np.cos(angles), -np.sin(angles)])
        waves = np.empty((bins, 2, self.n_fft), np.float32)
        for frequency, wave in enumerate(waves):
            wave[:] = circle[:, frequency * times % self.n_fft] * self.window
        return waves


@register()
class Spectrogram(_Fourier):
    power: int = param(1, _COMPLEX)
    pad_type: int = param(6, 2)
    onesided: bool = param(8, True)

    def load(self, weights: WeightReader) -> None:
        super().load(weights)
        _check_choice("power (key 1)", self.power, ["complex", "magnitude", "power"])
        _check_choice("pad_type (key 6)", self.pad_type, _PAD_MODES)

    @cached_property
    def _filters(self) -> Array:
        """The waves as (2, bins, n_fft), so that all real output channels come before the imaginary ones."""
        return self.waves(self.onesided_bins if self.onesided else self.n_fft).swapaxes(0, 1)

    def lower(self, *inputs: Tensor) -> Tensor:
        signal = as_maps(inputs[0], 0)
        batch, length = signal.shape
        frames = Window(self.n_fft, self.hop, 1, self.margin, self.margin).output_size(length)
        if frames == 0 or length == 0:
            raise ShapeError(f"{length} samples do not fill a frame of {self.n_fft}")
        signal = ir.pad(signal, (0, self.margin), (0, self.margin), _PAD_MODES[self.pad_type])
        filters = ir.reshape(ir.constant(self._filters), (1, -1, self.n_fft))

        # With the samples of a hop as channels, one long strided kernel becomes a short and deep one.
        taps = ceil_div(self.n_fft, self.hop)
        x = self._in_hops(ir.reshape(signal, (batch, 1, -1)), frames + taps - 1)
        sums = ir.conv(ir.reshape(x, (batch, *x.shape[2:])), self._in_hops(filters, taps), [Window(taps)])
        parts = ir.reshape(sums / self.norm if self.normalized else sums, (batch, 2, -1, frames))
        if self.power == _COMPLEX:
            return ir.transpose(parts, (0, 2, 3, 1))
        real, imaginary = (ir.reshape(ir.narrow(parts, 1, part, 1), (batch, -1, frames)) for part in (0, 1))
        energy = real * real + imaginary * imaginary
        return ir.elementwise("sqrt", energy) if self.power == _MAGNITUDE else energy

    def _in_hops(self, rows: Tensor, hops: int) -> Tensor:
        """Splits (batch, rows, time) into (batch, rows, time within a hop, hops).

        Samples that no frame covers are dropped.
        """
        hop = self.hop if hops > 1 else min(self.hop, self.n_fft)
        length = hops * hop
        rows = ir.narrow(rows, 2, 0, min(length, rows.shape[2]))
        rows = ir.pad(rows, (0, 0, 0), (0, 0, length - rows.shape[2]))
        blocks = ir.reshape(rows, (*rows.shape[:2], hops, hop))
        return ir.transpose(ir.narrow(blocks, 3, 0, min(self.hop, self.n_fft)), (0, 1, 3, 2))


@register()
class InverseSpectrogram(_Fourier):
    returns: int = param(1, _COMPLEX)

    def load(self, weights: WeightReader) -> None:
        super().load(weights)
        _check_choice("returns (key 1)", self.returns, ["complex", "real part", "imaginary part"])
        self._filters_by_bins: dict[int, Array] = {}

    def _filters(self, bins: int) -> Array:
        """The synthesis filters, as (1, signal parts, 2 * bins, n_fft). A part is real or imaginary."""
        if bins not in self._filters_by_bins:
            waves = self.waves(bins)
            # A bin whose mirror image is left out counts twice in the real part, and cancels in the other.
            mirrored = np.zeros((bins, 1, 1), np.float32)
            mirrored[1 : 1 + self.n_fft - bins] = 1
            parts = []
            if self.returns != _IMAGINARY:
                parts.append(waves * (1 + mirrored))
            if self.returns != _REAL:
                parts.append(waves[:, ::-1] * ((1 - mirrored) * np.array([[-1], [1]], np.float32)))
            self._filters_by_bins[bins] = np.stack(parts).reshape(1, len(parts), 2 * bins, self.n_fft)
        return self._filters_by_bins[bins]

    def lower(self, *inputs: Tensor) -> Tensor:
        spectrum = as_maps(inputs[0], 2)
        batch, bins, frames, parts = spectrum.shape
        if bins not in (self.onesided_bins, self.n_fft) or parts != 2 or frames == 0:
            raise ShapeError(
                f"expected a spectrum of shape ({self.onesided_bins} or {self.n_fft}, frames, 2)"
            )
        overlap = [Window(self.n_fft, self.hop, 1, self.margin, self.margin)]
        x = ir.reshape(ir.transpose(spectrum, (0, 1, 3, 2)), (batch, 2 * bins, frames))
        sums = ir.conv_transposed(x, ir.constant(self._filters(bins)), overlap)

        squares = ir.constant(np.square(self.window)[None, None, None])
        coverage = ir.conv_transposed(ir.broadcast(ir.full((1, 1, 1), 1), (1, 1, frames)), squares, overlap)
        signal = sums * ir.elementwise("where", coverage, self.norm / self.n_fft / coverage, 0)
        return (
            ir.transpose(signal, (0, 2, 1)) if self.returns == _COMPLEX else ir.reshape(signal, (batch, -1))
        )
