"""A model that has weights, compiles in a moment and is exact: y = 2 relu(x) + 1, on 4 channels."""

import numpy as np

from pyncnn_vk import Net

PARAM = b"7767517\n3 3\nInput in 0 1 x\nReLU relu 1 1 x r\nScale scale 1 1 r y 0=4 1=1"
WEIGHTS = np.float32([2] * 4 + [1] * 4).tobytes()
SMALL, POOLED = (4, 3, 5), (4, 128, 128)  # the second result is big enough for the pool


def load(precision="fp32"):
    return Net.load(PARAM, WEIGHTS, device="vulkan", precision=precision)


def sample(shape, seed=0):
    """An input and its result."""
    x = np.random.default_rng(seed).integers(-100, 100, shape).astype(np.float32)
    return x, 2 * x.clip(0) + 1


def check(net, shape=SMALL, seed=0):
    x, expected = sample(shape, seed)
    y = net.extract("y", x)
    assert np.array_equal(y, expected)
    return y
