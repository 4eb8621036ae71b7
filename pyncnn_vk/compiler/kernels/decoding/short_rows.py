"""Normalises one token's heads wherever they are read, as that is less work than a dispatch."""

from collections.abc import Sequence
from dataclasses import dataclass

from .... import ir
from ....ir import Array, Box, DType, Shape, Tensor
from ....ir.symbolic import fixed
from ...codegen.accessors import Accessors, moved, reader
from ...codegen.addressing import Position
from ...codegen.builder import ParameterKind
from ...target import Target
from ..chooser import candidate

_COST = 0.1
_LONGEST_ROW, _MOST_VALUES = 256, 1 << 14


@dataclass(frozen=True)
class NormalizedOnDemand(ir.Aligned):
    """`norm`, over the last axis. Whoever asks for an element goes through its whole row."""

    norm: ir.Normalize

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def dtype(self, *dtypes: DType) -> DType:
        return dtypes[0]

    def evaluate(self, *arrays: Array) -> Array:
        return self.norm.evaluate(*arrays)

    def flops(self, t: Tensor) -> int:
        return t.size * t.shape[-1]

    def values(self, t: Tensor) -> Sequence[Tensor]:
        return t.inputs

    def loads(self, t: Tensor) -> int:
        return 1  # neighbouring invocations load the same row at the same time

    def keeps_quads(self, t: Tensor, axis: int) -> bool:
        return axis == t.rank - 1

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        return self.norm.regions(t, box)

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return t.inputs if is_exact else ()


def _heads_of_one_token(t: Tensor, target: Target) -> float | None:
    assert isinstance(t.op, ir.Normalize)
    if not target.fuse or t.rank != 4 or t.op.axes != (3,) or 1 not in t.shape[1:3]:
        return None
    return _COST if 1 < t.shape[3] <= _LONGEST_ROW and t.size <= _MOST_VALUES else None


@candidate("short-rows", ir.Normalize, cost=_heads_of_one_token, optional=True)
def on_demand(t: Tensor, target: Target) -> Tensor:
    assert isinstance(t.op, ir.Normalize)
    return ir.apply(NormalizedOnDemand(t.op), *t.inputs)


@reader(NormalizedOnDemand)
def read_normalized(
    code: Accessors, t: Tensor, op: NormalizedOnDemand, axis: int | None, position: Position
) -> list[str]:
    (x,), last, length = t.inputs, t.rank - 1, fixed(t.shape[-1])
    count = code.shader.parameter(length, kind=ParameterKind.FIXED)
    along = f"[[unroll]] for (int i = 0; i < {length}; i += 4)"
    quad = f"fill_spare({code.call(x, last, moved(position, last, 'i'))} - mean, i, {length}, 0)"
    statistics = ["float mean = 0;", "vec4 sum = vec4(0), squares = vec4(0);"]
    if op.norm.centre:
        statistics += [f"{along} sum += {quad};", f"mean = (sum.x + sum.y + (sum.z + sum.w)) / {count};"]
    statistics += [
        f"{along} {{ vec4 d = {quad}; squares = fma(d, d, squares); }}",
        f"float variance = (squares.x + squares.y + (squares.z + squares.w)) / {count};",
    ]
    # An invocation remembers its last row: a rotary embedding asks for two quads of each.
    known, row = f"{count}_known_statistics", f"ivec3({', '.join(position[:last])})"
    code.shader.code += [f"ivec3 {known}_row = ivec3(-1);", f"vec2 {known};"]
    return [
        f"if ({row} != {known}_row) {{",
        *(f"    {line}" for line in statistics),
        f"    {known} = vec2(mean, inversesqrt(variance + {code.number(op.norm.eps, 'float32')}.x));",
        f"    {known}_row = {row};",
        "}",
        f"return ({code.call(x, axis, position)} - {known}.x) * {known}.y;",
    ]
