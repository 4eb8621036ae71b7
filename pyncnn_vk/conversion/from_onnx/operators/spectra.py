"""Fourier transforms, as products with waves."""

import numpy as np

from ..extents import product, quotient
from ..translator import Translator, translates
from ..values import FLOAT, Node, Unsupported, Value

_AXIS_IS_INPUT_FROM = 20


@translates("STFT")
def _short_time_fourier(t: Translator, node: Node) -> Value:
    """A convolution whose filters are the windowed waves. Unlike Spectrogram, it takes any window."""
    x, (hop,) = node.inputs[0], node.numbers("frame_step", 1)
    (size,) = node.numbers("frame_length", 3) or node.inputs[2].shape
    if product(x.shape[2:]) != 1:
        raise Unsupported("its signal is complex")
    window = 1 if node.input(2) is None else node.constant(2, "window")
    bins = size // 2 + 1 if node.get("onesided", 1) else size
    angles = np.outer(np.arange(bins), np.arange(size)) * (-2 * np.pi / size)
    waves = (np.stack([np.cos(angles), np.sin(angles)], 1) * window).reshape(-1, 1, size).astype(FLOAT)
    y = t.op("Conv", t.reshape(x, (x.shape[0], 1, x.shape[1])), waves, strides=[hop])
    return t.reshape(t.op("Transpose", y, perm=[0, 2, 1]), (x.shape[0], y.shape[2], bins, 2))


@translates("DFT", folds=False)
def _fourier(t: Translator, node: Node) -> Value:
    """The last axis holds the real part and, if it has two values, the imaginary one."""
    x, is_inverse, is_half = node.inputs[0], node.get("inverse"), node.get("onesided")
    (axis,) = node.numbers("axis", 2) or [-2 if node.opset >= _AXIS_IS_INPUT_FROM else 1]
    axis %= len(x.shape)
    is_to_real = is_inverse and is_half
    (length,) = node.numbers("dft_length", 1) or [2 * x.shape[axis] - 2 if is_to_real else x.shape[axis]]
    half = t.extents.named(quotient(length, 2) + 1)
    x = t.swapped(t.narrow(x, axis, 0, half if is_to_real else length), axis, -2)
    rows = t.op("Unsqueeze", t.count(x.shape[-2]), [1])
    steps = t.op("Mod", t.op("Mul", rows, t.count(half if is_half and not is_inverse else length)), length)
    angles = t.op("Mul", t.op("Div", t.cast(steps, FLOAT), length), (2 if is_inverse else -2) * np.pi)
    cos, sin = t.op("Cos", angles), t.op("Sin", angles)
    if is_to_real:  # each bin stands for its mirror image too, unless it is its own
        counts = t.op("Sub", 2, t.cast(t.op("Equal", t.op("Mod", t.op("Mul", rows, 2), length), 0), FLOAT))
        cos, sin = t.op("Mul", cos, counts), t.op("Mul", sin, counts)
    real, *others = (t.op("Gather", x, np.array(n), axis=-1) for n in range(x.shape[-1]))
    parts = [t.op("MatMul", real, cos), t.op("MatMul", real, sin)]
    for imaginary in others:
        parts = [
            t.op("Sub", parts[0], t.op("MatMul", imaginary, sin)),
            t.op("Add", parts[1], t.op("MatMul", imaginary, cos)),
        ]
    y = t.op("Concat", *(t.op("Unsqueeze", part, [-1]) for part in parts[: 1 if is_to_real else 2]), axis=-1)
    return t.swapped(t.op("Div", y, length) if is_inverse else y, axis, -2)
