"""The primitives that only change how a tensor is stored. The kernel chooser inserts them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .. import ir
from ..ir import Array, Box, DType, Shape, Tensor


class Repacking(ir.Remap, ir.Aligned):
    """A primitive whose result has its operand's values at the same positions, in another layout."""

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0]

    def values(self, t: Tensor) -> Sequence[Tensor]:
        return t.inputs

    def keeps_quads(self, t: Tensor, axis: int) -> bool:
        return True

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        return [box]


@dataclass(frozen=True)
class Convert(Repacking):
    """Repacks its operand along `axis`. It is dropped if the operand is already packed so."""

    axis: int
    always: bool = False  # whether it is always kept, as a dispatch of its own

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return self.axis


@dataclass(frozen=True)
class Halved(ir.Aligned):
    """Rounds its operand to fp16, whatever type either is stored in."""

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def dtype(self, *dtypes: DType) -> DType:
        return dtypes[0]

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].astype("float16")

    def flops(self, t: Tensor) -> int:
        return 0

    def values(self, t: Tensor) -> Sequence[Tensor]:
        return t.inputs

    def loads(self, t: Tensor) -> int:
        return 1

    def keeps_quads(self, t: Tensor, axis: int) -> bool:
        return True

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        return [box]

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return ()


@dataclass(frozen=True)
class PackedWeights(Repacking):
    """Stores its operand in row-major order and as the type `element`, for a product to read as weights."""

    element: str

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return t.rank - 1
