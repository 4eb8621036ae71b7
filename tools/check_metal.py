#!/usr/bin/env python3
"""Translate the kernels to Metal with spirv-cross, as MoltenVK does, and look for reserved words as names.

It takes the self-test's kernels in every precision, and the speed set's. Nothing compiles the Metal.
"""

import argparse
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from platforms.launches import add_model_options, graphs, launches_of, reaches_every_shader, trial_launches

from pyncnn_vk import gpu
from pyncnn_vk.capabilities import Capabilities
from pyncnn_vk.compiler.precision import PRECISIONS
from pyncnn_vk.runtime.interface import Options
from pyncnn_vk.runtime.targets import target_for

APPLE = Capabilities(
    shared_bytes=32768,
    workgroup_threads=1024,
    storage_buffers=24,
    storage_images=8,
    push_constant_bytes=256,
    fp16_storage=True,
    fp16_arithmetic=True,
    cores=8,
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


def reserved_names(spirv: bytes) -> set[str]:
    command = ["spirv-cross", "--msl", "--msl-version", "20100", "-"]
    metal = subprocess.run(command, input=spirv, stdout=subprocess.PIPE, check=True).stdout.decode()
    code = re.sub(r"//.*|using namespace metal;|operator *\[\]", "", metal)  # the last is in its own helpers
    return set(_DECLARED.findall(code)) & RESERVED


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    arguments = parser.parse_args()
    control = "#version 450\nvoid kernel() {}\nvoid main() { int thread = 0; kernel(); }\n"
    if not reserved_names(gpu.compiler().compile(control)):
        raise SystemExit("error: the check misses reserved words in a shader that keeps its names")

    target = target_for(APPLE, Options(), PRECISIONS["fp16"], lambda: None)
    launches = [launch for _, outputs in graphs(arguments) for launch in launches_of(outputs, target)]
    complete = True
    if not arguments.models:
        for precision in PRECISIONS.values():
            launches += [launch for _, found in trial_launches(APPLE, precision) for launch in found]
        complete = reaches_every_shader(launches, has_matrices=False)
    kernels = {launch.source: launch.kernel for launch in launches}
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda source: reserved_names(gpu.compile_glsl(source)), kernels))
    for kernel, names in zip(kernels.values(), found, strict=True):
        if names:
            print(f"FAILED: {kernel} declares {', '.join(sorted(names))}")
    print(f"{found.count(set())} of {len(found)} shaders translate to Metal with no reserved word as a name")
    return int(any(found) or not complete)


if __name__ == "__main__":
    sys.exit(main())
