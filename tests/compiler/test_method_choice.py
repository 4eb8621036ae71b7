"""Which method each kind of GPU gets for a convolution, and how the host arranges the weights for it."""

from dataclasses import replace

import numpy as np
import pytest

from pyncnn_vk import gpu, ir
from pyncnn_vk.compiler.kernels.gemm.launch import problem_of
from pyncnn_vk.compiler.kernels.gemm.methods import METHODS
from pyncnn_vk.compiler.kernels.gemm.problem import USUAL, Method
from pyncnn_vk.compiler.kernels.gemm.weights import Arrangement
from pyncnn_vk.compiler.precision import FP16, FP16_SUMS
from pyncnn_vk.compiler.target import Target
from pyncnn_vk.gpu import families
from support.gpus import H100, NVIDIA_FRAGMENTS, RDNA3_FRAGMENTS
from support.kernels import compile_alone

ROOMY = replace(H100, binding_bytes=1 << 30)
GPUS = {
    "H100": (ROOMY, NVIDIA_FRAGMENTS),
    "GeForce": (replace(ROOMY, cores=24, matrix_rate=256, half_sums_doubled=True), NVIDIA_FRAGMENTS),
    "Radeon": (
        replace(ROOMY, cores=32, matrix_rate=256, half_sums=False, tile_registers=232),
        RDNA3_FRAGMENTS,
    ),
}


def launch_of(name, precision, inputs=64, outputs=64, size=(720, 1280), kernel=3, **changes):
    capabilities, fragments = GPUS[name]
    weights = ir.constant(np.zeros((1, outputs, inputs, kernel, kernel), np.float32))
    window = ir.Window(kernel, before=kernel // 2, after=kernel // 2)
    y = ir.conv(ir.placeholder("x", (1, inputs, *size)), weights, [window] * 2)
    target = Target(capabilities, precision, 16, matrix=fragments, chains=False, **changes)
    return next(x for x in compile_alone([y], target).launches if x.kernel.startswith("contract_matrix"))


def method_of(*arguments, **settings):
    return launch_of(*arguments, **settings).piece.group.anchor.op.method


@pytest.mark.parametrize(
    ("name", "precision", "method"),
    [
        ("H100", FP16, "matrix-tall"),
        ("H100", FP16_SUMS, "matrix-winograd-half-sums"),
        ("GeForce", FP16, "matrix-winograd"),
        ("GeForce", FP16_SUMS, "matrix-winograd-half-sums"),
        ("Radeon", FP16_SUMS, "matrix-winograd"),
    ],
)
def test_each_family_has_its_own_method_which_can_be_switched_off(name, precision, method):
    assert method_of(name, precision) == METHODS[method]
    assert method_of(name, precision, kernels_off={method}) == USUAL


def test_a_small_convolution_keeps_the_usual_kernel():
    assert method_of("H100", FP16_SUMS, size=(56, 56)) == USUAL


def test_fp16_sums_are_for_short_sums_that_keep_the_matrix_units_busy():
    assert method_of("GeForce", FP16_SUMS, 256, 256, (128, 128), 1) == Method(half_sums=True)
    assert not method_of("GeForce", FP16_SUMS, 4096, 256, (64, 64), 1).half_sums
    assert not method_of("GeForce", FP16_SUMS, 64, 3).half_sums


def test_52_channels_are_not_computed_as_64():
    anchor = launch_of("GeForce", FP16_SUMS, 52, 52).piece.group.anchor
    problem = problem_of(anchor)
    assert (problem.k_steps, problem.tail_steps) == (9, 1)
    assert anchor.op.arrangement.folded_fragment(52) == 3


@pytest.mark.vulkan
@pytest.mark.parametrize("name", ["GeForce", "Radeon"])
def test_the_shader_compiles_for_layouts_that_the_device_at_hand_lacks(name):
    assert gpu.compile_glsl(launch_of(name, FP16_SUMS, 52, 52).source)


@pytest.mark.parametrize("channels", [16, 20])
def test_arranged_weights_give_winograds_products(channels):
    """This does in NumPy what the shader does: a block and a shared step, four points, a folded fragment."""
    f, rng = NVIDIA_FRAGMENTS, np.random.default_rng(0)
    weights, x = rng.standard_normal((channels, 20, 3, 3)), rng.standard_normal((20, 4, 3))
    arrangement = Arrangement.of(f, METHODS["matrix-winograd"], (3, 3), 20)
    stored = arrangement.apply_to_array(weights.reshape(1, channels, 20, 9), np.dtype(np.float32))[0]
    matrices = stored[..., np.argsort(f.weight_order)].reshape(len(stored), 4, 4, f.n, f.k)

    d = [x[:, 0] - x[:, 2], x[:, 1] + x[:, 2], x[:, 2] - x[:, 1], x[:, 1] - x[:, 3]]
    steps = [[*point[:16].T, np.pad(point[16:].T.ravel(), (0, 4))] for point in d]
    m = np.einsum("fspnk,psk->pfn", matrices, steps)
    if arrangement.folded_fragment(channels) is not None:
        m[:, -1] = m[:, -1, np.argsort(f.sums.places)]
    results = np.reshape([m[0] + m[1] + m[2], m[1] - m[2] - m[3]], (2, -1))[:, :channels]
    expected = [np.einsum("ocyx,cyx->o", weights, x[:, row : row + 3]) for row in (0, 1)]
    np.testing.assert_allclose(results, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "rate", "doubled"),
    [
        ("NVIDIA GeForce RTX 4060 Laptop GPU", 256, True),
        ("NVIDIA RTX A1000", 512, False),
        ("NVIDIA A100-SXM4-80GB", 1024, False),
        ("NVIDIA H200", 1536, False),
    ],
)
def test_a_name_tells_the_rate_of_nvidias_matrix_units(name, rate, doubled):
    assert (families.matrix_rate(families.GEFORCE, name), families.doubles_half_sums(name)) == (rate, doubled)


@pytest.mark.parametrize(
    ("rate", "on_matrix_units", "cuts"), [(256, True, 5), (1536, True, 0), (1536, False, 5)]
)
def test_fast_matrix_units_get_more_work_in_a_submission(rate, on_matrix_units, cuts):
    y, weights = ir.placeholder("x", (1, 64, 100, 100)), ir.constant(np.zeros((1, 64, 64, 3, 3), np.float32))
    for _ in range(6):  # each is 0.74 GFLOP, and a submission holds 1
        y = ir.conv(y, weights, [ir.Window(3, before=1, after=1)] * 2)
    capabilities = replace(ROOMY, cores=10, core_submission_flops=10**8, matrix_rate=rate)
    target = Target(
        capabilities, FP16, 16, matrix=NVIDIA_FRAGMENTS if on_matrix_units else None, chains=False
    )
    assert sum(x.starts_submission for x in compile_alone([y], target).plan.dispatches) == cuts


@pytest.mark.parametrize("precision", [FP16, FP16_SUMS])
def test_a_result_of_one_pixel_takes_no_method(precision):
    weights = ir.constant(np.zeros((1, 128, 64, 3, 3), np.float32))
    y = ir.conv(ir.placeholder("x", (1, 64, 2, 2)), weights, [ir.Window(3, 2, before=1, after=1)] * 2)
    target = Target(ROOMY, precision, 16, matrix=NVIDIA_FRAGMENTS, chains=False)
    kernels = [launch.kernel.split()[0] for launch in compile_alone([y], target).launches]
    assert "contract_plain" in kernels and "contract_matrix" not in kernels
