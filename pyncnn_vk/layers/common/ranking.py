"""Finds where the largest values of a row lie, by a tournament of reductions."""

import math

import numpy as np

from ... import ir
from ...ir import Shape, Tensor

_SMALLEST_HEAT = 16
_ENTRANTS_PER_WINNER = 4


def places_of_largest(rows: Tensor, count: int, last_wins: bool = False) -> Tensor:
    """For rows (n, length), the int32 positions (n, count) of each row's largest values, the largest first.

    Of equal values the first comes first, or with `last_wins` the last.
    """
    size = max(_SMALLEST_HEAT, _ENTRANTS_PER_WINNER * count)
    entrants = _count_up((1, 1, 1, rows.shape[1]))
    indices = _play_round(rows, ir.flip(entrants, [3]) if last_wins else entrants, size, count)
    while indices.shape[3] > count:
        indices = _play_round(rows, indices, size, count)
    return ir.reshape(indices, (rows.shape[0], count))


def _count_up(shape: Shape) -> Tensor:
    return ir.table(shape, "int32", np.arange, math.prod(shape))


def _winners(scores: Tensor, count: int) -> Tensor:
    """For scores (n, heats, 1, size), a mask (n, heats, count, size) of who takes each of the first places.

    Of equal scores the earlier wins.
    """
    n, heats, _, size = scores.shape
    own = ir.reshape(scores, (n, heats, size, 1))
    is_earlier = ir.elementwise("less", _count_up((1, 1, 1, size)), _count_up((1, 1, size, 1)))
    at_least, more = (ir.cast(ir.elementwise(test, own, scores), "int32") for test in ("less_equal", "less"))
    places = ir.reduce(ir.elementwise("where", is_earlier, at_least, more), "sum", [3])
    return ir.elementwise("equal", ir.reshape(places, scores.shape), _count_up((1, 1, count, 1)))


def _look_up(row: Tensor, indices: Tensor) -> Tensor:
    return ir.gather(ir.reshape(row, (row.shape[0], 1, 1, -1)), indices, 3)


def _scores(row: Tensor, indices: Tensor) -> Tensor:
    """The values to rank by. A NaN counts as the largest, and an index of -1 as the smallest."""
    values = _look_up(row, indices)
    ordered = ir.elementwise("where", ir.elementwise("less", values, math.inf), values, math.inf)
    return ir.elementwise("where", ir.cast(ir.elementwise("less", indices, 0), "float32"), -math.inf, ordered)


def _play_round(x: Tensor, indices: Tensor, size: int, count: int) -> Tensor:
    """Splits indices (n, 1, 1, entrants) into heats of `size`; keeps the best `count` of each, in order."""
    n, _, _, entrants = indices.shape
    # Even full heats get one more, so that one plan serves any number of entrants.
    size, spare = (size, size - entrants % size) if entrants > size else (entrants, 0)
    heats = ir.reshape(ir.pad(indices, (0, 0, 0, 0), (0, 0, 0, spare), value=-1), (n, -1, 1, size))
    chosen = ir.elementwise("where", _winners(_scores(x, heats), count), heats, 0)
    return ir.reshape(ir.reduce(chosen, "sum", [3]), (x.shape[0], 1, 1, -1))
