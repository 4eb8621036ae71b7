"""Every layer type of ncnn, as real models use it, for the sweep."""

from typing import Any, NamedTuple

Shape = tuple[int, ...]


class Size(NamedTuple):
    channels: int
    side: int  # of a map; a multiple of 4
    tokens: int
    width: int  # of a token; a multiple of 64


SIZES = {"small": Size(32, 20, 16, 256), "large": Size(64, 256, 1024, 1024)}


class Subject(NamedTuple):
    """One layer, with the shapes of its inputs."""

    name: str  # its type, and then any word for its mode
    params: dict[int, Any]
    shapes: tuple[Shape, ...]
    outputs: int = 1
    values: tuple[float, float] = (-1, 1)

    @property
    def type(self) -> str:
        return self.name.split()[0]


_ON_MAPS = """
    AbsVal BNLL CELU Clip DeepCopy Dropout ELU Erf Exp Flatten GELU GLU HardSigmoid HardSwish LRN Mish MVN
    Noop Power ReLU SELU Shrink Sigmoid Softplus Squeeze Swish TanH Threshold UnaryOp YoloV5Focus
"""
_ANCHORS = [10.0, 14.0, 23.0, 27.0, 37.0, 58.0]


def _each(names: str, params: dict[int, Any], *shapes: Shape, **more: Any) -> list[Subject]:
    """`names` has commas between them."""
    return [Subject(name.strip(), params, shapes, **more) for name in names.split(",")]


def _filters(suffix: str, shape: Shape) -> list[Subject]:
    c, axes = shape[0], len(shape) - 1
    same, doubling = {0: c, 1: 3, 4: 1, 5: 1}, {0: c, 1: 4, 3: 2, 4: 1, 5: 1}
    halved = (c, *(n // 2 for n in shape[1:]))
    return [
        *_each(f"Convolution{suffix}", same | {6: c * c * 3**axes}, shape),
        *_each(f"ConvolutionDepthWise{suffix}", same | {6: c * 3**axes, 7: c}, shape),
        *_each(f"Deconvolution{suffix}", doubling | {6: c * c * 4**axes}, halved),
        *_each(f"DeconvolutionDepthWise{suffix}", doubling | {6: c * 4**axes, 7: c}, halved),
        *_each(f"Pooling{suffix}", {1: 3, 2: 2}, shape),
    ]


def _on_maps(c: int, s: int) -> list[Subject]:
    maps, half, quarter = (c, s, s), (c, s // 2, s // 2), (c, s // 4, s // 4)
    return [
        *_each(",".join(_ON_MAPS.split()), {}, maps),
        *_each("Log", {}, maps, values=(1, 2)),
        *_filters("", maps),
        *_filters("1D", (c, s * s)),
        *_filters("3D", (c, 16, s // 4, s // 4)),
        *_each("Convolution 1x1", {0: c, 1: 1, 6: c * c}, maps),
        *_each("Convolution int8", {0: c, 1: 3, 4: 1, 5: 1, 6: 9 * c * c, 8: 2}, maps),
        *_each("ConvolutionDepthWise 5x5", {0: c, 1: 5, 4: 2, 6: 25 * c, 7: c}, maps),
        *_each("ConvolutionDepthWise 9x9", {0: c, 1: 9, 4: 4, 6: 81 * c, 7: c}, maps),
        *_each("ConvolutionDepthWise grouped", {0: c, 1: 3, 4: 1, 6: 72 * c, 7: c // 8}, maps),
        *_each("DeformableConv2D", {0: c, 1: 3, 4: 1, 6: 9 * c * c}, quarter, (18, *quarter[1:])),
        *_each("Pooling 13x13", {1: 13, 3: 6}, maps),
        *_each("Pooling global", {0: 1, 4: 1}, maps),
        *_each("Pooling adaptive", {0: 1, 7: 1, 8: 6}, maps),
        *_each("SPP", {1: 3}, maps),
        *_each("StatisticsPooling", {0: 1}, maps),
        *_each("BatchNorm, Bias, InstanceNorm, PReLU, Quantize, Scale, Dequantize", {0: c}, maps),
        *_each("Requantize", {0: c, 1: c}, maps),
        *_each("GroupNorm", {0: 8, 1: c}, maps),
        *_each("Normalize", {3: c}, maps),
        *_each("Softmax channels", {1: 1}, maps),
        *_each("Reduction channels", {0: 3, 1: 0, 3: [0], 4: 1, 5: 1}, maps),
        *_each("Reduction all", {0: 4}, maps),
        *_each("ArgMax", {}, maps),
        *_each("CumulativeSum", {0: 2}, maps),
        *_each("PixelShuffle, Reorg, ShuffleChannel", {0: 2}, maps),
        *_each("Permute", {0: 3}, maps),
        *_each("Cast", {0: 1, 1: 2}, maps),
        *_each("Packing", {0: 4}, maps),
        *_each("BinaryOp, Eltwise, Concat", {}, maps, maps),
        *_each("Concat rows", {0: 2}, maps, maps),
        *_each("Split", {}, maps, outputs=2),
        *_each("Slice", {0: [-233, -233]}, maps, outputs=2),
        *_each("Crop", {9: [1], 10: [-1], 11: [2]}, maps),
        *_each("CopyTo", {0: 1}, maps, half),
        *_each("Reshape", {0: -1, 1: c}, maps),
        *_each("ExpandDims", {3: [0]}, maps),
        *_each("Flip", {0: [-1]}, maps),
        *_each("Tile", {2: [1, 2, 2]}, half),
        *_each("Padding", {0: 2, 1: 2, 2: 2, 3: 2, 4: 2}, maps),
        *(Subject(f"Interp {way}", {0: n, 1: 2.0, 2: 2.0}, (half,)) for n, way in _RESIZES.items()),
        *_each("Unfold", {1: 3, 4: 1}, quarter),
        *_each("Fold", {1: 2, 3: 2, 20: s}, (4 * c, s * s // 4)),
        *_each("GridSample", {}, maps, (s, s, 2)),
        *_each("rife.Warp, ifrnet.Warp", {}, maps, (2, s, s)),
        *_each("ROIPooling, ROIAlign", {0: 7, 1: 7, 2: float(s)}, maps, (4,), values=(0, 1)),
        *_each("PSROIPooling", {0: 2, 1: 2, 2: float(s), 3: c // 4}, maps, (4,), values=(0, 1)),
    ]


_RESIZES = {1: "nearest", 2: "bilinear", 3: "bicubic"}


def _on_tokens(n: int, w: int) -> list[Subject]:
    rows, heads, hidden = (n, w), (w // 64, n, 64), w // 4
    return [
        *_each("InnerProduct", {0: w, 1: 1, 2: w * w}, rows),
        *_each("InnerProduct vector", {0: 4 * w, 1: 1, 2: 4 * w * w}, (w,)),
        *_each("InnerProduct int8", {0: 4 * w, 1: 1, 2: 4 * w * w, 8: 1}, (w,)),
        *_each("Gemm", {3: 1, 5: 1, 8: w, 9: w}, rows),
        *_each("MatMul", {0: 1}, rows, rows),
        *_each("Einsum", {0: list(b"ik,jk->ij")}, rows, rows),
        *_each("LayerNorm, RMSNorm", {0: w}, rows),
        *_each("Softmax", {0: 1, 1: 1}, rows),
        *_each("Embed", {0: w, 1: 100, 3: 100 * w}, (n,), values=(0, 99)),
        *_each("MultiHeadAttention", {0: w, 1: w // 64, 2: w * w}, rows),
        *_each("SDPA", {}, heads, heads, heads),
        *_each("RotaryEmbed", {}, heads, (n, 32), (n, 32)),
        *_each("Diag", {}, (w,)),
        *_each("CompareOp", {0: 2}, rows, rows),
        *_each("Where", {}, rows, rows, rows),
        *_each("IndexSelect", {0: 0}, rows, (n,), values=(0, n - 1)),
        *_each("Gather, GatherElements", {0: 1}, rows, rows, values=(0, w - 1)),
        *_each("TopK", {0: 0, 3: n // 4}, (8 * n,), outputs=2),
        *_each("Expand", {6: f"0w,{n}"}, (w,)),
        *_each("Shape", {6: "0w,0h"}, rows),
        *_each("Range", {6: "0w"}, rows),
        *(
            Subject(cell, {0: hidden, 1: 2 * gates * hidden**2, 2: 2}, ((n // 4, hidden),))
            for cell, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))
        ),
        *_each("Spectrogram", {0: w // 2, 1: 1, 4: 1}, (n * w // 8,)),
        *_each("InverseSpectrogram", {0: w // 2, 1: 1}, (w // 4 + 1, n, 2)),
    ]


def _detection(cells: int) -> list[Subject]:
    """About one box in ten passes the threshold."""
    grid, priors = (cells, cells), 6 * cells * cells
    yolo = {0: 20, 1: 3, 4: _ANCHORS}
    return [
        *_each("PriorBox", {0: [30.0], 1: [60.0], 2: [2.0], 9: 300, 10: 300}, (4, *grid)),
        *_each("DetectionOutput", {0: 21, 4: 0.995}, (4 * priors,), (21 * priors,), (2, 4 * priors)),
        *_each("YoloDetectionOutput", yolo | {2: 0.08}, (75, *grid)),
        *_each("Yolov3DetectionOutput", yolo | {2: 0.61, 5: [0.0, 1.0, 2.0], 6: [16.0]}, (75, *grid)),
        *_each("Proposal", {5: -1000}, (18, *grid), (36, *grid), (3,), outputs=2),
    ]


def subjects(size: Size) -> list[Subject]:
    """Input and MemoryData compute nothing, and are left out."""
    return [
        *_on_maps(size.channels, size.side),
        *_on_tokens(size.tokens, size.width),
        *_detection(size.side // 4),
    ]
