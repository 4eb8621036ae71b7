"""Reorders a convolution's channels, so that each of its quads is one pixel of the shuffle behind it.

A pixel shuffle spreads channels over pixels, and ncnn's usual order puts a pixel's colours far apart. With
the weights reordered and three colours padded to four, the convolution can store the shuffled picture itself,
after adding the enlarged input to it and turning it into bytes.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ... import ir
from ...integers import ceil_div
from ...ir import Array, Shape, Tensor
from ...ir.symbolic import is_symbolic
from ..target import Target

SHUFFLES = "pixel-shuffles"  # the name of its off switch
_FEWEST_CHANNELS = 3  # padding fewer to a quad would double the convolution's work


class _Shuffle(NamedTuple):
    """A reshape of the channels into `factors`, a transposition and a reshape into a larger picture."""

    nodes: list[Tensor]  # the convolution, and the maps between it and the shuffle
    factors: tuple[int, ...]
    kept: int  # the place among `factors` of the one that stays the channels
    order: tuple[int, ...]  # the transposition's order of axes
    pixels: Shape  # the extents that follow the factors


def pack_shuffles(outputs: Sequence[Tensor], target: Target) -> Sequence[Tensor]:
    order = ir.topological(outputs, lambda t: not t.is_constant)
    readers = Counter([*outputs, *(x for t in order for x in set(t.inputs))])
    shuffles = {t: shuffle for t in order if (shuffle := _shuffle_ending_in(t, readers))}
    if not shuffles or not target.may_use(SHUFFLES):
        return outputs
    twins: dict[Tensor, Tensor] = {}

    def rule(t: Tensor, twin: Tensor) -> Tensor:
        twins[t] = twin
        return _packed(shuffles[t], twins[shuffles[t].nodes[0]], t) if t in shuffles else twin

    return ir.rewrite(outputs, rule)


def _shuffle_ending_in(t: Tensor, readers: Counter[Tensor]) -> _Shuffle | None:
    if not (isinstance(t.op, ir.Reshape) and isinstance(t.inputs[0].op, ir.Transpose)):
        return None
    (moved,) = t.inputs
    (split,) = moved.inputs
    if not isinstance(split.op, ir.Reshape) or readers[moved] > 1 or readers[split] > 1:
        return None
    nodes = _convolution_behind(split.inputs[0], readers)
    if not nodes or nodes[0].rank != t.rank or t.dtype != "float32":
        return None
    conv, spatial = nodes[0], t.rank - 2
    factors, channels, order = split.shape[1:-spatial], t.shape[1], t.inputs[0].op.order
    if is_symbolic(channels, *factors) or math.prod(factors) != conv.shape[1] or order[0] != 0:
        return None
    kept = next((a - 1 for a in order[1:] if a > len(factors) or factors[a - 1] > 1), len(factors))
    if kept >= len(factors) or factors[kept] != channels or not _FEWEST_CHANNELS <= channels < conv.shape[1]:
        return None
    is_packed = channels % 4 == 0 and math.prod(factors[kept + 1 :]) == 1
    keeps_batch = split.shape[0] == t.shape[0] == conv.shape[0]
    return (
        _Shuffle(nodes, factors, kept, order, split.shape[-spatial:])
        if keeps_batch and not is_packed
        else None
    )


def _convolution_behind(y: Tensor, readers: Counter[Tensor]) -> list[Tensor] | None:
    """A convolution and the maps that make `y` of it and of constants alone, if nothing else reads them."""
    maps = ir.topological([y], lambda t: isinstance(t.op, ir.Map) and not t.is_constant)
    operands = {x for t in maps for x in t.inputs}.difference(maps) or {y}
    sources = [x for x in operands if not x.is_constant]
    if len(sources) != 1 or any(x.is_constant and x.size != x.shape[1] for x in operands):
        return None
    (conv,) = sources
    if not isinstance(conv.op, ir.Conv) or conv.op.groups > 1 or not conv.inputs[1].is_constant:
        return None
    own_readers = Counter([y, *(x for t in maps for x in set(t.inputs))])
    is_private = all(readers[t] == own_readers[t] for t in (conv, *maps))
    return [conv, *maps] if is_private and conv.shape[1] == y.shape[1] else None


def _packed(shuffle: _Shuffle, conv: Tensor, result: Tensor) -> Tensor:
    """Computes `result` from `conv`'s operands, with the factor that stays the channels last among them."""
    (old_conv, *maps), factors, kept, order, pixels = shuffle
    channels = factors[kept]
    padded = ceil_div(channels, 4) * 4
    # A spare channel repeats the last, so that it cannot overflow where no real one does.
    sources = np.moveaxis(np.arange(math.prod(factors), dtype=np.int32).reshape(factors), kept, -1)
    sources = sources[..., np.minimum(np.arange(padded), channels - 1)]

    made = {old_conv: ir.apply(conv.op, conv.inputs[0], _picked(conv.inputs[1], sources))}
    ir.stamp([made[old_conv]], old_conv.origin)
    for t in maps:
        made[t] = ir.apply(t.op, *(made[x] if x in made else _picked(x, sources) for x in t.inputs))
        ir.stamp([made[t]], t.origin)

    axes = list(range(len(order)))
    axes.insert(len(factors), axes.pop(kept + 1))
    y = ir.reshape(made[shuffle.nodes[-1]], (conv.shape[0], *sources.shape, *pixels))
    y = ir.transpose(y, [axes.index(a) for a in order])
    return ir.narrow(ir.reshape(y, ir.with_extent(result.shape, 1, padded)), 1, 0, channels)


def _picked(constant: Tensor, channels: Array) -> Tensor:
    if constant.shape[1] == 1:
        return constant
    return ir.gather(constant, ir.constant(channels.reshape(1, -1, *[1] * (constant.rank - 2))), 1)
