"""A small graph for each kernel and each fast path, to run on a device and hold against NumPy.

`pyncnn-vk doctor` runs them all. One that has a fast path's name also runs before that path's first use, so
it should need few pipelines. A kernel that declines its own trial on a device is not used there.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from .. import ir
from ..ir import Array, DType, Shape, Tensor, Window
from ..options import Options

Graph = Callable[[], Sequence[Tensor]]


@dataclass(frozen=True)
class Trial:
    graph: Graph  # gives the outputs
    options: Options
    specialised: bool  # if not, its kernels are those that serve a Net's later shapes
    overflows: bool  # in fp16, which the guard must notice
    fp32_only: bool  # other precisions would take long and show nothing new


TRIALS: dict[str, Trial] = {}
_DEFAULTS = Options()
_THREE = Window(3, before=1, after=1)


def trial(
    *names: str,
    options: Options = _DEFAULTS,
    specialised: bool = True,
    overflows: bool = False,
    fp32_only: bool = False,
) -> Callable[[Graph], Graph]:
    def register(graph: Graph) -> Graph:
        TRIALS.update(dict.fromkeys(names, Trial(graph, options, specialised, overflows, fp32_only)))
        return graph

    return register


def noise(shape: Shape, seed: int, dtype: DType = "float32") -> Array:
    """Evenly spread over int8, or over -1 to 1 in steps that fp16 holds. Importing numpy.random is slow."""
    steps = np.sin(np.arange(math.prod(shape)) + seed + 0.5) * 1e6 % 255 // 1 - 127
    return np.asarray(steps if dtype == "int8" else steps / 128, dtype).reshape(shape)


def _given(*shape: int, name: str = "x") -> Tensor:
    return ir.placeholder(name, shape)


def _weights(*shape: int, dtype: DType = "float32") -> Tensor:
    return ir.constant(noise(shape, sum(shape), dtype))


@trial("texel-reads", "pointwise")
def _scaling() -> list[Tensor]:
    return [_given(1, 6, 5, 7) * _weights(1, 6, 1, 1) + 1.0]


@trial("fp16-storage", options=Options(max_elempack=1))
def _stored_in_between() -> list[Tensor]:
    return [ir.pool(_given(1, 3, 5, 7), "max", [Window(2)] * 2)]


@trial("gemm", "gemm-matrix", "fp16-arithmetic")
def _convolution() -> list[Tensor]:
    """Every side of the product spans several fragments, and ends inside one."""
    return [ir.conv(_given(1, 24, 7, 9), _weights(1, 20, 24, 3, 3), [_THREE] * 2)]


@trial("int8-dot", "gemm-int8", "gemm-matrix-int8")
def _int8_convolution() -> list[Tensor]:
    x = ir.cast(_given(1, 24, 7, 9) * 128.0, "int8")
    return [ir.conv(x, _weights(1, 20, 24, 3, 3, dtype="int8"), [_THREE] * 2)]


@trial("gemm-few-channels")
def _first_layer() -> list[Tensor]:
    return [ir.conv(_given(1, 3, 33, 35), _weights(1, 16, 3, 3, 3), [Window(3, 2)] * 2)]


@trial("gemm-large")
def _large_convolution() -> list[Tensor]:
    """It takes a large tile, and its result is written straight to the host."""
    return [ir.conv(_given(1, 32, 64, 64), _weights(1, 64, 32, 3, 3), [_THREE] * 2)]


@trial("matrix-tall", "matrix-winograd", "matrix-tall-half-sums", "matrix-winograd-half-sums")
def _wide_picture() -> list[Tensor]:
    """Some tiles lie in the interior and some on each edge, and the last channels fill no block."""
    y = ir.conv(_given(1, 20, 19, 66), _weights(1, 20, 20, 3, 3), [_THREE] * 2) + _weights(1, 20, 1, 1)
    return [ir.pool(ir.elementwise("max", y, y * 0.25), "max", [Window(2)] * 2)]


@trial("matrix-half-sums")
def _projection() -> list[Tensor]:
    return [ir.matmul(_given(1, 19, 40), _weights(1, 40, 20))]


@trial("pixel-shuffles")
def _shuffled_picture() -> list[Tensor]:
    y = ir.conv(_given(1, 8, 5, 7), _weights(1, 12, 8, 1, 1), [Window()] * 2) + _weights(1, 12, 1, 1)
    y = ir.transpose(ir.reshape(y, (1, 3, 2, 2, 5, 7)), (0, 1, 4, 2, 5, 3))
    return [ir.reshape(y, (1, 3, 10, 14)) + _given(1, 3, 10, 14, name="enlarged")]


@trial("byte-stores")
def _picture_of_bytes() -> list[Tensor]:
    levels = ir.pool(_given(1, 3, 6, 8), "max", [Window(2)] * 2) * 128.0 + 128.5
    return [ir.transpose(ir.cast(levels, "uint8"), (0, 2, 3, 1))]


@trial("gemm-split")
def _deep_product() -> list[Tensor]:
    return [ir.matmul(_given(1, 9, 2048), _weights(1, 2048, 16))]


@trial("gemm-halves")
def _very_deep_product() -> list[Tensor]:
    return [ir.matmul(_given(1, 70_000), _weights(70_000, 4))]


@trial("matvec")
def _vector_product() -> list[Tensor]:
    return [ir.matmul(_given(1, 300), _weights(300, 50))]


@trial("depthwise")
def _depthwise() -> list[Tensor]:
    return [ir.conv(_given(1, 10, 7, 9), _weights(1, 10, 1, 3, 3), [_THREE] * 2, groups=10)]


@trial("attention-products")
def _attention() -> list[Tensor]:
    q, k, v = (_given(1, 2, 19, 32, name=name) for name in "qkv")
    causal = np.triu(np.full((1, 1, 19, 19), -np.inf, np.float32), 1)
    return [ir.attention(q, k, v, 0.5, ir.constant(causal))]


@trial("attention-splits")
def _one_query() -> list[Tensor]:
    """The last key and value are new, so the kernel also appends them to their caches."""
    q = _given(1, 4, 1, 24)
    k, v = (ir.append(_given(1, 2, 149, 24, name=n), _given(1, 2, 1, 24, name=f"new {n}")) for n in "kv")
    return [ir.attention(q, k, v, 0.5, _given(1, 1, 1, 150, name="mask")), k]


@trial("vector-product")
def _token_product() -> list[Tensor]:
    x = ir.normalize(_given(1, 1, 150), [2], 1e-5) * _weights(1, 1, 150)
    return [ir.matmul(x, _weights(1, 150, 42))]


@trial("short-rows")
def _heads_of_a_token() -> list[Tensor]:
    return [ir.normalize(_given(1, 1, 3, 18), [3], 1e-5)]


@trial("siblings")
def _gate() -> list[Tensor]:
    x = _given(1, 9, 24)
    return [ir.matmul(x, _weights(1, 24, 20)) * (ir.matmul(x, _weights(1, 24, 20) * 0.5) + 1.0)]


@trial("attention-matrix", "attention-plain")
def _attention_in_one_kernel() -> list[Tensor]:
    """Several blocks of keys, of which the first queries see only some, and with a bias for the last."""
    q, k, v = _given(1, 4, 70, 24, name="q"), _weights(1, 2, 150, 24), _given(1, 2, 150, 40, name="v")
    mask = np.triu(np.full((70, 150), -np.inf, np.float32), 41)
    mask[60:] = np.arange(150) / 16
    return [ir.attention(q, k, v, 0.5, ir.constant(mask[None, None]) + _given(1, 1, 70, 150, name="bias"))]


@trial("recurrent", "recurrent-steps")
def _lstm() -> list[Tensor]:
    operands = _given(1, 4, 4, 8), _weights(1, 8, 4, 8), _weights(1, 8, 1, 8)
    return [ir.apply(ir.Recurrent("lstm"), *operands)]


@trial("pool")
def _pooling() -> list[Tensor]:
    x = _given(1, 6, 9, 11)
    return [ir.pool(x, "max", [_THREE] * 2), ir.pool(x, "sum", [Window(2, 2)] * 2, 0.25)]


@trial("pool-by-axes")
def _wide_pooling() -> list[Tensor]:
    return [ir.pool(_given(1, 4, 12, 12), "max", [Window(9)] * 2)]


@trial("rows")
def _rows() -> list[Tensor]:
    x = _given(1, 6, 150)
    reductions = [ir.reduce(x * 0.25 + 1.0, kind, [2]) for kind in get_args(ir.Reduction)]
    return [*reductions, ir.normalize(x, [2], 1e-5), ir.softmax(x, 2), ir.softmax(x, 1)]


@trial("long-rows")
def _long_row() -> list[Tensor]:
    return [ir.normalize(_given(1, 2, 100, 100), [2, 3], 1e-5)]


@trial("functions", fp32_only=True)
def _functions() -> list[Tensor]:
    """Each on a row of its own, within its domain and clear of the steps of those that round.

    Several share a kernel, to need few pipelines. Joined by a Concat, they take lavapipe minutes to compile.
    """
    operands = [_given(1, 8, 16, name=name) * 0.375 + 0.501 + n / 999 for n, name in enumerate("abc")]
    values = [
        ir.elementwise(name, *([operands[0] + 1.0] if name == "acosh" else operands[: function.arity]))
        for name, function in ir.FUNCTIONS.items()
    ]
    rows = ir.constant(np.arange(8, dtype=np.float32).reshape(1, 8, 1))
    results = values[::8]
    for number, value in enumerate(values):
        group, row = divmod(number, 8)
        if row:
            results[group] = ir.elementwise("where", rows - float(row), results[group], value)
    return results


@trial("remaps")
def _remaps() -> list[Tensor]:
    x = ir.pad(ir.transpose(_given(1, 5, 6, 7), (0, 3, 1, 2)), (0, 0, 1, 2), (0, 0, 2, 1), "reflect")
    x = ir.sample(x, 2, np.linspace(0, 7, 13), "bilinear")
    return [ir.pick_by(ir.flip(x, [1]), 3, 4, np.array, (8, 0, 3, 3))]


@trial("concat-tree")
def _many_parts() -> list[Tensor]:
    x = _given(1, 4, 40)
    return [ir.concat([ir.narrow(x, 2, 2 * n, 2) for n in reversed(range(20))], 2)]


@trial("images", options=Options(storage="image"))
@trial("later-shapes", specialised=False)
def _two_layers() -> list[Tensor]:
    (y,) = _convolution()
    return [ir.pool(ir.elementwise("max", y, 0.0), "max", [Window(2, 2)] * 2)]


@trial("overflow-guard", overflows=True)
def _beyond_fp16() -> list[Tensor]:
    return [ir.pool(ir.pool(_given(1, 4, 8, 8), "sum", [_THREE] * 2, 1e6), "max", [_THREE] * 2)]


@trial("map-mean")
def _means_of_maps() -> list[Tensor]:
    return [ir.reduce(_given(1, 6, 9, 11) + 0.5, "mean", [2, 3])]


@trial("chains")
def _inverted_residual() -> list[Tensor]:
    """With a squeeze-and-excite block."""
    x = ir.conv(_given(1, 8, 9, 11), _weights(1, 20, 8, 1, 1), [Window()] * 2)
    x = ir.conv(x, _weights(1, 20, 1, 3, 3), [_THREE] * 2, groups=20)
    x = x * ir.elementwise("sigmoid", ir.reduce(x, "mean", [2, 3]))
    return [ir.conv(x, _weights(1, 8, 20, 1, 1), [Window()] * 2)]


@trial("side-results")
def _pooled_and_mapped() -> list[Tensor]:
    x = ir.pool(_given(1, 6, 5, 7), "max", [Window(2)] * 2)
    return [ir.pool(y, "max", [_THREE] * 2) for y in (x, x * _weights(1, 6, 1, 1))]


@trial("early-int8")
def _pooled_in_bytes() -> list[Tensor]:
    return [ir.cast(ir.quantize(ir.pool(_given(1, 6, 5, 7), "max", [_THREE] * 2), 128.0), "int32")]


@trial("native-fma")
def _rounding_error_of_a_product() -> list[Tensor]:
    """An fma that rounds twice gives zeros."""
    a, b = (ir.elementwise("max", _given(1, 64, name=name) * 0.37, -1.0) for name in "ab")
    return [ir.elementwise("fma", a, b, ir.elementwise("max", -(a * b), -1.0)) * 2.0**24]


@trial("rivals")
def _overlapping_boxes() -> list[Tensor]:
    """Their sides are whole eighths, so no overlap is near the threshold. Some lists fill up."""
    starts = ir.elementwise("floor", _given(1, 150, 2) * 4.0) * 0.125
    boxes = ir.concat([starts, starts + 1.0], 2)
    return [ir.apply(ir.Rivals(0.52, -0.5), boxes, _given(1, 150, name="scores"))]


@trial("one-pixel")
def _convolved_mean() -> list[Tensor]:
    mean = ir.reduce(_given(1, 10, 3, 5), "mean", [2, 3])
    return [ir.conv(mean, _weights(1, 6, 10, 1, 1), [Window()] * 2)]


@trial("upsampled-conv")
def _enlarged_convolution() -> list[Tensor]:
    x = _given(1, 6, 4, 5)
    for axis, extent in ((2, 8), (3, 10)):
        x = ir.pick_by(x, axis, extent, np.repeat, tuple(range(extent // 2)), 2)
    return [ir.conv(x, _weights(1, 8, 6, 3, 3), [_THREE] * 2)]


@trial("channel-sums")
def _neighbouring_channels() -> list[Tensor]:
    return [ir.pool(_given(1, 1, 10, 3, 5), "sum", [Window(5, before=2, after=2), Window(), Window()])]


@trial("concat-rejoined")
def _slices_joined_again() -> list[Tensor]:
    x = _given(1, 8, 5) * 2.0
    return [ir.concat([ir.narrow(x, 1, 0, 4), ir.narrow(x, 1, 4, 4), _given(1, 4, 5, name="y")], 1)]


@trial("winograd", "gemm-packed")
def _convolution_through_shared_memory() -> list[Tensor]:
    return [ir.conv(_given(1, 22, 7, 9), _weights(1, 20, 22, 3, 3), [_THREE] * 2)]


@trial("quantized-weights")
def _four_bits() -> list[Tensor]:
    packed = ir.constant(noise((1, 20, 36), 0, "int8").view(np.uint8))
    rows = ir.apply(ir.Dequantize(4, 32, 72), packed, ir.constant(4 + noise((1, 20, 3), 0)))
    return [ir.matmul(_given(1, 9, 72), ir.transpose(rows, (0, 2, 1)))]
