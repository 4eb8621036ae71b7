"""The primitive that convolutions and matrix products become."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .... import ir
from ....integers import ceil_div
from ....ir import Array, Box, DType, Shape, Tensor, Window
from ....ir.symbolic import computed
from ....plan.plain_data import host_function
from ...fragments import Fragments
from .problem import USUAL, Method
from .weights import Arrangement

_CHEAP_LOADS_PER_CORE = 16384  # so many fused operand loads take about as long as one more dispatch


@dataclass(frozen=True)
class Contract(ir.Windowed):
    """Convolution and matrix product in one: sums over `axis` of x, and over a window on the other axes.

    The weights are (*extents of `weight_axes`, fragments along N, fragments along K, a fragment), in the
    order that `arrangement` describes.
    """

    axis: int
    channels: int  # N
    windows: tuple[Window, ...]  # one for each axis of x
    weight_axes: tuple[int, ...]  # along these, each position has weights of its own
    arrangement: Arrangement
    method: Method = USUAL
    tuned: tuple[int, ...] = ()  # the fields of its Tile, if timing has chosen one
    stores_wide = False

    @property
    def fragments(self) -> Fragments:
        return self.arrangement.fragments

    @property
    def column_axis(self) -> int | None:
        """The axis down which a column of taps lies, if the taps form columns."""
        return len(self.windows) - 2 if self.arrangement.taps[1] > 1 else None

    @property
    def gives_halves(self) -> bool:
        return self.method.half_sums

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
        # Winograd computes the upper and the lower row of a pair differently, so pairs stay together.
        grains = ir.with_extent((1,) * t.rank, t.rank - 2, 2 if self.method.winograd else 1)
        return ir.with_extent(grains, self.axis, self.fragments.n)

    def rereads(self, t: Tensor, cores: int) -> int:
        if self.overlaps:
            return ir.OFTEN
        return computed(_rereads, t.inputs[0].size * ceil_div(self.channels, 16), cores)

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return ()


@host_function
def _rereads(loads: int, cores: int) -> int:
    return 2 if loads <= _CHEAP_LOADS_PER_CORE * cores else ir.OFTEN
