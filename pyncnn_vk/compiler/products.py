"""Turns convolutions and matrix products into Contract and Depthwise, and lays out their weights."""

import math

from .. import ir
from ..ir import Tensor, Window
from .fragments import PLAIN_FLOAT, PLAIN_INT8, Fragments
from .ops import Contract, Convert, Depthwise, PackedWeights, StoredWeights
from .target import Target
from .weights import Arrangement

_LONGEST_COLUMN = 5  # a column of taps is unrolled, and its inputs are all in registers at once
MOST_TURNS = 1 << 14  # of a kernel's loop along one sum: lavapipe silently stops a loop at 65535


def legalize_conv(conv: Tensor, target: Target) -> Tensor:
    op, (x, weights) = conv.op, conv.inputs
    assert isinstance(op, ir.Conv)
    if -(-weights.shape[2] // 4) * math.prod(weights.shape[3:]) > MOST_TURNS:
        first, second = (legalize_conv(half, target) for half in _halves_of_conv(conv, op))
        return first + second
    x = ir.broadcast(x, (conv.shape[0], *x.shape[1:]))
    n, _, *spatial = x.shape
    copies, outputs, depth, *kernel = weights.shape
    groups, still = op.groups, Window()
    if depth == 1 and groups > 1:
        x = ir.reshape(x, (n, groups, 1, *spatial))
        x = ir.reshape(ir.broadcast(x, (n, groups, outputs // groups, *spatial)), (n, outputs, *spatial))
        weights = ir.reshape(weights, (copies, outputs, *kernel))
        return ir.apply(Depthwise((still, still, *op.windows)), ir.apply(Convert(1), x), weights)
    fragments = _fragments(conv, target, is_vector=conv.size == outputs)
    if groups == 1:
        return _contract(conv, x, 1, weights, (still, still, *op.windows), fragments, target)
    x = ir.reshape(x, (n, groups, depth, *spatial))
    weights = ir.reshape(weights, (copies, groups, outputs // groups, depth, *kernel))
    y = _contract(conv, x, 2, weights, (still, still, still, *op.windows), fragments, target)
    return ir.reshape(y, conv.shape)


def legalize_matmul(product: Tensor, target: Target) -> Tensor:
    a, b = product.inputs
    if a.shape[-1] > 4 * MOST_TURNS:
        first, second = (legalize_matmul(half, target) for half in _halves_of_matmul(product))
        return first + second
    last = product.rank - 1
    lead = product.shape[:-2]
    b = ir.transpose(b, (*range(last - 1), last, last - 1))
    if a.is_constant:  # the constant side is the one worth rearranging
        x, weights, axis = ir.transpose(b, (*range(last - 1), last, last - 1)), a, last - 1
    else:
        x, weights, axis = a, b, last
    x = ir.broadcast(x, (*lead, *x.shape[-2:]))
    # A sequence of one token keeps the matrix layout, so that long and short calls share their weights.
    is_vector = product.size == product.shape[axis] and product.rank == 2
    fragments = _fragments(product, target, is_vector)
    return _contract(product, x, axis, weights, (Window(),) * x.rank, fragments, target)


def _halves(extent: int) -> list[tuple[int, int]]:
    """The start and the size of each."""
    return [(0, extent // 2), (extent // 2, extent - extent // 2)]


def _halves_of_matmul(product: Tensor) -> list[Tensor]:
    """Two products with shorter sums, which add up to it."""
    a, b = product.inputs
    halves = [ir.matmul(ir.narrow(a, -1, *half), ir.narrow(b, -2, *half)) for half in _halves(a.shape[-1])]
    ir.stamp(halves, product.origin)
    return halves


def _halves_of_conv(conv: Tensor, op: ir.Conv) -> list[Tensor]:
    """Likewise, cut along the longest of the input channels and the kernel's axes."""
    x, weights = conv.inputs
    axis = max(range(2, weights.rank), key=weights.shape.__getitem__)
    halves = []
    for half in _halves(weights.shape[axis]):
        operand, windows = x, list(op.windows)
        if axis == 2:
            by_group = ir.reshape(x, (x.shape[0], op.groups, -1, *x.shape[2:]))
            operand = ir.reshape(ir.narrow(by_group, 2, *half), (x.shape[0], -1, *x.shape[2:]))
        else:
            windows[axis - 3] = windows[axis - 3].part(*half)
        halves.append(ir.conv(operand, ir.narrow(weights, axis, *half), windows, op.groups))
    ir.stamp(halves, conv.origin)
    return halves


def _is_half(product: Tensor, target: Target) -> bool:
    return target.half and not (product.origin and product.origin.precise)


def _fragments(product: Tensor, target: Target, is_vector: bool) -> Fragments:
    if product.dtype == "int32":
        return PLAIN_INT8
    return target.matrix if target.matrix and _is_half(product, target) and not is_vector else PLAIN_FLOAT


def _contract(
    product: Tensor,
    x: Tensor,
    axis: int,
    weights: Tensor,
    windows: tuple[Window, ...],
    fragments: Fragments,
    target: Target,
) -> Tensor:
    """`weights` is (*leading axes of x or ones, channels, depth, *kernel)."""
    leading = min(axis, x.rank - 2) if isinstance(product.op, ir.MatMul) else axis
    weight_axes = tuple(a for a in range(leading) if weights.shape[a] > 1)
    copies = [weights.shape[a] for a in weight_axes]
    channels, depth = weights.shape[leading : leading + 2]
    kernel = [window.kernel for window in windows]
    taps = math.prod(kernel)

    tap_depth = fragments.depth
    while taps > 1 and tap_depth > 4 and tap_depth >= 2 * depth:
        tap_depth //= 2
    column_axis = x.rank - 2
    if tap_depth < fragments.depth or not 1 < kernel[column_axis] <= _LONGEST_COLUMN:
        column, before = 1, taps
    else:
        column, before = kernel[column_axis], math.prod(kernel[:column_axis])

    arrangement = Arrangement(fragments, tap_depth, (before, column, taps // before // column))
    weights = ir.reshape(weights, (-1, channels, depth, taps))
    element = "i8" if fragments is PLAIN_INT8 else "f16" if _is_half(product, target) else "f32"
    if weights.is_constant:
        shape = (*copies, *arrangement.shape(weights.shape)[1:])
        packed = ir.apply(StoredWeights(element, arrangement, shape), weights)
    else:
        # With spare room, every length of a sequence is arranged by one shader.
        weights = arrangement.apply(weights, spare=isinstance(product.op, ir.MatMul))
        packed = ir.apply(PackedWeights(element), ir.reshape(weights, (*copies, *weights.shape[1:])))

    op = Contract(
        axis, channels, windows, weight_axes, column_axis if column > 1 else None, tap_depth, fragments
    )
    return ir.apply(op, ir.apply(Convert(axis), x), packed)
