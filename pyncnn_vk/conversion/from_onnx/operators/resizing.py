"""Resize: by ncnn's Interp where that computes the same, and otherwise one axis at a time."""

from functools import reduce
from typing import Any

import sympy

from ..extents import Extent, is_fixed, whole_steps
from ..translator import Translator, translates
from ..values import FLOAT, INTEGER, Node, Unsupported, Value, sizes
from ..writer import Formulas

_INTERP_TYPES = {"nearest": 1, "linear": 2, "cubic": 3}
_CUBIC = -0.75  # the coefficient of ncnn's bicubic kernel
_ROUNDING_ERROR = 2.0**-22  # of a place in float32, relative to its size


@translates("Resize", "Upsample")
def _resize(t: Translator, node: Node) -> Value:
    x, is_old = node.inputs[0], node.opset < 11
    rank, mode = len(x.shape), node.get("mode", "nearest").removeprefix("bi")
    transform = "asymmetric" if is_old else node.get("coordinate_transformation_mode", "half_pixel")
    rounding = "floor" if is_old else node.get("nearest_mode", "round_prefer_floor")
    if node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("it keeps the aspect ratio, which has no translation")
    axes = [axis % rank for axis in node.get("axes") or range(rank)]
    wanted = dict(zip(axes, node.numbers("sizes", 3), strict=False))
    scales = {} if wanted else dict(zip(axes, node.numbers("scales", 1 if is_old else 2), strict=True))
    shape = tuple(
        t.extents.named(wanted[axis] if axis in wanted else sympy.floor(n * scales.get(axis, 1)))
        for axis, n in enumerate(x.shape)
    )
    changed = [axis for axis in range(rank) if shape[axis] != x.shape[axis] or scales.get(axis, 1) != 1]
    if mode == "nearest":
        is_ncnns = (transform, rounding) == ("asymmetric", "floor")
        is_ncnns &= not is_old or all(scale >= 1 for scale in scales.values())
    else:
        is_ncnns = transform in ("half_pixel", "align_corners") or (
            transform == "pytorch_half_pixel" and 1 not in shape[2:]
        )
        is_ncnns &= not node.get("antialias")
        is_ncnns &= mode == "linear" or (
            node.get("cubic_coeff_a", _CUBIC) == _CUBIC and not node.get("exclude_outside")
        )
    has_fixed_scales = all(sympy.sympify(scale).is_Number for scale in scales.values())
    if changed and is_ncnns and rank in (3, 4) and min(changed) >= 2 and has_fixed_scales:
        params: dict[int, Any] = {0: _INTERP_TYPES[mode], 6: int(transform == "align_corners")}
        if scales:
            params |= {1: float(scales.get(2, 1) if rank == 4 else 1), 2: float(scales.get(rank - 1, 1))}
        elif is_fixed(*shape[2:]):
            params |= {3: shape[2] if rank == 4 else 1, 4: shape[-1]}
        else:
            params[9] = Formulas(shape[:1:-1])
        return t.per_item(x, lambda item: t.layer("Interp", [item], params, stored=shape[1:]))
    for axis in changed:
        places = _source_places(t, transform, x.shape[axis], shape[axis], scales.get(axis))
        scale = scales.get(axis, sympy.sympify(shape[axis]) / x.shape[axis])
        if mode == "nearest":
            # Opset 10 names no rounding, and ONNX Runtime rounds up when it shrinks.
            x = _nearest(t, x, axis, places, "ceil" if is_old and scale < 1 else rounding)
        elif mode == "cubic" or node.get("antialias"):
            x = _filtered(t, node, x, axis, places, scale)
        else:
            x = _blended(t, x, axis, places)
    return x


def _source_places(t: Translator, transform: str, old: Extent, new: Extent, scale: Extent | None) -> Value:
    """Where each output samples the input."""
    places = t.cast(t.count(new), FLOAT)

    def shrunk(y: Value) -> Value:
        return t.op(
            "Div", y, t.op("Div", t.cast(t.op("Identity", new), FLOAT), old) if scale is None else scale
        )

    if transform == "align_corners":
        return t.op("Div", t.op("Mul", places, old - 1), sympy.Max(new - 1, 1))
    if transform == "asymmetric" or (transform == "pytorch_half_pixel" and new == 1):
        return shrunk(places)
    if transform == "tf_half_pixel_for_nn":
        return shrunk(t.op("Add", places, 0.5))
    if transform not in ("half_pixel", "pytorch_half_pixel"):
        raise Unsupported(f"its coordinates are {transform}, which has no translation")
    return t.op("Sub", shrunk(t.op("Add", places, 0.5)), 0.5)


def _at(t: Translator, x: Value, axis: int, places: Value) -> Value:
    return t.op("Gather", x, t.cast(t.op("Clip", places, 0, x.shape[axis] - 1), INTEGER), axis=axis)


def _nearest(t: Translator, x: Value, axis: int, places: Value, rounding: str) -> Value:
    op, shift = {
        "floor": ("Floor", 0),
        "ceil": ("Ceil", 0),
        "round_prefer_floor": ("Ceil", -0.5),
        "round_prefer_ceil": ("Floor", 0.5),
    }[rounding]
    # A place that lies exactly on a boundary must not cross it because a division was inexact.
    nudge = _ROUNDING_ERROR if op == "Floor" else -_ROUNDING_ERROR
    return _at(t, x, axis, t.op(op, t.op("Add", t.op("Mul", places, 1 + nudge), shift + nudge)))


def _blended(t: Translator, x: Value, axis: int, places: Value) -> Value:
    below = t.op("Floor", places)
    share = t.reshape(t.op("Sub", places, below), places.shape + (1,) * (len(x.shape) - 1 - axis))
    first, second = _at(t, x, axis, below), _at(t, x, axis, t.op("Add", below, 1))
    return t.op("Add", first, t.op("Mul", t.op("Sub", second, first), share))


def _filtered(t: Translator, node: Node, x: Value, axis: int, places: Value, scale: Extent) -> Value:
    """Multiplies an axis by a matrix that has the kernel's weight for each input and output."""
    old, new, is_smoothed = x.shape[axis], places.shape[0], node.get("antialias")
    margin = 0 if node.get("exclude_outside") else whole_steps(2 * old, new) + 2 if is_smoothed else 2
    x = t.op("Pad", x, [margin, margin], None, [axis], mode="edge")
    sources = t.op("Sub", t.cast(t.count(x.shape[axis]), FLOAT), margin)
    distances = t.op("Abs", t.op("Sub", t.op("Unsqueeze", sources, [1]), places))
    if is_smoothed:
        distances = t.op("Mul", distances, t.op("Min", sizes(scale, FLOAT), 1))
    if node.get("mode") == "cubic":
        weights = _cubic_kernel(t, distances, node.get("cubic_coeff_a", _CUBIC))
    else:
        weights = t.op("Relu", t.op("Sub", 1, distances))
    weights = t.op("Div", weights, t.op("ReduceSum", weights, [0]))
    return t.swapped(t.op("MatMul", t.swapped(x, axis, -1), weights), axis, -1)


def _cubic_kernel(t: Translator, distances: Value, a: float) -> Value:
    def polynomial(*factors: float) -> Value:
        return reduce(lambda y, factor: t.op("Add", t.op("Mul", distances, y), factor), factors)

    distances = t.op("Min", distances, 2)
    near, far = polynomial(a + 2, -a - 3, 0, 1), polynomial(a, -5 * a, 8 * a, -4 * a)
    return t.op("Where", t.op("Less", distances, 1), near, far)
