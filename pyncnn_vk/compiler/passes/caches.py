"""Key/value caches. They lie token after token, so that appending writes behind what is there.

A cache that stays on the device is bound from outside the plan. Heads that a model repeats for grouped
queries are stored, and read, once.
"""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from ... import ir
from ...ir import Shape, Tensor
from ...ir.symbolic import fixed
from ...plan.compiled import CacheForm
from ..layout import Layout, make_layout
from ..ops import Convert, Halved
from ..target import Target

TOKEN_AXIS, FEATURE_AXIS = 2, 3


def cache_layout(shape: Shape, element: str) -> Layout:
    """The layout of a cache. The runtime reads caches back by the same rule; see `CacheForm`."""
    return make_layout(shape, element, FEATURE_AXIS, 4, (TOKEN_AXIS,))


@dataclass(frozen=True)
class BoundCache(ir.Input):
    """An input that is on the device already."""

    element: str


@dataclass(frozen=True)
class Cache(ir.Concat):
    """A cache with its new tokens. Its operands are written into its memory, unless one is a BoundCache."""

    element: str
    kept: bool = False  # it outlives the run


def extended_in_place(cache: Tensor) -> Tensor | None:
    return cache.inputs[0] if isinstance(cache.inputs[0].op, BoundCache) else None


def is_kept(t: Tensor) -> bool:
    return isinstance(t.op, Cache) and t.op.kept


def bind_caches(
    outputs: Sequence[Tensor], forms: Mapping[Tensor, CacheForm], resident: Container[int], target: Target
) -> list[tuple[Tensor, int]]:
    """The outputs, each with how often the caller sees its heads. Only a resident cache's can repeat.

    `forms` has the inputs that are caches on the device, and `resident` numbers outputs.
    """
    order = ir.topological(outputs, lambda t: not t.is_constant)
    if not forms and not any(isinstance(t.op, ir.Append | ir.Attention) for t in order):
        return [(t, 1) for t in outputs]
    wanted = {t for number, t in enumerate(outputs) if number in resident}
    taken: set[Tensor] = set()

    def rule(t: Tensor, twin: Tensor) -> Tensor:
        if form := forms.get(t):
            assert isinstance(t.op, ir.Input)
            shape = ir.with_extent(t.shape, 1, t.shape[1] // form.repeats)
            stored = Tensor(BoundCache(t.op.name, form.element), (), shape, t.dtype, False)
            return repeated_heads(stored, form.repeats)
        if isinstance(t.op, ir.Append):
            return _as_cache(twin, t in wanted, taken, target)
        if isinstance(t.op, ir.Attention):
            q, k, v, *mask = twin.inputs
            (k, v), _ = _without_common_repeats([k, v])
            return twin.with_inputs((q, k, v, *mask))
        return twin

    results = []
    for number, twin in enumerate(ir.rewrite(outputs, rule)):
        stored, repeats = _unrepeated(twin)
        stays = number in resident and (is_kept(stored) or isinstance(stored.op, BoundCache))
        results.append(
            (stored, repeats) if stays else (Tensor.elementwise("copy", twin) if is_kept(twin) else twin, 1)
        )
    return results


def _as_cache(append: Tensor, kept: bool, taken: set[Tensor], target: Target) -> Tensor:
    halves = target.precision.half_quads and not (append.origin and append.origin.precise)
    (*old, new), repeats = _without_common_repeats(append.inputs)
    shape = ir.with_extent(append.shape, 1, append.shape[1] // repeats)
    if halves and not new.is_constant:
        new = ir.apply(Halved(), new)  # so that the values do not depend on where the cache was kept
    # The size is that of the caller's shape, so that this choice does not depend on the cache's form either.
    too_large = cache_layout(append.shape, "f32").nbytes > target.capabilities.binding_bytes // 2
    if too_large or shape[FEATURE_AXIS] == 1 or any(x.is_constant for x in (*old, new)):
        return repeated_heads(ir.concat([*old, new], TOKEN_AXIS), repeats)
    bound = old[0].op.element if old and isinstance(old[0].op, BoundCache) else None
    # Values from the host or from a run in fp32 keep their digits.
    element = "f16" if halves and (not old or bound == "f16") else "f32"
    parts = [ir.apply(Convert(FEATURE_AXIS), x) for x in (*old, new)]
    if bound == element and old[0] not in taken:
        taken.add(old[0])
        parts[0] = old[0]
    return repeated_heads(ir.apply(Cache(TOKEN_AXIS, element, kept), *parts), repeats)


def repeated_heads(x: Tensor, repeats: int) -> Tensor:
    n, heads, *rest = x.shape
    copies = ir.broadcast(ir.reshape(x, (n, heads, 1, *rest)), (n, heads, repeats, *rest))
    return ir.reshape(copies, (n, heads * repeats, *rest))


def _unrepeated(x: Tensor) -> tuple[Tensor, int]:
    """The inverse of `repeated_heads`, however a model spells it."""
    copies = x.inputs[0] if isinstance(x.op, ir.Reshape) and x.rank == 4 else None
    if copies is None or not isinstance(copies.op, ir.Slice) or 0 not in copies.op.steps:
        return x, 1
    (source,), axis = copies.inputs, copies.op.steps.index(0)
    repeats = copies.shape[axis]
    only_repeats = copies.op.steps == ir.with_extent((1,) * copies.rank, axis, 0) and (
        source.shape == ir.with_extent(copies.shape, axis, 1)
    )
    if (
        only_repeats
        and math.prod(copies.shape[axis + 1 :]) == math.prod(x.shape[2:])
        and not x.shape[1] % repeats
    ):
        return ir.reshape(source, ir.with_extent(x.shape, 1, x.shape[1] // repeats)), fixed(repeats)
    return x, 1


def _without_common_repeats(tensors: Sequence[Tensor]) -> tuple[Sequence[Tensor], int]:
    stored, repeats = zip(*map(_unrepeated, tensors), strict=True)
    return (stored, repeats[0]) if len(set(repeats)) == 1 else (tensors, 1)
