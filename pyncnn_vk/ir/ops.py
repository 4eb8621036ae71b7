"""The primitives. Axes are non-negative and count the batch axis; operands have equal rank."""

from dataclasses import dataclass
from typing import Literal

from .tensor import Array, DType, Op, Shape


@dataclass(frozen=True)
class Input(Op):
    name: str


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """`array` may be float16 for a float32 tensor, and is never written."""

    array: Array


@dataclass(frozen=True)
class Elementwise(Op):
    """A function of FUNCTIONS on operands of one dtype, which broadcast where an extent is 1.

    copy neg abs sign floor ceil trunc round_even round_away sqrt rsqrt exp expm1 log log1p sin cos tan asin
    acos atan sinh cosh tanh asinh acosh atanh erf erfc sigmoid; add sub mul div min max pow atan2 fmod
    less less_equal equal (these three give 0 or 1); where(condition != 0, a, b); clip(x, low, high).
    Integer tensors know only copy, add, sub, mul, min, max, clip, the comparisons and where.
    """

    function: str


@dataclass(frozen=True)
class Cast(Op):
    """Truncates towards zero, and saturates; NaN becomes 0."""

    to: DType


@dataclass(frozen=True)
class Reshape(Op):
    to: Shape


@dataclass(frozen=True)
class Transpose(Op):
    order: tuple[int, ...]


@dataclass(frozen=True)
class Slice(Op):
    """out[i] = x[starts + i * steps], always in range. A step of -1 flips, a step of 0 repeats."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    sizes: Shape


@dataclass(frozen=True)
class Pad(Op):
    """Pads are not negative; a reflected one is smaller than the extent."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    mode: Literal["constant", "edge", "reflect"] = "constant"
    value: float = 0.0


@dataclass(frozen=True)
class Concat(Op):
    axis: int


@dataclass(frozen=True)
class Gather(Op):
    """(x, int32 indices): take_along_axis, with indices clamped into range. The other axes broadcast."""

    axis: int


@dataclass(frozen=True)
class Resample(Op):
    """(x, taps): out[.., i, ..] = sum over t of taps[i, t, 1] * x[.., taps[i, t, 0], ..].

    `taps` is a float constant of shape (extent, count, 2) whose positions are in range.
    """

    axis: int


@dataclass(frozen=True)
class Window:
    """A sliding window along one axis. A negative pad crops."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0


@dataclass(frozen=True)
class Conv(Op):
    """(x: (n, in, *spatial), weights: (1 or n, out, in / groups, *kernel)), padded with zeros.

    x's batch may be 1 against the weights' n. int8 operands give int32 sums.
    """

    windows: tuple[Window, ...]
    groups: int = 1


@dataclass(frozen=True)
class MatMul(Op):
    """(.., m, k) by (.., k, n); leading axes broadcast. int8 operands give int32 sums."""


@dataclass(frozen=True)
class Pool(Op):
    """Over the axes from 2 on. Padding is skipped: an empty window gives the lowest finite float, or 0.

    The sum is multiplied by `scale`, so that an average never holds the sum in a tensor.
    """

    kind: Literal["max", "sum"]
    windows: tuple[Window, ...]
    scale: float = 1.0


@dataclass(frozen=True)
class Reduce(Op):
    """The reduced axes stay, with extent 1."""

    kind: Literal["sum", "mean", "prod", "max", "min"]
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Normalize(Op):
    """d / sqrt(mean(d * d) + eps) over `axes`, where d is x, less its mean if `centre`."""

    axes: tuple[int, ...]
    eps: float
    centre: bool = True


@dataclass(frozen=True)
class Softmax(Op):
    axis: int


@dataclass(frozen=True)
class Attention(Op):
    """softmax(scale * q k' + mask) v.

    q: (n, heads, queries, d), k: (n, kv_heads, keys, d), v: (n, kv_heads, keys, e), and an optional
    mask: (n, heads, queries, keys). Query head h uses key head h // (heads / kv_heads). Any operand's
    batch, and any axis of the mask, may be 1.
    """

    scale: float
