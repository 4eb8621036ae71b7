"""Reduces long rows in several levels, so that a reduction, normalisation or softmax fills the device."""

import math
from dataclasses import replace

import numpy as np

from ... import ir
from ...integers import ceil_div
from ...ir import Tensor
from ..passes.boundary import exceeds_binding
from ..target import Target
from .chooser import NECESSARY, candidate

_LONGEST_ROW = 1 << 16
_SHARED_ROW = 1 << 13  # a row of this length is long if it would leave cores idle
_SHARED_COST = 0.75
_PART_LENGTH = 1024
_IDENTITY = {"sum": 0.0, "mean": 0.0, "prod": 1.0}


def _too_long(t: Tensor, target: Target) -> float | None:
    assert isinstance(t.op, ir.AlongRows)
    (x,), axes = t.inputs, t.op.row_axes
    if _passes_a_limit(x, axes, target):
        return NECESSARY
    return _SHARED_COST if _leaves_cores_idle(x, axes, target) else None


@candidate("long-rows", ir.Reduce, ir.Normalize, ir.Softmax, cost=_too_long, optional=False)
def in_levels(t: Tensor, target: Target) -> Tensor:
    op, (x,) = t.op, t.inputs
    if isinstance(op, ir.Reduce):
        return _reduce(x, op, target)
    if isinstance(op, ir.Normalize):
        return _normalize(x, op, target)
    assert isinstance(op, ir.Softmax)
    powers = ir.elementwise("exp", x - _reduce(x, ir.Reduce("max", op.row_axes), target))
    return powers / _reduce(powers, ir.Reduce("sum", op.row_axes), target)


def _is_long(x: Tensor, axes: tuple[int, ...], target: Target) -> bool:
    return _leaves_cores_idle(x, axes, target) or _passes_a_limit(x, axes, target)


def _leaves_cores_idle(x: Tensor, axes: tuple[int, ...], target: Target) -> bool:
    length = math.prod(x.shape[a] for a in axes)
    # A lone row's quads lie along it, so one workgroup gets through it sooner than further levels would.
    few_rows = length >= _SHARED_ROW and 1 < x.size // length < 4 * target.capabilities.cores
    return few_rows and bool(_first_level_axes(x, axes))


def _passes_a_limit(x: Tensor, axes: tuple[int, ...], target: Target) -> bool:
    length = math.prod(x.shape[a] for a in axes)
    return length > _LONGEST_ROW or (exceeds_binding(x, target) and length > _PART_LENGTH // 16)


def _first_level_axes(x: Tensor, axes: tuple[int, ...]) -> tuple[int, ...]:
    """Returns `axes` without a picture's height, so that the first level reduces each line; or none."""
    wide = [a for a in axes if x.shape[a] > 1]
    return tuple(a for a in wide if a != wide[-2]) if len(wide) > 1 else ()


def _reduce(x: Tensor, op: ir.Reduce, target: Target) -> Tensor:
    if not _is_long(x, op.axes, target):
        return ir.apply(op, x)
    if op.kind == "variance":
        return _moments(x, op.axes, target)[1]
    if first := _first_level_axes(x, op.axes):
        return _reduce(_reduce(x, replace(op, axes=first), target), op, target)
    axis = max(op.axes, key=lambda a: x.shape[a])
    length = x.shape[axis]
    if length <= _LONGEST_ROW:
        return ir.apply(op, x)
    parts = ceil_div(length, _PART_LENGTH)
    after = tuple(parts * _PART_LENGTH - length if a == axis else 0 for a in range(x.rank))
    identity = _IDENTITY.get(op.kind)
    padded = ir.pad(x, (0,) * x.rank, after, "edge" if identity is None else "constant", identity or 0.0)
    rows = ir.reshape(padded, (*x.shape[:axis], parts, _PART_LENGTH, *x.shape[axis + 1 :]))
    partial = ir.apply(replace(op, axes=(axis + 1,)), rows)
    if op.kind == "mean":
        partial = partial * ir.table((1,) * partial.rank, "float32", np.divide, parts * _PART_LENGTH, length)
    return _reduce(ir.reshape(partial, (*x.shape[:axis], parts, *x.shape[axis + 1 :])), op, target)


def _moments(x: Tensor, axes: tuple[int, ...], target: Target) -> tuple[Tensor, Tensor]:
    """The mean and the variance of long rows."""

    def reduced(values: Tensor, kind: ir.Reduction, along: tuple[int, ...] = axes) -> Tensor:
        return _reduce(values, ir.Reduce(kind, along), target)

    if first := _first_level_axes(x, axes):
        # The whole's variance is the mean of the rows' variances plus the variance of their means.
        means, variances = reduced(x, "mean", first), reduced(x, "variance", first)
        return reduced(means, "mean"), reduced(variances, "mean") + reduced(means, "variance")
    mean = reduced(x, "mean")
    return mean, reduced((x - mean) * (x - mean), "mean")


def _normalize(x: Tensor, op: ir.Normalize, target: Target) -> Tensor:
    if op.centre:
        mean, variance = _moments(x, op.axes, target)
        return (x - mean) * ir.elementwise("rsqrt", variance + op.eps)
    return x * ir.elementwise("rsqrt", _reduce(x * x, ir.Reduce("mean", op.axes), target) + op.eps)
