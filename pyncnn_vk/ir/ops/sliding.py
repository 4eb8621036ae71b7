"""The primitives that slide a window over the axes from 2 on."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ... import limits
from ..families import OFTEN, Anchor
from ..index_map import Box
from ..symbolic import larger
from ..tensor import Array, DType, Shape, ShapeError, Tensor, broadcast_shapes, with_extent
from .products import SCRATCH, Product
from .remap import Pad

# A depthwise convolution works on this many elements at a time, which stay in the cache between taps.
_CACHED = 1 << 15
_MOST_PASSES = 64  # with more taps on an axis, a pooling lets NumPy reduce them rather than looping in Python


@dataclass(frozen=True)
class Window:
    """A sliding window along one axis. A negative pad crops."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        """The length that the kernel covers, with the gaps of its dilation."""
        return (self.kernel - 1) * self.dilation + 1

    def output_size(self, extent: int) -> int:
        """How many times the window fits into the padded axis."""
        return max(0, (extent + self.before + self.after - self.span) // self.stride + 1)

    def tap_positions(self, extent: int) -> Array:
        """The input position of each tap, output after output. Those in the leading pad are negative."""
        starts = np.arange(self.output_size(extent), dtype=np.int64) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.kernel, dtype=np.int64) * self.dilation).ravel()

    def part(self, first: int, count: int) -> "Window":
        """A window with the same outputs, but with only `count` of the taps, from tap `first` on."""
        skipped, dropped = first * self.dilation, (self.kernel - first - count) * self.dilation
        return replace(self, kernel=count, before=self.before - skipped, after=self.after - dropped)


class Windowed(Anchor):
    """An anchor that computes each result from a window of its first operand."""

    @property
    @abstractmethod
    def axis_windows(self) -> tuple[Window, ...]:
        """A window for each axis, the batch and the channels included."""

    @property
    def taps(self) -> int:
        return math.prod(window.kernel for window in self.axis_windows)

    @property
    def overlaps(self) -> bool:
        return any(window.span > window.stride for window in self.axis_windows)

    def windowed(self, shape: Shape) -> Shape:
        return tuple([w.output_size(extent) for extent, w in zip(shape, self.axis_windows, strict=True)])

    def footprint(self, box: Box) -> Box:
        """The box of the input, padding included, that the windows of a box of results cover."""
        return tuple(
            (lo * w.stride - w.before, hi * w.stride - w.before + w.span - 1)
            for (lo, hi), w in zip(box, self.axis_windows, strict=True)
        )


def _output_sizes(shape: Shape, windows: tuple[Window, ...]) -> Shape:
    if len(shape) != len(windows) + 2:
        raise ShapeError(f"expected channels and {len(windows)} spatial axes, got shape {shape[1:]}")
    for window, extent in zip(windows, shape[2:], strict=True):
        if min(window.kernel, window.stride, window.dilation) < 1:
            raise ShapeError(f"{window} needs a kernel, a stride and a dilation of at least 1")
        # A shader computes a tap's position in 32 bits, and no intermediate value exceeds `reach`.
        padded = larger(window.before, 0) + extent + larger(window.after, 0)
        if (reach := larger(padded, max(window.stride, window.dilation))) > limits.TENSOR_VALUES:
            raise ShapeError(
                f"its window reaches over {reach} positions, and the limit is {limits.TENSOR_VALUES}"
            )
    sizes = tuple([window.output_size(extent) for window, extent in zip(windows, shape[2:], strict=True)])
    if 0 in sizes:
        smallest = tuple(max(1, window.span - window.before - window.after) for window in windows)
        raise ShapeError(f"the kernel needs a map of at least {smallest}, got {shape[2:]}")
    return sizes


def _taps_side_by_side(x: Array, axis: int, window: Window, fill: float) -> Array:
    extent = x.shape[axis]
    positions = window.tap_positions(extent)
    nothing = (0,) * x.ndim
    bordered = Pad(nothing, with_extent(nothing, axis, 1), "constant", fill).evaluate(x)
    return bordered.take(positions.clip(-1, extent), axis)  # -1 and `extent` both index the added element


def _patches(x: Array, windows: tuple[Window, ...], fill: float) -> Array:
    """Each window's values, as a view of shape (n, channels, *output, *kernel)."""
    for axis, window in enumerate(windows, 2):
        # If the pads are larger than both the data and all the taps, gather the taps to save memory.
        extent, pads = x.shape[axis], max(window.before, 0) + max(window.after, 0)
        if pads > extent and pads > window.output_size(extent) * window.kernel:
            x = _taps_side_by_side(x, axis, window, fill)
            windows = (*windows[: axis - 2], Window(window.kernel, window.kernel), *windows[axis - 1 :])
    before = (0, 0, *[max(0, window.before) for window in windows])
    after = (0, 0, *[max(0, window.after) for window in windows])
    if any(before + after):
        x = Pad(before, after, "constant", fill).evaluate(x)
    x = x[(..., *[slice(max(0, -window.before), min(0, window.after) or None) for window in windows])]
    spans = [window.span for window in windows]
    view = sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    strides = [slice(None, None, window.stride) for window in windows]
    dilations = [slice(None, None, window.dilation) for window in windows]
    return view[(slice(None), slice(None), *strides, *dilations)]


@dataclass(frozen=True)
class Conv(Product):
    """(x: (n, in, *spatial), weights: (1 or n, out, in / groups, *kernel)), padded with zeros.

    x's batch may be 1 against the weights' n. int8 operands give int32 sums.
    """

    windows: tuple[Window, ...]
    groups: int = 1

    def shape(self, *shapes: Shape) -> Shape:
        x, weights = shapes
        sizes = _output_sizes(x, self.windows)
        if weights[3:] != tuple([window.kernel for window in self.windows]) or weights[1] % self.groups:
            raise ShapeError(f"weights of shape {weights[1:]} do not fit the kernel and {self.groups} groups")
        if x[1] != weights[2] * self.groups:
            raise ShapeError(f"expected {weights[2] * self.groups} channels, got shape {x[1:]}")
        return broadcast_shapes(x[:1], weights[:1]) + (weights[1],) + sizes

    def flops(self, t: Tensor) -> int:
        return 2 * t.size * math.prod(t.inputs[1].shape[2:])

    def multiply(self, a: Array, b: Array) -> Array:
        result = np.zeros(self.shape(a.shape, b.shape), a.dtype)
        if a.size == 0:
            return result
        is_depthwise = a.shape[1] == b.shape[1] == self.groups
        convolve = self._tap_by_tap if is_depthwise else self._as_matrices
        for item, output in enumerate(result):
            patches = _patches(a[item % len(a), None], self.windows, 0)[0]
            convolve(patches, b[item % len(b)], output)
        return result

    def _tap_by_tap(self, patches: Array, weights: Array, output: Array) -> None:
        step = max(1, _CACHED // output[0].size)
        taps = list(np.ndindex(weights.shape[2:]))
        weights = weights.reshape(len(weights), len(taps), *[1] * len(self.windows))
        for start in range(0, len(output), step):
            channels = slice(start, start + step)
            for number, tap in enumerate(taps):
                output[channels] += patches[channels][(..., *tap)] * weights[channels, number]

    def _as_matrices(self, patches: Array, weights: Array, output: Array) -> None:
        rank = len(self.windows)
        depth = weights[0].size
        matrices = np.ascontiguousarray(weights).reshape(self.groups, -1, depth)
        row_size = math.prod(output.shape[2:])
        flat_output = output.reshape(self.groups, matrices.shape[1], -1)
        taps_first = (0, *range(rank + 1, 2 * rank + 1), *range(1, rank + 1))
        step = max(1, SCRATCH // (self.groups * depth * row_size))
        for start in range(0, output.shape[1], step):
            rows = patches[:, start : start + step].transpose(taps_first)
            columns = np.ascontiguousarray(rows).reshape(self.groups, depth, -1)
            np.matmul(matrices, columns, out=flat_output[..., start * row_size : (start + step) * row_size])


@dataclass(frozen=True)
class Pool(Windowed):
    """Max or sum pooling over the axes from 2 on.

    Padding is skipped, so a window that lies wholly in it gives the lowest finite float, or 0. A sum is
    multiplied by `scale`, so that an average never stores the sum, which could overflow fp16.
    """

    kind: Literal["max", "sum"]
    windows: tuple[Window, ...]
    scale: float = 1.0
    stores_wide = False

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0][:2] + _output_sizes(shapes[0], self.windows)

    def dtype(self, *dtypes: DType) -> DType:
        return dtypes[0]

    def passes(self, shape: Shape) -> list[tuple[Window, ...]]:
        """Separates the pooling into a pass for each axis, for k + k taps in place of k * k.

        Axes that grow come last, which keeps the intermediate results small.
        """
        axes = range(len(self.windows))
        order = sorted(axes, key=lambda a: self.windows[a].output_size(shape[a + 2]) > shape[a + 2])
        return [tuple(self.windows[a] if other == a else Window() for other in axes) for a in order]

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        lowest = float(np.finfo(np.float32).min if x.dtype.kind == "f" else np.iinfo(x.dtype).min)
        combine, fill = (np.maximum, lowest) if self.kind == "max" else (np.add, 0.0)
        for alone in self.passes(x.shape):
            patches = _patches(x, alone, fill)
            taps = tuple(range(x.ndim, patches.ndim))
            if math.prod(patches.shape[x.ndim :]) > _MOST_PASSES:
                x = combine.reduce(patches, taps, np.float64, initial=fill).astype(x.dtype)
                continue
            x = np.full(patches.shape[: x.ndim], fill, x.dtype)
            for tap in np.ndindex(patches.shape[x.ndim :]):
                combine(x, patches[(..., *tap)], out=x)
        return x * np.float32(self.scale) if self.kind == "sum" and self.scale != 1 else x

    @property
    def axis_windows(self) -> tuple[Window, ...]:
        return (Window(), Window(), *self.windows)

    def flops(self, t: Tensor) -> int:
        return 2 * t.size * self.taps

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return 1

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        return [self.footprint(box)]

    def grains(self, t: Tensor) -> Sequence[int | None]:
        return [1] * t.rank

    def rereads(self, t: Tensor, cores: int) -> int:
        return OFTEN if self.overlaps else 1

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return ()
