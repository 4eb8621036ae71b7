#!/usr/bin/env python3
"""Compile kernels with RADV for a Radeon, and check that the heavy ones fit its registers.

It takes the speed set, the bundled model and the self-test's trials, which reach every kernel. A kernel is
heavy if it does more than 2% of a model's arithmetic. None may spill, and on GCN each must leave room for
two waves on a SIMD. `tools/checks/check_platforms.sh radeon` runs this with a RADV that is new enough.
"""

import argparse
import os
import sys
import traceback
from collections import Counter
from dataclasses import replace
from itertools import chain
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from platforms.launches import (
    RDNA3_FRAGMENTS,
    add_model_options,
    graphs,
    launches_of,
    reaches_every_shader,
    trial_launches,
)
from platforms.radv import open_null_device, usage_of

from pyncnn_vk import gpu
from pyncnn_vk.autotune.targets import explicit_precision, target_for
from pyncnn_vk.compiler.codegen.builder import Launch
from pyncnn_vk.compiler.linking import pipeline_of
from pyncnn_vk.gpu.families import GCN
from pyncnn_vk.options import Options

CORES = {"polaris10": 36, "navi21": 80, "navi31": 96}  # of an RX 580, an RX 6900 XT and an RX 7900 XTX
HEAVY = 0.02

Kernels = dict[gpu.PipelineSpec, tuple[Launch, float]]  # a launch of each pipeline, and its share of the work


def heavy_kernels(launches: list[Launch]) -> Kernels:
    """Layers may share a pipeline, and a layer that is split may have several, so the larger sum counts."""
    pairs = [
        (launch, gpu.PipelineSpec(gpu.compile_glsl(launch.source), *pipeline_of(launch, 0)[1:]))
        for launch in launches
    ]
    total = sum(launch.piece.flops for launch in launches)
    shares: Counter[object] = Counter()
    for launch, spec in pairs:
        shares.update(dict.fromkeys((spec, launch.piece.group), launch.piece.flops / total))
    return {
        spec: (launch, share)
        for launch, spec in pairs
        if (share := max(shares[spec], shares[launch.piece.group])) > HEAVY
    }


def check(name: str, heavy: Kernels, device: gpu.Device, lists_all: bool = False) -> bool:
    usages = [usage_of(device, pipeline) for pipeline in device.pipelines(list(heavy))]
    fewest_waves = 2 if device.info.family == GCN.name else 1
    faults = [usage.spills or usage.waves < fewest_waves for usage in usages]
    print(
        f"{device.info.name}, {name}: {len(heavy)} heavy pipelines, with at most "
        f"{max((u.registers for u in usages), default=0)} registers and at least "
        f"{min((u.waves for u in usages), default=0)} waves"
    )
    for (launch, share), usage, fault in zip(heavy.values(), usages, faults, strict=True):
        if fault or lists_all:
            layers = ", ".join(launch.piece.group.layer_names())
            print(f"  {'FAILED: ' * fault}{launch.kernel} ({share:.0%} of the work; {layers}): {usage}")
    return not any(faults)


def main(arguments: argparse.Namespace) -> int:
    device = open_null_device(arguments.family)
    capabilities = replace(device.capabilities, cores=arguments.cores or CORES[arguments.family])
    precision = explicit_precision(arguments.precision, device.info)
    target = target_for(capabilities, Options(), precision, lambda: RDNA3_FRAGMENTS)
    passed = [
        check(name, heavy_kernels(launches_of(outputs, target)), device, lists_all=bool(arguments.models))
        for name, outputs in graphs(arguments)
    ]
    if not arguments.models:
        trials = [
            found
            for each in dict.fromkeys((precision, explicit_precision("fp32", device.info)))
            for _, found in trial_launches(capabilities, each, RDNA3_FRAGMENTS)
        ]
        heavy = {spec: kernel for found in trials for spec, kernel in heavy_kernels(found).items()}
        passed.append(check("the trials", heavy, device))
        passed.append(reaches_every_shader(chain(*trials), target.matrix is not None))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=CORES)
    parser.add_argument("--cores", type=int, help="the compute units, for a smaller member of the family")
    parser.add_argument("--precision", default="auto")
    add_model_options(parser)
    parsed, status = parser.parse_args(), 1
    try:
        status = main(parsed)
    except SystemExit as error:
        print(error, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    sys.stdout.flush()
    os._exit(status)
