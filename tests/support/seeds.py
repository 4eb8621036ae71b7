"""Small valid models of one layer each, which between them hold every layer type and its main modes."""

from dataclasses import dataclass

from pyncnn_vk.model import LayerSpec

VECTOR, MATRIX, MAPS, VOLUME = (4,), (4, 6), (4, 5, 6), (4, 3, 4, 5)
SEQUENCE, HEADS, REGION = (5, 4), (2, 3, 4), (4,)


@dataclass(frozen=True)
class Seed:
    type: str
    params: dict
    shapes: tuple
    outputs: int

    def spec(self, prefix):
        inputs = [f"{prefix}_in{n}" for n in range(len(self.shapes))]
        outputs = [f"{prefix}_out{n}" for n in range(self.outputs)]
        return LayerSpec(self.type, prefix, inputs, outputs, dict(self.params))


def _seeds(types, params, *shapes, outputs=1):
    return [Seed(name, params, shapes, outputs) for name in types.split()]


def _filters(axes, suffix, shape):
    common = {0: 4, 1: 2, 3: 2, 4: 1, 5: 1, 9: 2, 10: [0.1]}
    return [
        *_seeds(f"Convolution{suffix} Deconvolution{suffix}", common | {6: 16 * 2**axes}, shape),
        *_seeds(
            f"ConvolutionDepthWise{suffix} DeconvolutionDepthWise{suffix}",
            common | {6: 4 * 2**axes, 7: 4},
            shape,
        ),
        *_seeds(f"Pooling{suffix}", {0: 1, 1: 3, 2: 2, 3: 1}, shape),
    ]


_ONE_INPUT = """
    AbsVal BNLL CELU Clip CumulativeSum DeepCopy Dropout ELU Erf Exp Flatten GELU GLU HardSigmoid HardSwish
    Log LRN Mish MVN Noop Power ReLU SELU Shrink Sigmoid Softmax Softplus Squeeze StatisticsPooling Swish TanH
    Threshold UnaryOp YoloV5Focus
"""
_BIASES = [1.0, 2.0, 3.0, 2.0]

SEEDS = [
    *_filters(1, "1D", MATRIX),
    *_filters(2, "", MAPS),
    *_filters(3, "3D", VOLUME),
    *_seeds("Input", {0: 4}),
    *_seeds("MemoryData", {0: 3, 1: 2, 21: 0}),
    *_seeds("Split", {}, MAPS, outputs=2),
    *_seeds("BatchNorm Bias InstanceNorm PReLU Quantize", {0: 4}, MAPS),
    *_seeds("Scale Dequantize", {0: 4, 1: 4}, MAPS),
    *_seeds("Requantize", {0: 4, 1: 4, 2: 4, 3: 1}, MAPS),
    *_seeds("Scale", {0: -233}, MAPS, VECTOR),
    *_seeds("LayerNorm RMSNorm", {0: 6}, MAPS),
    *_seeds("GroupNorm", {0: 2, 1: 4}, MAPS),
    *_seeds("Normalize", {3: 4}, MAPS),
    *_seeds("LRN", {0: 1, 1: 3}, MAPS),
    *_seeds("PixelShuffle Reorg ShuffleChannel", {0: 2}, MAPS),
    *_seeds("Permute", {0: 3}, MAPS),
    *_seeds("Cast", {0: 1, 1: 2}, MAPS),
    *_seeds("Cast", {0: 1, 1: 3}, MAPS),
    *_seeds("Packing", {0: 8, 1: 1}, MAPS),
    *_seeds("BinaryOp", {0: 6}, MAPS, VECTOR),
    *_seeds("BinaryOp", {0: 3, 1: 1, 2: 2.0}, MAPS),
    *_seeds("Eltwise", {0: 1, 1: [0.5, 2.0]}, MAPS, MAPS),
    *_seeds("Concat", {}, MAPS, MAPS),
    *_seeds("Slice", {0: [1, -233]}, MAPS, outputs=2),
    *_seeds("Slice", {1: 1, 2: [2]}, MAPS, outputs=2),
    *_seeds("Crop", {0: 1, 3: 2, 4: 2, 5: -233}, MAPS),
    *_seeds("Crop", {9: [1], 10: [-1], 11: [2]}, MAPS),
    *_seeds("Crop", {19: "1", 20: "-(1w,1)", 21: "2"}, MAPS, VECTOR),
    *_seeds("Crop", {0: 1}, MAPS, (4, 2, 2)),
    *_seeds("Crop", {0: -233}, MAPS, (6,)),
    *_seeds("CopyTo", {0: 1}, MAPS, (2, 2, 2)),
    *_seeds("CopyTo", {9: [1], 11: [-1]}, MAPS, (2, 2, 2)),
    *_seeds("Reshape", {0: 3, 1: -1}, MAPS),
    *_seeds("Reshape", {6: "-1,*(0h,2)"}, MAPS),
    *_seeds("Reshape", {0: -1, 1: 2, 12: 0, 13: 233}, MAPS),
    *_seeds("ExpandDims", {3: [0]}, MATRIX),
    *_seeds("Flip", {0: [0, -1]}, MAPS),
    *_seeds("Tile", {1: 2}, MAPS),
    *_seeds("Tile", {2: [2, 1, 2]}, MATRIX),
    *_seeds("Diag", {0: 1}, VECTOR),
    *_seeds("Diag", {0: -1}, MATRIX),
    *_seeds("Diag", {0: 9}, MATRIX),  # gives an empty blob
    *_seeds("Padding", {0: 1, 3: 2, 6: 4}, MAPS),
    *_seeds("Padding", {0: 1, 3: 2, 4: 2}, VOLUME),
    *_seeds("Interp", {0: 1, 1: 2.0, 2: 0.5}, MAPS),
    *_seeds("Interp", {0: 2, 3: 7, 4: 3}, MAPS),
    *_seeds("Interp", {0: 3, 6: 1, 9: "1w,*(0h,2)"}, MAPS, VECTOR),
    *_seeds("Reduction", {0: 3, 1: 0, 3: [1], 5: 1}, MAPS),
    *_seeds("ArgMax", {0: 1, 1: 2}, MATRIX),
    *_seeds("Pooling", {1: 3, 5: 2}, MAPS),
    *_seeds("Pooling", {0: 1, 7: 1, 8: 4}, MAPS),
    *_seeds("SPP", {1: 2}, MAPS),
    *_seeds("Convolution", {0: 2, 1: 3, 4: -233, 6: 72, 18: 1.0}, MAPS),
    *_seeds("Convolution", {0: 2, 1: 3, 4: 1, 5: 1, 6: 72, 8: 101}, MAPS),
    *_seeds("Convolution", {5: 1, 19: 1}, MAPS, (2, 4, 2, 2), (2,)),
    *_seeds("ConvolutionDepthWise", {0: 4, 1: 3, 4: -234, 6: 72, 7: 2, 8: 1}, MAPS),
    *_seeds("Deconvolution", {3: 2, 4: -233, 20: 8, 28: 1}, MAPS, (4, 2, 2, 2)),
    *_seeds("DeformableConv2D", {0: 2, 1: 2, 6: 32}, MAPS, (8, 4, 5), (4, 4, 5)),
    *_seeds("Unfold", {1: 2, 4: 1}, MAPS),
    *_seeds("Fold", {1: 2, 20: 4, 21: 3}, MATRIX),
    *_seeds("InnerProduct", {0: 3, 1: 1, 2: 18}, MATRIX),
    *_seeds("InnerProduct", {0: 3, 2: 12, 8: 1}, VECTOR),
    *_seeds("Embed", {0: 3, 1: 5, 2: 1, 3: 15}, VECTOR),
    *_seeds("Embed", {0: 3, 1: 5, 3: 15, 18: 2}, VECTOR),
    *_seeds("MatMul", {0: 1}, MAPS, MATRIX),
    *_seeds("Einsum", {0: list(b"ij,kj->ik")}, MATRIX, MATRIX),
    *_seeds("Gemm", {3: 1}, MATRIX, MATRIX, VECTOR),
    *_seeds("Gemm", {5: 1, 6: 1, 8: 3, 9: 6, 10: 4}, MATRIX),
    *_seeds("Gemm", {4: 1, 7: 3, 9: 4, 18: 2}, MATRIX),
    *_seeds("Gemm", {3: 1, 5: 1, 8: 3, 9: 6, 18: 810}, MATRIX),
    *_seeds("MultiHeadAttention", {0: 4, 1: 2, 2: 16, 5: 1}, SEQUENCE, (5, 5)),
    *_seeds("MultiHeadAttention", {0: 8, 1: 2, 2: 32, 3: 4, 4: 4, 7: 1}, SEQUENCE, HEADS, HEADS, outputs=3),
    *_seeds("MultiHeadAttention", {0: 4, 2: 16, 18: 2}, SEQUENCE),
    *_seeds("SDPA", {5: 1}, HEADS, HEADS, HEADS, (3, 3)),
    *_seeds("SDPA", {7: 1, 18: 2}, *[HEADS] * 5, outputs=3),
    *_seeds("RotaryEmbed", {}, HEADS, (3, 2), (3, 2)),
    *_seeds("RNN", {0: 3, 1: 24, 2: 2}, SEQUENCE),
    *_seeds("GRU", {0: 3, 1: 36}, SEQUENCE, (1, 3), outputs=2),
    *_seeds("LSTM", {0: 2, 1: 48, 3: 3}, SEQUENCE, outputs=3),
    *_seeds("Spectrogram", {0: 8, 1: 1, 4: 1}, (20,)),
    *_seeds("InverseSpectrogram", {0: 8, 1: 1}, (5, 4, 2)),
    *_seeds("GridSample", {0: 3, 1: 3}, MAPS, (3, 3, 2)),
    *_seeds("GridSample", {}, VOLUME, (2, 2, 2, 3)),
    *_seeds("CompareOp", {0: 2}, MAPS, (6,)),
    *_seeds("Where", {}, MAPS, MAPS, (1,)),
    *_seeds("Gather GatherElements", {0: 1}, MATRIX, (3, 2)),
    *_seeds("IndexSelect", {0: 1}, MAPS, VECTOR),
    *_seeds("TopK", {0: 1, 3: 2}, MAPS, outputs=2),
    *_seeds("Expand Shape", {6: "0w,3"}, VECTOR),
    *_seeds("Range", {6: "+(0w,1)"}, VECTOR),
    *_seeds("rife.Warp", {}, MAPS, (2, 5, 6)),
    *_seeds("ifrnet.Warp", {}, (2, 5, 6), MAPS),
    *_seeds("ROIPooling ROIAlign", {0: 2, 1: 2}, MAPS, REGION),
    *_seeds("ROIAlign", {0: 2, 1: 2, 3: 2, 5: 1}, MAPS, REGION),
    *_seeds("PSROIPooling", {0: 2, 1: 2, 3: 1}, MAPS, REGION),
    *_seeds("PriorBox", {0: [3.0], 1: [5.0], 2: [2.0], 9: -233, 10: -233}, MAPS, (3, 9, 9)),
    *_seeds("PriorBox", {0: [0.3], 2: [1.0, 2.0], 9: -233, 10: -233}, MAPS),
    *_seeds("DetectionOutput", {0: 3}, (20,), (15,), (2, 20)),
    *_seeds("YoloDetectionOutput", {0: 1, 1: 2, 4: _BIASES}, (12, 2, 3)),
    *_seeds("Yolov3DetectionOutput", {0: 1, 1: 2, 4: _BIASES, 5: [1.0, 0.0], 6: [8.0]}, (12, 2, 3)),
    *_seeds("Proposal", {5: 0}, (18, 2, 2), (36, 2, 2), (3,), outputs=2),
    *_seeds(_ONE_INPUT, {}, MAPS),  # last, as Hypothesis favours the first
]
