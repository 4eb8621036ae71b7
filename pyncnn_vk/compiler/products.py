"""Turns convolutions and matrix products into Contract and Depthwise, and lays out their weights."""

import math

from .. import ir
from ..ir import Tensor, Window
from .fragments import PLAIN_FLOAT, PLAIN_INT8, Fragments
from .ops import Contract, Convert, Depthwise, PackedWeights
from .target import Target

_LONGEST_COLUMN = 5  # a column of taps is unrolled, and its inputs are all in registers at once


def legalize_conv(conv: Tensor, target: Target) -> Tensor:
    op, (x, weights) = conv.op, conv.inputs
    assert isinstance(op, ir.Conv)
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

    tiles, blocks = -(-channels // fragments.channels), -(-depth // tap_depth)
    if isinstance(product.op, ir.MatMul) and not weights.is_constant:
        # With some padding always, and no extent of 1, every length of a sequence packs by one shader.
        tiles, blocks = max(channels // fragments.channels, 1) + 1, max(depth // tap_depth, 1) + 1
    weights = ir.reshape(weights, (-1, channels, depth, taps))
    weights = _grow(weights, (weights.shape[0], tiles * fragments.channels, blocks * tap_depth, taps))
    weights = ir.reshape(
        weights, (-1, fragments.channels, blocks, tap_depth, before, column, taps // before // column)
    )
    weights = ir.transpose(weights, (0, 1, 2, 4, 6, 5, 3))
    steps = -(-blocks * taps * tap_depth // fragments.depth)
    weights = ir.reshape(weights, (-1, fragments.channels, blocks * taps * tap_depth))
    weights = _grow(weights, (*weights.shape[:2], steps * fragments.depth))
    weights = ir.transpose(
        ir.reshape(weights, (-1, fragments.channels, steps, fragments.depth)), (0, 2, 1, 3)
    )
    weights = ir.reshape(weights, (*copies, tiles, steps, fragments.channels * fragments.depth))
    order = ir.constant(fragments.weight_order.reshape(*[1] * (weights.rank - 1), -1))
    element = "i8" if fragments is PLAIN_INT8 else "f16" if _is_half(product, target) else "f32"
    packed = ir.apply(PackedWeights(element), ir.gather(weights, order, weights.rank - 1))

    op = Contract(
        axis, channels, windows, weight_axes, column_axis if column > 1 else None, tap_depth, fragments
    )
    return ir.apply(op, ir.apply(Convert(axis), x), packed)


def _grow(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    if shape == x.shape:
        return x
    return ir.pad(x, (0,) * x.rank, tuple(new - old for new, old in zip(shape, x.shape, strict=True)))
