"""The primitives that only change how a tensor is stored. Choosing kernels puts them in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .. import ir
from ..ir import Array, Box, DType, Shape, Tensor


class Repacking(ir.Remap, ir.Aligned):
    """The same values at the same positions."""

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
    """A packing conversion: the values, packed along `axis`. It vanishes if they already are."""

    axis: int
    always: bool = False  # it never vanishes, and is a dispatch of its own

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return self.axis


@dataclass(frozen=True)
class Halved(ir.Aligned):
    """The values as fp16 would hold them, wherever they are stored."""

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
    """The values in row-major order and of a set element type, for a product to read."""

    element: str

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return t.rank - 1
