#!/usr/bin/env bash
# Runs the command-line and model tests under Wine, with a Windows Python and lavapipe behind Wine's Vulkan.
# Arguments replace those folders, and go to pytest. Needs x86-64 Debian 12, and micromamba on PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tools/setup.sh
source tools/checks/platforms/setup.sh

need_programs wine:wine xvfb-run:xvfb xauth:xauth
dpkg -s wine64 mesa-vulkan-drivers >/dev/null 2>&1 || apt_install wine64 libvulkan1 mesa-vulkan-drivers

windows_python=$stand_ins/windows-python
if [ ! -f "$windows_python/python.exe" ]; then
  command -v micromamba >/dev/null || fail "micromamba must be on PATH, to fetch conda-forge's Python for Windows"
  note "Fetching Python for Windows"
  micromamba create --yes --quiet --prefix "$windows_python" --platform win-64 --override-channels \
    --channel conda-forge python=3.11
fi
if ! cmp -s pyproject.toml "$windows_python/installed.toml"; then
  note "Installing the dependencies' Windows wheels"
  run_uv pip install --quiet --python python3 --python-platform windows --python-version 3.11 \
    --only-binary :all: --target "$windows_python/Lib/site-packages" \
    --requirements pyproject.toml --extra test
  cp pyproject.toml "$windows_python/installed.toml"
fi

export WINEPREFIX=$stand_ins/wine WINEDEBUG=-all WINEPATH=$windows_python/Library/bin
export WINEDLLOVERRIDES='mscoree,mshtml=;ucrtbase=n,b' # no installers for .NET and Gecko; Microsoft's own C library
[ $# -gt 0 ] || set -- tests/cli tests/model
# Python cannot use a standard stream that Wine inherits as a file, so each is a pipe.
: | xvfb-run --auto-servernum wine "$windows_python/python.exe" -m pytest -q -p no:cacheprovider "$@" 2>&1 | cat
