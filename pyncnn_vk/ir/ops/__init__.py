"""The primitives. Axes are non-negative and count the batch axis; operands have equal rank."""

from .pointwise import FUNCTIONS, Cast, Constant, Elementwise, Function, Input
from .products import Attention, MatMul
from .reductions import Normalize, Reduce, Reduction, Softmax
from .remap import Concat, Gather, Pad, Remap, Resample, Reshape, Slice, Transpose
from .sliding import Conv, Pool, Window

__all__ = [
    "FUNCTIONS",
    "Attention",
    "Cast",
    "Concat",
    "Constant",
    "Conv",
    "Elementwise",
    "Function",
    "Gather",
    "Input",
    "MatMul",
    "Normalize",
    "Pad",
    "Pool",
    "Reduce",
    "Reduction",
    "Remap",
    "Resample",
    "Reshape",
    "Slice",
    "Softmax",
    "Transpose",
    "Window",
]
