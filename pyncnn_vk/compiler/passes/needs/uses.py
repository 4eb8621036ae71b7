"""The backward pass: the precision that a tensor's readers need of it.

What a primitive needs of its operands follows from what is needed of its result.
"""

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

_SHALLOW = 16  # A product with at most this many terms is a change of coordinates, and is as quick in fp32.
_LOG_FLOOR = 2.0**-4  # a constant this large, added before a logarithm, hides the noise of fp16
_STEEP_POWER = 8
_PERIODIC = frozenset(("sin", "cos", "tan", "fmod"))
# These have an infinite slope somewhere.
_SINGULAR = frozenset(("rsqrt", "atan2", "asin", "acos", "acosh", "atanh"))


class Need(enum.IntEnum):
    """Why a tensor must stay in fp32. Each need spreads further towards the inputs than the one before."""

    NOTHING = 0
    # It feeds an index, a quantisation or a comparison, where being one step off does little harm. This
    # spreads back to the nearest product with many terms.
    STEP = 1
    # Its small values matter, as a divisor's do. This spreads back to the nearest products, and includes
    # them.
    RANGE = 2
    # It feeds a logarithm, so the rounding errors of large values must not drown the small ones either. This
    # spreads back to an exponential.
    LOGARITHM = 3
    # It is an angle or an id, or gets rounded, so all its digits matter. This spreads back to a function with
    # bounded results.
    DIGITS = 4


class Use(NamedTuple):
    least: float  # the magnitude below which its values make no difference
    need: Need = Need.NOTHING
    counted: bool = False  # whether its values must stay exact if they are whole numbers

    @property
    def is_exposed(self) -> bool:
        """Whether it would show in the result if fp16 flushed the tensor's small values to zero."""
        return self.least < SMALL

    def joined(self, other: Use) -> Use:
        return Use(min(self.least, other.least), max(self.need, other.need), self.counted or other.counted)


RESULT = Use(0.0, counted=True)
_ABSOLUTE = Use(1.0)  # only the absolute error matters, not the relative one, as in an exponent
# The condition of a `where` needs nothing: an activation's branches agree where it switches between them.
_CONDITION = Use(math.inf)
_Uses = Sequence[Use]


def operand_uses(t: Tensor, use: Use, known: Known) -> dict[Tensor, Use]:
    """The use that `t` makes of each operand that is not a constant, given the use of `t` itself."""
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
    """The use of the operand of a function such as sigmoid or softmax.

    Its results are of order 1 at most, and even the smallest of them come from moderate operands.
    """
    return Use(0.0, Need.RANGE) if use.need is Need.DIGITS else _ABSOLUTE


def _steep(use: Use) -> Use:
    return Use(0.0, max(use.need, Need.RANGE))


def _scaled(use: Use, factor: float, gain: float) -> Use:
    """The use of an operand that is multiplied by constants.

    `factor` is the largest of them, and `gain` is how much the operand's magnitude grows overall.
    """
    need = max(use.need, Need.RANGE) if LARGE <= factor < math.inf else use.need
    return Use(use.least / gain if 0 < gain < math.inf else use.least, need, use.counted)


def _through_product(use: Use) -> Use:
    return use if not use.need or use.need > Need.RANGE else use._replace(need=Need.NOTHING)


@singledispatch
def _asked(op: ir.Op, t: Tensor, use: Use, known: Known) -> _Uses:
    """The use of each operand. By default a primitive passes its own use on, which is always safe."""
    return [use] * len(t.inputs)


@_asked.register
def _by_cast(op: ir.Cast, t: Tensor, use: Use, known: Known) -> _Uses:
    if op.to == "float32":
        return [use]
    return [Use(1.0, max(use.need, Need.STEP) if op.to == "int32" else Need.STEP)]


@_asked.register
def _by_gather(op: ir.Gather, t: Tensor, use: Use, known: Known) -> _Uses:
    """An index into a constant table must be exact: its rows are unrelated, unlike neighbouring pixels."""
    return [use, Use(1.0, Need.DIGITS if t.inputs[0].is_constant else Need.STEP)]


@_asked.register
def _by_pool(op: ir.Pool, t: Tensor, use: Use, known: Known) -> _Uses:
    return [use._replace(need=Need.NOTHING) if use.need is Need.STEP and op.kind == "max" else use]


@_asked.register
def _by_reduce(op: ir.Reduce, t: Tensor, use: Use, known: Known) -> _Uses:
    """A sum of squares is dominated by its largest terms, so it suffers only if a whole row is small."""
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
        return [_ABSOLUTE if known[x].high_range and not use.need else use for x in t.inputs]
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
    """A term that never gets small hides what fp16 loses of a far smaller one."""
    a, b = known[t.inputs[0]], known[t.inputs[1]]
    adds = function in ("add", "sub")
    counted = use.counted or (adds and a.whole and b.whole)  # a difference of large numbers may be small
    if adds and not use.need:
        return [Use(max(use.least, min(other.floor, 1.0)), use.need, counted) for other in (b, a)]
    if not use.need and not use.is_exposed:
        return [use] * 3
    # Here each element's small values matter. A computed term might be zero or cancel, so only a positive
    # constant is sure to hide their loss.
    floor = floor_of(t)
    need = Need.NOTHING if use.need is Need.LOGARITHM and floor >= _LOG_FLOOR else use.need
    return [Use(max(use.least, min(floor, 1.0)), need, counted)] * 3


def _as_factor(x: Tensor, other: Tensor, use: Use, known: Known) -> Use:
    peak, _, high_range, whole = known[other]
    if other.is_constant:
        return _scaled(use, peak, peak)
    is_gate = known[x].high_range and not (high_range or whole)
    return _ABSOLUTE if is_gate and not use.need else use


def _by_quotient(x: Tensor, divisor: Tensor, use: Use, known: Known) -> _Uses:
    if divisor.is_constant:
        scale = 1 / (least_magnitude(divisor, known[divisor]) or 1)
        return [_scaled(use, scale, scale)]
    both_vanish = known[x].may_vanish and known[divisor].may_vanish and floor_of(divisor) < SMALL
    return [use._replace(least=0.0) if both_vanish else use, _steep(use)]
