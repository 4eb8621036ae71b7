"""Picks a kernel for each primitive, from the candidates that the kernels' modules register.

A candidate rewrites its primitive into what its kernel computes. So weights are laid out after the choice.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ... import ir
from ...ir import Tensor
from ..passes.boundary import as_input
from ..target import Target, TooLargeError, Tunable
from ..tunings import UNTUNED, tuned_choice
from .tile_space import TileSpace

# A rewrite takes a tensor and a Target, and if its candidate has `tiles`, perhaps a tile that tuning chose.
Rewrite = Callable[..., Tensor]
# A candidate's time, as a share of the time of the primitive's most general kernel, or None if it declines.
Cost = Callable[[Tensor, Target], float | None]

Tiles = Callable[[Tensor, Target], TileSpace]
NECESSARY = 0.0  # the cost of a candidate where the others would pass one of the device's limits


@dataclass(frozen=True)
class Candidate:
    name: str
    primitive: type[ir.Op]  # or a whole family
    cost: Cost
    rewrite: Rewrite
    optional: bool  # others can stand in for it, so it can be switched off
    tiles: Tiles | None  # what tuning may choose from


CANDIDATES: list[Candidate] = []


def candidate(
    name: str, *primitives: type[ir.Op], cost: Cost, optional: bool, tiles: Tiles | None = None
) -> Callable[[Rewrite], Rewrite]:
    """Registers a rewrite. It passes any primitive that it makes, and that needs a kernel, to `choose`."""

    def register(rewrite: Rewrite) -> Rewrite:
        CANDIDATES.extend(
            Candidate(name, primitive, cost, rewrite, optional, tiles) for primitive in primitives
        )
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


def offers(t: Tensor, target: Target) -> Iterator[Candidate]:
    """The candidates that take `t`, cheapest first. An optional one counts as wanted once it is reached."""
    target = target.suited_to(t)
    costs = {c: cost for c in _candidates_for(type(t.op)) if (cost := c.cost(t, target)) is not None}
    ranked = sorted(costs, key=lambda c: (c.name != target.preferred, costs[c]))
    return (c for c in ranked if not c.optional or target.may_use(c.name))


def choose(t: Tensor, target: Target) -> Tensor:
    """`t` in the form that its kernel computes. Its operands must have such forms already."""
    if t.is_constant:
        return t
    target = target.suited_to(t)
    chosen = as_input(t, target) if isinstance(t.op, ir.Input) else _rewritten(t, target)
    ir.stamp([chosen], t.origin)
    return chosen


def _rewritten(t: Tensor, target: Target) -> Tensor:
    usual = next(offers(t, target))
    if target.tunings is None or not usual.tiles:
        return usual.rewrite(t, target)
    task = target.task(t)
    kernel, tile = tuned_choice(task, target.tunings) or UNTUNED
    tuned = next((c for c in offers(t, target) if c.name == kernel), None) if kernel else None
    if tuned and tuned.tiles and tuned.tiles(t, target).has(tile):
        chosen = tuned.rewrite(t, target, tile)
    else:
        chosen = usual.rewrite(t, target)
    ir.stamp([chosen], replace(t.origin or ir.NO_LAYER, tunable=len(target.tunables)))
    target.tunables.append(Tunable(task, t, target))
    return chosen


def choose_all(outputs: Sequence[Tensor], target: Target, given: Container[Tensor] = ()) -> list[Tensor]:
    """Chooses kernels for all that lies between `outputs` and the inputs, or the tensors that are `given`."""

    def rule(t: Tensor, twin: Tensor) -> Tensor:
        try:
            return choose(twin, target)
        except ir.ShapeError as error:  # a tensor that only the device's form has is too large
            raise TooLargeError(f"in layer {t.origin.name if t.origin else ''!r}, {error}") from None

    return ir.rewrite(outputs, rule, given)


def written_as(formula: Tensor, t: Tensor, target: Target) -> Tensor:
    """Chooses kernels for `formula`, which computes `t` from its operands in other primitives."""
    ir.stamp([formula], t.origin)
    # A builder may have merged a new view with those that an operand ends in.
    views = ir.topological(t.inputs, lambda x: isinstance(x.op, ir.View))
    return choose_all([formula], target, {x for node in (t, *views) for x in node.inputs})[0]
