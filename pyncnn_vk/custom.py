"""All that a custom layer needs. `Net.load(..., layers={"Name": definition})` takes the definition.

The builders make the tensors that `Layer.lower` returns. Axis 0 of every tensor is the batch.
"""

from .ir import (
    ShapeError,
    Tensor,
    Window,
    cast,
    concat,
    constant,
    conv,
    elementwise,
    gather,
    matmul,
    narrow,
    pad,
    pool,
    reduce,
    reshape,
    softmax,
    transpose,
)
from .layers import HostLayer, Layer, LayerError, param
from .model import WeightReader

__all__ = [
    "HostLayer",
    "Layer",
    "LayerError",
    "ShapeError",
    "Tensor",
    "WeightReader",
    "Window",
    "cast",
    "concat",
    "constant",
    "conv",
    "elementwise",
    "gather",
    "matmul",
    "narrow",
    "pad",
    "param",
    "pool",
    "reduce",
    "reshape",
    "softmax",
    "transpose",
]
