"""Pooling: over sliding windows, over whole maps, or down to a given size."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..ir import Array, ShapeError, Tensor, Window
from .base import Layer, LayerError, param, register
from .blob_axes import UNSET
from .windows import as_maps, check_positive, pad_to_same, pads_of

if TYPE_CHECKING:
    from ..model import WeightReader

_MAX, _AVERAGE = range(2)
_FULL, _VALID, _SAME_UPPER, _SAME_LOWER = _PAD_MODES = range(4)


class PoolingBase(Layer):
    """It has one spatial axis; subclasses put more in front."""

    pooling_type: int = param(0, _MAX)
    kernel_w: int = param(1, 0)
    stride_w: int = param(2, 1)
    pad_left: int = param(3, 0)
    pad_right: int = param(14, same_as="pad_left")
    global_pooling: bool = param(4, False)
    pad_mode: int = param(5, _FULL)
    avgpool_count_include_pad: bool = param(6, False)
    adaptive_pooling: bool = param(7, False)
    out_w: int = param(8, 0)

    def declared_windows(self) -> list[Window]:
        return [Window(self.kernel_w, self.stride_w, 1, self.pad_left, self.pad_right)]

    def adaptive_sizes(self) -> list[int]:
        return [self.out_w]

    def load(self, weights: WeightReader) -> None:
        if self.pooling_type not in (_MAX, _AVERAGE):
            raise LayerError(
                f"pooling_type (key 0) is {self.pooling_type}; it must be 0 (max) or 1 (average)"
            )
        if self.global_pooling:
            return
        if self.adaptive_pooling:
            sizes = self.adaptive_sizes()
            if any(size < 1 and size != UNSET for size in sizes):
                raise LayerError(
                    f"the output size is {sizes}; each must be at least 1, or {UNSET} to keep it"
                )
            return
        if self.pad_mode not in _PAD_MODES:
            raise LayerError(
                f"pad_mode (key 5) is {self.pad_mode}; "
                "it must be 0 (full), 1 (valid), 2 (same, upper) or 3 (same, lower)"
            )
        windows = self.declared_windows()
        check_positive("the kernel size", [window.kernel for window in windows])
        check_positive("the stride", [window.stride for window in windows])
        if self.pad_mode in (_FULL, _VALID) and min(pads_of(windows)) < 0:
            raise LayerError(
                f"the pads are {pads_of(windows)}; they cannot be negative. "
                "For automatic padding set pad_mode (key 5) to 2 or 3."
            )

    def lower(self, *inputs: Tensor) -> Tensor:
        x = as_maps(inputs[0], len(self.declared_windows()))
        if x.size == 0:
            raise ShapeError("an empty blob cannot be pooled")
        if self.global_pooling:
            return ir.reshape(self._pool_whole(x), x.shape[:2])
        if self.adaptive_pooling:
            pooled = self._pool_adaptively(x)
            return inputs[0] if pooled.shape == x.shape else pooled
        windows = [self._pad(w, size) for w, size in zip(self.declared_windows(), x.shape[2:], strict=True)]
        if self.pooling_type == _AVERAGE and not self.avgpool_count_include_pad:
            return self._average_within_pads(x, windows)
        return self._pool(x, windows)

    def _pool_whole(self, x: Tensor) -> Tensor:
        return ir.reduce(x, "max" if self.pooling_type == _MAX else "mean", range(2, x.rank))

    def _pool(self, x: Tensor, windows: Sequence[Window]) -> Tensor:
        if self.pooling_type == _MAX:
            return ir.pool(x, "max", windows)
        return ir.pool(x, "sum", windows, 1 / math.prod(window.kernel for window in windows))

    def _pad(self, window: Window, extent: int) -> Window:
        if self.pad_mode == _VALID:
            return window
        if self.pad_mode != _FULL:
            return pad_to_same(window, extent, self.pad_mode == _SAME_LOWER)
        # The remainder takes the dividend's sign, as in ncnn: a map smaller than the kernel grows by more.
        rest = int(math.fmod(window.before + extent + window.after - window.kernel, window.stride))
        return replace(window, after=window.after + window.stride - rest) if rest else window

    def _average_within_pads(self, x: Tensor, windows: Sequence[Window]) -> Tensor:
        """Leaves the declared pads out of each average.

        ncnn takes them off the padded map even when it padded automatically. So automatic padding
        counts unless pads are declared too, and larger declared pads hide some of the data.
        """
        inner_windows, shares = [], []
        for axis, (window, declared) in enumerate(zip(windows, self.declared_windows(), strict=True), 2):
            extent = x.shape[axis]
            start = declared.before - window.before
            stop = extent if self.pad_mode == _FULL else extent + window.after - declared.after
            first, end = max(start, 0), min(stop, extent)
            if first >= end:
                raise ShapeError(f"pads of {declared.before} and {declared.after} leave nothing to average")
            x = ir.narrow(x, axis, first, end - first)
            before, after = window.before + first, window.after + extent - end
            inner_windows.append(replace(window, before=before, after=after))
            lows = np.arange(window.output_size(extent)) * window.stride - window.before
            shares.append(((lows + window.kernel).clip(start, stop) - lows.clip(start, stop)) / window.kernel)
        averages = self._pool(x, inner_windows)
        if all((share == 1).all() for share in shares):
            return averages
        # A window that lies wholly in the padding gives 0 / 0, as in ncnn.
        counted: Array = functools.reduce(np.multiply.outer, shares)
        return averages / ir.constant(counted[None, None])

    def _pool_adaptively(self, x: Tensor) -> Tensor:
        pairs = zip(self.adaptive_sizes(), x.shape[2:], strict=True)
        sizes = [extent if size == UNSET else size for size, extent in pairs]
        if max(sizes) == 1:
            return self._pool_whole(x)
        windows = []
        for axis, size in enumerate(sizes, 2):
            if x.shape[axis] % size:
                x = self._even_out_bins(x, axis, size)
            length = x.shape[axis] // size
            windows.append(Window(length, length))
        return self._pool(x, windows)

    def _even_out_bins(self, x: Tensor, axis: int, count: int) -> Tensor:
        """Resamples an axis whose `count` bins overlap, so that they are equally long and side by side."""
        edges = np.arange(count + 1)[:, None] * x.shape[axis]
        starts, stops = edges[:-1] // count, -(-edges[1:] // count)
        reach = starts + np.arange((stops - starts).max())
        positions = np.minimum(reach, stops - 1)
        if self.pooling_type == _AVERAGE:
            return ir.resample(x, axis, positions, (reach < stops) / (stops - starts))
        # A short bin repeats its last element, which does not change its maximum.
        return ir.resample(x, axis, positions.reshape(-1, 1), np.ones((positions.size, 1)))


@register()
class Pooling(PoolingBase):
    kernel_h: int = param(11, same_as="kernel_w")
    stride_h: int = param(12, same_as="stride_w")
    pad_top: int = param(13, same_as="pad_left")
    pad_bottom: int = param(15, same_as="pad_top")
    out_h: int = param(18, same_as="out_w")

    def declared_windows(self) -> list[Window]:
        height = Window(self.kernel_h, self.stride_h, 1, self.pad_top, self.pad_bottom)
        return [height, *super().declared_windows()]

    def adaptive_sizes(self) -> list[int]:
        return [self.out_h, *super().adaptive_sizes()]
