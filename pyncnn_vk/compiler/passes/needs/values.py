"""The forward pass: estimates of each tensor's values, from its operands' and before any input is seen."""

import math
from collections.abc import Mapping, Sequence
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from .... import ir
from ....ir import Tensor
from .patterns import depth_of, is_square, stored, weights_of

SMALL = 2.0**-14  # fp16's least normal number. Below it digits are lost, and some devices flush to zero.
LARGE = 2.0**10  # multiplying by this much makes that loss visible
_STEADY = 2.0**-8  # a floor this high is safely above SMALL, however rough the estimate
_LONGEST_READ = 2048  # a constant with more values is only sampled
_SAMPLES = 251  # a prime, so that the samples spread over a matrix's columns

ROUNDINGS = frozenset(("floor", "ceil", "trunc", "round_even", "round_away"))
COMPARISONS = frozenset(("less", "less_equal", "equal", "sign"))
EXPONENTIALS = frozenset(("exp", "sigmoid", "erfc"))
_OF_ORDER_ONE = frozenset(("cos", "cosh", "acos", "acosh", "log", "rsqrt", "atan2"))


class Values(NamedTuple):
    # Roughly the largest magnitude if the inputs' largest is 1. For computed tensors it is capped at 1,
    # unless they may hold whole numbers.
    peak: float
    # Roughly the largest magnitude if the inputs are 0. Biases and normalisations keep it above 0.
    floor: float
    # Whether the values have one sign and a high dynamic range, as probabilities and spectra do. For a
    # constant it means that no value is negative, so that it preserves this property in other operands.
    high_range: bool = False
    whole: bool = False  # whether they may all be whole numbers, which fp16 holds exactly only up to 2048

    @property
    def is_small(self) -> bool:
        return 0 < self.peak < SMALL

    @property
    def may_vanish(self) -> bool:
        """Whether some input could make all the values small."""
        return self.high_range or self.floor < _STEADY


Known = Mapping[Tensor, Values]
_Operands = Sequence[Values]
_ORDINARY = Values(1.0, 1.0)
_HIGH_RANGE = Values(1.0, 1.0, high_range=True)


def estimate(order: Sequence[Tensor]) -> Known:
    known: dict[Tensor, Values] = {}
    for t in order:
        found = _estimate(t.op, t, [known[x] for x in t.inputs])
        # Uncapped, the estimates would grow with every layer. But whole numbers, such as a picture's pixels,
        # really do get large.
        if not (t.is_constant or found.whole or (found.peak <= 1 and found.floor <= 1)):
            found = Values(min(1.0, found.peak), min(1.0, found.floor), found.high_range)
        known[t] = found
    return known


@singledispatch
def _estimate(op: ir.Op, t: Tensor, operands: _Operands) -> Values:
    """The default suits primitives that normalise their values, or squash them as a recurrent cell does."""
    return _HIGH_RANGE if isinstance(op, ir.Softmax) else _ORDINARY


@_estimate.register
def _of_unknown(op: ir.Leaf, t: Tensor, operands: _Operands) -> Values:
    """An input or a Table. A Table's values depend on the shape, so reading them would pin the plan."""
    return Values(1.0, float(t.is_constant), whole=True)


@_estimate.register
def _of_constant(op: ir.Constant, t: Tensor, operands: _Operands) -> Values:
    array = op.array
    if array.size <= 1:
        value = float(array.item()) if array.size else 0.0
        return Values(abs(value), abs(value), value >= 0, value.is_integer())
    sample = array if array.size <= _LONGEST_READ else array.flat[:: array.size // _SAMPLES | 1]
    low, high = float(sample.min()), float(sample.max())
    if max(-low, high) < SMALL:  # this is rare, so check all the values
        sample, low, high = array, float(array.min()), float(array.max())
    peak = max(-low, high)
    whole = low.is_integer() and high.is_integer() and bool((sample == np.rint(sample)).all())
    return Values(peak, peak, low >= 0, whole)


@_estimate.register
def _of_quantized(op: ir.Dequantize, t: Tensor, operands: _Operands) -> Values:
    scales = t.inputs[1].op.evaluate()
    least = scales.min(keepdims=True)
    steps = ir.steps_of(least if least > 0 else scales)
    peak = float(np.abs(steps).max()) * 2.0 ** (op.bits - 1)
    return Values(peak, peak)


@_estimate.register
def _of_cast(op: ir.Cast, t: Tensor, operands: _Operands) -> Values:
    if t.is_constant:
        return operands[0]._replace(whole=True)
    return Values(2.0**31 if t.inputs[0].dtype == "int32" else 128.0, 0.0, whole=True)


@_estimate.register
def _of_remap(op: ir.Remap, t: Tensor, operands: _Operands) -> Values:
    is_looked_up = t.inputs[0].is_constant and not t.is_constant
    return operands[0]._replace(high_range=False) if is_looked_up else operands[0]


@_estimate.register
def _of_concat(op: ir.Concat, t: Tensor, operands: _Operands) -> Values:
    parts = [v for x, v in zip(t.inputs, operands, strict=True) if t.is_constant or not x.is_constant]
    some = all if t.is_constant else any
    whole = some([v.whole for v in parts]) and not isinstance(op, ir.Append)  # a cache holds features
    peak, floor = max([v.peak for v in operands]), max([v.floor for v in operands])
    return Values(peak, floor, some([v.high_range for v in parts]), whole)


@_estimate.register
def _of_resample(op: ir.Resample, t: Tensor, operands: _Operands) -> Values:
    return operands[0]._replace(whole=False)


@_estimate.register
def _of_pool(op: ir.Pool, t: Tensor, operands: _Operands) -> Values:
    return operands[0] if op.kind == "max" or op.scale == 1 else operands[0]._replace(whole=False)


@_estimate.register
def _of_reduce(op: ir.Reduce, t: Tensor, operands: _Operands) -> Values:
    ((peak, floor, high_range, whole),) = operands
    if op.kind == "variance":
        return Values(peak * peak, floor * floor, high_range=True)
    return Values(peak, floor, high_range or op.kind == "prod", whole and op.kind != "mean")


@_estimate.register
def _of_product(op: ir.Product, t: Tensor, operands: _Operands) -> Values:
    a, b = operands
    has_weights = weights_of(t) is not None
    spread = math.sqrt(depth_of(t) or 1) if has_weights else 1.0
    # Two computed operands are hardly ever both whole numbers, and weights that are all 0 are placeholders
    # for real ones.
    whole = has_weights and a.whole and b.whole and a.peak * b.peak > 0
    return Values(a.peak * b.peak * spread, a.floor * b.floor * spread, a.high_range and b.high_range, whole)


@_estimate.register
def _of_attention(op: ir.Attention, t: Tensor, operands: _Operands) -> Values:
    return Values(operands[2].peak, operands[2].floor)


@_estimate.register
def _of_function(op: ir.Elementwise, t: Tensor, operands: _Operands) -> Values:
    function, (peak, floor, high_range, whole) = op.function, operands[0]
    if function in ("add", "sub", "max", "where", "fma"):
        a, b = operands[-2:]
        high_range = function != "sub" and a.high_range and b.high_range
        return Values(max(a.peak, b.peak), max(a.floor, b.floor), high_range, a.whole and b.whole)
    if is_square(t):
        return Values(peak * peak, floor * floor, True, whole)
    if function == "mul":
        (x, y), (a, b) = t.inputs, operands
        # A probability stays one when it is scaled or masked, but not as a gate on features.
        high_range = (
            (a.high_range and b.high_range)
            or (a.high_range and not x.is_constant and (b.whole or y.is_constant))
            or (b.high_range and not y.is_constant and (a.whole or x.is_constant))
        )
        # An input that multiplies features is a mask or a table of rotations, so assume that it is not all 0.
        floor = a.floor * b.floor or (a.floor * b.peak if b.whole and not x.is_constant else 0.0)
        floor = floor or (b.floor * a.peak if a.whole and not y.is_constant else 0.0)
        return Values(a.peak * b.peak, floor, high_range, a.whole and b.whole)
    if function == "div" and t.inputs[1].is_constant:
        scale = 1 / operands[1].peak if operands[1].peak else 1.0
        return Values(peak * scale, floor * scale, high_range)
    if function in ("div", "pow"):
        return Values(1.0, floor, high_range)
    if function in EXPONENTIALS:
        return _HIGH_RANGE
    if function in _OF_ORDER_ONE:
        return _ORDINARY
    if function in ROUNDINGS or function in COMPARISONS:
        return Values(max(peak, 1.0) if function in ROUNDINGS else 1.0, floor, whole=True)
    if function == "sqrt":
        return Values(math.sqrt(peak), math.sqrt(floor), high_range)
    if function == "min":  # a constant upper bound says nothing of the values' magnitude
        return operands[t.inputs[0].is_constant]
    # Near zero, every remaining function is about as large as its operand.
    return Values(peak, floor, high_range, whole and function in ("copy", "neg", "abs", "clip", "fmod"))


def least_magnitude(constant: Tensor, values: Values) -> float:
    """The least magnitude among a constant's values that are not 0."""
    array = stored(constant)
    if array is None:
        return values.peak
    return float(np.abs(array, dtype=np.float32).min(initial=np.inf, where=array != 0))


def has_small_channel(product: Tensor, weights: Tensor) -> bool:
    """Whether fp16 would flush all the weights of one output, or all those of one input."""
    source = stored(weights)
    if source is None or source.dtype != np.float32 or ir.Pattern([weights]).dims:
        return False
    (array,) = ir.evaluate([weights], {})
    for axis in (1, 2) if isinstance(product.op, ir.Conv) else (-2, -1):
        channels = np.moveaxis(array, axis, 0)
        firsts = channels.T[(0,) * (array.ndim - 1)]
        peaks = np.abs(channels[np.abs(firsts) < SMALL]).max(tuple(range(1, array.ndim)), initial=0)
        if ((peaks > 0) & (peaks < SMALL)).any():
            return True
    return False
