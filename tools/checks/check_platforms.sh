#!/usr/bin/env bash
# Checks what can be checked of other systems and GPUs on x86-64 Debian 12; docs/platforms.md lists it.
# Arguments choose among the parts: wheels, compilers, swiftshader, metal and radeon.
set -euo pipefail
source "$(dirname "$0")/../setup.sh"
set_up test
source tools/checks/platforms/setup.sh

models=()
if [ ! -f "${NCNN_CORPUS:-../shared/corpus}/manifest.json" ]; then
  note "There is no corpus, so the bundled model stands in for the speed set"
  models=(--no-corpus)
fi

wheels() {
  note "Every dependency has a wheel for Windows, Macs, Arm Linux and Alpine"
  local pair found built=$stand_ins/dist
  run_uv build --quiet --clear --out-dir "$built"  # as it would be published, by way of an sdist
  for pair in x86_64-pc-windows-msvc:1 aarch64-pc-windows-msvc:0 aarch64-apple-darwin:1 x86_64-apple-darwin:0 \
    aarch64-manylinux_2_28:0 x86_64-unknown-linux-musl:0; do
    found=$(MACOSX_DEPLOYMENT_TARGET=15.0 run_uv pip compile --quiet - --python-version 3.12 \
      --python-platform "${pair%:*}" --only-binary :all: <<<"$(ls "$built"/*.whl)")
    [ "$(grep -c ^slangpy <<<"$found")" = "${pair#*:}" ] || fail "slangpy is wrongly in or out on ${pair%:*}"
  done
}

compilers() {
  note "The self-test without slangpy, on Debian's compilers, which are too old for some fast paths"
  need_programs glslangValidator:glslang-tools glslc:glslc
  local program folder python
  python=$(command -v python)
  for program in glslangValidator glslc; do
    folder=$stand_ins/only-$program
    mkdir -p "$folder/slangpy"
    touch "$folder/slangpy/__init__.py"
    ln -sf "$(command -v $program)" "$folder"
    { PATH=$folder PYTHONPATH=$folder "$python" -m pyncnn_vk doctor --json || true; } |
      python tools/checks/platforms/old_compiler.py $program
  done
}

swiftshader() {
  note "The self-test and a sample of the Vulkan tests, on SwiftShader"
  on_swiftshader python -m pyncnn_vk doctor --device swiftshader
  on_swiftshader python -m pytest -q -n 2 -m vulkan tests/gpu/test_{gpu_commands,trust}.py \
    tests/layers/test_{convolution,pooling,normalization}.py tests/test_{bundled_model,random_graphs}.py
}

metal() {
  note "No reserved word in the shaders' Metal"
  need_programs spirv-cross:spirv-cross
  python tools/checks/check_metal.py "${models[@]}"
}

radeon() {
  note "Registers on Radeons, by RADV's compiler"
  local family
  for family in polaris10 navi21 navi31; do on_radv python tools/checks/check_radeon.py $family "${models[@]}"; done
}

[ $# -gt 0 ] || set -- wheels compilers swiftshader metal radeon
for part in "$@"; do
  case $part in
    wheels | compilers | swiftshader | metal | radeon) "$part" ;;
    *) fail "there is no part called $part" ;;
  esac
done
