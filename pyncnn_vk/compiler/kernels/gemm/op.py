"""The primitive that convolutions and matrix products become."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .... import ir
from ....ir import Array, Box, DType, Shape, Tensor, Window
from ....ir.symbolic import computed
from ....plan.plain_data import host_function
from ...fragments import Fragments

_CHEAP_LOADS_PER_CORE = 16384  # so many fused operand loads take about as long as one more dispatch


@dataclass(frozen=True)
class Contract(ir.Windowed):
    """Convolution and matrix product in one: sums over `axis` of x, and over a window on the other axes.

    The weights are (*extents of `weight_axes`, fragments along N, fragments along K, a fragment). K goes
    through blocks of input channels, within those through the window's taps, and last down its
    `column_axis`. A block fills a fragment, or has `tap_depth` channels where few make taps share one.
    """

    axis: int
    channels: int  # N
    windows: tuple[Window, ...]  # one for each axis of x
    weight_axes: tuple[int, ...]  # along these, each position has weights of its own
    column_axis: int | None
    tap_depth: int
    fragments: Fragments
    tuned: tuple[int, ...] = ()  # the fields of its Tile, if timing has chosen one
    stores_wide = False

    @property
    def axis_windows(self) -> tuple[Window, ...]:
        return self.windows

    def shape(self, *shapes: Shape) -> Shape:
        return ir.with_extent(self.windowed(shapes[0]), self.axis, self.channels)

    def dtype(self, *dtypes: DType) -> DType:
        return "int32" if dtypes[0] == "int8" else "float32"

    def evaluate(self, *arrays: Array) -> Array:
        raise TypeError("only a device reads arranged weights; evaluate the Conv or the MatMul")

    def flops(self, t: Tensor) -> int:
        return 2 * t.size * self.taps * t.inputs[0].shape[self.axis]

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return self.axis

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        x, weights = t.inputs
        first, last = (channel // self.fragments.n for channel in box[self.axis])
        return [
            ir.with_span(self.footprint(box), self.axis, (0, x.shape[self.axis] - 1)),
            (*(box[a] for a in self.weight_axes), (first, last), *ir.whole_box(weights.shape)[-2:]),
        ]

    def grains(self, t: Tensor) -> Sequence[int | None]:
        return ir.with_extent((1,) * t.rank, self.axis, self.fragments.n)

    def rereads(self, t: Tensor, cores: int) -> int:
        if self.overlaps:
            return ir.OFTEN
        return computed(_rereads, t.inputs[0].size * -(-self.channels // 16), cores)

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return ()


@host_function
def _rereads(loads: int, cores: int) -> int:
    return 2 if loads <= _CHEAP_LOADS_PER_CORE * cores else ir.OFTEN
