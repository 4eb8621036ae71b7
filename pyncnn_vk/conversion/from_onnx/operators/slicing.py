"""Operators that cut parts out of a tensor, or put a border around it."""

import math
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import sympy

from ....layers.common.blob_axes import UNSET
from ..axis_groups import around, group_axes, plain_shape
from ..extents import Extent, is_fixed, replaced, tidy, whole_steps
from ..translator import Translator, translates
from ..values import Node, Value, scalar_of
from ..writer import Formulas

_ENDLESS = 1 << 30  # exporters write the largest integer for "to the end"
_PAD_TYPES = {"constant": 0, "edge": 1, "reflect": 2}
_PAD_KEYS = (7, 8), (0, 1), (2, 3)  # before and after, for the last three axes


@translates("Slice")
def _slice(t: Translator, node: Node) -> Value:
    x, starts, ends = node.inputs[0], node.numbers("starts", 1), node.numbers("ends", 2)
    axes = node.numbers("axes", 3) or range(len(starts))
    for axis, start, end, step in zip(
        axes, starts, ends, node.numbers("steps", 4) or [1] * len(starts), strict=True
    ):
        axis %= len(x.shape)
        if t.extents.in_sample(step) < 0:
            x, start, end, step = _flipped(t, x, axis), tidy(-1 - start), tidy(-1 - end), -step
            if t.extents.in_sample(start) > 0:  # unlike Python, ONNX moves a start before the axis onto it
                start = tidy(sympy.Min(start, _ENDLESS, x.shape[axis] - 1))
        x = _sliced(t, x, axis, start, end, step)
    return x


def _flipped(t: Translator, x: Value, axis: int) -> Value:
    groups = group_axes([x.shape], [axis])
    return t.layer("Flip", [t.blob(x, groups.of(x.shape))], {0: [groups.axis(axis)]})


def _position(t: Translator, index: Extent, extent: Extent) -> Extent:
    """One end of a slice, counted from the start of its axis. Its sign is taken to be as in the sample."""
    if is_fixed(index) and abs(index) >= _ENDLESS:
        return extent if index > 0 else 0
    return tidy(sympy.Max(index + extent, 0) if t.extents.in_sample(index) < 0 else sympy.Min(index, extent))


def _sliced(t: Translator, x: Value, axis: int, start: Extent, end: Extent, step: Extent) -> Value:
    extent = x.shape[axis]
    first, last = _position(t, start, extent), _position(t, end, extent)
    if t.extents.in_sample(last - first) > 0:
        # Crop refuses to give nothing, so the formulas need to be right only for slices that hold something.
        first = start if t.extents.in_sample(start) >= 0 else first
        last = tidy(end + extent) if t.extents.in_sample(end) < 0 else last
    steps = whole_steps(last - first, step)
    may_be_empty = t.extents.in_sample(steps) <= 0 or not is_fixed(step)
    count = t.extents.named(sympy.Max(steps, 0) if may_be_empty else steps)
    if is_fixed(count) and count <= 0:
        return np.zeros(replaced(tuple(int(t.extents.in_sample(n)) for n in x.shape), axis, 0), x.dtype)
    if may_be_empty:
        positions = t.op("Mul", t.count(count), step)
        return t.op("Gather", x, t.op("Add", positions, first), axis=axis)
    if step > 1 and count != 1:
        return _strided(t, x, axis, first, count, step)
    if count == extent:
        return x
    return cropped(t, x, axis, first, tidy(first + 1) if step > 1 else last, count)


def cropped(
    t: Translator, x: Value, axis: int, first: Extent, last: Extent, count: Extent, may_end_at_0: bool = False
) -> Value:
    """The `count` values from `first` up to `last`, which must both lie within the axis."""
    shape, groups = replaced(x.shape, axis, count), group_axes([x.shape], [axis])
    # Counted from the end of its axis, a bound may be fixed.
    start, end = (n if is_fixed(n) else tidy(n - x.shape[axis]) for n in (first, last))
    if is_fixed(start, end) and UNSET not in (start, end):
        params: dict[int, Any] = {9: [start], 10: [end or 2 * _ENDLESS - 1], 11: [groups.axis(axis)]}
    else:
        # Crop reads an end of 0 as the whole axis. One far below 0 makes it report the empty slice.
        if may_end_at_0:  # SymPy takes a rounded extent to be positive, so this one is counted from the end
            end = tidy(last - x.shape[axis])
        else:
            end = last if sympy.sympify(last).is_positive else last - (1 - sympy.Min(last, 1)) * _ENDLESS
        params = {19: Formulas([first]), 20: Formulas([end]), 21: Formulas([groups.axis(axis)])}
    blob = t.blob(x, groups.of(x.shape))
    return replace(
        t.layer("Crop", [blob], params, stored=groups.of(shape), shape=shape), is_fed_ids=blob.is_fed_ids
    )


def _strided(t: Translator, x: Value, axis: int, first: Extent, count: Extent, step: int) -> Value:
    """Crop has no steps, so the axis is folded into rows of `step` values, of which one column is kept."""
    shape, end = x.shape, tidy(first + count * step)
    if not is_fixed(end, shape[axis]) or end > shape[axis]:
        x = t.op("Pad", x, [0, step - 1], None, [axis])
    span = cropped(t, x, axis, first, end, tidy(count * step), may_end_at_0=True)
    column = t.narrow(t.reshape(span, replaced(shape, axis, count, step)), axis + 1, 0, 1)
    return t.reshape(column, replaced(shape, axis, count))


@translates("Split")
def _split(t: Translator, node: Node) -> tuple[Value, ...]:
    x, axis, count = node.inputs[0], node.axis(0), node.output_count
    lengths = node.numbers("split", 1)
    if not lengths:
        part = whole_steps(x.shape[axis], count)
        lengths = [part] * (count - 1) + [x.shape[axis] - part * (count - 1)]
    lengths = list(map(t.extents.named, lengths))
    if not is_fixed(*lengths) or 0 in lengths:
        bounds = zip(accumulate(lengths, initial=0), lengths, strict=False)
        return tuple(
            cropped(t, x, axis, at, at + n, n) if n != 0 else t.narrow(x, axis, 0, 0) for at, n in bounds
        )
    groups, shapes = group_axes([x.shape], [axis]), [replaced(x.shape, axis, n) for n in lengths]
    outputs = [(groups.of(shape), x.dtype) for shape in shapes]
    parts = t.writer.add(
        "Slice", [t.blob(x, groups.of(x.shape))], {0: lengths, 1: groups.axis(axis)}, outputs
    )
    return tuple(map(t.reshape, parts, shapes))


@translates("Pad", folds=False)
def _pad(t: Translator, node: Node) -> Value:
    x, pads, mode = node.inputs[0], node.numbers("pads", 1), node.get("mode", "constant")
    value = np.array(node.get("value", 0), x.dtype) if node.input(2) is None else node.inputs[2]
    axes = [axis % len(x.shape) for axis in node.numbers("axes", 3)] or range(len(x.shape))
    sides = {axis: pair for axis, *pair in zip(axes, pads, pads[len(axes) :], strict=False) if pair != [0, 0]}
    number = scalar_of(value)
    is_plain = mode in _PAD_TYPES and number is not None and math.isfinite(number)
    plain = {axis: pair for axis, pair in sides.items() if is_plain and is_fixed(*pair) and min(pair) >= 0}
    for axis in sides.keys() - plain.keys():
        x = _padded_by_index(t, x, axis, sides[axis][0], sides[axis][1], mode, value)
    params = {4: _PAD_TYPES.get(mode), 5: number}
    rank, stored = len(x.shape), plain_shape(x.shape)
    if plain and min(plain) >= rank - min(2, len(stored)):
        return _padding(t, x, plain, params)
    for axis, pair in plain.items():
        grown = replaced(x.shape, axis, tidy(x.shape[axis] + sum(pair)))
        x = t.reshape(_padding(t, t.reshape(x, (1, *around(x.shape, axis, axis))), {2: pair}, params), grown)
    return x


def _padding(t: Translator, x: Value, sides: dict[int, list[int]], params: dict[int, Any]) -> Value:
    """One Padding layer, for pads along the last two axes."""
    shape = tuple(tidy(n + sum(sides.get(axis, ()))) for axis, n in enumerate(x.shape))
    for axis, pair in sides.items():
        params = params | dict(zip(_PAD_KEYS[axis - len(shape)], pair, strict=True))
    return t.layer("Padding", [t.blob(x)], params, stored=plain_shape(shape), shape=shape)


def _padded_by_index(
    t: Translator, x: Value, axis: int, before: Extent, after: Extent, mode: str, value: Value
) -> Value:
    """Padding takes only fixed pads. These may follow the input's shape, and may be 0 or negative."""
    extent = x.shape[axis]
    if is_fixed(before, after) and max(before, after) <= 0:
        return t.narrow(x, axis, -before, tidy(extent + after))
    places = t.op("Sub", t.count(t.extents.named(before + extent + after)), before)
    if mode == "wrap":
        sources = t.op("Mod", places, extent)
    elif mode == "reflect":
        sources = t.op("Sub", extent - 1, t.op("Abs", t.op("Sub", t.op("Abs", places), extent - 1)))
    else:
        sources = t.op("Min", t.op("Max", places, 0), extent - 1)
    y = t.op("Gather", x, sources, axis=axis)
    if mode != "constant":
        return y
    is_inside = t.reshape(t.op("Equal", places, sources), places.shape + (1,) * (len(x.shape) - 1 - axis))
    return t.op("Where", is_inside, y, t.reshape(value, ()))
