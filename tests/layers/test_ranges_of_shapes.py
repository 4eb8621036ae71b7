"""Every layer type serves many sizes with a few plans, and gives the same bits as a fresh Net."""

import numpy as np
import pytest

from pyncnn_vk.layers import layer_types
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.net import planner_of
from support.harness import assert_close, half, load, random_array
from support.series import assert_same_bits, forget_plans, run_on_nan

SIZES = 24
MOST_PLANS = 8

# For each set of input shapes, which follow two sizes, layers as in a .param file. -> names more outputs.
MAPS = """
    AbsVal; BNLL; CELU; DeepCopy; Dropout 0=0.5; ELU; Erf; Exp; GELU; HardSigmoid; HardSwish; Mish; Noop
    Clip 0=-1.0 1=1.0; Log 2=3.0; Power 0=1.5 2=3.0; PReLU 0=8; ReLU; SELU; Shrink; Sigmoid; Softplus; Swish
    TanH; Threshold; UnaryOp 0=9; Split ->2; Cast 0=1 1=2; Packing 0=4; GLU; Bias 0=8; Scale 0=8 1=1
    Quantize 0=8; Dequantize 0=8 1=8; Requantize 0=8 1=1
    BatchNorm 0=8 1=0.1; GroupNorm 0=2 1=8; InstanceNorm 0=8; LayerNorm 2=0; RMSNorm 2=0; MVN 0=1; LRN
    Normalize 3=8; Softmax 0=2 1=1; Reduction 0=3; CumulativeSum 0=2; ArgMax 0=1 1=2
    Convolution 0=4 1=3 3=2 4=-233 6=288; ConvolutionDepthWise 0=8 1=3 4=1 6=72 7=8
    Convolution 0=4 1=3 4=1 6=288 8=1; Convolution 0=4 1=3 4=1 6=288 18=0.5
    Deconvolution 0=4 1=4 3=2 4=1 6=512; DeconvolutionDepthWise 0=8 1=3 2=3 3=2 6=72 7=8
    Pooling 1=3 2=2; Pooling 0=1 1=3 2=2 3=1; Pooling 0=1 4=1; Pooling 7=1 8=3; Pooling 0=1 7=1 8=7 18=-233
    SPP 1=2; StatisticsPooling 0=1; Unfold 1=3 3=2 4=1
    Interp 0=1 1=1.0 2=1.5; Interp 0=2 3=21 4=30; Interp 0=3 1=1.0 2=2.0; Interp 0=1 9="*(0w,1.5),//(0h,2)"
    Padding 0=1 2=2; Padding 0=1 2=2 4=2; Padding 1=1 6=8
    Crop 0=1 1=2 3=-233 4=-233 5=-233; Crop 0=1 3=30 4=20 5=4
    Crop -23309=2,1,-5 -23310=2,2147483647,-1 -23311=2,1,2
    Crop 19="//(0w,3)" 20="-(0w,1)" 21="2"; Slice -23300=2,-233,-233 1=2 ->2
    Reshape 0=-1 1=8; Reshape 6="*(0w,0h),4,-1"; Flatten; ExpandDims -23303=1,1; Squeeze 1=1; Permute 0=3
    Flip -23300=2,1,2; Tile -23302=3,1,2,2; PixelShuffle 0=2; Reorg 0=2; YoloV5Focus; ShuffleChannel 0=2
    CompareOp 0=1 1=1; TopK 0=2 3=3 ->2; TopK 0=0 1=0 3=2; Range 6="+(0w,1)"; Shape 6="0h,//(0w,2)"
    PriorBox -23300=1,4.0 -23302=1,2.0 9=300 10=300; PriorBox -23300=1,0.5 9=-233 10=-233
"""
CASES = {
    MAPS: lambda h, w: [(8, h, w)],
    """
    BinaryOp 0=2; Eltwise 0=2; Concat 0=2; rife.Warp; ifrnet.Warp; MatMul 0=1
    Einsum -23300=12,105,106,107,44,105,108,107,45,62,105,106,108
    """: lambda h, w: [(8, h, w)] * 2,
    "Gather 0=2; GatherElements 0=1": lambda h, w: [(4, h, w), (4, h - 1, w)],
    "IndexSelect 0=1": lambda h, w: [(4, h, w), (w,)],
    "Where": lambda h, w: [(h, w), (4, h, w), (w,)],
    'Expand 6="1w,1h,4"': lambda h, w: [(w,), (h, w)],
    "CopyTo 0=1 1=2; Crop 0=1; Interp 0=2 5=1": lambda h, w: [(8, h + 3, 2 * w), (8, h, w)],
    "PriorBox -23300=1,4.0 9=-233 10=-233": lambda h, w: [(8, h, w), (3, 4 * h, 4 * w)],
    """
    Convolution1D 0=4 1=3 3=2 4=-233 6=96; ConvolutionDepthWise1D 0=8 1=3 6=24 7=8; Pooling1D 7=1 8=5
    Deconvolution1D 0=4 1=4 3=2 6=128; DeconvolutionDepthWise1D 0=8 1=3 6=24 7=8
    """: lambda h, w: [(8, w)],
    """
    Convolution3D 0=4 1=2 3=2 4=-233 6=128; ConvolutionDepthWise3D 0=4 1=2 6=32 7=4; Pooling3D 0=1 1=2 2=2
    Deconvolution3D 0=2 1=2 3=2 6=64; DeconvolutionDepthWise3D 0=4 1=2 6=32 7=4
    """: lambda h, w: [(4, h, 3, w)],
    """
    InnerProduct 0=4 2=32; Gemm 3=1 5=1 6=1 8=4 9=8 10=-1; MultiHeadAttention 0=8 1=2 2=64
    RNN 0=4 1=32; GRU 0=4 1=96 2=1; LSTM 0=4 1=256 2=2 ->3; LayerNorm 0=8
    """: lambda h, w: [(w, 8)],
    "LSTM 0=64 1=512": lambda h, w: [(h * w // 3, 2)],  # too long for one dispatch
    "Gemm; MatMul": lambda h, w: [(8, h), (h, w)],
    "SDPA 5=1": lambda h, w: [(2, h, 8), (2, w, 8), (2, w, 8), (h, w)],
    "RotaryEmbed": lambda h, w: [(2, w, 8), (w, 4), (w, 4)],
    "Embed 0=8 1=3 3=24; Diag 0=1": lambda h, w: [(w,)],
    "Diag 0=1": lambda h, w: [(h, w)],
    "Einsum -23300=2,105,105": lambda h, w: [(w, w)],
    "Spectrogram 0=8 1=1 2=3": lambda h, w: [(h * w,)],
    "InverseSpectrogram 0=8 2=2 4=1": lambda h, w: [(5, w, 2)],
    "Fold 1=2 20=4": lambda h, w: [(4 * w, 9)],
    "GridSample; GridSample 0=3 1=3 2=1": lambda h, w: [(4, h, w), (w, h, 2)],
    "DeformableConv2D 0=4 1=3 4=1 6=144": lambda h, w: [(4, h, w), (18, h, w)],
    """
    ROIPooling 0=2 1=2 2=9.0; PSROIPooling 0=2 1=2 2=4.0 3=2
    ROIAlign 0=2 1=2 2=9.0; ROIAlign 0=2 1=2 2=9.0 5=1
    """: lambda h, w: [(8, h, w), (4,)],
    # These run on the host.
    "DetectionOutput 0=2": lambda h, w: [(4 * w,), (2 * w,), (2, 4 * w)],
    """
    YoloDetectionOutput 0=1 1=1 -23304=2,1.0,1.0
    Yolov3DetectionOutput 0=1 1=1 -23304=2,1.0,1.0 -23305=1,0.0 -23306=1,8.0
    """: lambda h, w: [(6, h, w)],
    "Proposal": lambda h, w: [(18, h, w), (36, h, w), (3,)],
}
LAYERS = [
    (layer.strip(), shapes)
    for text, shapes in CASES.items()
    for layer in text.strip().replace("\n", ";").split(";")
]


def test_every_type_with_an_input_has_a_case():
    assert layer_types().keys() - {layer.split()[0] for layer, _ in LAYERS} == {"Input", "MemoryData"}


def model_of(layer, input_count):
    text, _, output_count = layer.partition("->")
    layer_type, _, params = text.partition(" ")
    inputs, outputs = (
        [f"in{n}" for n in range(input_count)],
        [f"out{n}" for n in range(int(output_count or 1))],
    )
    lines = [f"Input {name} 0 1 {name}" for name in inputs]
    lines.append(f"{layer_type} layer {len(inputs)} {len(outputs)} {' '.join(inputs + outputs)} {params}")
    param = "\n".join(["7767517", f"{len(lines)} {len(inputs + outputs)}", *lines, ""]).encode()
    return (param, random_weights(param)), inputs, outputs


@pytest.mark.vulkan
@pytest.mark.parametrize(("layer", "shapes"), LAYERS, ids=[layer for layer, _ in LAYERS])
def test_many_sizes_share_a_few_plans(layer, shapes):
    rng = np.random.default_rng(0)
    model, names, outputs = model_of(layer, len(shapes(2, 2)))
    heights, widths = rng.permutation(SIZES) + 9, rng.permutation(SIZES) + 33
    first, *others = [
        {name: random_array(rng, shape) for name, shape in zip(names, shapes(h, w), strict=True)}
        for h, w in zip(heights, widths, strict=True)
    ]
    net = load(*model, precision=half())
    fresh = net.run(first, outputs)
    forget_plans(net)
    for number, inputs in enumerate(others):
        results = net.run(inputs, outputs)
        if number % 4 == 0:
            for name, expected in load(*model, device="cpu").run(inputs, outputs).items():
                assert_close(results[name], expected, half(), f"{name} of {inputs['in0'].shape}")
            run_on_nan(net, inputs, outputs)
    run_on_nan(net, max(others, key=lambda inputs: inputs["in0"].size), outputs)
    assert_same_bits(net.run(first, outputs), fresh, "after other shapes")
    assert planner_of(net).backend.compilations <= MOST_PLANS
