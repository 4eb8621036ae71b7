"""When attention runs as one kernel."""

from functools import lru_cache

import numpy as np

from .... import ir
from ....integers import rounded
from ....ir import Tensor
from ....ir.symbolic import computed, fixed, hint
from ....plan.plain_data import host_function
from ...ops import Convert
from ...target import Target
from ...tunings import Numbers
from ..bounds import MOST_TURNS
from ..chooser import candidate
from ..tile_space import TileSpace
from .op import FlashAttention
from .spans import MaskSpans
from .tiles import Heads, Problem, space_of, tiles_for

_MOST_FEATURES = 256
_MATRIX_COST, _PLAIN_COST = 0.1, 0.5
_FEWEST_PLANNED = 256  # shorter sequences share one order of sums, and so their plans


def _heads(attention: Tensor, target: Target) -> Heads:
    """Describes the heads, for the plain kernel if no tile suits the matrix units, as with Intel's."""
    _, k, v = attention.inputs[:3]
    heads = Heads(fixed(k.shape[3]), fixed(v.shape[3]), target.matrix, target.capabilities)
    return heads if len(tiles_for(heads)) else heads._replace(fragments=None)


def _extents(attention: Tensor) -> tuple[int, int, int]:
    batch, heads, queries, _ = attention.shape
    return batch * heads, queries, attention.inputs[1].shape[2]


def _seems_causal(attention: Tensor) -> bool:
    """Guesses from its shape whether the mask is causal: it then differs by query, and not by head."""
    return any(mask.shape[1] == 1 and mask.shape[2] > 1 for mask in attention.inputs[3:])


def _fits(attention: Tensor, target: Target) -> bool:
    assert isinstance(attention.op, ir.Attention)
    _, k, v, *mask = attention.inputs
    if not 1e-6 < attention.op.scale < 1e6 or 3 + 2 * len(mask) > target.read_budget:
        return False
    if k.shape[3] > _MOST_FEATURES or v.shape[3] > _MOST_FEATURES:
        return False
    tiles = tiles_for(_heads(attention, target))
    return len(tiles) > 0 and k.shape[2] <= MOST_TURNS // 32 * int(tiles[:, 1].min())


def _matrix_cost(attention: Tensor, target: Target) -> float | None:
    return _MATRIX_COST if _fits(attention, target) and _heads(attention, target).fragments else None


def _plain_cost(attention: Tensor, target: Target) -> float | None:
    return _PLAIN_COST if _fits(attention, target) and not _heads(attention, target).fragments else None


def _tiles(attention: Tensor, target: Target) -> TileSpace:
    items, queries, keys = map(hint, _extents(attention))
    return space_of(Problem(_heads(attention, target), items, queries, keys, _seems_causal(attention)))


@host_function
def _order(heads: Heads, causal: bool, count: int, *lengths: int) -> int:
    """The place of the first tile that has the best one's keys and splits, which decide the bits."""
    queries, keys = (rounded(max(n, _FEWEST_PLANNED)) for n in lengths)
    return _best_order(Problem(heads, rounded(count), queries, keys, causal))


@lru_cache(maxsize=1024)
def _best_order(problem: Problem) -> int:
    space = space_of(problem)
    return int(np.argmax((space.tiles[:, 1::2] == space.best()[1][1::2]).all(1)))


def _best_tile(attention: Tensor, target: Target) -> Numbers:
    space = _tiles(attention, target)
    orders = space.tiles[:, 1::2]
    order = orders[fixed(computed(_order, space.problem.heads, space.problem.causal, *_extents(attention)))]
    return space._replace(tiles=space.tiles[(orders == order).all(1)]).best()[1]


@candidate("attention-matrix", ir.Attention, cost=_matrix_cost, optional=True, tiles=_tiles)
@candidate("attention-plain", ir.Attention, cost=_plain_cost, optional=True, tiles=_tiles)
def in_one_kernel(attention: Tensor, target: Target, tuned: Numbers = ()) -> Tensor:
    op, tile = attention.op, _heads(attention, target).tile(tuned or _best_tile(attention, target))
    assert isinstance(op, ir.Attention)
    operands = [ir.apply(Convert(3), x) for x in attention.inputs[:3]]
    for mask in attention.inputs[3:]:
        mask = ir.broadcast(mask, (*mask.shape[:3], operands[1].shape[2]))
        operands += [mask, ir.apply(MaskSpans(), mask)]
    return ir.apply(FlashAttention(op.scale, tile), *operands)
