"""Primitives that exist only between legalisation and the kernels."""

from dataclasses import dataclass

from .. import ir
from ..ir import Array, DType, Op, Shape, Window
from .fragments import Fragments
from .weights import Arrangement


@dataclass(frozen=True)
class Convert(ir.Remap):
    """A packing conversion: the same values, packed along `axis`. It vanishes if they already are."""

    axis: int
    always: bool = False  # it never vanishes, and is a dispatch of its own
    lanes: int | None = None  # the elempack; by default, the widest that pays

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0]


@dataclass(frozen=True)
class PackedWeights(ir.Remap):
    """The same values, in row-major order and of a set element type, for a Contract to read."""

    element: str

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0]


@dataclass(frozen=True)
class StoredWeights(PackedWeights):
    """Constant weights, which the host arranges as it uploads them."""

    arrangement: Arrangement
    arranged_shape: Shape

    def shape(self, *shapes: Shape) -> Shape:
        return self.arranged_shape

    def evaluate(self, *arrays: Array) -> Array:
        return self.arrangement.apply_to_array(arrays[0], arrays[0].dtype).reshape(self.arranged_shape)


def windowed(shape: Shape, windows: tuple[Window, ...]) -> Shape:
    return tuple([window.output_size(extent) for extent, window in zip(shape, windows, strict=True)])


@dataclass(frozen=True)
class Contract(Op):
    """Convolution and matrix product in one: sums over `axis` of x, and over a window on the other axes.

    The weights are (*extents of `weight_axes`, channel tiles, steps, a fragment). The steps go through
    blocks of input channels, within those through the window's taps, and last down its `column_axis`.
    A block is a whole step deep, or `tap_depth` channels where few channels make taps share a step.
    """

    axis: int
    channels: int
    windows: tuple[Window, ...]  # one for each axis of x
    weight_axes: tuple[int, ...]  # along these, each position has weights of its own
    column_axis: int | None
    tap_depth: int
    fragments: Fragments

    def shape(self, *shapes: Shape) -> Shape:
        shape = windowed(shapes[0], self.windows)
        return (*shape[: self.axis], self.channels, *shape[self.axis + 1 :])

    def dtype(self, *dtypes: DType) -> DType:
        return "int32" if dtypes[0] == "int8" else "float32"


@dataclass(frozen=True)
class Depthwise(Op):
    """(x, weights: (1 or n, channels, *kernel)): each channel convolved with a kernel of its own."""

    windows: tuple[Window, ...]  # one for each axis of x

    def shape(self, *shapes: Shape) -> Shape:
        return windowed(shapes[0], self.windows)

    def dtype(self, *dtypes: DType) -> DType:
        return "int32" if dtypes[0] == "int8" else "float32"


# These only renumber elements, so they cost a reader nothing but arithmetic on coordinates.
VIEWS = (ir.Reshape, ir.Transpose, ir.Slice)
# These compute any one element on demand, so they can be written into a neighbour's loads.
POINTWISE = (
    *VIEWS,
    ir.Elementwise,
    ir.Cast,
    ir.Pad,
    ir.Concat,
    ir.Gather,
    ir.Resample,
    Convert,
    PackedWeights,
)
ROW_OPS = (ir.Reduce, ir.Normalize, ir.Softmax)
ELEMENTWISE = (ir.Elementwise, ir.Cast)


def is_head(tensor: ir.Tensor) -> bool:
    """Whether the tensor needs a hand-written kernel."""
    return not isinstance(tensor.op, (*POINTWISE, ir.Input))


def windows_of(op: Op) -> tuple[Window, ...]:
    """A windowed primitive's windows, one for each axis."""
    if isinstance(op, ir.Pool):
        return (Window(), Window(), *op.windows)
    assert isinstance(op, (Contract, Depthwise))
    return op.windows


def row_axes(op: Op) -> tuple[int, ...]:
    """The axes that a reduction, normalisation or softmax runs along."""
    if isinstance(op, ir.Softmax):
        return (op.axis,)
    assert isinstance(op, (ir.Reduce, ir.Normalize))
    return op.axes
