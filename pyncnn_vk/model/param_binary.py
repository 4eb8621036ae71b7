"""The binary form of the graph: .param.bin."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from numbers import Integral

from ..errors import ModelError
from .graph import ARRAY_KEY_BASE, KEY_COUNT, MAGIC, Graph, LayerSpec, Value, check_layer_count

_STRING_KEY_BASE = -23400
_END_OF_PARAMS = -233

# The file names a type by its position here.
_TYPE_LIST = """
    AbsVal ArgMax BatchNorm Bias BNLL Concat Convolution Crop Deconvolution Dropout Eltwise ELU Embed Exp
    Flatten InnerProduct Input Log LRN MemoryData MVN Pooling Power PReLU Proposal Reduction ReLU Reshape
    ROIPooling Scale Sigmoid Slice Softmax Split SPP TanH Threshold Tile RNN LSTM BinaryOp UnaryOp
    ConvolutionDepthWise Padding Squeeze ExpandDims Normalize Permute PriorBox DetectionOutput Interp
    DeconvolutionDepthWise ShuffleChannel InstanceNorm Clip Reorg YoloDetectionOutput Quantize Dequantize
    Yolov3DetectionOutput PSROIPooling ROIAlign Packing Requantize Cast HardSigmoid SELU HardSwish Noop
    PixelShuffle DeepCopy Mish StatisticsPooling Swish Gemm GroupNorm LayerNorm Softplus GRU
    MultiHeadAttention GELU Convolution1D Pooling1D ConvolutionDepthWise1D Convolution3D
    ConvolutionDepthWise3D Pooling3D MatMul Deconvolution1D DeconvolutionDepthWise1D Deconvolution3D
    DeconvolutionDepthWise3D Einsum DeformableConv2D GLU Fold Unfold GridSample CumulativeSum CopyTo Erf
    Diag CELU Shrink RMSNorm Spectrogram InverseSpectrogram Flip SDPA RotaryEmbed
"""
TYPE_NAMES = tuple(_TYPE_LIST.split())


class Word(int):
    """32 bits that the file gives no type: an int, unless the layer wants a float."""

    def as_float(self) -> float:
        return float(struct.unpack("<f", struct.pack("<i", self))[0])


class _Cursor:
    def __init__(self, data: bytes, source: str) -> None:
        self.data = data
        self.source = source
        self.offset = 0

    def fault(self, problem: str) -> ModelError:
        return ModelError(
            f"{self.source}, byte {self.offset}: {problem}. The file is cut short or damaged: fetch it again."
        )

    def take(self, size: int) -> bytes:
        if size < 0:
            raise self.fault("a count is negative")
        if size > len(self.data) - self.offset:
            raise self.fault(f"{size} more bytes are due but the file ends")
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def words(self, count: int) -> list[Word]:
        return [Word(word) for (word,) in struct.iter_unpack("<i", self.take(4 * count))]

    def word(self) -> Word:
        return self.words(1)[0]

    def string(self) -> str:
        length = self.word()
        text = self.take(length)
        self.take(-length % 4)
        return text.partition(b"\0")[0].decode("utf-8", "backslashreplace")


def parse_param_bin(data: bytes, source: str) -> Graph:
    """Parses a .param.bin. It has no names, so layers, blobs and unknown types are named by their index."""
    cursor = _Cursor(data, source)
    _, layer_count, blob_count = cursor.words(3)
    if layer_count <= 0 or blob_count <= 0:
        raise cursor.fault(f"the header declares {layer_count} layers and {blob_count} blobs")
    check_layer_count(layer_count, source)
    return Graph(source, [_read_layer(cursor, index, blob_count) for index in range(layer_count)])


def _read_layer(cursor: _Cursor, index: int, blob_count: int) -> LayerSpec:
    type_index, input_count, output_count = cursor.words(3)
    inputs, outputs = cursor.words(input_count), cursor.words(output_count)
    if not all(0 <= blob < blob_count for blob in inputs + outputs):
        raise cursor.fault(f"layer {index} names a blob outside the {blob_count} declared")
    params: dict[int, Value] = {}
    while (written_key := cursor.word()) != _END_OF_PARAMS:
        value: Value
        if written_key <= _STRING_KEY_BASE:
            key, value = _STRING_KEY_BASE - written_key, cursor.string()
        elif written_key <= ARRAY_KEY_BASE:
            key, value = ARRAY_KEY_BASE - written_key, cursor.words(cursor.word())
        else:
            key, value = int(written_key), cursor.word()
        if not 0 <= key < KEY_COUNT:
            raise cursor.fault(f"layer {index} has key {written_key}, which is out of range")
        params[key] = value
    type_name = TYPE_NAMES[type_index] if 0 <= type_index < len(TYPE_NAMES) else str(type_index)
    return LayerSpec(type_name, str(index), list(map(str, inputs)), list(map(str, outputs)), params)


def format_param_bin(specs: Sequence[LayerSpec]) -> bytes:
    """Writes a .param.bin, numbering blobs by first mention. A float parameter must be given as a float."""
    blobs: dict[str, int] = {}
    parts = []
    for spec in specs:
        type_index = int(spec.type) if spec.type.isdecimal() else TYPE_NAMES.index(spec.type)
        indices = [blobs.setdefault(blob, len(blobs)) for blob in (*spec.inputs, *spec.outputs)]
        parts.append(_pack(type_index, len(spec.inputs), len(spec.outputs), *indices))
        for key, value in spec.params.items():
            if isinstance(value, str):
                text = value.encode()
                parts.append(_pack(_STRING_KEY_BASE - key, len(text)) + text + bytes(-len(text) % 4))
            elif isinstance(value, list | tuple):
                parts.append(_pack(ARRAY_KEY_BASE - key, len(value), *value))
            else:
                parts.append(_pack(key, value))
        parts.append(_pack(_END_OF_PARAMS))
    return _pack(MAGIC, len(specs), len(blobs)) + b"".join(parts)


def _pack(*numbers: float) -> bytes:
    codes = ["i" if isinstance(number, Integral) else "f" for number in numbers]
    return struct.pack("<" + "".join(codes), *numbers)
