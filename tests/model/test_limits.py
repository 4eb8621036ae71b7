"""Input beyond a limit is refused before it costs anything, and input within the limits is computed right."""

import re
import struct
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

from pyncnn_vk import DeviceError, InputError, ModelError, Net, custom, ir, limits
from pyncnn_vk.capabilities import Capabilities
from pyncnn_vk.compiler.target import Target, TooLargeError
from pyncnn_vk.layers import detection
from pyncnn_vk.model import format_tagged
from pyncnn_vk.tolerances import TOLERANCES, relative_errors
from support.harness import assert_close, build_model, load, random_array, single_layer
from support.kernels import compile_alone
from support.oracle import oracle

DEVICES = ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)]
INT_MAX, LONGEST = 2**31 - 1, limits.LENGTH


def model(*lines):
    return "\n".join(["7767517", f"{len(lines)} 9", *lines]).encode()


@contextmanager
def in_little_memory(most=8 << 20):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


def test_the_page_of_limits_has_each_value(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "limits.md").read_text(encoding="utf-8")
    for name in filter(str.isupper, vars(limits)):
        assert re.search(rf"`{name}` +\| {getattr(limits, name):,}\b", page), name


@pytest.mark.parametrize(("name", "most"), [("m.param", "PARAM_BYTES"), ("m.bin", "WEIGHT_BYTES")])
def test_an_oversized_file_is_not_read(name, most, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WEIGHT_BYTES", limits.PARAM_BYTES)  # not every file system has sparse files
    (tmp_path / "m.param").write_bytes(model("Input in 0 1 x") + b"\n")
    with open(tmp_path / name, "ab") as file:
        file.truncate(getattr(limits, most) + 1)
    with in_little_memory(), pytest.raises(ModelError, match=f"{name} is too large: the limit .* is 32 MiB"):
        load(tmp_path / "m.param", device="cpu")


@pytest.mark.parametrize(
    ("param", "cause"),
    [
        (b"7767517\n2147483647 1\nInput in 0 1 x", "the limit is 100000"),
        (struct.pack("<3i", 7767517, INT_MAX, 1), "the limit is 100000"),
        (b"7767517\n100000 2147483647\nInput in 0 1 x" + b"\n" * 10**6, "but 1 follow"),
        (struct.pack("<6i", 7767517, 1, 1, 16, INT_MAX, 1), "the file ends"),
        (model("Concat c 999999999 1 x y"), "names 2 blobs"),
        (model(f"Slice s 1 1 x y -23300={INT_MAX},1"), "but has 1"),
        (model(f"InnerProduct f 1 1 x y 0=1 2={INT_MAX} 8=1"), "too short"),
        (model(f"MemoryData m 0 1 y 0={INT_MAX} 1={INT_MAX} 2={INT_MAX} 11={INT_MAX}"), "too short"),
        (model(f"Gemm g 1 1 x y 3=1 5=1 8={INT_MAX} 9={INT_MAX} 18=400"), "too short"),
        (model(f"LSTM l 1 1 x y 0={INT_MAX} 1=4 3=1"), "too short"),
        (model(f'Reshape r 1 1 x y 6="{"neg(" * 10**4}1"'), "the most is 128"),
        (model(f'Reshape r 1 1 x y 6="{"1" * 10**5}x"'), "is no number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_promise_beyond_the_file_costs_nothing(param, cause):
    with in_little_memory(), pytest.raises(ModelError, match=cause):
        load(param, bytes(64), device="cpu")


def test_few_weights_cannot_ask_for_a_huge_matrix():
    size = 50_000
    weights = b"".join(format_tagged(np.zeros(count, np.float16)) for count in (4, 4, 4 * size, size))
    with in_little_memory(32 << 20), pytest.raises(ModelError, match="the limit is"):
        load(model(f"LSTM l 1 1 x y 0={size} 1=4 3=1"), weights, device="cpu")


@pytest.mark.parametrize(
    "line",
    [
        f"Padding p 1 1 x y 0={INT_MAX}",
        "Padding p 1 1 x y 0=50000 2=50000 6=1",
        f"Interp i 1 1 x y 0=3 3={LONGEST} 4={LONGEST}",
        f"Pooling p 1 1 x y 0=1 1=2 3={LONGEST}",
        f"Pooling p 1 1 x y 7=1 8={LONGEST}",
        f"Pooling p 1 1 x y 1={LONGEST} 11=1 3={LONGEST} 13=0",
        f"Unfold u 1 1 x y 1={LONGEST} 4=-233",
        f"Unfold u 1 1 x y 1={LONGEST} 2={LONGEST} 11=1 4=-233",
        f"PriorBox p 1 1 x y 0={'1.,' * 9000} 2={'2.,' * 9000} 9=8 10=8",
    ],
    ids=lambda line: line[:40],
)
def test_a_huge_tensor_or_window_is_refused_before_any_table_is_made(line):
    net = load(model(line), bytes(4) if "6=1" in line else None, device="cpu")
    with in_little_memory(), pytest.raises(InputError, match=r"line 3.* the limit"):
        net.run(np.ones((1, 3, 3)))


def test_the_limit_holds_for_inputs_batches_and_custom_layers():
    class Outer(custom.Layer):
        def lower(self, x):
            return custom.reshape(x, (1, -1, 1)) * custom.reshape(x, (1, 1, -1))

    def ones(*shape):
        return np.broadcast_to(np.float32(1), shape)

    with in_little_memory():
        with pytest.raises(InputError, match="Blob 'x' is too large"):
            load(model("ReLU r 1 1 x y"), device="cpu").run(ones(2**16, 2**15))
        with pytest.raises(InputError, match="Blob 'y' is too large"):
            net = load(model("Input in 0 1 z", "ReLU r 1 1 x y"), device="cpu")
            net.run({"x": ones(1, 2**16), "z": ones(2**16, 1)}, ["y"], batch=True)
        with pytest.raises(InputError, match=r"Outer 'o'.* the limit is"):
            load(model("Outer o 1 1 x y"), device="cpu", layers={"Outer": Outer}).run(ones(2**16))


def test_a_tensor_that_only_the_compiler_makes_is_limited_too():
    x = ir.placeholder("x", (1, 1, 2**16, 1))
    y = ir.attention(x, x, x, 1.0)
    ir.stamp([y], ir.Origin(0, "attention"))
    with pytest.raises(TooLargeError, match=r"'attention'.* the limit is"):
        compile_alone([y], Target(Capabilities()))


def test_a_hint_beyond_the_limit_is_none():
    assert load(model(f"Input in 0 1 x 0={INT_MAX} 1={INT_MAX}"), device="cpu").input_shapes == {"x": None}


@pytest.mark.parametrize("device", DEVICES)
def test_a_window_far_wider_than_its_map_is_cheap(device):
    x = random_array(np.random.default_rng(0), (1, 3, 4))
    kernel = format_tagged(np.arange(9, dtype=np.float32))
    corner = np.zeros((1, 3, 3))
    corner[0, 1, 1] = x[0, 0, 0]
    for line, weights, expected in [
        (f"Pooling p 1 1 x y 1={LONGEST} 5=2", None, np.full_like(x, x.max())),
        (f"Convolution c 1 1 x y 0=1 1=3 2={LONGEST} 4=-233 6=9", kernel, 4 * x),
        (f"Deconvolution d 1 1 x y 0=1 1=3 2={LONGEST} 4={LONGEST} 6=9", kernel, 4 * x),
        (f"Unfold u 1 1 x y 1=1 3={LONGEST} 4={LONGEST}", None, corner.reshape(1, 9)),
        (f"Pooling p 1 1 x y 0=1 1=1 2={LONGEST} 3={LONGEST} 5=1 6=1", None, corner),
    ]:
        net = load(model(line), weights, device=device, precision="fp32")
        with in_little_memory():
            assert_close(net.extract("y", x), expected, label=line)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("layer_type", "params", "shape"),
    [
        ("Pooling", {0: 1, 1: 290, 2: 5, 3: 2}, (2, 300, 295)),
        ("Pooling1D", {1: 70_000, 2: 30_000, 3: 9}, (2, 100_000)),
        ("Pooling1D", {0: 1, 1: 300, 2: 2, 3: 149, 5: 1}, (2, 9)),
        ("ConvolutionDepthWise", {0: 2, 1: 260, 4: 1, 6: 2 * 260**2, 7: 2}, (2, 260, 259)),
        ("ConvolutionDepthWise1D", {0: 2, 1: 1, 6: 140_000, 7: 2}, (140_000, 3)),
        ("InnerProduct", {0: 1, 2: 300_000}, (3, 300_000)),
        ("Deconvolution", {0: 2, 1: 3, 2: 150, 3: 2, 4: 1, 6: 36}, (2, 3, 4)),
        ("Spectrogram", {0: 8, 1: 1, 2: LONGEST}, (20,)),
    ],
)
def test_a_long_window_or_sum_gives_what_ncnn_gives(device, layer_type, params, shape):
    files = build_model([single_layer(layer_type, params)], ["in0"])
    inputs = {
        "in0": random_array(np.random.default_rng(0), shape, (1, 2)) * np.linspace(0, 1, shape[-1], dtype="f")
    }
    result = load(*files, device=device, precision="fp32").extract("out0", inputs)
    expected = oracle.run(*files, inputs, ["out0"])["out0"]
    assert result.shape == expected.shape
    # Sums of 300,000 terms round as much as a whole model does.
    assert max(relative_errors(result, expected)) <= TOLERANCES["fp32"].model


def exhausted(*_, **__):
    return np.empty(2**60, np.uint8)


def test_running_out_of_host_memory_is_a_typed_error(monkeypatch):
    class Loading(custom.Layer):
        load = exhausted

    class Lowering(custom.Layer):
        lower = exhausted

    for definition in (Loading, Lowering, exhausted):
        with pytest.raises(DeviceError, match=r"Greedy 'g' ran out of host memory: Unable to allocate"):
            Net.load(model("Greedy g 1 1 x y"), device="cpu", layers={"Greedy": definition}).run([1])

    monkeypatch.setattr(detection, "best_first", exhausted)
    with pytest.raises(DeviceError, match="A detection layer ran out of host memory"):
        load(model("YoloDetectionOutput d 1 1 x y 0=1 1=1 4=1.,1."), device="cpu").run(np.ones((6, 1, 1)))

    net = load(model("Softmax s 1 1 x y"), device="cpu")
    net.run([1])
    monkeypatch.setattr(ir.Softmax, "evaluate", exhausted)
    with pytest.raises(DeviceError, match="Layer 's' ran out of host memory"):
        net.run([1])
    monkeypatch.setattr(ir, "evaluate", exhausted)
    with pytest.raises(DeviceError, match="The run ran out of host memory"):
        net.run([1])
    monkeypatch.undo()
    assert net.extract("y", [1]).tolist() == [1]
