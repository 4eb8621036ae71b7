"""The mean of each channel's map, in a form that chains can share with the layers around it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ... import ir
from ...integers import ceil_div
from ...ir import Array, Tensor, Window
from ...ir.symbolic import computed
from ...plan.plain_data import host_function
from ..codegen.accessors import Accessors
from ..codegen.builder import Launch, ShaderBuilder
from ..codegen.index_space import Space, bucket
from ..ops import Convert
from ..target import Target
from .bounds import PORTABLE_THREADS
from .chooser import candidate
from .launching import launcher

_SMALL_MAP = 64  # a map with more pixels is first summed in blocks, which fit the tiles of a chain
_SIDES = (4, 8)  # the sides that a block may have
_MOST_BLOCKS = 1024
_SPLIT_STEPS = 8
_MOST_SPLITS = 32
_COST, _ON_A_CPU = 0.5, 2.0  # a CPU has no chains


@dataclass(frozen=True)
class MapMean(ir.Reduce):
    """The mean of a map of `pixels`, given the means of its blocks of `area` pixels, padded with zeros."""

    area: int
    pixels: int

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(ir.Reduce("sum", self.axes).evaluate(*arrays) * self.area / self.pixels)

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return 1


def splits_for(length: int) -> int:
    """Returns how many invocations a sum is split among. They take its terms by turns."""
    return computed(_splits, length)


@host_function
def _splits(length: int) -> int:
    return min(max(bucket(length) // _SPLIT_STEPS, 1), _MOST_SPLITS)


def _is_mean_of_maps(t: Tensor, target: Target) -> float | None:
    op, (x,) = t.op, t.inputs
    assert isinstance(op, ir.Reduce)
    if op.kind != "mean" or x.rank != 4 or op.axes != (2, 3) or x.dtype != "float32" or x.shape[1] < 4:
        return None
    # The blocks' means are stored like any map, so an input's values would newly have to fit fp16.
    if isinstance(x.op, ir.Input) or not target.fuse:
        return None
    cost = _ON_A_CPU if target.capabilities.software else _COST
    return cost if _blocks(x, _SIDES[-1]) <= _MOST_BLOCKS else None


def _blocks(x: Tensor, side: int) -> int:
    return math.prod(ceil_div(extent, side) for extent in x.shape[2:])


@candidate("map-mean", ir.Reduce, cost=_is_mean_of_maps, optional=True)
def by_blocks(t: Tensor, target: Target) -> Tensor:
    (x,) = t.inputs
    area, pixels = 1, math.prod(x.shape[2:])
    if pixels > _SMALL_MAP:
        side = next(side for side in _SIDES if _blocks(x, side) <= _MOST_BLOCKS)
        windows = tuple(Window(side, side, after=-n % side) if n > 1 else Window() for n in x.shape[2:])
        area = math.prod(window.kernel for window in windows)
        x = ir.apply(ir.Pool("sum", windows, 1 / area), ir.apply(Convert(1), x))
    return ir.apply(MapMean("mean", (2, 3), area, pixels), ir.apply(Convert(1), x))


def define_mean(accessors: Accessors, anchor: Tensor, quads: int) -> int:
    """Gives the template its operand and its parameters. Returns the splits of each sum."""
    op, (x,) = anchor.op, anchor.inputs
    assert isinstance(op, MapMean)
    accessors.define_load("load", x, 1)
    terms = math.prod(x.shape[2:])
    splits = splits_for(terms)
    values = {"quads": quads, "terms": terms, "width": x.shape[3], "splits": splits}
    for name, value in (*values.items(), ("area", op.area), ("pixels", op.pixels)):
        accessors.shader.parameter(value, name)
    return splits


@launcher(MapMean)
def map_mean(shader: ShaderBuilder, accessors: Accessors) -> Launch:
    anchor = shader.piece.group.domain
    walk, quads = Space(shader, anchor.shape).walk((0, 1), 1)
    splits = define_mean(accessors, anchor, quads)
    return shader.launch(
        "map_mean.comp", PORTABLE_THREADS, ceil_div(quads * splits, PORTABLE_THREADS), walk=walk
    )
