"""What fp16 would spoil stays in fp32, or is noticed."""

import numpy as np
import pytest

from pyncnn_vk import RuntimeNotice, ir
from pyncnn_vk.backends import vulkan as backend
from pyncnn_vk.compiler.passes.needs import with_needs
from pyncnn_vk.compiler.precision import PRECISIONS
from pyncnn_vk.layers.loading.lowering import lower
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model.weights import format_tagged
from pyncnn_vk.net import planner_of
from support.graphs import written_graph
from support.harness import assert_close, half, load

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
POSITIONS = np.arange(3000, 3008, dtype=np.float32).reshape(8, 1)
RATES = np.float32([1, 0.1, 0.01, 0.001] * 2)
LOGITS = RNG.normal(0, 8, (8, 64))
QUIET_TONE = 0.01 * np.sin(np.arange(2000) * 0.17) + 1e-4 * RNG.standard_normal(2000)
FILTER_BANK = np.float32(np.kron(np.eye(16), np.ones(13))[:, :201] / 40)


def tagged(*arrays):
    return b"".join(format_tagged(np.float32(array)) for array in arrays)


def twice(function):
    """Two readers, so that `a` is stored."""
    return f"Split 1 2 a b c; {function}; Reduction 1 1 c y2 0=4"


ANGLES = "MemoryData 0 1 f 0=8 1=1; BinaryOp 2 1 x f a 0=2; "
SOFTMAX = "Softmax 1 1 x a 0=-1 1=1; "
CASES = {
    "a long log-softmax": (SOFTMAX + "UnaryOp 1 1 a y 0=8", b"", RNG.normal(0, 4, (1, 151_936))),
    "a softmax and its log": (SOFTMAX + twice("UnaryOp 1 1 b y 0=8"), b"", LOGITS),
    "a sigmoid and its log": ("Sigmoid 1 1 x a; " + twice("Log 1 1 b y"), b"", LOGITS),
    "a small divisor": ("Sigmoid 1 1 x a; " + twice("UnaryOp 1 1 b y 0=15"), b"", LOGITS / 2),
    "a sine": (ANGLES + twice("UnaryOp 1 1 b y 0=9"), RATES.tobytes(), POSITIONS),
    "a remainder": (ANGLES + twice("BinaryOp 1 1 b y 0=12 1=1 2=7.5"), RATES.tobytes(), POSITIONS + 0.25),
    "a rounding": (ANGLES + twice("UnaryOp 1 1 b y 0=2"), RATES.tobytes(), POSITIONS + 1.25),
    "a cosine of a product": (
        "Gemm 1 1 x a 3=1 5=1 6=1 8=8 9=1 10=-1; UnaryOp 1 1 a y 0=10",
        tagged(RATES),
        POSITIONS,
    ),
    "ids": ("BinaryOp 1 1 x a 0=0 1=1 2=1.0; " + twice("Noop 1 1 b y"), b"", np.arange(50_250, 50_258)),
    "a log-mel spectrum": (
        "Spectrogram 1 1 x s 0=400 1=2 2=160 4=1; MemoryData 0 1 m 0=201 1=16; MatMul 2 1 m s a;"
        "Clip 1 1 a b 0=1e-10; UnaryOp 1 1 b y 0=17",
        FILTER_BANK.tobytes(),
        QUIET_TONE,
    ),
    "small weights": ("InnerProduct 1 1 x y 0=4 2=16", tagged(np.full(16, 2e-8)), np.full(4, 3e4)),
    "a channel of small weights": (
        "Convolution 1 1 x y 0=4 1=1 6=16",
        tagged(np.repeat([1, 2e-8, 1, 1], 4)),
        RNG.uniform(1, 2, (4, 5, 5)),
    ),
    "small weights, then large ones": (
        "Convolution 1 1 x a 0=4 1=1 6=16; Convolution 1 1 a y 0=4 1=1 6=16",
        tagged(RNG.uniform(1e-8, 2e-8, 16), RNG.uniform(1e7, 2e7, 16)),
        RNG.uniform(1, 2, (4, 5, 5)),
    ),
}


@pytest.mark.vulkan
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_every_value_is_right_with_no_warning(name, fuse):
    text, weights, x = CASES[name]
    expected = load(written_graph(text), weights, device="cpu").run(x)["y"]
    y = load(written_graph(text), weights, precision=half(), fuse=fuse).run(x)["y"]
    if name in ("ids", "a rounding"):
        np.testing.assert_array_equal(y, expected)
    else:
        np.testing.assert_allclose(y, expected, rtol=2e-3, atol=0 if "small" in name else 2e-3)


WITHOUT_BIASES = written_graph("Convolution 1 1 x a 0=8 1=3 6=288 9=1; Convolution 1 1 a y 0=4 1=1 6=32")


@pytest.mark.vulkan
def test_an_input_that_underflows_is_redone_or_announced(monkeypatch):
    monkeypatch.setattr(backend, "explicit_precision", lambda *_: PRECISIONS[half()])  # as on a GPU
    model, x = (WITHOUT_BIASES, random_weights(WITHOUT_BIASES)), RNG.normal(0, 1e-7, (4, 6, 6))
    net = load(*model)
    with pytest.warns(RuntimeNotice, match="input 'x' .* underflows fp16. The run was repeated"):
        y = net.extract("y", x)
    assert_close(y, load(*model, device="cpu").extract("y", x))
    with pytest.warns(RuntimeNotice, match="underflows fp16. The result may be wrong"):
        load(*model, precision=half()).run(x)

    assert not net.extract("y", np.zeros_like(x)).any()
    x[1, 2, 3] = 1  # one ordinary value outweighs them all
    assert_close(net.extract("y", x), load(*model, device="cpu").extract("y", x), half())


def test_an_ordinary_network_stays_in_fp16_and_is_not_watched():
    text = written_graph(
        "Convolution 1 1 x a 0=32 1=3 5=1 6=864; Swish 1 1 a b; Split 1 2 b c d; Pooling 1 1 c e 0=1 4=1;"
        "InnerProduct 1 1 e f 0=32 1=1 2=1024 9=4; BinaryOp 2 1 d f g 0=2; GroupNorm 1 1 g h 0=4 1=32;"
        "Convolution 1 1 h y 0=8 1=1 5=1 6=256"
    )
    model = planner_of(load(text, random_weights(text), device="cpu")).model
    needs = with_needs(lower(model, {"x": (1, 3, 9, 9)}, ["y"])[1], PRECISIONS["fp16"])
    assert not [t for t in ir.topological(needs.outputs) if t.origin and t.origin.precise]
    assert not needs.least_peaks
