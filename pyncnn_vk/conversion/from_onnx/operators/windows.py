"""Operators on maps: convolutions, pooling and sampling."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from ....ir import Window
from ....layers.convolution import SAME_LOWER, SAME_UPPER
from ..extents import Extent, Shape, is_fixed, padded, product, quotient, whole_steps
from ..translator import Translator, translates
from ..values import FLOAT, Node, Unsupported, Value
from ..writer import Tagged

_SUFFIXES = {1: "1D", 2: "", 3: "3D"}
# For w, h and d: the keys of the kernel, the stride, the dilation, and the pads before and after.
_FILTER_KEYS = (1, 3, 2, 4, 15), (11, 13, 12, 14, 16), (21, 23, 22, 24, 17)
_POOLING_KEYS = (1, 2, None, 3, 14), (11, 12, None, 13, 15), (21, 22, None, 23, 16)
_AUTOMATIC_PADS = {"SAME_UPPER": SAME_UPPER, "SAME_LOWER": SAME_LOWER}
_EXPLICIT_PADS = 1  # Pooling's pad_mode that adds no others
_POOLING_PAD_MODES = {"SAME_UPPER": 2, "SAME_LOWER": 3}


def _windows(node: Node, kernel: Sequence[int]) -> list[Window]:
    rank = len(kernel)
    if rank not in _SUFFIXES:
        raise Unsupported(f"it has {rank} spatial axes, and a layer has at most 3")
    pads = node.get("pads") or [0] * 2 * rank
    strides, dilations = (node.get(name) or [1] * rank for name in ("strides", "dilations"))
    return list(map(Window, kernel, strides, dilations, pads[:rank], pads[rank:]))


def _window_params(windows: Sequence[Window], keys: Sequence[Sequence[int | None]]) -> dict[int, Any]:
    return {
        key: value
        for w, own in zip(reversed(windows), keys, strict=False)
        for key, value in zip(own, (w.kernel, w.stride, w.dilation, w.before, w.after), strict=True)
        if key is not None
    }


def _rounded_up(extent: Extent, w: Window) -> Extent:
    return whole_steps(extent + w.before + w.after - w.span + w.stride, w.stride)


def _slid(t: Translator, node: Node, windows: Sequence[Window]) -> Shape:
    """Returns the spatial extents that a sliding window gives."""

    def extent(n: Extent, w: Window) -> Extent:
        if node.get("auto_pad") in _AUTOMATIC_PADS:
            return whole_steps(n, w.stride)
        if not node.get("ceil_mode"):
            return quotient(n + w.before + w.after - w.span + w.stride, w.stride)
        count = _rounded_up(n, w)
        # No window may start in the padding at the end.
        return sympy.Min(count, whole_steps(n + w.before, w.stride)) if w.span - w.after < w.stride else count

    return tuple(
        t.extents.named(extent(n, w)) for n, w in zip(node.inputs[0].shape[2:], windows, strict=True)
    )


def _filter(
    t: Translator, node: Node, name: str, weights: Value, stored: Shape, params: dict[int, Any]
) -> Value:
    """Adds a convolution or a transposed one. Constant `weights` are in ncnn's order, others in ONNX's."""
    x, bias, groups = node.inputs[0], node.input(2), node.get("group", 1)
    layer_type = name + "DepthWise" * (groups > 1) + _SUFFIXES[len(stored) - 1]
    params = {0: stored[0]} | params | ({7: groups} if groups > 1 else {})
    blobs, arrays = [], list[Any]()
    if isinstance(weights, np.ndarray):
        stores_bias = isinstance(bias, np.ndarray)
        params |= {5: int(stores_bias), 6: weights.size}
        arrays, bias = ([Tagged(weights), bias], None) if stores_bias else ([Tagged(weights)], bias)
    elif len(stored) == 4 or not is_fixed(*weights.shape):
        raise Unsupported("its weights are computed, which needs a fixed size and at most two spatial axes")
    else:
        params[19 if name == "Convolution" else 28] = 1
        blobs = [t.blob(weights, weights.shape)]
    y = t.per_item(x, lambda item: t.layer(layer_type, [item, *blobs], params, stored=stored, weights=arrays))
    return y if bias is None else t.op("Add", y, t.reshape(bias, stored[:1] + (1,) * (len(stored) - 1)))


@translates("Conv")
def _convolution(t: Translator, node: Node) -> Value:
    x, weights = node.inputs[:2]
    t.extents.common(x.shape[1], weights.shape[1] * node.get("group", 1))
    windows = _windows(node, weights.shape[2:])
    stored = weights.shape[0], *_slid(t, node, windows)
    if pad := _AUTOMATIC_PADS.get(node.get("auto_pad")):
        windows = [Window(w.kernel, w.stride, w.dilation, pad, pad) for w in windows]
    return _filter(t, node, "Convolution", weights, stored, _window_params(windows, _FILTER_KEYS))


@translates("ConvTranspose")
def _transposed_convolution(t: Translator, node: Node) -> Value:
    (x, weights), groups = node.inputs[:2], node.get("group", 1)
    inputs, outputs, *kernel = weights.shape
    windows, extra = _windows(node, kernel), node.get("output_padding") or [0] * len(kernel)
    whole = [(n - 1) * w.stride + w.span + pad for n, w, pad in zip(x.shape[2:], windows, extra, strict=True)]
    if node.get("output_shape") or node.get("auto_pad") in _AUTOMATIC_PADS:
        wanted = node.get("output_shape") or [n * w.stride for n, w in zip(x.shape[2:], windows, strict=True)]
        cuts = [t.extents.named(m - n) for m, n in zip(whole, wanted[-len(kernel) :], strict=True)]
        if not is_fixed(*cuts) or min(cuts) < 0:
            raise Unsupported("its output's size is not a fixed amount less than the whole result")
        leads = [(cut + (node.get("auto_pad") != "SAME_UPPER")) // 2 for cut in cuts]
        windows = [
            Window(w.kernel, w.stride, w.dilation, a, n - a)
            for w, a, n in zip(windows, leads, cuts, strict=True)
        ]
    stored = (
        outputs * groups,
        *(t.extents.named(n - w.before - w.after) for n, w in zip(whole, windows, strict=True)),
    )
    if isinstance(weights, np.ndarray):
        weights = weights.reshape(groups, inputs // groups, outputs, -1).swapaxes(1, 2)
    params = _window_params(windows, _FILTER_KEYS) | dict(zip((18, 19, 20), extra[::-1], strict=False))
    return _filter(t, node, "Deconvolution", weights, stored, params)


@translates("MaxPool", "AveragePool")
def _pooling(t: Translator, node: Node) -> Value:
    x, windows = node.inputs[0], _windows(node, node.get("kernel_shape"))
    is_average, counts_pads = node.op == "AveragePool", node.get("count_include_pad", 0)
    if any(w.dilation != 1 for w in windows):
        return _dilated_maximum(t, node, windows)
    wanted = stored = x.shape[1], *_slid(t, node, windows)
    if node.get("ceil_mode") and node.get("auto_pad") not in _POOLING_PAD_MODES:
        # Unlike ONNX, ncnn keeps a last window that starts in the padding.
        stored = (
            x.shape[1],
            *(t.extents.named(_rounded_up(n, w)) for n, w in zip(x.shape[2:], windows, strict=True)),
        )
        if is_average and counts_pads:
            # ONNX counts the declared pads but not what rounding up adds, and ncnn counts both or neither.
            x = t.op("Pad", x, [0, 0, *(w.before for w in windows), 0, 0, *(w.after for w in windows)])
            windows, counts_pads = [Window(w.kernel, w.stride) for w in windows], 0
        # ncnn's own rounding up adds an empty window to a map that is smaller than the kernel.
        windows = [Window(w.kernel, w.stride, 1, w.before, w.after + w.stride - 1) for w in windows]
    pad_mode = _POOLING_PAD_MODES.get(node.get("auto_pad"), _EXPLICIT_PADS)
    params = {0: int(is_average), 5: pad_mode, 6: counts_pads} | _window_params(windows, _POOLING_KEYS)

    def pooled(maps: Value) -> Value:
        y = t.per_item(
            maps, lambda item: t.layer(f"Pooling{_SUFFIXES[len(windows)]}", [item], params, stored=stored)
        )
        return y if wanted == stored else t.op("Slice", y, [0] * len(y.shape), [y.shape[0], *wanted])

    if is_average and not counts_pads and node.get("auto_pad") in _POOLING_PAD_MODES:
        # ncnn's average always counts automatic padding, so it is divided by the share that is data.
        return t.op("Div", pooled(x), pooled(t.op("Add", t.op("Mul", x, 0), 1)))
    return pooled(x)


def _dilated_maximum(t: Translator, node: Node, windows: Sequence[Window]) -> Value:
    """ncnn's pooling has no dilation, so each of the kernel's positions becomes a slice."""
    if node.op != "MaxPool" or node.get("auto_pad") in _AUTOMATIC_PADS:
        raise Unsupported("it is dilated, which only a maximum with explicit pads may be")
    x = node.inputs[0]
    for axis, (w, count) in enumerate(zip(windows, _slid(t, node, windows), strict=True), 2):
        x = t.op("Pad", x, [w.before, w.after + w.stride - 1], np.array(-np.inf, FLOAT), [axis])
        starts, length = range(0, w.span, w.dilation), (count - 1) * w.stride + 1
        x = t.op("Max", *(t.op("Slice", x, [n], [n + length], [axis], [w.stride]) for n in starts))
    return x


@translates("Col2Im")
def _fold(t: Translator, node: Node) -> Value:
    """A transposed convolution whose filters each have a single 1. Unlike Fold, it takes a free size."""
    x, sides, kernel = node.inputs[0], node.numbers("image_shape", 1), node.numbers("block_shape", 2)
    windows, taps = _windows(node, kernel), product(kernel)
    counts = [
        t.extents.named(quotient(n + w.before + w.after - w.span + w.stride, w.stride))
        for n, w in zip(sides, windows, strict=True)
    ]
    groups = t.extents.remainder(x.shape[1], taps)
    y = t.op(
        "ConvTranspose",
        t.reshape(x, (*x.shape[:2], *counts)),
        np.tile(np.eye(taps, dtype=FLOAT), (groups, 1)).reshape(-1, 1, *kernel),
        group=groups,
        strides=[w.stride for w in windows],
        dilations=[w.dilation for w in windows],
        output_padding=[w.stride - 1 for w in windows],
    )
    for axis, (n, w) in enumerate(zip(sides, windows, strict=True), 2):
        y = t.narrow(y, axis, w.before, w.before + n)
    return t.reshape(y, (x.shape[0], groups, *sides))


@translates("AdaptiveAveragePool", folds=False)
def _adaptive_pooling(t: Translator, node: Node) -> Value:
    """Translates the pooling that torch_to_onnx.py exports, which is not an ONNX operator."""
    x, (height, width) = node.inputs[0], node.numbers("size", 1)
    if not is_fixed(height, width):
        raise Unsupported("its size follows the input's, and Pooling takes only a fixed one")
    maps, params = t.reshape(x, padded(x.shape, 4)), {0: 1, 7: 1, 8: width, 18: height}
    y = t.per_item(maps, lambda item: t.layer("Pooling", [item], params, stored=(x.shape[-3], height, width)))
    return t.reshape(y, (*x.shape[:-2], height, width))


@translates("GlobalAveragePool", "GlobalMaxPool")
def _global_pooling(t: Translator, node: Node) -> Value:
    (x,), is_average = node.inputs, node.op == "GlobalAveragePool"
    if len(x.shape) != 4 or x.shape[0] != 1:
        return t.op("ReduceMean" if is_average else "ReduceMax", x, list(range(2, len(x.shape))))
    return t.layer(
        "Pooling", [t.blob(x)], {0: int(is_average), 4: 1}, stored=x.shape[1:2], shape=(*x.shape[:2], 1, 1)
    )


@translates("GridSample")
def _grid_sample(t: Translator, node: Node) -> Value:
    x, grid = node.inputs
    params = {
        0: ("linear", "nearest", "cubic").index(node.get("mode", "linear").removeprefix("bi")) + 1,
        1: ("zeros", "border", "reflection").index(node.get("padding_mode", "zeros")) + 1,
        2: node.get("align_corners", 0),
    }
    stored = x.shape[1], *grid.shape[1:-1]
    return t.per_item(x, lambda item: t.layer("GridSample", [item, t.items(grid)], params, stored=stored))
