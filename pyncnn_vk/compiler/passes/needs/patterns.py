"""Small graph patterns that the precision rules look for. None of them pins a plan to one shape."""

import math

from .... import ir
from ....ir import Array, Tensor
from ....ir.symbolic import is_symbolic


def function_of(t: Tensor) -> str:
    return t.op.function if type(t.op) is ir.Elementwise else ""


def stored(t: Tensor) -> Array | None:
    """The array of the constant that `t` is or is a view of, if there is one."""
    while isinstance(t.op, ir.View):
        (t,) = t.inputs
    return t.op.array if isinstance(t.op, ir.Constant) else None


def scalar(t: Tensor) -> float:
    """The value of a constant that is one number, and 0 for anything else."""
    array = stored(t) if t.is_constant else None
    return float(array.item()) if array is not None and array.size == 1 else 0.0


def is_square(t: Tensor) -> bool:
    function = function_of(t)
    return t.inputs[0] is t.inputs[1] if function == "mul" else function == "pow" and scalar(t.inputs[1]) == 2


def is_variance(t: Tensor) -> bool:
    return type(t.op) is ir.Reduce and t.op.kind == "variance"


def is_negated(t: Tensor) -> bool:
    function = function_of(t)
    return function == "neg" or (function == "mul" and min(map(scalar, t.inputs)) < 0)


def floor_of(t: Tensor) -> float:
    """The positive constant, such as an epsilon, that `t` adds to its operand or clamps it up to; or 0."""
    function = function_of(t)
    if function not in ("add", "max", "clip") or (function == "add" and any(map(is_negated, t.inputs))):
        return 0.0
    return max(0.0, scalar(t.inputs[0]), scalar(t.inputs[1]))


def weights_of(product: Tensor) -> Tensor | None:
    """The constant operand of a convolution or a matrix product."""
    a, b, *others = product.inputs
    return None if others else b if b.is_constant else a if a.is_constant else None


def depth_of(product: Tensor) -> int | None:
    """How many terms each sum of a product has, or None if that depends on the inputs' shapes."""
    a, b = product.inputs
    extents = b.shape[2:] if type(product.op) is ir.Conv else a.shape[-1:]
    return None if is_symbolic(*extents) else int(math.prod(extents))
