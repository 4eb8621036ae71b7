"""Pooling: over sliding windows, over whole maps, or down to a given size."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .. import ir, limits
from ..integers import ceil_div
from ..ir import Array, ShapeError, Tensor, Window
from ..ir.symbolic import computed
from ..plan.plain_data import host_function
from .base import Layer, LayerError, param, register
from .common.blob_axes import UNSET
from .common.windows import as_maps, check_lengths, check_windows, odd_ones_first, pad_to_same, pads_of

if TYPE_CHECKING:
    from ..model import WeightReader

_MAX, _AVERAGE = range(2)
_FULL, _VALID, _SAME_UPPER, _SAME_LOWER = _PAD_MODES = range(4)


def _filled_maps(blob: Tensor, spatial_axes: int) -> Tensor:
    if blob.size == 0:
        raise ShapeError("an empty blob cannot be pooled")
    return as_maps(blob, spatial_axes)


class _MaxOrAverage(Layer):
    pooling_type: int = param(0, _MAX)

    def load(self, weights: WeightReader) -> None:
        if self.pooling_type not in (_MAX, _AVERAGE):
            raise LayerError(
                f"pooling_type (key 0) is {self.pooling_type}; it must be 0 (max) or 1 (average)"
            )

    def reduce(self, x: Tensor, axes: Iterable[int]) -> Tensor:
        return ir.reduce(x, "max" if self.pooling_type == _MAX else "mean", axes)


@register()
class Pooling1D(_MaxOrAverage):
    """Pooling along the width. Subclasses add height and depth."""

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
        super().load(weights)
        if self.global_pooling:
            return
        if self.adaptive_pooling:
            sizes = self.adaptive_sizes()
            if any(size < 1 and size != UNSET for size in sizes):
                raise LayerError(
                    f"the output size is {sizes}; each must be at least 1, or {UNSET} to keep it"
                )
            check_lengths("the output size", sizes)
            return
        if self.pad_mode not in _PAD_MODES:
            raise LayerError(
                f"pad_mode (key 5) is {self.pad_mode}; "
                "it must be 0 (full), 1 (valid), 2 (same, upper) or 3 (same, lower)"
            )
        windows = self.declared_windows()
        check_windows(windows)
        if self.pad_mode in (_FULL, _VALID) and min(pads_of(windows)) < 0:
            raise LayerError(
                f"the pads are {pads_of(windows)}; they cannot be negative. "
                "For automatic padding set pad_mode (key 5) to 2 or 3."
            )

    def lower(self, *inputs: Tensor) -> Tensor:
        declared = self.declared_windows()
        x = _filled_maps(inputs[0], len(declared))
        if self.global_pooling:
            return ir.reshape(self._pool_whole(x), x.shape[:2])
        if self.adaptive_pooling:
            pooled = self._pool_adaptively(x)
            # If no size changes, ncnn's 2-D and 3-D layers return their input as it is, without added axes.
            return inputs[0] if pooled.shape == x.shape and len(declared) > 1 else pooled
        leads = odd_ones_first(self.pad_mode == _SAME_LOWER, len(declared))
        windows = list(map(self._pad, declared, x.shape[2:], leads))
        if self.pooling_type == _AVERAGE and not self.avgpool_count_include_pad:
            return self._average_within_pads(x, windows)
        return self._pool(x, windows)

    def _pool_whole(self, x: Tensor) -> Tensor:
        return self.reduce(x, range(2, x.rank))

    def _pool(self, x: Tensor, windows: Sequence[Window]) -> Tensor:
        if self.pooling_type == _MAX:
            return ir.pool(x, "max", windows)
        return ir.pool(x, "sum", windows, 1 / math.prod(window.kernel for window in windows))

    def _pad(self, window: Window, extent: int, odd_one_first: bool) -> Window:
        if self.pad_mode == _VALID:
            return window
        if self.pad_mode != _FULL:
            return pad_to_same(window, extent, odd_one_first)
        # ncnn uses C's remainder, which has the dividend's sign. So a map that is smaller than the kernel
        # gets up to a stride more padding.
        spare = window.before + extent + window.after - window.kernel
        rest = (
            -spare % window.stride
            if spare >= 0 or not spare % window.stride
            else window.stride + -spare % window.stride
        )
        return replace(window, after=window.after + rest)

    def _average_within_pads(self, x: Tensor, windows: Sequence[Window]) -> Tensor:
        """Leaves the declared pads out of each average.

        ncnn subtracts the declared pads from the padded map even when it padded automatically. So automatic
        padding counts in an average unless pads are declared too, and declared pads that are larger than
        the automatic ones hide some of the data.
        """
        inner_windows, spans = [], []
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
            spans.append((start, stop))
        averages = self._pool(x, inner_windows)
        axes = tuple(zip(windows, spans, averages.shape[2:], strict=True))
        if all(
            start <= -w.before and (size - 1) * w.stride - w.before + w.kernel <= stop
            for w, (start, stop), size in axes
        ):
            return averages
        # A window that lies wholly in the padding gives 0 / 0, as in ncnn.
        return averages / ir.table((1, 1, *averages.shape[2:]), "float32", _counted_shares, axes)

    def _pool_adaptively(self, x: Tensor) -> Tensor:
        pairs = zip(self.adaptive_sizes(), x.shape[2:], strict=True)
        sizes = [extent if size == UNSET else size for size, extent in pairs]
        ir.check_size((*x.shape[:2], *sizes))
        if max(sizes) == 1:
            return self._pool_whole(x)
        # A reduction, unlike a window, takes bins of any length with one kernel.
        cells = list(x.shape[:2])
        for axis, size in enumerate(sizes, 2):
            if x.shape[axis] % size:
                x = self._even_out_bins(x, axis, size)
            cells += [size, x.shape[axis] // size]
        pooled = self.reduce(ir.reshape(x, cells), range(3, len(cells), 2))
        return ir.reshape(pooled, (*x.shape[:2], *sizes))

    def _even_out_bins(self, x: Tensor, axis: int, count: int) -> Tensor:
        """Resamples an axis whose `count` bins overlap, so that they are equally long and side by side."""
        bins = x.shape[axis], count
        extent = count * computed(_longest_bin, *bins)
        x = ir.pick_by(x, axis, extent, _bin_positions, *bins)
        if self.pooling_type == _MAX:
            return x
        return x * ir.table(ir.with_extent((1,) * x.rank, axis, extent), "float32", _bin_shares, *bins)


def _bin_edges(extent: int, count: int) -> tuple[Array, Array]:
    """Where each bin of an adaptive pooling starts and stops, as two column vectors."""
    edges = np.arange(count + 1)[:, None] * extent
    return edges[:-1] // count, ceil_div(edges[1:], count)


@host_function
def _longest_bin(extent: int, count: int) -> int:
    starts, stops = _bin_edges(extent, count)
    return int((stops - starts).max())


@host_function
def _bin_positions(extent: int, count: int) -> Array:
    """The positions in each bin. A short bin repeats its last one, which does not change its maximum."""
    starts, stops = _bin_edges(extent, count)
    return np.asarray(np.minimum(starts + np.arange(_longest_bin(extent, count)), stops - 1))


@host_function
def _bin_shares(extent: int, count: int) -> Array:
    """Weights for `_bin_positions` that make a plain mean ignore the repeated position."""
    starts, stops = _bin_edges(extent, count)
    longest = _longest_bin(extent, count)
    return np.asarray((starts + np.arange(longest) < stops) * longest / (stops - starts))


@register()
class Pooling(Pooling1D):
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


@register()
class Pooling3D(Pooling):
    kernel_d: int = param(21, same_as="kernel_w")
    stride_d: int = param(22, same_as="stride_w")
    pad_front: int = param(23, same_as="pad_left")
    pad_behind: int = param(16, same_as="pad_front")
    out_d: int = param(28, same_as="out_w")

    def declared_windows(self) -> list[Window]:
        depth = Window(self.kernel_d, self.stride_d, 1, self.pad_front, self.pad_behind)
        return [depth, *super().declared_windows()]

    def adaptive_sizes(self) -> list[int]:
        return [self.out_d, *super().adaptive_sizes()]


@register()
class SPP(_MaxOrAverage):
    """Level p pools each map, padded with zeros, to 2**p by 2**p bins. The levels are joined in a vector."""

    pyramid_height: int = param(1, 1)

    def load(self, weights: WeightReader) -> None:
        super().load(weights)
        if not 1 <= self.pyramid_height <= limits.PYRAMID_HEIGHT:
            raise LayerError(
                f"pyramid_height (key 1) is {self.pyramid_height}; it must be 1 to {limits.PYRAMID_HEIGHT}"
            )

    def lower(self, *inputs: Tensor) -> Tensor:
        x = _filled_maps(inputs[0], 2)
        return ir.concat([self._level(x, 2**level) for level in range(self.pyramid_height)], 1)

    def _level(self, x: Tensor, bins: int) -> Tensor:
        spare = [-extent % bins for extent in x.shape[2:]]
        x = ir.pad(x, (0, 0, *[n - n // 2 for n in spare]), (0, 0, *[n // 2 for n in spare]))
        batch, channels, height, width = x.shape
        cells = ir.reshape(x, (batch, channels, bins, height // bins, bins, width // bins))
        return ir.reshape(self.reduce(cells, (3, 5)), (batch, -1))


@register()
class StatisticsPooling(Layer):
    include_stddev: bool = param(0, False)

    def lower(self, *inputs: Tensor) -> Tensor:
        x, axes = _filled_maps(inputs[0], 3), (2, 3, 4)
        statistics = [ir.reduce(x, "mean", axes)]
        if self.include_stddev:
            deviation = x - statistics[0]
            statistics.append(ir.elementwise("sqrt", ir.reduce(deviation * deviation, "mean", axes)))
        return ir.reshape(ir.concat(statistics, 1), (x.shape[0], -1))


@host_function
def _counted_shares(axes: Sequence[tuple[Window, tuple[int, int], int]]) -> Array:
    """The fraction of each window that counts towards its average.

    For each axis, `axes` has the window, the start and stop of the positions that count, and the output size.
    """
    shares = []
    for window, (start, stop), size in axes:
        lows = np.arange(size) * window.stride - window.before
        shares.append(((lows + window.kernel).clip(start, stop) - lows.clip(start, stop)) / window.kernel)
    return np.asarray(functools.reduce(np.multiply.outer, shares))
