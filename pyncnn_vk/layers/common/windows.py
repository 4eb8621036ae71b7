"""What the layers that slide a window share, for any number of spatial axes (outermost first)."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ... import ir, limits
from ...ir import ShapeError, Tensor, Window
from ...ir.symbolic import larger
from ..base import LayerError
from .blob_axes import axis_names, named_extents


def as_maps(x: Tensor, spatial_axes: int) -> Tensor:
    """Reshapes `x` to (batch, channels, *spatial). Axes match by name, so an (h, w) blob is one 2-D map."""
    names, extents = axis_names(spatial_axes + 1), named_extents(x)
    shape = (x.shape[0], *[extents[name] for name in names])
    if math.prod(shape) != x.size:
        raise ShapeError(f"expected a blob of shape ({', '.join(names)}), got {x.shape[1:]}")
    return ir.reshape(x, shape)


def check_positive(name: str, values: Sequence[int]) -> None:
    if min(values) < 1:
        raise LayerError(f"{name} is {' x '.join(map(str, values))}; it must be at least 1")


def check_lengths(name: str, values: Sequence[int]) -> None:
    """Refuses a kernel size, stride, pad or the like that would make coordinates or tables too large."""
    if max(values) > limits.LENGTH:
        raise LayerError(f"{name} is {' x '.join(map(str, values))}; it must be at most {limits.LENGTH}")


def check_windows(windows: Sequence[Window]) -> None:
    for name, values in (
        ("the kernel size", [window.kernel for window in windows]),
        ("the stride", [window.stride for window in windows]),
        ("the dilation", [window.dilation for window in windows]),
    ):
        check_positive(name, values)
        check_lengths(name, values)
    check_lengths("the padding", pads_of(windows))


def pads_of(windows: Sequence[Window]) -> list[int]:
    return [pad for window in windows for pad in (window.before, window.after)]


def split_pad(window: Window, total: int, odd_one_first: bool) -> Window:
    """Divides `total` between the two pads of `window`. `odd_one_first` puts a leftover element in front."""
    before = (total + odd_one_first) // 2
    return replace(window, before=before, after=total - before)


def odd_ones_first(same_lower: bool, spatial_axes: int) -> list[bool]:
    """For each axis, whether automatic padding puts a leftover element in front. In depth it never does."""
    return [same_lower and spatial_axes - axis <= 2 for axis in range(spatial_axes)]


def pad_to_same(window: Window, extent: int, odd_one_first: bool) -> Window:
    """`window` with the pads that give ceil(extent / stride) outputs."""
    last_start = (extent - 1) // window.stride * window.stride
    return split_pad(window, larger(0, last_start + window.span - extent), odd_one_first)


def without_pads(window: Window) -> Window:
    return replace(window, before=0, after=0)
