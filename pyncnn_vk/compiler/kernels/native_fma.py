"""The IR's `fma` as one instruction, on devices where that rounds once.

Vulkan lets its `fma` round twice, so the general form takes some twenty instructions. Every int8 layer has
one in its epilogue.
"""

from dataclasses import dataclass

from ... import ir
from ...ir import Array, DType, Shape, Tensor
from ..target import Target
from .chooser import candidate

_FMA = ir.Elementwise("fma")
_COST = 0.05


@dataclass(frozen=True)
class NativeFma(ir.Elementwise):
    function: str = "native_fma"

    def shape(self, *shapes: Shape) -> Shape:
        return _FMA.shape(*shapes)

    def dtype(self, *dtypes: DType) -> DType:
        return _FMA.dtype(*dtypes)

    def evaluate(self, *arrays: Array) -> Array:
        return _FMA.evaluate(*arrays)


def _rounds_once(t: Tensor, target: Target) -> float | None:
    return _COST if target.capabilities.fuses_fma and t.op == _FMA else None


@candidate("native-fma", ir.Elementwise, cost=_rounds_once, optional=True)
def as_one_instruction(t: Tensor, target: Target) -> Tensor:
    return ir.apply(NativeFma(), *t.inputs)
