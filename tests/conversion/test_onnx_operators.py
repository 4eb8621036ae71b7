"""The direct translation of ONNX graphs that PyTorch's exporter does not write, against ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

from pyncnn_vk import InputError, Net
from pyncnn_vk.conversion.from_onnx import translate
from support.harness import assert_close, load

RANDOM = np.random.default_rng(0)
CONSTANTS = {
    "table": RANDOM.normal(size=(50, 4)).astype(np.float32),
    "zero": np.float32(0),
    "scales": np.float32([1, 1, 0.5, 1.5]),
    "size": np.array([1, 4, 5, 6]),
    "kernel": np.array([2, 2]),
    **{f"k{n}": np.array(n) for n in (2, 13, 15, 100)},
    **{f"at{n}".replace("-", "_"): np.array([n]) for n in (-99, -8, -5, 0, 2, 15, 99)},
    "two": np.uint8(2),
}
BRANCHES = "If(c)<then_branch=a()=>(float p){p=Relu(x)}, else_branch=b()=>(float q){q=Neg(x)}>"
IDS, BYTES, MAPS = "int64[1,n] x", "uint8[1,n] x", "float[1,4,n,7] x"
GRAPHS = {
    "negative ids": (17, IDS, "y=Gather(table,x)"),
    "a cast that wraps": (17, IDS, "a=Mul(x,k100) y=Cast<to=3>(a)"),
    "bytes that wrap": (17, BYTES, "a=Mul(x,x) y=Sub(x,a)"),
    "bits": (
        18,
        IDS,
        "a=BitwiseAnd(x,k13) b=BitwiseXor(k100,x) c=BitwiseOr(b,k2) d=BitwiseNot(c) y=Add(a,d)",
    ),
    "shifts": (18, BYTES, 'a=BitShift<direction="LEFT">(x,two) y=BitShift<direction="RIGHT">(a,two)'),
    "a branch on values": (17, MAPS, f"s=ReduceSum<keepdims=0>(x) c=Less(s,zero) a0={BRANCHES} y=Add(a0,x)"),
    "hardmax": (13, MAPS, "y=Hardmax<axis=-2>(x)"),
    "an early hardmax": (11, MAPS, "y=Hardmax<axis=2>(x)"),
    "a scatter of maxima": (
        18,
        MAPS,
        'a=Sign(x) i=Cast<to=7>(a) y=ScatterElements<axis=3,reduction="max">(x,i,x)',
    ),
    "dilated pooling": (
        17,
        MAPS,
        "y=MaxPool<kernel_shape=[3,2],dilations=[2,3],strides=[2,1],pads=[1,0,1,1],ceil_mode=1>(x)",
    ),
    "a maximum of a short map": (17, MAPS, "y=MaxPool<kernel_shape=[7,8],strides=[2,2],ceil_mode=1>(x)"),
    "a mean of a short map": (19, MAPS, "y=AveragePool<kernel_shape=[7,8],strides=[3,2],ceil_mode=1>(x)"),
    "a slice that is empty at first": (17, MAPS, "a=Slice(x,at15,at99,at2) y=Concat<axis=2>(a,x)"),
    "a slice back from before the axis": (17, MAPS, "y=Slice(x,at_8,at_99,at2,at_5)"),
    "fold": (
        18,
        "float[1,8,n,7] x",
        "s=Shape<start=2>(x) t=Mul(s,k2) r=Constant<value_ints=[1,8,-1]>() f=Reshape(x,r) "
        "y=Col2Im<strides=[2,2],dilations=[2,2],pads=[1,0,0,1]>(f,t,kernel)",
    ),
    "an early nearest": (10, MAPS, "y=Resize(x,scales)"),
    "nearest with ties": (13, MAPS, "y=Resize(x,,scales)"),
    "another cubic": (13, MAPS, 'y=Resize<mode="cubic",cubic_coeff_a=-0.5>(x,,scales)'),
    "antialiasing": (18, MAPS, 'y=Resize<mode="linear",antialias=1>(x,,,size)'),
    "cubic antialiasing": (18, MAPS, 'y=Resize<mode="cubic",antialias=1,exclude_outside=1>(x,,,size)'),
    "a real spectrum": (17, "float[1,n,3,1] x", "y=DFT<onesided=1>(x)"),
    "a padded inverse": (20, "float[1,n,7,2] x", "y=DFT<inverse=1>(x,k15)"),
}


def sample_of(model, length):
    kind = model.graph.input[0].type.tensor_type
    shape, dtype = (
        [n.dim_value or length for n in kind.shape.dim],
        onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type),
    )
    values = np.random.default_rng(length).uniform(-50, 50, shape)
    return (values if dtype.kind == "f" else values.astype(int)).astype(dtype)


def translated(folder, opset, declared, body):
    header = f'<ir_version:10, opset_import:["":{opset}]>'
    model = onnx.parser.parse_model(f"{header} g ({declared}) => (float y) {{ {body} }}")
    model.graph.output[0].ClearField("type")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in CONSTANTS.items() if name in body
    )
    onnx.save(model, folder / "m.onnx")
    x = sample_of(model, 12)
    return model, translate(folder / "m.onnx", [x], {(0, x.shape.index(12))})(False)


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_agrees_at_lengths_that_the_translation_never_saw(name, device, tmp_path):
    model, result = translated(tmp_path, *GRAPHS[name])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    is_cpu = device == "cpu"
    net = load(result.param, result.weights, device=device, precision="fp32")
    for length in (6, 21, 22) if is_cpu else (21,):
        x = sample_of(model, length)
        expected = result.as_batch("out0", session.run(None, {"x": x})[0]).astype(np.float32)
        np.testing.assert_allclose(result.run(net, [x], 1)[0], expected, 1e-4, 2e-3, strict=True)
    if not is_cpu:
        assert_close(result.run(load(result.param, result.weights), [x], 1)[0], expected, "auto")


def test_a_real_signal_comes_back_from_half_of_its_spectrum(tmp_path):
    body = "s=Shape(x) n=Gather(s,k2) h=DFT<onesided=1>(x) y=DFT<inverse=1,onesided=1>(h,n)"
    model, result = translated(tmp_path, 20, "float[1,3,n,1] x", body)
    net = Net.load(result.param, result.weights, device="cpu")
    for x in sample_of(model, 6), sample_of(model, 21):
        np.testing.assert_allclose(result.run(net, [x], 1)[0], x, atol=1e-3)


@pytest.mark.parametrize("length", [1, 4, 5])
def test_an_empty_slice_with_a_step_gives_no_values(length, tmp_path):
    model, result = translated(tmp_path, 17, MAPS, "y=Slice(x,at0,at_5,at2,at2)")
    with pytest.raises(InputError):
        result.run(Net.load(result.param, result.weights, device="cpu"), [sample_of(model, length)], 1)


def test_a_shape_for_the_other_branch_is_refused(tmp_path):
    with pytest.warns(Warning, match="branches on its input's shape"):
        model, result = translated(
            tmp_path, 17, MAPS, f"s=Shape(x) n=Gather(s,k2) c=Less(n,k15) y={BRANCHES}"
        )
    net, x = Net.load(result.param, result.weights, device="cpu"), sample_of(model, 14)
    np.testing.assert_array_equal(result.run(net, [x], 1)[0], x.clip(0))
    with pytest.raises(InputError, match="needs_another_branch"):
        result.run(net, [sample_of(model, 15)], 1)
