"""The candidates for products that keep the matrix units busy: tall tiles, Winograd and fp16 sums.

Each is a Method of the one GEMM source. The cost models predict each one's time on the device, with its own
rate for each kind of sum, and the fastest stands in for the usual kernel.
"""

import math
from functools import lru_cache, partial
from typing import NamedTuple

from .... import ir
from ....capabilities import Capabilities
from ....integers import rounded
from ....ir import Tensor, Window
from ....ir.symbolic import computed, is_symbolic
from ....plan.plain_data import host_function
from ...fragments import Fragments
from ...target import Target
from ...tunings import Numbers
from ..chooser import candidate
from ..tile_space import TileSpace
from .candidates import MATRIX_COST, as_contract, cost_on_matrix_units, tiles_of
from .launch import problem_for
from .problem import USUAL, Method
from .tiles import space_of
from .weights import LONGEST_COLUMN, Arrangement

METHODS = {
    "matrix-tall": Method(tall=True),
    "matrix-winograd": Method(tall=True, winograd=True),
    "matrix-half-sums": Method(half_sums=True),
    "matrix-tall-half-sums": Method(tall=True, half_sums=True),
    "matrix-winograd-half-sums": Method(tall=True, winograd=True, half_sums=True),
}

_MOST_WEIGHTS = 1 << 26  # even with padding, this many weights take under 2 GiB
_MOST_COLUMNS = 5  # the widest kernel for tall tiles, as a round of their loop holds all its columns
# An fp16 sum is rounded after each product of fragments. After so many, its error is about 2e-3.
_MOST_ROUNDINGS = 128
# With fewer multiply-adds for each value that it reads or writes, a product waits for memory on any GPU, and
# fp16 sums would only add error. A model's first and last layers are such, and their errors show most.
_LEAST_REUSE = 96
# Under this many cycles of the matrix units, a product waits for memory, and may join a chain.
_LEAST_CYCLES = 4000
_GAIN = 0.95  # a method must take less than this share of the usual kernel's time, as it compiles more slowly
# A method's cost, as a multiple of the usual kernel's. Tuning tries it unless the product is too small.
_WINS, _LOSES, _TOO_SMALL = 0.7, 1.5, 5.0


class _Product(NamedTuple):
    """What the choice of a method needs to know of a product, apart from the number of its pixels."""

    kernel: tuple[int, ...]
    column: Window
    depth: int
    channels: int
    slices: int


def _described(product: Tensor) -> _Product | None:
    """Describes a product, or returns None unless its weights are constant."""
    op, (x, weights) = product.op, product.inputs
    if not weights.is_constant or is_symbolic(*weights.shape) or product.dtype != "float32":
        return None
    if weights.size > _MOST_WEIGHTS:
        return None
    if not isinstance(op, ir.Conv):
        depth, channels = weights.shape[-2:]
        is_plain = weights.size == depth * channels and not x.is_constant
        return _Product((1, 1), Window(), depth, channels, 1) if is_plain else None
    copies, channels, depth, *kernel = weights.shape
    column = op.windows[-2] if len(kernel) > 1 else Window()
    if is_symbolic(column.stride, column.dilation):
        return None
    column = Window(weights.shape[-2] if len(kernel) > 1 else 1, column.stride, column.dilation)
    return _Product(
        (*[1] * (2 - len(kernel)), *kernel), column, depth, channels // op.groups, copies * op.groups
    )


@lru_cache(maxsize=1024)
def _methods_for(product: _Product, fragments: Fragments, half_sums: bool) -> tuple[Method, ...]:
    column, columns = product.column, math.prod(product.kernel) // product.column.kernel
    is_picture = len(product.kernel) == 2 and 1 < column.kernel <= LONGEST_COLUMN
    can_be_tall = is_picture and column.dilation == 1 and columns <= _MOST_COLUMNS

    def takes(method: Method) -> bool:
        if method.tall != can_be_tall or (method.winograd and column != Window(3)):
            return False
        arrangement = Arrangement.of(fragments, method, product.kernel, product.depth)
        roundings = sum(arrangement.steps(product.depth)) * (1 if method.winograd else arrangement.points)
        return not method.half_sums or (half_sums and roundings <= _MOST_ROUNDINGS)

    return tuple(filter(takes, METHODS.values()))


@lru_cache(maxsize=4096)
def _cycles(
    product: _Product, fragments: Fragments, capabilities: Capabilities, method: Method, *extents: int
) -> float:
    pixels, height, width = extents
    arrangement = Arrangement.of(fragments, method, product.kernel, product.depth)
    has_column = arrangement.taps[1] > 1
    problem = problem_for(
        arrangement,
        method,
        depth=product.depth,
        channels=product.channels,
        slices=product.slices,
        stride=product.column.stride if has_column else 1,
        pixels=pixels,
        height=height if has_column else 1,
        width=width if method.tall else 1,
    )
    return space_of(problem, capabilities).best()[0]


@host_function
def _fastest(
    product: _Product, fragments: Fragments, capabilities: Capabilities, half_sums: bool, *extents: int
) -> int:
    """The place in METHODS of the method that is predicted to be fastest, or -1 for the usual kernel."""
    reuse = product.depth * math.prod(product.kernel) * product.channels / (product.depth + product.channels)
    methods = _methods_for(product, fragments, half_sums and reuse >= _LEAST_REUSE)
    if not methods:
        return -1
    extents = tuple(map(rounded, extents))
    times = {method: _cycles(product, fragments, capabilities, method, *extents) for method in methods}
    best = min(times, key=times.__getitem__)
    usual = _cycles(product, fragments, capabilities, USUAL, *extents)
    return list(METHODS.values()).index(best) if times[best] < _GAIN * usual else -1


def _cost(t: Tensor, target: Target, method: Method) -> float | None:
    """The candidate's cost. A plan for a range of shapes is guarded on the choice, which decides bits."""
    capabilities = target.capabilities
    # A driver that runs on the CPU gains nothing, and takes a minute to compile tall tiles.
    if not target.matrix or capabilities.software or not (product := _described(t)):
        return None
    if cost_on_matrix_units(t, target) is None:  # a single row has kernels of its own
        return None
    half_sums = target.precision.half_sums and capabilities.half_sums and target.matrix.has_half_sums
    if method not in _methods_for(product, target.matrix, half_sums):
        return None
    pixels = t.size // (product.channels * product.slices)
    work = t.size * (product.depth * math.prod(product.kernel))
    if work < _LEAST_CYCLES * capabilities.cores * capabilities.matrix_rate:
        return _TOO_SMALL * MATRIX_COST
    extents = (pixels, *t.shape[-2:]) if product.column.kernel > 1 else (pixels, 1, 1)
    fastest = computed(_fastest, product, target.matrix, capabilities, half_sums, *extents)
    return (_WINS if fastest == list(METHODS.values()).index(method) else _LOSES) * MATRIX_COST


def _rewritten(product: Tensor, target: Target, tile: Numbers = (), *, method: Method) -> Tensor:
    assert target.matrix
    return as_contract(product, target.matrix, target, tile, method)


def _tiles(product: Tensor, target: Target, method: Method) -> TileSpace:
    return tiles_of(_rewritten(product, target, method=method), target)


for _name, _method in METHODS.items():
    _cost_of, _tiles_of = partial(_cost, method=_method), partial(_tiles, method=_method)
    candidate(_name, ir.Conv, ir.MatMul, cost=_cost_of, optional=True, tiles=_tiles_of)(
        partial(_rewritten, method=_method)
    )
