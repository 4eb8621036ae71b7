"""The layers that pool a region of a feature map into a fixed grid of bins.

The region is known only at run time, so each axis gets a mask or a table of weights, of shape
(batch, bins, extent). A cell is one position of the map along an axis. Positions are compared after
multiplying by the number of bins, because the rounding of a division could move a bin's edge by a cell.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .. import ir, limits
from ..ir import ShapeError, Tensor, elementwise
from .base import Layer, LayerError, param, register
from .common.windows import as_maps

if TYPE_CHECKING:
    from ..model import WeightReader

_LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class _Axis:
    """A region along one axis. Its ends have the shape (batch, 1, 1, 1): (batch, bin, sample, cell)."""

    first: Tensor
    last: Tensor
    bins: int
    extent: int

    @property
    def bin_numbers(self) -> Tensor:
        return _counting(self.bins, 1)

    @property
    def cells(self) -> Tensor:
        return _counting(self.extent, 3)

    def touched_cells(self, start: Tensor, length: Tensor) -> Tensor:
        """A mask of the cells that each bin overlaps, where the bins divide `length` from `start` on."""
        cell_start, bin_start = (self.cells - start) * self.bins, self.bin_numbers * length
        mask = _less(bin_start, cell_start + self.bins) * _less(cell_start, (self.bin_numbers + 1) * length)
        return ir.reshape(mask, (-1, self.bins, self.extent))

    def bilinear_weights(self, positions: Tensor, shares: Tensor) -> Tensor:
        """Each cell's weight in each bin, summed over the bin's samples. Samples are clamped into the map."""
        distances = elementwise("abs", elementwise("clip", positions, 0, self.extent - 1) - self.cells)
        weights = ir.reduce(elementwise("max", 1 - distances, 0) * shares, "sum", [2])
        return ir.reshape(weights, (-1, self.bins, self.extent))


def _counting(count: int, axis: int) -> Tensor:
    return ir.table(ir.with_extent((1,) * 4, axis, count), "float32", np.arange, count)


def _less(a: Tensor | float, b: Tensor | float) -> Tensor:
    return elementwise("less", a, b)


def _rounded(x: Tensor) -> Tensor:
    return elementwise("round_away", x)


class RegionLayer(Layer):
    """The inputs are a feature map and a region: the first four values of a blob, as x0, y0, x1, y1."""

    takes = (2, 2)
    needs_fp32 = True

    pooled_width: int = param(0, 0)
    pooled_height: int = param(1, 0)
    spatial_scale: float = param(2, 1.0)

    def table(self, axis: _Axis) -> Tensor:
        raise NotImplementedError

    def pool(self, x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """Applies the tables of the two axes."""
        raise NotImplementedError

    def load(self, weights: WeightReader) -> None:
        grid = self.pooled_width, self.pooled_height
        if not 1 <= min(grid) <= max(grid) <= limits.REGION_BINS:
            raise LayerError(
                f"the pooled size (keys 0 and 1) is {grid}; each must be 1 to {limits.REGION_BINS}"
            )

    def lower(self, *inputs: Tensor) -> Tensor:
        x, region = as_maps(inputs[0], 2), inputs[1]
        if x.size == 0 or region.size < 4 * region.shape[0]:
            raise ShapeError("expected a feature map and a region of 4 values: x0, y0, x1, y1")
        values = ir.reshape(region, (region.shape[0], 1, 1, -1))
        x0, y0, x1, y1 = [ir.narrow(values, 3, number, 1) for number in range(4)]
        rows = self.table(_Axis(y0, y1, self.pooled_height, x.shape[2]))
        columns = self.table(_Axis(x0, x1, self.pooled_width, x.shape[3]))
        return self.pool(x, rows, columns)


@register()
class ROIPooling(RegionLayer):
    """Each bin's largest value, or 0 for a bin outside the map."""

    def table(self, axis: _Axis) -> Tensor:
        first, last = _rounded(axis.first * self.spatial_scale), _rounded(axis.last * self.spatial_scale)
        return axis.touched_cells(first, elementwise("max", last - first + 1, 1))

    def pool(self, x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        def largest(values: Tensor, mask: Tensor) -> Tensor:
            """Takes each bin's maximum along one axis: (n, c, extent, other) becomes (n, c, other, bins)."""
            n, channels, extent, other = values.shape
            spread = ir.reshape(values, (n, channels, 1, extent, other))
            inside = ir.reshape(mask, (mask.shape[0], 1, -1, extent, 1))
            peaks = ir.reduce(elementwise("where", inside, spread, _LOWEST), "max", [3])
            return ir.transpose(ir.reshape(peaks, (*peaks.shape[:3], other)), (0, 1, 3, 2))

        peaks = largest(largest(x, rows), columns)
        return elementwise("where", _cell_counts(rows, columns), peaks, 0)


def _cell_counts(rows: Tensor, columns: Tensor) -> Tensor:
    """The number of cells in each bin, as (batch, 1, rows, columns)."""
    n = rows.shape[0]
    heights, widths = ir.reduce(rows, "sum", [2]), ir.reduce(columns, "sum", [2])
    return ir.reshape(heights, (n, 1, -1, 1)) * ir.reshape(widths, (n, 1, 1, -1))


@register()
class PSROIPooling(RegionLayer):
    """Position-sensitive pooling: each bin's mean is taken from input channels that only this bin reads."""

    pooled_width: int = param(0, 7)
    pooled_height: int = param(1, 7)
    spatial_scale: float = param(2, 0.0625)
    output_dim: int = param(3, 0)

    def load(self, weights: WeightReader) -> None:
        super().load(weights)
        if self.output_dim < 1:
            raise LayerError(f"output_dim (key 3) is {self.output_dim}; it must be at least 1")

    def table(self, axis: _Axis) -> Tensor:
        start, end = _rounded(axis.first) * self.spatial_scale, _rounded(axis.last + 1) * self.spatial_scale
        return axis.touched_cells(start, elementwise("max", end - start, 0.1))

    def pool(self, x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        n, channels, height, width = x.shape
        grid = self.pooled_height, self.pooled_width
        if channels != (due := self.output_dim * grid[0] * grid[1]):
            raise ShapeError(f"expected {due} channels: output_dim (key 3) for each bin")
        in_row = ir.reshape(rows, (-1, 1, grid[0], 1, height, 1))
        in_column = ir.reshape(columns, (-1, 1, 1, grid[1], 1, width))
        by_bin = ir.reshape(x, (n, self.output_dim, *grid, height, width))
        sums = ir.reduce(elementwise("where", in_row * in_column, by_bin, 0), "sum", [4, 5])
        return ir.reshape(sums, sums.shape[:4]) / elementwise("max", _cell_counts(rows, columns), 1)


@register()
class ROIAlign(RegionLayer):
    """The mean of evenly spaced bilinear samples in each bin. Version 1 is Detectron2's."""

    sampling_ratio: int = param(3, 0)  # samples per bin and axis; 0 or less: one for each cell that it spans
    aligned: bool = param(4, False)
    version: int = param(5, 0)

    def load(self, weights: WeightReader) -> None:
        super().load(weights)
        if self.version not in (0, 1):
            raise LayerError(f"version (key 5) is {self.version}; it must be 0 or 1")
        if self.sampling_ratio > limits.REGION_BINS:
            raise LayerError(
                f"sampling_ratio (key 3) is {self.sampling_ratio}; the most is {limits.REGION_BINS}"
            )

    def table(self, axis: _Axis) -> Tensor:
        start = axis.first * self.spatial_scale
        length = axis.last * self.spatial_scale - start
        if self.aligned:
            start -= 0.5
        else:
            length = elementwise("max", length, 1)
        bin_starts = start * axis.bins + axis.bin_numbers * length
        return (self._whole_bins if self.version else self._clipped_bins)(axis, bin_starts, length)

    # In the methods below, `starts` and `length` describe the bins, multiplied by the number of bins.

    def _clipped_bins(self, axis: _Axis, starts: Tensor, length: Tensor) -> Tensor:
        """The weights of version 0.

        A bin's start and its number of samples come from its part inside the map, but the samples are spaced
        by its whole length.
        """
        limit = axis.extent * axis.bins
        inside = elementwise("min", elementwise("min", length, starts + length), limit - starts)
        count = self._sample_count(elementwise("min", inside, limit), axis)
        samples = _counting(self.sampling_ratio if self.sampling_ratio > 0 else axis.extent, 2)
        positions = (elementwise("max", starts, 0) + (samples + 0.5) * length / count) / axis.bins
        return axis.bilinear_weights(positions, _less(0, inside) * _less(samples, count) / count)

    def _whole_bins(self, axis: _Axis, starts: Tensor, length: Tensor) -> Tensor:
        """The weights of version 1, in which a sample more than a cell outside the map counts as 0."""
        count = self._sample_count(length, axis)
        if self.sampling_ratio > 0:
            samples = _counting(self.sampling_ratio, 2)
            exists = _less(samples, count)
        else:
            # A bin can be any size, but its samples are over half a cell apart. So a fixed number of samples
            # covers the map, once those that lie before it are skipped.
            skipped = (-axis.bins - starts) * count / elementwise("max", length, axis.bins)
            first = elementwise("max", elementwise("floor", skipped) - 1, 0)
            samples = first + _counting(2 * axis.extent + 5, 2)
            exists = _less(samples, count) * _less(0, length)
        scaled, cell = starts * count + (samples + 0.5) * length, count * axis.bins
        is_near = (1 - _less(scaled, -cell)) * (1 - _less(cell * axis.extent, scaled))
        return axis.bilinear_weights(scaled / cell, exists * is_near / count)

    def _sample_count(self, length: Tensor, axis: _Axis) -> Tensor:
        if self.sampling_ratio > 0:
            return ir.full((1, 1, 1, 1), self.sampling_ratio)
        nearest = _rounded(length / axis.bins)
        return elementwise("max", nearest + _less(nearest * axis.bins, length), 1)

    def pool(self, x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        def weigh(values: Tensor, weights: Tensor) -> Tensor:
            """Takes each bin's weighted sum: (n, c, other, extent) becomes (n, c, bins, other)."""
            n, channels, other, extent = values.shape
            sums = ir.matmul(ir.reshape(values, (n, -1, extent)), ir.transpose(weights, (0, 2, 1)))
            return ir.transpose(ir.reshape(sums, (sums.shape[0], channels, other, -1)), (0, 1, 3, 2))

        return weigh(weigh(x, columns), rows)
