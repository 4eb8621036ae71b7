"""Hypothesis strategies for layers with weights. Sizes are listed outermost axis first."""

import math

from hypothesis import strategies as st

from .strategies import channels, eighths

KERNEL_KEYS, DILATION_KEYS, STRIDE_KEYS = (11, 1), (12, 2), (13, 3)
PAD_KEYS = (14, 16, 4, 15)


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


def spans(params):
    pairs = zip(spelled_out(params, KERNEL_KEYS), spelled_out(params, DILATION_KEYS), strict=True)
    return [(kernel - 1) * dilation + 1 for kernel, dilation in pairs]


@st.composite
def filters(draw, grouped):
    """The parameters of a convolution in either direction, without pads, and its input channels."""
    group, inputs, outputs = 1, draw(channels), draw(channels)
    if grouped:
        group = draw(channels)
        inputs, outputs = draw(st.sampled_from(((1, 1), (1, 1), (1, 2), (3, 1), (2, 3), (4, 4))))
    params = {0: group * outputs, 5: draw(st.integers(0, 1))} | draw(activations())
    params |= draw(per_axis(KERNEL_KEYS, st.sampled_from((3, 1, 2, 4, 5))))
    params |= draw(per_axis(DILATION_KEYS, st.sampled_from((1, 1, 2, 3))))
    params |= draw(per_axis(STRIDE_KEYS, st.integers(1, 3)))
    params[6] = params[0] * inputs * math.prod(spelled_out(params, KERNEL_KEYS))
    return params | ({7: group} if grouped else {}), group * inputs
