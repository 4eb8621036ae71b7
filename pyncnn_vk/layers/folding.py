"""Unfold lays the patches of a picture out as columns, and Fold adds them up into a picture again."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..ir import Array, ShapeError, Tensor, Window
from ..plan.plain_data import host_function
from .base import Layer, LayerError, param, register
from .common.windows import as_maps, check_lengths, check_positive, check_windows, pads_of
from .convolution import _resolve_pads

if TYPE_CHECKING:
    from ..model import WeightReader


class _Patches(Layer):
    kernel_w: int = param(1, 0)
    kernel_h: int = param(11, same_as="kernel_w")
    dilation_w: int = param(2, 1)
    dilation_h: int = param(12, same_as="dilation_w")
    stride_w: int = param(3, 1)
    stride_h: int = param(13, same_as="stride_w")
    pad_left: int = param(4, 0)
    pad_right: int = param(15, same_as="pad_left")
    pad_top: int = param(14, same_as="pad_left")
    pad_bottom: int = param(16, same_as="pad_top")

    def load(self, weights: WeightReader) -> None:
        self.windows = (
            Window(self.kernel_h, self.stride_h, self.dilation_h, self.pad_top, self.pad_bottom),
            Window(self.kernel_w, self.stride_w, self.dilation_w, self.pad_left, self.pad_right),
        )
        check_windows(self.windows)


@register()
class Unfold(_Patches):
    pad_value: float = param(18, 0.0)

    def load(self, weights: WeightReader) -> None:
        super().load(weights)
        pads = pads_of(self.windows)
        if min(pads) < 0 < max(pads):
            raise LayerError(f"the pads are {pads}; negative or automatic ones cannot go with positive ones")

    def lower(self, *inputs: Tensor) -> Tensor:
        x = as_maps(inputs[0], 2)
        batch, channels, *extents = x.shape
        down, across = _resolve_pads(self.windows, extents)
        rows, columns = ir.Pool("max", (down, across)).shape(x.shape)[2:]
        taps = down.kernel * across.kernel
        ir.check_size((batch, channels * taps, rows * columns))
        # A border of one element stands in for padding of any width, as taps are clamped to it.
        before, after = ([int(pad > 0) for pad in pads_of((down, across))[side::2]] for side in (0, 1))
        x = ir.pad(x, (0, 0, *before), (0, 0, *after), value=self.pad_value)
        for axis, window, extent, border in zip((2, 3), (down, across), extents, before, strict=True):
            count = window.output_size(extent) * window.kernel
            x = ir.pick_by(x, axis, count, _bordered_taps, window, extent, border)
        patches = ir.reshape(x, (batch, channels, rows, down.kernel, columns, across.kernel))
        return ir.reshape(ir.transpose(patches, (0, 1, 3, 5, 2, 4)), (batch, channels * taps, rows * columns))


@host_function
def _bordered_taps(window: Window, extent: int, border: int) -> Array:
    return np.asarray(window.tap_positions(extent).clip(-1, extent) + border)


@register()
class Fold(_Patches):
    output_w: int = param(20, 0)
    output_h: int = param(21, same_as="output_w")

    def load(self, weights: WeightReader) -> None:
        super().load(weights)
        self.sizes = self.output_h, self.output_w
        check_positive("the output size (keys 21 and 20)", self.sizes)
        check_lengths("the output size (keys 21 and 20)", self.sizes)
        if min(pads_of(self.windows)) < 0:
            raise LayerError(f"the pads are {pads_of(self.windows)}; they cannot be negative")
        self.patches = list(map(Window.output_size, self.windows, self.sizes))
        if 0 in self.patches:
            raise LayerError(f"no patch fits into an output of {self.sizes}. Correct keys 21 and 20.")

    def lower(self, *inputs: Tensor) -> Tensor:
        x = as_maps(inputs[0], 1)
        kernel, (rows, columns) = (self.kernel_h, self.kernel_w), self.patches
        taps = math.prod(kernel)
        if x.size == 0 or x.shape[1] % taps or x.shape[2] != rows * columns:
            raise ShapeError(
                f"expected a multiple of {taps} rows, and a column for each of the {rows} x {columns} patches"
            )
        batch, channels = x.shape[0], x.shape[1] // taps
        ir.check_size((batch, channels, *self.sizes))
        x = ir.transpose(ir.reshape(x, (batch, channels, *kernel, rows, columns)), (0, 1, 4, 2, 5, 3))
        x = ir.reshape(x, (batch, channels, rows * self.kernel_h, columns * self.kernel_w))
        # With the terms of each output gathered side by side, the scatter-add becomes a sum pooling.
        sums = []
        for axis, (window, size) in enumerate(zip(self.windows, self.sizes, strict=True), 2):
            terms = _terms_by_position(window, size)
            if (terms == x.shape[axis]).any():
                x = ir.pad(x, (0,) * x.rank, ir.with_extent((0,) * x.rank, axis, 1))
            x = ir.pick_by(x, axis, terms.size, np.asarray, terms)
            sums.append(Window(terms.shape[1], terms.shape[1]))
        return ir.pool(x, "sum", sums)


def _terms_by_position(window: Window, size: int) -> Array:
    """For each output position, a row with the indices of the taps that land on it.

    Short rows are filled with the index one past the last tap, where the caller puts a zero.
    """
    positions = window.tap_positions(size)
    taps = np.flatnonzero((positions >= 0) & (positions < size))
    taps = taps[np.argsort(positions[taps], kind="stable")]
    counts = np.bincount(positions[taps], minlength=size)
    width = max(1, int(counts.max()))
    ir.check_size((size, width))
    terms = np.full((size, width), positions.size)
    terms[np.arange(width) < counts[:, None]] = taps
    return terms
