"""The ways to compute a convolution or a matrix product as a Contract."""

import math

from .... import ir
from ....integers import ceil_div
from ....ir import Tensor, Window
from ....ir.symbolic import pin
from ...fragments import PLAIN_FLOAT, PLAIN_INT8, Fragments
from ...ops import Convert, PackedWeights
from ...target import Target
from ...tunings import Numbers
from ..bounds import LONGEST_LOOP
from ..chooser import NECESSARY, candidate, general, written_as
from ..tile_space import TileSpace
from .launch import is_matvec, problem_of
from .op import Contract
from .problem import USUAL, Method
from .quantized import kept_quantized
from .tiles import space_of
from .weights import Arrangement, StoredWeights

MATRIX_COST, _INT8_MATRIX_COST = 0.15, 0.4
INT8_MATRIX = "gemm-matrix-int8"


def cost_on_matrix_units(product: Tensor, target: Target) -> float | None:
    if not target.matrix or product.dtype == "int32":
        return None
    if isinstance(product.op, ir.Conv):
        is_vector = product.size == product.shape[1]
    else:  # a sequence of one token keeps the matrix layout, so that long and short calls share their weights
        is_vector = product.rank == 2 and product.size == product.shape[_channel_axis(product)]
    return None if is_vector else MATRIX_COST


def tiles_of(rewritten: Tensor, target: Target) -> TileSpace:
    contract = rewritten if isinstance(rewritten.op, Contract) else rewritten.inputs[0]
    space = space_of(problem_of(contract).present, target.capabilities)
    return space._replace(tiles=space.tiles[:0]) if is_matvec(contract) else space


def _matrix_tiles(product: Tensor, target: Target) -> TileSpace:
    return tiles_of(with_matrix_units(product, target), target)


def plain_tiles(product: Tensor, target: Target) -> TileSpace:
    return tiles_of(without_matrix_units(product, target), target)


@candidate("gemm-matrix", ir.Conv, ir.MatMul, cost=cost_on_matrix_units, optional=True, tiles=_matrix_tiles)
def with_matrix_units(product: Tensor, target: Target, tile: Numbers = ()) -> Tensor:
    assert target.matrix
    return as_contract(product, target.matrix, target, tile)


def _on_integer_units(product: Tensor, target: Target) -> float | None:
    if not target.int8_matrix or product.dtype != "int32":
        return None
    axis = 1 if isinstance(product.op, ir.Conv) else _channel_axis(product)
    return None if product.size == product.shape[axis] else _INT8_MATRIX_COST


def _integer_tiles(product: Tensor, target: Target) -> TileSpace:
    return tiles_of(with_integer_units(product, target), target)


@candidate(INT8_MATRIX, ir.Conv, ir.MatMul, cost=_on_integer_units, optional=True, tiles=_integer_tiles)
def with_integer_units(product: Tensor, target: Target, tile: Numbers = ()) -> Tensor:
    assert target.int8_matrix
    return as_contract(product, target.int8_matrix, target, tile)


@candidate("gemm", ir.Conv, ir.MatMul, cost=general, optional=False, tiles=plain_tiles)
def without_matrix_units(product: Tensor, target: Target, tile: Numbers = ()) -> Tensor:
    return as_contract(product, PLAIN_INT8 if product.dtype == "int32" else PLAIN_FLOAT, target, tile)


def _too_deep(product: Tensor, target: Target) -> float | None:
    a, b = product.inputs
    depth, taps = (
        (b.shape[2], math.prod(b.shape[3:])) if isinstance(product.op, ir.Conv) else (a.shape[-1], 1)
    )
    return NECESSARY if ceil_div(depth, 4) * taps > LONGEST_LOOP else None


@candidate("gemm-halves", ir.Conv, ir.MatMul, cost=_too_deep, optional=False)
def in_halves(product: Tensor, target: Target) -> Tensor:
    """The sum of two products, each with half of K."""
    if isinstance(product.op, ir.Conv):
        first, second = _halves_of_conv(product, product.op)
    else:
        a, b = product.inputs
        first, second = (ir.matmul(ir.narrow(a, -1, *h), ir.narrow(b, -2, *h)) for h in _halves(a.shape[-1]))
    return written_as(first + second, product, target)


def _halves(extent: int) -> list[tuple[int, int]]:
    """The start and the size of each half."""
    return [(0, extent // 2), (extent // 2, extent - extent // 2)]


def _halves_of_conv(conv: Tensor, op: ir.Conv) -> list[Tensor]:
    """Cuts the convolution along its input channels or an axis of its kernel, whichever is longest."""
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
    return halves


def _channel_axis(matmul: Tensor) -> int:
    """The result's axis that comes from the weights. A constant operand is the one worth rearranging."""
    return matmul.rank - (2 if matmul.inputs[0].is_constant else 1)


def as_contract(
    product: Tensor, fragments: Fragments, target: Target, tile: Numbers, method: Method = USUAL
) -> Tensor:
    op, still = product.op, Window()
    if not isinstance(op, ir.Conv):
        a, b = product.inputs
        swap = (*range(a.rank - 2), a.rank - 1, a.rank - 2)
        x, weights = (b, a) if a.is_constant else (a, ir.transpose(b, swap))
        x = ir.broadcast(x, (*product.shape[:-2], *x.shape[-2:]))
        return _contract(
            product, x, _channel_axis(product), weights, (still,) * x.rank, fragments, method, target, tile
        )
    x, weights = product.inputs
    x = ir.broadcast(x, (product.shape[0], *x.shape[1:]))
    if op.groups == 1:
        return _contract(product, x, 1, weights, (still, still, *op.windows), fragments, method, target, tile)
    copies, outputs, depth, *kernel = weights.shape
    x = ir.reshape(x, (x.shape[0], op.groups, depth, *x.shape[2:]))
    weights = ir.reshape(weights, (copies, op.groups, outputs // op.groups, depth, *kernel))
    y = _contract(product, x, 2, weights, (still, still, still, *op.windows), fragments, method, target, tile)
    return ir.reshape(y, product.shape)


def _contract(
    product: Tensor,
    x: Tensor,
    axis: int,
    weights: Tensor,
    windows: tuple[Window, ...],
    fragments: Fragments,
    method: Method,
    target: Target,
    tile: Numbers,
) -> Tensor:
    """`weights` is (*leading axes of x or ones, channels, depth, *kernel)."""
    leading = min(axis, x.rank - 2) if isinstance(product.op, ir.MatMul) else axis
    weight_axes = tuple(a for a in range(leading) if weights.shape[a] > 1)
    copies = [weights.shape[a] for a in weight_axes]
    channels, depth = weights.shape[leading : leading + 2]
    kernel = [window.kernel for window in windows]
    taps, arrangement = math.prod(kernel), Arrangement.of(fragments, method, kernel, depth)
    weights = ir.reshape(weights, (-1, channels, depth, taps))
    element = "i8" if product.dtype == "int32" else "f16" if target.precision.half_quads else "f32"
    if weights.is_constant:
        pin(*ir.Pattern([weights]).dims)  # they are arranged, and checked for overflow, only once
        shape = (*copies, *arrangement.shape(weights.shape)[1:])
        quantized = None if copies else kept_quantized(weights, arrangement, element, target)
        packed = quantized or ir.apply(StoredWeights(element, arrangement, shape), weights)
    else:
        # With spare room, every length of a sequence is arranged by one shader.
        weights = arrangement.apply(weights, spare=isinstance(product.op, ir.MatMul))
        packed = ir.apply(PackedWeights(element), ir.reshape(weights, (*copies, *weights.shape[1:])))

    op = Contract(axis, channels, windows, weight_axes, arrangement, method, tile)
    return ir.apply(op, ir.apply(Convert(axis), x), packed)
