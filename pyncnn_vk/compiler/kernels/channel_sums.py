"""Sums over neighbouring channels, as LRN has them, within the kernel that reads them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ... import ir
from ...ir import Array, Box, DType, Shape, Tensor, Window
from ..codegen.accessors import Accessors, moved, reader
from ..codegen.addressing import Position
from ..target import Target
from .chooser import candidate

_REACH = 4  # channels to either side; a quad's sums then need only the quads next to it
_COST = 0.25  # the pooling kernel would use one lane of each quad, as its operand has one channel


@dataclass(frozen=True)
class NeighbourSum(ir.Aligned):
    """The sum of each element with the `before` elements ahead of it on `axis`, and the `after` behind."""

    axis: int
    before: int
    after: int

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def dtype(self, *dtypes: DType) -> DType:
        return dtypes[0]

    def evaluate(self, *arrays: Array) -> Array:
        window = Window(self.before + 1 + self.after, before=self.before, after=self.after)
        windows = [window if a == self.axis else Window() for a in range(2, arrays[0].ndim)]
        return ir.Pool("sum", tuple(windows)).evaluate(*arrays)

    def flops(self, t: Tensor) -> int:
        return t.size * (self.before + self.after)

    def values(self, t: Tensor) -> Sequence[Tensor]:
        return t.inputs

    def loads(self, t: Tensor) -> int:
        return 3

    def keeps_quads(self, t: Tensor, axis: int) -> bool:
        return True

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        low, high = box[self.axis]
        return [ir.with_span(box, self.axis, (low - _REACH, high + _REACH))]

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return t.inputs if is_exact else ()


def _slides_along_channels(pool: Tensor, target: Target) -> float | None:
    op = pool.op
    assert isinstance(op, ir.Pool)
    w, *others = op.windows
    if op.kind != "sum" or op.scale != 1 or pool.dtype != "float32" or pool.shape[1] > 1:
        return None
    keeps_extent = w == Window(w.before + 1 + w.after, before=w.before, after=w.after)
    near = keeps_extent and 0 <= w.before <= _REACH and 0 <= w.after <= _REACH
    return _COST if near and all(other == Window() for other in others) else None


@candidate("channel-sums", ir.Pool, cost=_slides_along_channels, optional=True)
def as_neighbours(pool: Tensor, target: Target) -> Tensor:
    assert isinstance(pool.op, ir.Pool)
    window = pool.op.windows[0]
    return ir.apply(NeighbourSum(2, int(window.before), int(window.after)), *pool.inputs)


@reader(NeighbourSum)
def read_sums(
    code: Accessors, t: Tensor, op: NeighbourSum, axis: int | None, position: Position
) -> list[str]:
    i, extent, taps = position[op.axis], code.extent(t, op.axis), range(-op.before, op.after + 1)

    def term(offset: int, inside: str) -> str:
        place = f"{i} + {offset}"
        value = code.call(
            t.inputs[0], axis, moved(position, op.axis, f"uint({place}) < {extent} ? {place} : {i}")
        )
        return f"choose({inside.format(place)}, {value}, vec4(0))"

    if axis != op.axis:
        return _sum_of(term(n, f"bvec4(uint({{}}) < {extent})") for n in taps)
    inside = f"lessThan(uvec4(ivec4(0, 1, 2, 3) + ({{}})), uvec4({extent}))"
    lanes = [[f"q{(4 + n + lane) // 4}[{(n + lane) % 4}]" for lane in range(4)] for n in taps]
    return [
        *(f"vec4 q{n} = {term(4 * n - 4, inside)};" for n in range(3)),
        *_sum_of(f"vec4({', '.join(each)})" for each in lanes),
    ]


def _sum_of(terms: Iterable[str]) -> list[str]:
    """GLSL for a precise sum. A driver would otherwise fuse other squares into it, given the extent."""
    return [f"precise vec4 sum = {' + '.join(terms)};", "return sum;"]
