"""Transposed convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from .. import ir
from ..ir import ShapeError, Tensor, Window
from .base import LayerError, param, register
from .common.windows import check_lengths, pads_of, split_pad, without_pads
from .convolution import SAME_LOWER, SAME_UPPER, Filter, Filter2D
from .convolution_1d_3d import Filter3D

if TYPE_CHECKING:
    from ..model import WeightReader


class TransposedFilter(Filter):
    """The base of transposed convolutions. Output pads extend the result's end; then the pads crop it."""

    output_pad_right: int = param(18, 0)

    def output_pads(self) -> tuple[int, ...]:
        raise NotImplementedError

    def output_sizes(self) -> tuple[int, ...]:
        """The output's declared extents. They apply only if all are positive and no pad is positive."""
        raise NotImplementedError

    def load(self, weights: WeightReader) -> None:
        if min(self.output_pads()) < 0:
            raise LayerError(f"the output pads are {list(self.output_pads())}; they cannot be negative")
        check_lengths("the output padding", self.output_pads())
        super().load(weights)

    def arrange_dynamic_weights(self, weights: Tensor) -> Tensor:
        batch, inputs, outputs_per_group, *kernel = weights.shape
        if inputs % self.group:
            raise ShapeError(f"weights for {inputs} input channels do not split into {self.group} groups")
        grouped = ir.reshape(weights, (batch, self.group, inputs // self.group, outputs_per_group, -1))
        swapped = ir.transpose(grouped, (0, 1, 3, 2, 4))
        return ir.reshape(swapped, (batch, self.group * outputs_per_group, -1, *kernel))

    def convolve(self, x: Tensor, weights: Tensor, windows: Sequence[Window]) -> Tensor:
        cuts = self._resolve_cuts(windows, x.shape[2:])
        extended = [replace(w, after=w.after - pad) for w, pad in zip(cuts, self.output_pads(), strict=True)]
        return ir.conv_transposed(x, weights, extended, self.group)

    def _resolve_cuts(self, windows: Sequence[Window], extents: Sequence[int]) -> Sequence[Window]:
        pads, wanted = pads_of(windows), self.output_sizes()
        if max(pads) > 0:
            return windows
        if min(wanted) <= 0:
            return [without_pads(window) for window in windows]
        whole = tuple(
            (extent - 1) * window.stride + window.span + pad
            for window, extent, pad in zip(windows, extents, self.output_pads(), strict=True)
        )
        cuts = [size - kept for size, kept in zip(whole, wanted, strict=True)]
        if min(cuts) < 0:
            raise ShapeError(f"the output size is set to {wanted}, but this input gives only {whole}")
        if any(cuts) and SAME_UPPER not in pads and SAME_LOWER not in pads:
            raise LayerError(
                f"nothing says where to cut the output from {whole} to {wanted}. "
                f"Set the pad (key 4) to {SAME_UPPER} or {SAME_LOWER}."
            )
        return [split_pad(w, cut, SAME_UPPER not in pads) for w, cut in zip(windows, cuts, strict=True)]


@register()
class Deconvolution1D(TransposedFilter):
    output_w: int = param(20, 0)
    dynamic_weight: bool = param(28, False)

    def output_pads(self) -> tuple[int, ...]:
        return (self.output_pad_right,)

    def output_sizes(self) -> tuple[int, ...]:
        return (self.output_w,)


@register()
class DeconvolutionDepthWise1D(Deconvolution1D):
    group: int = param(7, 1)


@register()
class Deconvolution(TransposedFilter, Filter2D):
    output_pad_bottom: int = param(19, same_as="output_pad_right")
    output_w: int = param(20, 0)
    output_h: int = param(21, same_as="output_w")
    dynamic_weight: bool = param(28, False)

    def output_pads(self) -> tuple[int, ...]:
        return self.output_pad_bottom, self.output_pad_right

    def output_sizes(self) -> tuple[int, ...]:
        return self.output_h, self.output_w


@register()
class DeconvolutionDepthWise(Deconvolution):
    group: int = param(7, 1)


@register()
class Deconvolution3D(TransposedFilter, Filter3D):
    output_pad_bottom: int = param(19, same_as="output_pad_right")
    output_pad_behind: int = param(20, same_as="output_pad_right")
    output_w: int = param(25, 0)
    output_h: int = param(26, same_as="output_w")
    output_d: int = param(27, same_as="output_w")

    def output_pads(self) -> tuple[int, ...]:
        return self.output_pad_behind, self.output_pad_bottom, self.output_pad_right

    def output_sizes(self) -> tuple[int, ...]:
        return self.output_d, self.output_h, self.output_w


@register()
class DeconvolutionDepthWise3D(Deconvolution3D):
    group: int = param(7, 1)
