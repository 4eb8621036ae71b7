"""Convolutions, and what the transposed ones share with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from .. import ir
from ..ir import Tensor, Window
from .base import LayerError, param, register
from .common.windows import as_maps, check_positive, check_windows, pad_to_same, pads_of, without_pads
from .linear import Linear

if TYPE_CHECKING:
    from ..model import WeightReader

# These pad values ask for automatic padding. A leftover element goes at the end (upper) or at the start
# (lower).
SAME_UPPER = -233
SAME_LOWER = -234

_REQUANTIZING = 100  # an int8_scale_term above it makes the output int8


class Filter(Linear):
    """The base of ordinary and transposed convolutions. It has a width; subclasses add height and depth."""

    takes = (1, 3)

    kernel_w: int = param(1, 0)
    dilation_w: int = param(2, 1)
    stride_w: int = param(3, 1)
    pad_left: int = param(4, 0)
    pad_right: int = param(15, same_as="pad_left")
    bias_term: bool = param(5, False)
    weight_data_size: int = param(6, 0)

    # Only some layer types declare these as parameters.
    group: int = 1
    dynamic_weight: bool = False

    def declared_windows(self) -> list[Window]:
        """Each spatial axis's window as the file gives it, so a pad may be SAME_UPPER or SAME_LOWER."""
        return [Window(self.kernel_w, self.stride_w, self.dilation_w, self.pad_left, self.pad_right)]

    def convolve(self, x: Tensor, weights: Tensor, windows: Sequence[Window]) -> Tensor:
        """The convolution without its bias. `windows` are the declared ones, with the kernel of `weights`."""
        raise NotImplementedError

    def arrange_dynamic_weights(self, weights: Tensor) -> Tensor:
        """Reorders weights that come from an input blob into the layout of stored weights."""
        return weights

    def load(self, weights: WeightReader) -> None:
        self.check_common_parameters()
        windows = self.declared_windows()
        check_windows([replace(window, kernel=1) for window in windows] if self.dynamic_weight else windows)
        check_positive("group (key 7)", [self.group])
        pads = pads_of(windows)
        if min(pads) < 0 < max(pads):
            raise LayerError(f"the pads are {pads}; negative or automatic ones cannot go with positive ones")
        self._check_input_count()
        if self.dynamic_weight:
            return
        kernel = tuple(window.kernel for window in windows)
        if self.num_output % self.group:
            raise LayerError(f"group (key 7) is {self.group}; it must divide the {self.num_output} outputs")
        self.read_weights(weights, kernel)

    @property
    def inputs_read(self) -> int | None:
        return 2 + self.bias_term if self.dynamic_weight else 1

    def _check_input_count(self) -> None:
        needed = ["the data"]
        if self.dynamic_weight:
            needed += ["the weights", "the bias"] if self.bias_term else ["the weights"]
        if self.input_count != len(needed):
            raise LayerError(
                f"it has {self.input_count} inputs, but its parameters call for {len(needed)} "
                f"({', '.join(needed)}). Correct its blob list, dynamic_weight or bias_term."
            )

    def lower(self, *inputs: Tensor) -> Tensor:
        windows = self.declared_windows()
        if self.dynamic_weight:
            if inputs[1].size == 0:
                raise ir.ShapeError("the weights are empty")
            weights = self.arrange_dynamic_weights(as_maps(inputs[1], len(windows) + 1))
            bias = inputs[2] if self.bias_term else None
            windows = [replace(w, kernel=size) for w, size in zip(windows, weights.shape[3:], strict=True)]
        else:
            weights, bias = ir.constant(self.weight), self.stored_bias()
        x = as_maps(self.as_operand(inputs[0]), len(windows))
        return self.finish(self.convolve(x, weights, windows), bias)


class Filter2D(Filter):
    kernel_h: int = param(11, same_as="kernel_w")
    dilation_h: int = param(12, same_as="dilation_w")
    stride_h: int = param(13, same_as="stride_w")
    pad_top: int = param(14, same_as="pad_left")
    pad_bottom: int = param(16, same_as="pad_top")

    def declared_windows(self) -> list[Window]:
        height = Window(self.kernel_h, self.stride_h, self.dilation_h, self.pad_top, self.pad_bottom)
        return [height, *super().declared_windows()]


class ForwardFilter(Filter):
    pad_value: float = param(18, 0.0)

    def convolve(self, x: Tensor, weights: Tensor, windows: Sequence[Window]) -> Tensor:
        windows = _resolve_pads(windows, x.shape[2:])
        if self.pad_value != 0:
            before, after = [w.before for w in windows], [w.after for w in windows]
            x = ir.pad(x, (0, 0, *before), (0, 0, *after), value=self.pad_value)
            windows = [without_pads(window) for window in windows]
        return ir.conv(x, weights, windows, self.group)


def _resolve_pads(windows: Sequence[Window], extents: Sequence[int]) -> Sequence[Window]:
    """Padding is automatic only if every pad asks for the same kind; other negative pads count as 0."""
    pads = set(pads_of(windows))
    if pads in ({SAME_UPPER}, {SAME_LOWER}):
        return [
            pad_to_same(w, extent, SAME_LOWER in pads) for w, extent in zip(windows, extents, strict=True)
        ]
    return windows if max(pads) > 0 else [without_pads(window) for window in windows]


class _Convolution2D(ForwardFilter, Filter2D):
    int8_scale_term: int = param(8, 0)
    dynamic_weight: bool = param(19, False)

    def load(self, weights: WeightReader) -> None:
        # Weights that come as a blob have no scales, so the layer then works in floats.
        if self.int8_scale_term and not self.dynamic_weight:
            self.gives_int8 = self.int8_scale_term > _REQUANTIZING
            # The padding goes round the quantised input, and its value is not scaled.
            if not -129 < self.pad_value < 128:
                raise LayerError(f"pad_value (key 18) is {self.pad_value}; in int8 it must be -128 to 127")
            self.pad_value = float(int(self.pad_value))
        super().load(weights)


@register()
class Convolution(_Convolution2D):
    def lower(self, *inputs: Tensor) -> Tensor:
        x = inputs[0]
        # A 1x1 kernel treats a 1-D blob, such as global pooling gives, as the channels of one pixel.
        if not self.dynamic_weight and x.rank == 2 and self.weight.shape[2:] == (x.shape[1], 1, 1):
            return self.apply_to_flattened(x)
        return super().lower(*inputs)


@register()
class ConvolutionDepthWise(_Convolution2D):
    group: int = param(7, 1)

    def weight_scale_count(self) -> int:
        counts = {1: self.group, 2: 1, 101: self.group, 102: 1}
        if self.int8_scale_term not in counts:
            raise LayerError(
                f"int8_scale_term (key 8) is {self.int8_scale_term}; it must be 0, 1, 2, 101 or 102"
            )
        return counts[self.int8_scale_term]
