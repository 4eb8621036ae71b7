"""Stores the matrices of Gemm and MultiHeadAttention in ncnn's block-quantised form."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..errors import ModelError
from ..integers import ceil_div
from ..ir import Array
from ..layers.attention import MultiHeadAttention
from ..layers.base import Layer
from ..layers.gemm import Gemm
from ..layers.loading.loader import load_layers
from ..model import BinReader, Graph, LayerSpec, format_param

_BLOCK = 32  # ncnn's smallest block of weights, and so the most exact
_TRANSPOSE_B_KEY, _QUANTIZE_KEY = 3, 18
_VALUES_AT_ONCE = 1 << 20
# With 4 bits, clipping a block's largest weight a little makes the steps finer for all the others.
_STRETCHES = {4: (1.0, 0.95, 1.05, 1.1, 1.15), 8: (1.0,)}


@dataclass(frozen=True)
class Quantized:
    param: bytes
    weights: bytes
    layer_count: int
    error: float  # the quantised weights' relative L2 error


class _Recorder(BinReader):
    """Notes where in the file each layer's buffers start, and where its tagged ones lie."""

    def __init__(self, data: bytes, source: str) -> None:
        super().__init__(data, source)
        self.starts: list[int] = []
        self.matrices: list[list[tuple[int, int, Array]]] = []

    def start_layer(self, spec: LayerSpec) -> None:
        self.starts.append(self._offset)
        self.matrices.append([])

    def tagged(self, count: int, **hints: object) -> Array:
        start, values = self._offset, super().tagged(count)
        self.matrices[-1].append((start, self._offset, values))
        return values


def quantized(graph: Graph, weights: bytes, source: str, bits: int) -> Quantized:
    """Quantises the layers that ncnn takes in blocks, and keeps all other weights as they were."""
    reader = _Recorder(weights, source)
    layers = load_layers(graph, reader).layers
    reader.finish()
    specs, parts, squares = list(graph.layers), list[bytes | memoryview](), np.zeros(2)
    data, count = memoryview(weights), 0
    for index, (layer, end) in enumerate(zip(layers, [*reader.starts[1:], len(weights)], strict=True)):
        position, scales = reader.starts[index], list[bytes]()
        for rows, (start, stop, values) in zip(_row_counts(layer), reader.matrices[index], strict=False):
            is_turned = isinstance(layer, Gemm) and not layer.transpose_b
            packed, scale, sums = _in_blocks(
                values.reshape(-1, rows).T if is_turned else values.reshape(rows, -1), bits
            )
            if not np.isfinite(sums).all():
                raise ModelError(f"{graph.locate(index)}: some of its weights are infinite or NaN.")
            parts += [data[position:start], packed + bytes(-len(packed) % 4)]
            position, scales, squares = stop, [*scales, scale], squares + sums
        parts += [data[position:end], *scales]  # the scales follow a layer's other buffers
        if scales:
            changes = {_QUANTIZE_KEY: 100 * bits} | ({_TRANSPOSE_B_KEY: 1} if isinstance(layer, Gemm) else {})
            specs[index], count = replace(specs[index], params=specs[index].params | changes), count + 1
    if not count:
        raise ModelError(
            f"{graph.source} has nothing to quantise in blocks: ncnn does that only for MultiHeadAttention, "
            "and for a Gemm that stores B alone with a plain input and output, if not quantised yet."
        )
    error = math.sqrt(squares[0] / (squares[1] or 1))
    return Quantized(format_param(specs).encode(), b"".join(parts), count, error)


def _row_counts(layer: Layer) -> list[int]:
    """The outputs of each of the layer's matrices, if ncnn takes them in blocks."""
    if isinstance(layer, MultiHeadAttention) and not layer.quantize_term:
        return [layer.embed_dim] * 3 + [layer.weight_data_size // layer.embed_dim]
    if isinstance(layer, Gemm) and layer.constant_b and not layer.quantize_term:
        others = (
            layer.constant_a,
            layer.transpose_a,
            layer.output_n1m,
            layer.output_transpose,
            layer.output_elempack,
        )
        return [] if any(others) or layer.output_elemtype > 1 else [layer.n]
    return []


@np.errstate(all="ignore")
def _in_blocks(matrix: Array, bits: int) -> tuple[bytes, bytes, Array]:
    """The packed rows, their scales, and the sums of the squares of the errors and of the weights."""
    depth, highest = matrix.shape[1], 2 ** (bits - 1) - 1
    lowest = -highest - (bits < 8)  # ncnn's 8-bit arithmetic is symmetric
    packed, all_scales, squares = [], [], np.zeros(2)
    for rows in np.array_split(matrix, min(len(matrix), 1 + matrix.size // _VALUES_AT_ONCE)):
        blocks = np.pad(rows.astype(np.float32), [(0, 0), (0, -depth % _BLOCK)]).reshape(-1, _BLOCK)
        step = np.maximum(blocks.max(1) / highest, blocks.min(1) / lowest)
        trials = (
            np.array(_STRETCHES[bits], np.float32)[:, None, None] / np.where(step > 1e-30, step, 1)[:, None]
        )
        errors = np.square(np.rint(blocks * trials).clip(lowest, highest) / trials - blocks).sum(2)
        scales = np.take_along_axis(trials[..., 0], errors.argmin(0)[None], 0)[0]
        codes = np.rint(blocks * scales[:, None]).clip(lowest, highest).astype(np.int8).view(np.uint8)
        codes = codes.reshape(len(rows), -1)
        codes = codes if bits == 8 else codes[:, ::2] & 15 | codes[:, 1::2] << 4
        packed.append(codes[:, : ceil_div(depth * bits, 8)].tobytes())
        all_scales.append(scales.astype("<f4").tobytes())
        squares += errors.min(0).sum(dtype=np.float64), np.square(blocks).sum(dtype=np.float64)
    return b"".join(packed), b"".join(all_scales), squares
