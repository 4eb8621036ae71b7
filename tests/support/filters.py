"""For tests of layers with weights or windows. Sizes are listed outermost axis first."""

import math

import numpy as np
from hypothesis import strategies as st

from .harness import assert_close, build_model, random_array, run_layer, single_layer
from .oracle import oracle
from .strategies import channels, eighths


def window_keys(axes):
    """The keys of the kernel sizes, the dilations, the strides and the pads."""
    return (21, 11, 1)[-axes:], (22, 12, 2)[-axes:], (23, 13, 3)[-axes:], (24, 17, 14, 16, 4, 15)[-2 * axes :]


KERNEL_KEYS, DILATION_KEYS, STRIDE_KEYS, PAD_KEYS = window_keys(2)


@st.composite
def activations(draw):
    """The parameters of a fused activation."""
    kind = draw(st.integers(0, 6))
    arguments = {2: [eighths(-1, 2)], 3: [eighths(-1, 0), eighths(0, 1)], 6: [eighths(0.125, 1)] * 2}
    return {9: kind, 10: [draw(each) for each in arguments[kind]]} if kind in arguments else {9: kind}


@st.composite
def per_axis(draw, keys, values):
    """A value for each key, or only for the lowest key, which the others default to."""
    if draw(st.booleans()):
        return {key: draw(values) for key in keys}
    return {min(keys): draw(values)}


def spelled_out(params, keys):
    """The values that `per_axis` means."""
    return [params.get(key, params[min(keys)]) for key in keys]


def spans(params, axes=2):
    kernel_keys, dilation_keys, _, _ = window_keys(axes)
    pairs = zip(spelled_out(params, kernel_keys), spelled_out(params, dilation_keys), strict=True)
    return [(kernel - 1) * dilation + 1 for kernel, dilation in pairs]


@st.composite
def windows(draw, axes=2):
    """Kernel sizes, dilations and strides."""
    kernel_keys, dilation_keys, stride_keys, _ = window_keys(axes)
    params = draw(per_axis(kernel_keys, st.sampled_from((3, 1, 2) if axes == 3 else (3, 1, 2, 4, 5))))
    params |= draw(per_axis(dilation_keys, st.sampled_from((1, 1, 2, 3))))
    return params | draw(per_axis(stride_keys, st.integers(1, 3)))


@st.composite
def padded(draw, params, axes=2, automatic=(-233, -234)):
    """`params` with pads, and the extents of a map that its window fits into."""
    _, _, stride_keys, pad_keys = window_keys(axes)
    smallest = spans(params, axes)
    if pad := draw(st.sampled_from((0, 0, *automatic))):
        # With a stride beyond the kernel, ncnn can pad by a negative amount and write out of bounds.
        strides = map(min, spelled_out(params, stride_keys), smallest)
        params, smallest = params | dict(zip(stride_keys, strides, strict=True)) | {4: pad}, [1] * axes
    else:
        params = params | draw(per_axis(pad_keys, st.integers(0, 3)))
        pads = spelled_out(params, pad_keys)
        smallest = [max(1, span - sum(pads[2 * axis : 2 * axis + 2])) for axis, span in enumerate(smallest)]
    return params, [draw(st.integers(size, size + 18 // axes)) for size in smallest]


def output_extents(params, extents):
    """For two axes and pads that are not automatic."""
    top, bottom, left, right = spelled_out(params, PAD_KEYS)
    rooms = extents[0] + top + bottom, extents[1] + left + right
    axes = zip(rooms, spans(params), spelled_out(params, STRIDE_KEYS), strict=True)
    return [(room - span) // stride + 1 for room, span, stride in axes]


@st.composite
def filters(draw, grouped, axes=2):
    """The parameters of a convolution in either direction, without pads, and its input channels."""
    group, inputs, outputs = 1, draw(channels), draw(channels)
    if grouped:
        group = draw(channels)
        inputs, outputs = draw(st.sampled_from(((1, 1), (1, 1), (1, 2), (3, 1), (2, 3), (4, 4))))
    params = {0: group * outputs, 5: draw(st.integers(0, 1))} | draw(activations())
    params |= draw(windows(axes))
    params[6] = params[0] * inputs * math.prod(spelled_out(params, window_keys(axes)[0]))
    return params | ({7: group} if grouped else {}), group * inputs


def check_reference(layer_type, params, shape):
    """Checks one fixed case on NumPy against the wheel."""
    x = random_array(np.random.default_rng(0), shape)
    model = build_model([single_layer(layer_type, params)], ["in0"])
    assert_close(run_layer(layer_type, params, x)[0], oracle.run(*model, {"in0": x}, ["out0"])["out0"])
