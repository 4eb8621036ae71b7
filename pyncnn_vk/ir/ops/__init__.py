"""The primitives. Axes are non-negative and count the batch axis; operands have equal rank."""

from .elementwise import Cast, Elementwise
from .products import Attention, MatMul, Product
from .quantized import Dequantize, steps_of
from .reductions import AlongRows, Normalize, Reduce, Reduction, Softmax
from .remap import Append, Concat, Gather, Pad, Resample
from .rivals import Rivals, overlap
from .sliding import Conv, Pool, Window, Windowed
from .views import Reshape, Slice, Transpose

__all__ = [
    "AlongRows",
    "Append",
    "Attention",
    "Cast",
    "Concat",
    "Conv",
    "Dequantize",
    "Elementwise",
    "Gather",
    "MatMul",
    "Normalize",
    "Pad",
    "Pool",
    "Product",
    "Reduce",
    "Reduction",
    "Resample",
    "Reshape",
    "Rivals",
    "Slice",
    "Softmax",
    "Transpose",
    "Window",
    "Windowed",
    "overlap",
    "steps_of",
]
