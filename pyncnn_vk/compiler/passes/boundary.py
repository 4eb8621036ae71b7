"""Where a graph meets the host's arrays."""

from dataclasses import replace

from ... import ir
from ...integers import ceil_div
from ...ir import Tensor
from ...ir.symbolic import is_symbolic
from ..layout import Layout, make_layout
from ..ops import Convert
from ..target import Target
from .caches import BoundCache
from .fusion import packed_axes

BYTE_STORES = "byte-stores"  # the off switch of results whose bytes are stored one by one


def host_layout(t: Tensor) -> Layout:
    """The layout of an input or a result: that of a contiguous NumPy array."""
    if t.dtype != "uint8":
        return make_layout(t.shape, "f32" if t.dtype == "float32" else "i32", t.rank - 1, 1)
    if t.rank == 2:  # bytes mostly come as one long row, whose quads have no gaps
        return make_layout(t.shape, "u8", 1, 4)
    # Another plan may read these single bytes in quads, so the last quad must be there whole.
    return replace(make_layout(t.shape, "u8", t.rank - 1, 1), units=ceil_div(t.size, 4) * 4)


def exceeds_binding(x: Tensor, target: Target) -> bool:
    """Whether four of the array's planes may not fit one binding. It is then converted row by row."""
    return x.size * 4 > target.capabilities.binding_bytes


def as_input(t: Tensor, target: Target) -> Tensor:
    assert isinstance(t.op, ir.Input)
    if isinstance(t.op, BoundCache):
        return t
    if t.dtype == "uint8":
        return ir.reshape(ir.placeholder(t.op.name, (1, t.size), "uint8"), t.shape)
    return ir.apply(Convert(t.rank - 1, always=True), t) if exceeds_binding(t, target) else t


def _stores_single_bytes(x: Tensor, target: Target) -> bool:
    """Whether `x` is a picture that is computed pixel by pixel, with three bytes to each.

    A quad of its flat bytes would need parts of two pixels, and so a kernel of its own.
    """
    if not (target.capabilities.byte_storage and target.fuse and x.rank > 2) or x.is_constant:
        return False
    if is_symbolic(x.shape[-1]) or x.shape[-1] != 3 or exceeds_binding(x, target):
        return False
    axes = packed_axes(ir.topological([x], lambda t: not t.is_constant))
    return axes.get(x) == x.rank - 1 and target.may_use(BYTE_STORES)


def as_result(x: Tensor, target: Target) -> Tensor:
    """Gives the result a node of its own, even if `x` is an input, a constant or asked for twice."""
    if x.dtype == "uint8" and not _stores_single_bytes(x, target):
        origin, x = x.origin, ir.reshape(x, (1, x.size))
        ir.stamp([x], origin)
    op = Convert(x.rank - 1, always=True) if exceeds_binding(x, target) else ir.Elementwise("copy")
    result = Tensor(op, (x,), x.shape, x.dtype, x.is_constant)
    result.origin = x.origin
    return result
