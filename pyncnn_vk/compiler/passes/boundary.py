"""Where a graph meets the host's arrays."""

from ... import ir
from ...ir import Tensor
from ..layout import Layout, make_layout
from ..ops import Convert
from ..target import Target
from .caches import BoundCache


def host_layout(t: Tensor) -> Layout:
    """An input's or a result's layout: that of a contiguous NumPy array."""
    if t.dtype == "uint8":  # bytes come as one long row, whose quads have no gaps
        return make_layout(t.shape, "u8", 1, 4)
    return make_layout(t.shape, "f32" if t.dtype == "float32" else "i32", t.rank - 1, 1)


def exceeds_binding(x: Tensor, target: Target) -> bool:
    """Such an array is converted row by row, as four of its planes may not fit one binding."""
    return x.size * 4 > target.capabilities.binding_bytes


def as_input(t: Tensor, target: Target) -> Tensor:
    assert isinstance(t.op, ir.Input)
    if isinstance(t.op, BoundCache):
        return t
    if t.dtype == "uint8":
        return ir.reshape(ir.placeholder(t.op.name, (1, t.size), "uint8"), t.shape)
    return ir.apply(Convert(t.rank - 1, always=True), t) if exceeds_binding(t, target) else t


def as_result(x: Tensor, target: Target) -> Tensor:
    """A node of its own, even if `x` is an input, a constant or asked for twice."""
    if x.dtype == "uint8":
        origin, x = x.origin, ir.reshape(x, (1, x.size))
        ir.stamp([x], origin)
    op = Convert(x.rank - 1, always=True) if exceeds_binding(x, target) else ir.Elementwise("copy")
    result = Tensor(op, (x,), x.shape, x.dtype, x.is_constant)
    result.origin = x.origin
    return result
