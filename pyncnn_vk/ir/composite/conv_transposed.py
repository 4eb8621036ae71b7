"""Transposed convolution, as an ordinary convolution whose weights and results are rearranged.

With a stride of s, each output position meets only every s-th tap of the kernel. So the kernel splits into
s phases, each an ordinary convolution of the input, and their results are interleaved. Where a wide dilation
would leave those kernels mostly zeros, zeros are inserted between the input's elements instead.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...integers import ceil_div
from ..build import conv, flip, narrow, pad, reshape, strided_slice, transpose
from ..ops import Window
from ..tensor import ShapeError, Tensor, with_extent


@dataclass(frozen=True)
class _Phases:
    """How the transposed convolution is split into phases along one axis."""

    count: int
    window: Window  # the ordinary convolution's window
    gap: int  # the dilation, which becomes zeros between the kernel's taps
    lead: int  # how many zeros go in front of the kernel
    start: int  # where the wanted part of the interleaved result begins
    size: int


def _split_axis(window: Window, extent: int) -> _Phases:
    stride, span = window.stride, window.span
    whole = (extent - 1) * stride + span
    size = whole - window.before - window.after
    if size <= 0:
        raise ShapeError(f"pads of {window.before} and {window.after} leave nothing of an output of {whole}")
    if stride == 1:
        plain = Window(window.kernel, 1, window.dilation, span - 1 - window.before, span - 1 - window.after)
        return _Phases(1, plain, 1, 0, 0, size)
    taps = ceil_div(span, stride)
    # Shift the kernel so that the output starts at phase 0, unless that would cost another tap.
    lead = -window.before % stride
    if lead + span > taps * stride:
        lead = 0
    first, start = divmod(window.before + lead, stride)
    end = first + ceil_div(start + size, stride)
    return _Phases(
        stride, Window(taps, 1, 1, taps - 1 - first, end - extent), window.dilation, lead, start, size
    )


def _dilate(x: Tensor, axis: int, gap: int) -> Tensor:
    shape, extent = x.shape, x.shape[axis]
    if gap == 1 or extent == 1:
        return x
    column = reshape(x, shape[: axis + 1] + (1,) + shape[axis + 1 :])
    nothing = (0,) * column.rank
    spread = pad(column, nothing, with_extent(nothing, axis + 1, gap - 1))
    return narrow(reshape(spread, with_extent(shape, axis, extent * gap)), axis, 0, (extent - 1) * gap + 1)


def _phase_weights(weights: Tensor, axes: Sequence[_Phases], groups: int) -> Tensor:
    """Weights whose output channels are ordered (group, *phases, channel within the group)."""
    batch, outputs, inputs = weights.shape[:3]
    before, after, split = [0, 0, 0], [0, 0, 0], [batch, groups, outputs // groups, inputs]
    for number, axis in enumerate(axes, 3):
        weights = _dilate(weights, number, axis.gap)
        before.append(axis.lead)
        after.append(axis.window.kernel * axis.count - axis.lead - weights.shape[number])
        split += [axis.window.kernel, axis.count]
    tap_axes, phase_axes = range(4, len(split), 2), range(5, len(split), 2)
    weights = flip(reshape(pad(weights, before, after), split), tap_axes)
    weights = transpose(weights, (0, 1, *phase_axes, 2, 3, *tap_axes))
    phases = math.prod(axis.count for axis in axes)
    return reshape(weights, (batch, outputs * phases, inputs, *[axis.window.kernel for axis in axes]))


def _interleave(y: Tensor, axes: Sequence[_Phases], groups: int) -> Tensor:
    batch, spatial, rank = y.shape[0], y.shape[2:], len(axes)
    y = reshape(y, (batch, groups, *[axis.count for axis in axes], -1, *spatial))
    order = [0, 1, rank + 2]
    for number in range(rank):
        order += [rank + 3 + number, 2 + number]
    woven = [extent * axis.count for extent, axis in zip(spatial, axes, strict=True)]
    y = reshape(transpose(y, order), (batch, -1, *woven))
    starts = (0, 0, *[axis.start for axis in axes])
    return strided_slice(y, starts, (1,) * y.rank, (*y.shape[:2], *[axis.size for axis in axes]))


def conv_transposed(x: Tensor, weights: Tensor, windows: Sequence[Window], groups: int = 1) -> Tensor:
    """Adds x[i] * weights[k] to the output at i * stride + k * dilation. Operands are as for `conv`.

    A window's pads are cut from that output; a negative one extends it with zeros.
    """
    if x.rank != len(windows) + 2:
        raise ShapeError(f"expected channels and {len(windows)} spatial axes, got shape {x.shape[1:]}")
    if weights.shape[3:] != tuple(window.kernel for window in windows) or weights.shape[1] % groups:
        raise ShapeError(f"weights of shape {weights.shape[1:]} do not fit the kernel and {groups} groups")
    windows = list(windows)
    for number, window in enumerate(windows):
        if window.span > window.kernel * window.stride:
            x, windows[number] = _dilate(x, number + 2, window.stride), replace(window, stride=1)
    axes = [_split_axis(window, extent) for window, extent in zip(windows, x.shape[2:], strict=True)]
    plain_windows = [axis.window for axis in axes]
    if all(axis.count == 1 for axis in axes):
        return conv(x, flip(weights, range(3, weights.rank)), plain_windows, groups)
    return _interleave(conv(x, _phase_weights(weights, axes, groups), plain_windows, groups), axes, groups)
