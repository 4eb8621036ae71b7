"""Picks a kernel for each primitive, from the candidates that the kernels' modules register.

A candidate rewrites its primitive into what its kernel computes. So weights are laid out after the choice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from .. import ir
from ..compiler import Target, TooLargeError
from ..compiler.boundary import as_input
from ..ir import Tensor

Rewrite = Callable[[Tensor, Target], Tensor]
# The time that it takes, as a share of the time of the primitive's most general kernel. None: it declines.
Cost = Callable[[Tensor, Target], float | None]

NECESSARY = 0.0  # the cost of a candidate where the others would pass one of the device's limits


@dataclass(frozen=True)
class Candidate:
    name: str
    primitive: type[ir.Op]  # or a whole family
    cost: Cost
    rewrite: Rewrite
    optional: bool  # others can stand in for it, so it can be switched off


CANDIDATES: list[Candidate] = []


def candidate(
    name: str, *primitives: type[ir.Op], cost: Cost, optional: bool
) -> Callable[[Rewrite], Rewrite]:
    """Registers a rewrite. It passes any primitive that it makes, and that needs a kernel, to `choose`."""

    def register(rewrite: Rewrite) -> Rewrite:
        CANDIDATES.extend(Candidate(name, primitive, cost, rewrite, optional) for primitive in primitives)
        _candidates_for.cache_clear()
        return rewrite

    return register


def general(t: Tensor, target: Target) -> float:
    """The cost of a kernel that takes every case."""
    return 1.0


def optional_kernels() -> list[str]:
    return sorted({c.name for c in CANDIDATES if c.optional})


@cache
def _candidates_for(primitive: type[ir.Op]) -> list[Candidate]:
    found = [c for c in CANDIDATES if issubclass(primitive, c.primitive)]
    if not found:
        raise TypeError(f"no kernel is a candidate for {primitive.__name__}")
    return found


def offers(t: Tensor, target: Target) -> list[Candidate]:
    """The candidates that take `t`, cheapest first."""
    target = target.suited_to(t)
    allowed = [c for c in _candidates_for(type(t.op)) if not (c.optional and c.name in target.kernels_off)]
    costs = {c: cost for c in allowed if (cost := c.cost(t, target)) is not None}
    return sorted(costs, key=costs.__getitem__)


def choose(t: Tensor, target: Target) -> Tensor:
    """`t` in the form that its kernel computes. Its operands must have such forms already."""
    if t.is_constant:
        return t
    target = target.suited_to(t)
    chosen = as_input(t, target) if isinstance(t.op, ir.Input) else offers(t, target)[0].rewrite(t, target)
    ir.stamp([chosen], t.origin)
    return chosen


def choose_all(outputs: Sequence[Tensor], target: Target, given: Iterable[Tensor] = ()) -> list[Tensor]:
    """Likewise for all that lies between `outputs` and the inputs, or the tensors that are `given`."""
    chosen = {t: t for t in given}
    for t in ir.topological(outputs, lambda t: not t.is_constant and t not in chosen):
        try:
            chosen[t] = choose(t.with_inputs(tuple([chosen.get(x, x) for x in t.inputs])), target)
        except ir.ShapeError as error:  # a tensor that only the device's form has is too large
            raise TooLargeError(f"in layer {t.origin.name if t.origin else ''!r}, {error}") from None
    return [chosen.get(output, output) for output in outputs]


def written_as(formula: Tensor, t: Tensor, target: Target) -> Tensor:
    """Chooses kernels for `formula`, which computes `t` from its operands in other primitives."""
    ir.stamp([formula], t.origin)
    # A builder may have merged a new view with those that an operand ends in.
    views = ir.topological(t.inputs, lambda x: isinstance(x.op, ir.View))
    return choose_all([formula], target, [x for node in (t, *views) for x in node.inputs])[0]
