#!/usr/bin/env python3
"""Translate the kernels to Metal with spirv-cross, as MoltenVK does, and look for what Metal takes badly.

That is a reserved word as a name, a call that is never optimised, and for MoltenVK before 1.3 an array that a
specialisation constant sizes. It takes the self-test's kernels in every precision, and the speed set's.
Nothing compiles the Metal.
"""

import argparse
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from platforms.launches import add_model_options, graphs, launches_of, reaches_every_shader, trial_launches

from pyncnn_vk import gpu
from pyncnn_vk.autotune.targets import target_for
from pyncnn_vk.capabilities import Capabilities
from pyncnn_vk.compiler.precision import PRECISIONS
from pyncnn_vk.options import Options

APPLE = Capabilities(
    shared_bytes=32768,
    workgroup_threads=1024,
    storage_buffers=24,
    storage_images=8,
    push_constant_bytes=256,
    fp16_storage=True,
    fp16_arithmetic=True,
    cores=8,
    fuses_fma=True,
    metal=True,
)
# Metal's own words, those of C++ that GLSL leaves free, and the functions and macros of Metal's library.
RESERVED = frozenset(
    re.findall(
        r"\w+",
        """
        kernel vertex fragment compute device constant thread threadgroup threadgroup_imageblock ray_data
        object_data half uchar ushort ulong size_t ptrdiff_t metal sampler texture array vec matrix main
        access address filter coord bias level
        alignas alignof and and_eq auto bitand bitor catch char compl constexpr const_cast decltype delete
        dynamic_cast explicit export friend mutable new noexcept not not_eq nullptr operator or or_eq private
        protected register reinterpret_cast signed static_assert static_cast thread_local throw try typeid
        typename virtual wchar_t xor xor_eq
        assert copysign cospi divide exp10 fabs fdim fmax fmax3 fmedian3 fmin fmin3 fmod ilogb isfinite
        isnormal log10 median3 nextafter powr rint rsqrt saturate select signbit sincos sinpi tanpi
        FLT_EPSILON FLT_MAX FLT_MIN HALF_MAX HALF_MIN HUGE_VALF INFINITY INT_MAX INT_MIN MAXFLOAT M_PI_F NAN
        """,
    )
)
_DECLARED = re.compile(r"\b(?!return\b|else\b|case\b)\w+[>&*]* +(\w+) *[(=;,)\[]")


def faults_of(spirv: bytes, is_old: bool) -> list[str]:
    command = ["spirv-cross", "--msl", "--msl-version", "20100", "-"]
    metal = subprocess.run(command, input=spirv, stdout=subprocess.PIPE, check=True).stdout.decode()
    code = re.sub(r"//.*|using namespace metal;|operator *\[\]", "", metal)  # the last is in its own helpers
    faults = [f"declares {name}" for name in sorted(set(_DECLARED.findall(code)) & RESERVED)]
    if "optnone" in code:
        faults.append("has unoptimised calls, which come of `precise`")
    if is_old and "SPIRV_CROSS_CONSTANT_ID" in code:  # only the sizes of arrays become such macros
        faults.append("sizes an array by a specialisation constant")
    return faults


_EVERY_FAULT = """#version 450
layout(constant_id = 0) const int size = 1;
shared float values[size];
void kernel() { precise float square = values[0] * values[0]; values[0] = square; }
void main() { kernel(); }
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    arguments = parser.parse_args()
    if len(faults_of(gpu.compiler().compile(_EVERY_FAULT), is_old=True)) < 3:
        raise SystemExit("error: the check misses a fault in a shader that has them all")
    results = [check(replace(APPLE, needs_literal_sizes=is_old), arguments) for is_old in (False, True)]
    return int(not all(results))


def check(capabilities: Capabilities, arguments: argparse.Namespace) -> bool:
    target = target_for(capabilities, Options(), PRECISIONS["fp16"], lambda: None)
    launches = [launch for _, outputs in graphs(arguments) for launch in launches_of(outputs, target)]
    complete, is_old = True, capabilities.needs_literal_sizes
    if not arguments.models:
        for precision in PRECISIONS.values():
            launches += [launch for _, found in trial_launches(capabilities, precision) for launch in found]
        complete = reaches_every_shader(launches, has_matrices=False)
    kernels = {launch.source: launch.kernel for launch in launches}
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda source: faults_of(gpu.compile_glsl(source), is_old), kernels))
    for kernel, faults in zip(kernels.values(), found, strict=True):
        for fault in faults:
            print(f"FAILED: {kernel} {fault}")
    print(f"{found.count([])} of {len(found)} shaders are sound for MoltenVK {'1.2' if is_old else '1.3'}")
    return complete and not any(found)


if __name__ == "__main__":
    sys.exit(main())
