"""Gives every tile the statistics of the whole picture, so that a model that takes means shows no tiles.

A pass over the tiles gathers each statistic from the part of the picture that the tile owns. A statistic may
depend on earlier ones, so passes repeat until none changes. That takes at most as many passes as the longest
chain has statistics.
"""

import itertools
import math
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import ir
from ..ir import Array, Shape, Tensor
from ..layers.loading.loader import LoadedModel
from ..layers.loading.lowering import lower
from ..pictures.picture import as_bytes, with_pictures
from ..planning.streams import in_order
from ..runtime.interface import Backend, Delivery, Runner
from .geometry import Geometry
from .reach import computed
from .statistics import PICTURE_AXES, Grid, Statistic, find_statistics
from .tile_grid import TileGrid
from .tiling import TileRange

_SETTLED = 1e-3  # of a statistic's size; fp16 rounds as coarsely
_FLOAT_MAX = float(np.finfo(np.float32).max)
_NEUTRAL = {"sum": 0.0, "max": -_FLOAT_MAX, "min": _FLOAT_MAX}
_IN_FP32 = ir.Origin(-1, "the picture's statistics", precise=True, self_contained=True)


@dataclass(frozen=True)
class _Gathered:
    """What each tile reports of one statistic. A variance is followed by its mean."""

    kind: ir.Reduction
    grids: tuple[Grid, ...]
    tensors: tuple[Tensor, ...]

    def combined(self, reports: Sequence[Array], shares: Array) -> Array:
        """Each report has a row for each tile, and `shares` are the tiles' parts of the picture."""
        result: Array
        if self.kind in _NEUTRAL:
            result = getattr(reports[0], self.kind)(0)
        elif self.kind == "mean":
            result = shares @ reports[0]
        else:
            result = shares @ (reports[0] + (reports[1] - shares @ reports[1]) ** 2)
        return result


class _Rewriter:
    """Builds the graph in which the statistics are given, and the tile's own are reported.

    Beside the tile, it takes the weights of the elements on each grid, and the statistics in one row. That
    row starts with a 0 while they are unknown, and the tile then goes on with its own.
    """

    def __init__(self, result: Tensor, statistics: dict[Tensor, Statistic]) -> None:
        self.grids = list(dict.fromkeys(grid for its in statistics.values() for grid in its.reduced))
        self.gathered: list[_Gathered] = []
        finals = [tensor for tensor, its in statistics.items() if its.is_final]
        self.weights = ir.placeholder("weights", (1, sum(grid.extent for grid in self.grids)))
        self.given = ir.placeholder("statistics", (1, 1 + sum(map(_value_count, finals))))
        ir.stamp([self.weights, self.given], _IN_FP32)
        self._statistics, self._original = statistics, result

    def rewritten(self, gathers: bool) -> Tensor:
        self._gathers, self._given_so_far = gathers, 1
        twins: dict[Tensor, Tensor] = {}
        for tensor in computed(self._original):
            operands = tuple(twins.get(x, x) for x in tensor.inputs)
            statistic, op = self._statistics.get(tensor), tensor.op
            if statistic and isinstance(op, ir.Reduce):
                twins[tensor] = self._shared(operands[0], op.kind, op.axes, statistic, tensor.origin)
            elif statistic and isinstance(op, ir.Normalize):
                (x,) = operands
                shared = partial(self._shared, axes=op.axes, statistic=statistic, origin=tensor.origin)
                power = shared(x, "variance") if op.centre else shared(x * x, "mean")
                gain = ir.elementwise("rsqrt", power + op.eps)
                ir.stamp([gain], _IN_FP32)
                twins[tensor] = (x - shared(x, "mean") if op.centre else x) * gain
            else:
                twins[tensor] = tensor.with_inputs(operands)
            ir.stamp([twins[tensor]], tensor.origin)
        return twins[self._original]

    def _shared(
        self,
        x: Tensor,
        kind: ir.Reduction,
        axes: tuple[int, ...],
        statistic: Statistic,
        origin: ir.Origin | None,
    ) -> Tensor:
        own = _weighted(x, self._weights_for(statistic), kind, axes)
        ir.stamp(own, origin)
        if not statistic.is_final:
            return own[0]
        value = ir.reshape(ir.narrow(self.given, 1, self._given_so_far, own[0].size), own[0].shape)
        self._given_so_far += own[0].size
        if self._gathers:
            reports = tuple(ir.reshape(tensor, (1, -1)) for tensor in own)
            ir.stamp(reports, _IN_FP32)
            self.gathered.append(_Gathered(kind, statistic.grids, reports))
            is_known = ir.reshape(ir.narrow(self.given, 1, 0, 1), (1,) * value.rank)
            value = ir.elementwise("where", is_known, value, own[0])
        ir.stamp([value], _IN_FP32)
        return value

    def _weights_for(self, statistic: Statistic) -> Tensor:
        """The product of the weights of the rows and the columns, laid out as the operand is."""
        factors = []
        for grid in statistic.reduced:
            start = sum(other.extent for other in self.grids[: self.grids.index(grid)])
            shape = ir.with_extent((1, 1, 1, 1), grid.axis, grid.extent)
            factors.append(ir.reshape(ir.narrow(self.weights, 1, start, grid.extent), shape))
        weights = factors[0] * factors[1] if len(factors) > 1 else factors[0]
        for before, step in itertools.pairwise(statistic.path):
            if isinstance(step.op, ir.View):
                weights = ir.apply(step.op, ir.broadcast(weights, before.shape))
        return weights


def _weighted(x: Tensor, weights: Tensor, kind: ir.Reduction, axes: tuple[int, ...]) -> tuple[Tensor, ...]:
    """Weights are 0 for the elements that other tiles own, and their mean is 1."""
    if kind in _NEUTRAL:
        return (ir.reduce(ir.elementwise("where", weights, x, _NEUTRAL[kind]), kind, axes),)
    mean = ir.reduce(x * weights, "mean", axes)
    if kind == "mean":
        return (mean,)
    deviation = x - mean
    return ir.reduce(deviation * deviation * weights, "mean", axes), mean


def _value_count(tensor: Tensor) -> int:
    if isinstance(tensor.op, ir.Normalize):
        kept = math.prod(n for axis, n in enumerate(tensor.shape) if axis not in tensor.op.axes)
        return kept * (1 + tensor.op.centre)
    return tensor.size


def _longest_chain(result: Tensor, statistics: dict[Tensor, Statistic]) -> int:
    lengths: dict[Tensor, int] = {}
    for tensor in computed(result):
        is_final = tensor in statistics and statistics[tensor].is_final
        lengths[tensor] = max((lengths.get(x, 0) for x in tensor.inputs), default=0) + is_final
    return lengths[result]


def _ownership(grid: Grid, spans: Sequence[TileRange]) -> Array:
    """For each tile, a row that is true for the elements that it owns. Neighbours halve their overlap."""
    starts = np.array([int((span.source.start - spans[0].source.start) / grid.pitch) for span in spans])
    borders = np.array([0, *(starts[:-1] + grid.extent + starts[1:]) // 2, starts[-1] + grid.extent])
    places = starts[:, None] + np.arange(grid.extent)
    owned: Array = (borders[:-1, None] <= places) & (places < borders[1:, None])
    return owned


class SharedStatistics:
    """Runs tiles of one shape. `is_found` is false if tiles that small leave nothing to share."""

    def __init__(self, model: LoadedModel, backend: Backend, geometry: Geometry, tiling: TileGrid) -> None:
        model = with_pictures(model, tiling.pictures, [geometry.input])
        height, width, channels = tiling.tile_shape
        growth = 2 * geometry.rows.period

        def lowered(shape: Shape) -> tuple[list[Tensor], list[Tensor]]:
            return lower(
                model, {as_bytes(geometry.input): (1, *shape, channels)}, [as_bytes(geometry.output)]
            )

        (tile,), (result,) = lowered((height, width))
        longer = [lowered(size)[1][0] for size in ((height + growth, width), (height, width + growth))]
        statistics = find_statistics(result, longer, growth)
        self.is_found = bool(statistics)
        if not statistics:
            return
        self._graph = graph = _Rewriter(result, statistics)
        self._most_passes = _longest_chain(result, statistics)
        inputs, finished = [tile, graph.weights, graph.given], graph.rewritten(gathers=False)
        graph.rewritten(gathers=True)
        reports = [tensor for gathered in graph.gathered for tensor in gathered.tensors]
        self._gathering = backend.runner(lambda _: (inputs, reports), Delivery())
        self._finishing = backend.runner(lambda _: (inputs, [finished]), Delivery())

    def run(self, tiling: TileGrid, pixels: Array) -> Generator[Array, None, None]:
        """Yields the result of each tile."""
        graph, spans = self._graph, dict(zip(PICTURE_AXES, (tiling.rows, tiling.columns), strict=True))
        numbers = dict(
            zip(PICTURE_AXES, np.divmod(np.arange(tiling.count), len(tiling.columns)), strict=True)
        )
        owned = {grid: _ownership(grid, spans[grid.axis])[numbers[grid.axis]] for grid in graph.grids}
        weights = np.hstack([x * (x.shape[1] / x.sum(1, keepdims=True).clip(1)) for x in owned.values()])

        def run_all(plan: Runner, given: Array) -> Generator[list[Array], None, None]:
            items = (
                [tile[None], row[None], given] for tile, row in zip(tiling.cut(pixels), weights, strict=True)
            )
            with closing(in_order(items, plan.start)) as results:
                for result in results:
                    yield [np.asarray(array)[0] for array in result]

        given, before = np.zeros(graph.given.shape, np.float32), None
        for _ in range(self._most_passes):
            reports = (np.array(x, np.float64) for x in zip(*run_all(self._gathering, given), strict=True))
            values = []
            for gathered in graph.gathered:
                areas = np.prod([owned[grid].sum(1) for grid in gathered.grids], 0)
                values.append(
                    gathered.combined([next(reports) for _ in gathered.tensors], areas / areas.sum())
                )
            given = np.concatenate([[1], *values])[None]
            if before and all(map(_has_settled, before, values)):
                break
            before = values
        with closing(run_all(self._finishing, given)) as results:
            for (result,) in results:
                yield result


def _has_settled(before: Array, now: Array) -> bool:
    return bool(np.abs(now - before).max() <= _SETTLED * np.abs(now).mean())
