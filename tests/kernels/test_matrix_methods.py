"""Tall tiles, Winograd and fp16 sums on a device's matrix units.

lavapipe takes seconds to compile each step along K, so there the kernels have few taps and channels.
"""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import pyncnn_vk
from pyncnn_vk.autotune import trust
from pyncnn_vk.backends import compiling
from pyncnn_vk.compiler.kernels.gemm import tall_tiles
from pyncnn_vk.compiler.kernels.gemm.methods import METHODS
from pyncnn_vk.errors import RuntimeNotice
from pyncnn_vk.model import LayerSpec
from pyncnn_vk.model.weights import format_tagged
from support.harness import assert_close, build_model, load, random_array
from support.kernels import any_tiles, launches_of, preferring

pytestmark = pytest.mark.vulkan
TALL = [name for name, method in METHODS.items() if method.tall]


@pytest.fixture
def device():
    capabilities = pyncnn_vk.devices()[0].capabilities
    if not capabilities.half_sums:
        pytest.skip("the device has no cooperative matrices with fp16 sums")
    return capabilities


@pytest.fixture
def gpu(device):
    if device.software:
        pytest.skip("a software driver would take minutes to compile these kernels")
    return device


@contextmanager
def using(kernel, device, tile=None, **limits):
    """Within it, plans use that kernel, and that tall tile if one is given. No trial runs."""
    tiles = (lambda *_: np.array([tile])) if tile else tall_tiles.candidates
    with (
        preferring(kernel, capabilities=replace(device, software=False, **limits)),
        mock.patch.object(tall_tiles, "candidates", tiles),
        mock.patch.object(trust, "_is_trusted", lambda *_: True),
        mock.patch.object(compiling, "trial_pipelines", lambda *_: []),
    ):
        yield


def precision_for(kernel):
    return "fp16-arithmetic" if METHODS[kernel].half_sums else "fp16"


def convolution(inputs, outputs, height=3, width=3, keys=(), epilogue=("PReLU",)):
    """Pooling on either side has the convolution read and write packed fp16, as within a model."""
    params = {0: outputs, 1: width, 11: height, 4: width // 2, 14: height // 2, 5: 1}
    params |= {6: inputs * outputs * height * width // dict(keys).get(7, 1), **dict(keys)}
    kind, keys = epilogue[0], {0: outputs} if epilogue == ("PReLU",) else dict(epilogue[1:])
    pair = {0: 0, 1: 2, 11: 1, 5: 1}
    specs = [
        LayerSpec("Pooling", "before", ("in0",), ("a",), pair),
        LayerSpec("ConvolutionDepthWise" if 7 in params else "Convolution", "conv", ("a",), ("b",), params),
        LayerSpec(kind, "epilogue", ("b",), ("c",), keys),
        LayerSpec("Pooling", "after", ("c",), ("out0",), pair),
    ]
    return build_model(specs, ["in0"])


def products_of(net, kernel):
    products = [launch for launch in launches_of(net) if launch.kernel.startswith("contract_matrix")]
    assert products and all(launch.piece.group.anchor.op.method == METHODS[kernel] for launch in products)
    return products


def check(kernel, model, x, **options):
    net = load(*model, precision=precision_for(kernel))
    result = net.extract("out0", x, **options)
    assert_close(result, load(*model, device="cpu").extract("out0", x, **options), precision_for(kernel))
    return result, products_of(net, kernel)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["matrix-tall", "matrix-winograd-half-sums"])
def test_the_interior_and_the_border_give_the_convolution(kernel, device):
    """The last interior tiles overlap, the last row has no pair, and the last channels fill no block."""
    k, n = device.matrix.k, device.matrix.n
    x = random_array(np.random.default_rng(0), (k + 3, 11, 12))
    with any_tiles(0), using(kernel, device, (1, 4, 1, 1, 0, 2, 1, 1)):
        check(kernel, convolution(k + 3, n + 3, 3, 1), x)


@pytest.mark.slow
@pytest.mark.parametrize(("blocks", "unroll", "ahead"), [(3, 3, 2), (4, 2, 1)])
def test_inputs_may_be_loaded_ahead(blocks, unroll, ahead, device):
    x = random_array(np.random.default_rng(0), (blocks * device.matrix.k, 7, 6))
    with any_tiles(0), using("matrix-tall", device, (1, 2, 1, unroll, ahead, 1, 1, 1)):
        check("matrix-tall", convolution(len(x), 4, 2, 1), x)


@pytest.mark.slow
def test_columns_of_taps_share_the_steps_of_a_few_channels(device):
    x = random_array(np.random.default_rng(0), (2, 3, 9, 12))
    with any_tiles(0), using("matrix-winograd", device, (1, 2, 1, 3, 0, 1, 1, 1)):
        check("matrix-winograd", convolution(3, 5), x, batch=True)


@pytest.mark.parametrize("kernel", TALL)
@pytest.mark.parametrize("seed", range(5))
def test_any_tile_gives_the_convolution(kernel, seed, gpu):
    rng = np.random.default_rng([seed, TALL.index(kernel)])

    def draw(*values):
        return values[rng.integers(len(values))]

    is_free = not METHODS[kernel].winograd
    inputs, outputs, groups = draw(3, 16, 24, 52, 64, 75), draw(3, 20, 32, 52, 61), draw(1, 1, 2)
    keys = {3: draw(1, 1, 2), 13: draw(1, 2) if is_free else 1, 2: draw(1, 2), 12: 1}
    keys |= {4: draw(1, 0, 2), 14: draw(1, 0, 3)} | ({7: groups} if groups > 1 else {})
    epilogue = draw(("PReLU",), ("ReLU",), ("ReLU", (0, 0.2)), ("Swish",), ("Clip", (0, -1.5), (1, 2.0)))
    height = draw(3, 2, 5) if is_free else 3
    model = convolution(inputs * groups, outputs * groups, height, draw(3, 3, 1, 2), keys, epilogue)
    x = random_array(rng, (draw(1, 2), inputs * groups, draw(37, 24, 6), draw(45, 70, 7)))
    with any_tiles(seed), using(kernel, gpu):
        check(kernel, model, x, batch=True)


@pytest.mark.parametrize("kernel", TALL)
def test_a_picture_has_the_same_bits_in_any_plan_and_in_pieces(kernel, gpu):
    model, rng = (
        convolution(52, 52, epilogue=("Swish" if "winograd" in kernel else "PReLU",)),
        np.random.default_rng(0),
    )
    pictures = [random_array(rng, (52, *size)) for size in ((40, 50), (47, 61), (51, 58))]
    with any_tiles(1), using(kernel, gpu):
        alone, _ = check(kernel, model, pictures[-1])
    with any_tiles(2), using(kernel, gpu):
        net = load(*model, precision=precision_for(kernel))
        in_a_range = [net.extract("out0", x) for x in pictures][-1]
    with any_tiles(3), using(kernel, gpu, core_submission_flops=30_000_000 // gpu.cores):
        in_pieces, pieces = check(kernel, model, pictures[-1])
    assert len(pieces) > 2
    np.testing.assert_array_equal(in_a_range, alone)
    np.testing.assert_array_equal(in_pieces, alone)


def test_a_matrix_product_may_add_in_fp16(device):
    k = device.matrix.k
    model = build_model(
        [LayerSpec("InnerProduct", "fc", ("in0",), ("out0",), {0: 12, 2: 12 * (k + 5)})], ["in0"]
    )
    with using("matrix-half-sums", device):
        check("matrix-half-sums", model, random_array(np.random.default_rng(0), (9, k + 5)))


def overflow_case(device, taps, value, epilogue):
    """A column of three taps over one block of channels, on a picture of one value."""
    k = device.matrix.k
    param, _ = convolution(k, 4, 3, 1, {5: 0}, epilogue)
    weights = np.broadcast_to(np.float32(taps) / k, (4, k, 3))
    return (param, format_tagged(weights.ravel())), np.full((k, 8, 9), value, np.float32)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "taps", "value", "epilogue"),
    [
        # The sum of two rows overflows in Winograd's transform, though no result does.
        ("matrix-winograd", (0.1, 0.1, 0.1), 40000, ("ReLU",)),
        # The epilogues, in fp16 and in fp32, would turn the infinite sums into plausible values.
        ("matrix-tall-half-sums", (-1, -1, -1), 30000, ("ReLU",)),
        ("matrix-winograd-half-sums", (1, 1, 1), 30000, ("Sigmoid",)),
    ],
)
def test_an_overflow_within_a_sum_is_noticed(kernel, taps, value, epilogue, device):
    model, x = overflow_case(device, taps, value, epilogue)
    with any_tiles(0), using(kernel, device, (1, 2, 1, 1, 0, 1, 1, 1)):
        net = load(*model, precision=precision_for(kernel))
        expected = load(*model, device="cpu").extract("out0", x / 100)
        np.testing.assert_allclose(net.extract("out0", x / 100), expected, rtol=3e-3)
        products_of(net, kernel)
        with pytest.warns(RuntimeNotice, match="conv"):
            net.extract("out0", x)
