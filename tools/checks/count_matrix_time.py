#!/usr/bin/env python3
"""Count the time that an RTX 4060's matrix units need for upscalers. It compiles them, and runs nothing.

Each model is compiled twice for a description of that card: as "auto" would for pictures, and with the usual
kernel alone, whose products are those of release 4f64620. Every worker of every dispatch counts with a whole
tile, so padding is included.
"""

import argparse
import math
import re
import sys
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from platforms.launches import NVIDIA_FRAGMENTS, launches_of

from pyncnn_vk import fetch, ir
from pyncnn_vk.capabilities import Capabilities
from pyncnn_vk.compiler.codegen.builder import Launch
from pyncnn_vk.compiler.kernels.gemm.launch import problem_of
from pyncnn_vk.compiler.kernels.gemm.methods import METHODS
from pyncnn_vk.compiler.kernels.gemm.op import Contract
from pyncnn_vk.compiler.passes.shuffles import SHUFFLES
from pyncnn_vk.compiler.precision import FP16, FP16_SUMS
from pyncnn_vk.compiler.target import Target
from pyncnn_vk.gpu import families
from pyncnn_vk.inspection.analysis import load_outline
from pyncnn_vk.layers.loading.lowering import lower
from pyncnn_vk.model import read_graph

MODELS = ("realesr-animevideov3-x2", "realesrgan-x4plus-anime", "span-x2")
MOST_SHARE = 0.45
_NAME, _HERTZ = "NVIDIA GeForce RTX 4060", 2.46e9
RTX_4060 = Capabilities(
    shared_bytes=49152,
    workgroup_threads=1024,
    storage_buffers=32,
    push_constant_bytes=256,
    binding_bytes=2**32 - 2**16,
    allocation_bytes=2**32 - 2**16,
    byte_storage=True,
    fp16_storage=True,
    fp16_arithmetic=True,
    matrix=NVIDIA_FRAGMENTS.matrix,
    half_sums=True,
    half_sums_doubled=families.doubles_half_sums(_NAME),
    matrix_rate=families.matrix_rate(families.GEFORCE, _NAME),
    cores=24,
    rounds_halves=True,
    defers_loads=True,
)


def core_cycles(launch: Launch) -> float:
    """The cycles that one core's matrix units would take over all of a dispatch's instructions."""
    anchor, tile = launch.piece.group.anchor, re.search(r"(\d+)x(\d+)x(\d+) by (\d+)x(\d+)", launch.kernel)
    if not (launch.kernel.startswith("contract_matrix") and anchor and tile):
        return 0
    assert isinstance(anchor.op, Contract)
    problem, method = problem_of(anchor), anchor.op.method
    results = math.prod(map(int, tile.groups())) * math.prod(launch.groups)
    steps = problem.k_steps + problem.tail_steps
    multiply_adds = results * steps * problem.fragments.k * (2 if method.winograd else problem.column)
    return multiply_adds / RTX_4060.matrix_rate / (2 if method.half_sums else 1)


def milliseconds(outputs: list[ir.Tensor], target: Target) -> float:
    return sum(map(core_cycles, launches_of(outputs, target))) / RTX_4060.cores / _HERTZ * 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=".param files, or names in the catalogue")
    parser.add_argument("--size", nargs=2, type=int, default=(1280, 720), metavar=("WIDTH", "HEIGHT"))
    arguments = parser.parse_args()
    target = Target(RTX_4060, FP16_SUMS, 16, matrix=NVIDIA_FRAGMENTS, chains=False)
    usual = replace(target, precision=FP16, kernels_off={*METHODS, SHUFFLES})
    shares = []
    for model in arguments.models:
        param = Path(model) if model.endswith(".param") else fetch(model)
        graph = read_graph(param)
        shapes = {graph.input_names[0]: (1, 3, *arguments.size[::-1])}
        _, outputs = lower(load_outline(param)[0], shapes, list(graph.output_names))
        before, now = milliseconds(outputs, usual), milliseconds(outputs, target)
        shares.append(now / before)
        print(f"{param.stem}: {now:.1f} ms, which is {shares[-1]:.2f} of the usual kernel's {before:.1f}")
    return 0 if max(shares) <= MOST_SHARE else 1


if __name__ == "__main__":
    sys.exit(main())
