"""A convolution behind a nearest resize reads each pixel several times, so it has fewer taps on the original.

With a factor of 2, a 3x3 kernel becomes four 2x2 ones, whose results interleave: a transposed convolution.
"""

import functools
import math
import operator

import numpy as np

from ... import ir
from ...integers import ceil_div
from ...ir import Tensor, Window
from ...ir.symbolic import computed
from ...plan.plain_data import host_function
from ..target import Target
from .chooser import candidate, offers, written_as

_LARGEST_FACTOR = 4
_OVERHEAD = 1.15  # interleaved stores and a shorter loop make each tap cost this much more


def _original(x: Tensor) -> tuple[Tensor, list[int]]:
    """The tensor whose pixels `x` repeats, and how often it does along each spatial axis."""
    factors = [1] * x.rank
    while isinstance(x.op, ir.Gather) and x.op.axis >= 2 and x.inputs[1].is_constant:
        source, table = x.inputs
        pattern = ir.Pattern([table])
        factor = computed(_factor, pattern.recipe(), source.shape[x.op.axis], x.op.axis, *pattern.dims)
        found = next((n for n in range(2, _LARGEST_FACTOR + 1) if factor == n), None)
        if found is None:
            break
        factors[x.op.axis] *= found
        x = source
    return x, factors[2:]


@host_function
def _factor(table: ir.Recipe, extent: int, axis: int, *values: int) -> int:
    positions = table.evaluate(*values)
    factor = positions.shape[axis] // extent
    return factor if np.array_equal(positions.ravel(), np.arange(extent).repeat(factor)) else 0


def _share_of_taps(conv: Tensor, target: Target) -> float | None:
    op, (x, weights) = conv.op, conv.inputs
    assert isinstance(op, ir.Conv)
    if (
        not isinstance(x.op, ir.Gather)
        or not weights.is_constant
        or conv.dtype != "float32"
        or not target.fuse
    ):
        return None
    # Only whole quads of channels can be stored interleaved.
    if op.groups > 1 or conv.shape[1] % 4 or any(w.stride > 1 or w.dilation > 1 for w in op.windows):
        return None
    phases = zip(op.windows, _original(x)[1], strict=True)
    share = _OVERHEAD * math.prod(ceil_div(w.kernel + n - 1, n) / w.kernel for w, n in phases)
    if share >= 1:
        return None
    # The phases take about the kernel that this convolution would, if it read a stored tensor.
    plain = ir.apply(op, ir.placeholder("", x.shape), weights)
    plain.origin = conv.origin
    return share * (next(offers(plain, target)).cost(plain, target) or 1)


@candidate("upsampled-conv", ir.Conv, cost=_share_of_taps, optional=True)
def in_phases(conv: Tensor, target: Target) -> Tensor:
    op, (x, weights) = conv.op, conv.inputs
    assert isinstance(op, ir.Conv)
    x, factors = _original(x)
    weights, windows = ir.flip(weights, range(3, weights.rank)), []
    nothing = (0,) * weights.rank
    for axis, (w, factor) in enumerate(zip(op.windows, factors, strict=True), 3):
        shifted = [
            ir.pad(weights, ir.with_extent(nothing, axis, n), ir.with_extent(nothing, axis, factor - 1 - n))
            for n in range(factor)
        ]
        weights = functools.reduce(operator.add, shifted)
        windows.append(
            Window(weights.shape[axis], factor, 1, w.kernel - 1 - w.before, w.kernel - 1 - w.after)
        )
    return written_as(ir.conv_transposed(x, weights, windows), conv.with_inputs((x, weights)), target)
