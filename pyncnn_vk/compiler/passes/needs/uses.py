"""What a tensor's readers ask of it. What a primitive asks of its operands follows from its own use."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from functools import singledispatch
from typing import NamedTuple

from .... import ir
from ....ir import Tensor
from .patterns import depth_of, floor_of, is_negated, is_square, scalar, weights_of
from .values import COMPARISONS, EXPONENTIALS, LARGE, ROUNDINGS, SMALL, Known, least_magnitude

_SHALLOW = 16  # a product with no more terms is a change of coordinates, and as quick in fp32
_LOG_FLOOR = 2.0**-4  # what is added before a logarithm hides the noise of fp16 from this size on
_STEEP_POWER = 8
_PERIODIC = frozenset(("sin", "cos", "tan", "fmod"))
_SINGULAR = frozenset(("rsqrt", "atan2", "asin", "acos", "acosh", "atanh"))  # infinitely steep somewhere


class Need(enum.IntEnum):
    """Why a tensor stays in fp32. Each reaches further towards the inputs than the one before."""

    NOTHING = 0
    STEP = 1  # it picks a pixel, a level or a side, and the next one is about as good: up to a deep product
    RANGE = 2  # its small values count, as a divisor's do: up to the nearest products, and with those
    LOGARITHM = 3  # and the noise of large values must not drown them: up to an exponential
    DIGITS = 4  # it is an angle, an id or is rounded: up to a function that bounds it


class Use(NamedTuple):
    least: float  # the magnitude below which its values make no difference
    need: Need = Need.NOTHING
    counted: bool = False  # if it holds whole numbers, they must stay the same

    @property
    def is_exposed(self) -> bool:
        """Nothing hides it if fp16 flushes its values."""
        return self.least < SMALL

    def joined(self, other: Use) -> Use:
        return Use(min(self.least, other.least), max(self.need, other.need), self.counted or other.counted)


RESULT = Use(0.0, counted=True)
_ABSOLUTE = Use(1.0)  # as of an exponent: it is the error that matters, not its share of the value
_CONDITION = Use(math.inf)  # of an activation, whose branches meet where it turns
_Uses = Sequence[Use]


def operand_uses(t: Tensor, use: Use, known: Known) -> dict[Tensor, Use]:
    """For those that are not constants."""
    if use.counted and not known[t].whole:
        use = Use(use.least, use.need)
    uses: dict[Tensor, Use] = {}
    for x, asked in zip(t.inputs, _asked(t.op, t, use, known), strict=False):
        if x.is_constant:
            continue
        if asked.need and t.origin and t.origin.self_contained:
            asked = asked._replace(need=min(asked.need, max(use.need, Need.STEP)))
        if asked.need is Need.RANGE and not asked.is_exposed:
            asked = asked._replace(need=Need.NOTHING)
        uses[x] = uses[x].joined(asked) if x in uses else asked
    return uses


def _bounded(use: Use) -> Use:
    """For the operand of what gives values of order 1, or any small value from a moderate one."""
    return Use(0.0, Need.RANGE) if use.need is Need.DIGITS else _ABSOLUTE


def _steep(use: Use) -> Use:
    return Use(0.0, max(use.need, Need.RANGE))


def _scaled(use: Use, factor: float, gain: float) -> Use:
    """`factor` is the largest constant that the operand is multiplied by, and `gain` its growth in all."""
    need = max(use.need, Need.RANGE) if LARGE <= factor < math.inf else use.need
    return Use(use.least / gain if 0 < gain < math.inf else use.least, need, use.counted)


def _through_product(use: Use) -> Use:
    return use if not use.need or use.need > Need.RANGE else use._replace(need=Need.NOTHING)


@singledispatch
def _asked(op: ir.Op, t: Tensor, use: Use, known: Known) -> _Uses:
    """What moves or mixes values passes its use on. That is safe for any primitive."""
    return [use] * len(t.inputs)


@_asked.register
def _by_cast(op: ir.Cast, t: Tensor, use: Use, known: Known) -> _Uses:
    if op.to == "float32":
        return [use]
    return [Use(1.0, max(use.need, Need.STEP) if op.to == "int32" else Need.STEP)]


@_asked.register
def _by_gather(op: ir.Gather, t: Tensor, use: Use, known: Known) -> _Uses:
    """The rows of a table are unrelated, unlike neighbouring pixels."""
    return [use, Use(1.0, Need.DIGITS if t.inputs[0].is_constant else Need.STEP)]


@_asked.register
def _by_pool(op: ir.Pool, t: Tensor, use: Use, known: Known) -> _Uses:
    return [use._replace(need=Need.NOTHING) if use.need is Need.STEP and op.kind == "max" else use]


@_asked.register
def _by_reduce(op: ir.Reduce, t: Tensor, use: Use, known: Known) -> _Uses:
    """A sum of squares follows its largest terms, so only a whole row of small ones is lost."""
    (x,) = t.inputs
    terms = x if op.kind == "variance" else x.inputs[0] if is_square(x) else None
    if terms is not None and use.need <= Need.RANGE and known[terms].floor >= SMALL:
        return [_ABSOLUTE]
    return [use._replace(least=math.sqrt(use.least)) if op.kind == "variance" else use]


@_asked.register
def _by_normalize(op: ir.Normalize, t: Tensor, use: Use, known: Known) -> _Uses:
    if use.need is Need.DIGITS or known[t.inputs[0]].floor >= SMALL:
        return [_bounded(use)]
    least = math.sqrt(abs(op.eps))
    return [Use(least, Need.RANGE) if least < SMALL else Use(least * min(use.least, 1.0))]


@_asked.register(ir.Softmax)
@_asked.register(ir.Recurrent)
def _by_bounded(op: ir.Op, t: Tensor, use: Use, known: Known) -> _Uses:
    return [_bounded(use)] * len(t.inputs)


@_asked.register
def _by_attention(op: ir.Attention, t: Tensor, use: Use, known: Known) -> _Uses:
    return [_bounded(use), _bounded(use), _through_product(use), _ABSOLUTE]


@_asked.register
def _by_product(op: ir.Product, t: Tensor, use: Use, known: Known) -> _Uses:
    depth, weights = depth_of(t), weights_of(t)
    if use.need is not Need.STEP or depth is None or depth > _SHALLOW:
        use = _through_product(use)
    if weights is None:  # where probabilities weigh features, the large ones decide the result
        return [_ABSOLUTE if known[x].faint and not use.need else use for x in t.inputs]
    peak = known[weights].peak
    return [_scaled(use, peak, peak * math.sqrt(depth or 1))] * 2


@_asked.register
def _by_function(op: ir.Elementwise, t: Tensor, use: Use, known: Known) -> _Uses:
    function = op.function
    if function in ("add", "sub", "max", "clip"):
        return _by_sum(function, t, use, known)
    if is_square(t):
        return [use._replace(least=math.sqrt(use.least))]
    if function == "mul":
        x, y = t.inputs
        return [_as_factor(x, y, use, known), _as_factor(y, x, use, known)]
    if function == "div":
        return _by_quotient(t.inputs[0], t.inputs[1], use, known)
    if function in EXPONENTIALS or function == "cosh":
        return [use if function == "exp" and use.need is Need.DIGITS else _bounded(use)]
    if function in ("tanh", "erf") and use.need is Need.DIGITS:
        return [_bounded(use)]
    if function in _PERIODIC or (function in ROUNDINGS and use.need is not Need.STEP):
        return [Use(0.0, Need.DIGITS)] * 2
    if function == "where":
        return [_CONDITION, use, use]
    if function in COMPARISONS:
        steps = [Use(1.0, Need.DIGITS if known[x].whole else Need.STEP) for x in t.inputs]
        return [_CONDITION] * 2 if use.least == math.inf else steps
    if function == "log" or (function == "log1p" and is_negated(t.inputs[0])):
        return [Use(0.0, max(use.need, Need.LOGARITHM))]
    if function == "sqrt":
        return [use._replace(least=use.least * use.least)]
    if function in _SINGULAR or (function == "pow" and not 1 <= scalar(t.inputs[1]) <= _STEEP_POWER):
        return [_steep(use)] * 2
    return [use] * len(t.inputs)


def _by_sum(function: str, t: Tensor, use: Use, known: Known) -> _Uses:
    """A term that keeps its size hides what is lost of a far smaller one."""
    a, b = known[t.inputs[0]], known[t.inputs[1]]
    adds = function in ("add", "sub")
    counted = use.counted or (adds and a.whole and b.whole)  # a difference of large numbers may be small
    if adds and not use.need:
        return [Use(max(use.least, min(other.floor, 1.0)), use.need, counted) for other in (b, a)]
    if not use.need and not use.is_exposed:
        return [use] * 3
    # Each element counts now, and only a positive number is sure not to cancel it.
    floor = floor_of(t)
    need = Need.NOTHING if use.need is Need.LOGARITHM and floor >= _LOG_FLOOR else use.need
    return [Use(max(use.least, min(floor, 1.0)), need, counted)] * 3


def _as_factor(x: Tensor, other: Tensor, use: Use, known: Known) -> Use:
    peak, _, faint, whole = known[other]
    if other.is_constant:
        return _scaled(use, peak, peak)
    is_gate = known[x].faint and not (faint or whole)
    return _ABSOLUTE if is_gate and not use.need else use


def _by_quotient(x: Tensor, divisor: Tensor, use: Use, known: Known) -> _Uses:
    if divisor.is_constant:
        scale = 1 / (least_magnitude(divisor, known[divisor]) or 1)
        return [_scaled(use, scale, scale)]
    both_vanish = known[x].may_vanish and known[divisor].may_vanish and floor_of(divisor) < SMALL
    return [use._replace(least=0.0) if both_vanish else use, _steep(use)]
