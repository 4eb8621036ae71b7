"""Convolutions of sequences and of volumes."""

from collections.abc import Sequence

from ..ir import Tensor, Window
from .base import param, register
from .common.windows import odd_ones_first, pad_to_same, pads_of
from .convolution import SAME_LOWER, Filter2D, ForwardFilter


@register()
class Convolution1D(ForwardFilter):
    dynamic_weight: bool = param(19, False)


@register()
class ConvolutionDepthWise1D(Convolution1D):
    group: int = param(7, 1)


class Filter3D(Filter2D):
    kernel_d: int = param(21, same_as="kernel_w")
    dilation_d: int = param(22, same_as="dilation_w")
    stride_d: int = param(23, same_as="stride_w")
    pad_front: int = param(24, same_as="pad_left")
    pad_behind: int = param(17, same_as="pad_front")

    def declared_windows(self) -> list[Window]:
        depth = Window(self.kernel_d, self.stride_d, self.dilation_d, self.pad_front, self.pad_behind)
        return [depth, *super().declared_windows()]


@register()
class Convolution3D(ForwardFilter, Filter3D):
    def convolve(self, x: Tensor, weights: Tensor, windows: Sequence[Window]) -> Tensor:
        if set(pads_of(windows)) == {SAME_LOWER}:
            windows = list(map(pad_to_same, windows, x.shape[2:], odd_ones_first(True, len(windows))))
        return super().convolve(x, weights, windows)


@register()
class ConvolutionDepthWise3D(Convolution3D):
    group: int = param(7, 1)
