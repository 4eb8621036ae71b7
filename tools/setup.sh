# shellcheck shell=bash
# Sourced by the other scripts: `set_up [EXTRA]` makes a fresh Debian or Ubuntu machine ready to run this
# checkout on Vulkan, then leaves the shell in the checkout with .venv activated. A second call is quick.

note() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

apt_install() {
  local as_root=()
  command -v apt-get >/dev/null || fail "there is no apt-get here; install the equivalent of: $*"
  if [ "$(id -u)" -ne 0 ]; then
    command -v sudo >/dev/null || fail "there is no sudo here; as root, run: apt-get install $*"
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get -qq update || note "Some package lists could not be updated; trying with the rest"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >/dev/null
}

make_venv() {
  if ! python3 -c 'import ensurepip' 2>/dev/null; then
    note "Installing Python's venv module"
    apt_install python3 python3-venv ca-certificates
  fi
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' || fail "Python 3.10 or newer is needed"
  note "Making a virtual environment in .venv"
  python3 -m venv .venv
}

install_package() {
  # The stamp is a copy of pyproject.toml, so a change of dependencies installs again.
  local stamp=.venv/installed-${1:-base}.toml
  cmp -s pyproject.toml "$stamp" && return
  note "Installing pyncnn-vk and its dependencies into .venv"
  python -m pip install --quiet --disable-pip-version-check --editable ".${1:+[$1]}"
  if [ "${1:-}" = test ]; then
    # Without the PyTorch that pnnx asks for, which is large and which only the dev extra's tests use.
    python -m pip install --quiet --disable-pip-version-check --no-deps pnnx
  fi
  cp pyproject.toml "$stamp"
}

has_vulkan_device() {
  python -W ignore -c 'import sys, pyncnn_vk; sys.exit(not pyncnn_vk.devices())'
}

install_driver() {
  note "No Vulkan driver found: installing Mesa's drivers. Without a GPU, their lavapipe runs on the CPU."
  apt_install libvulkan1 mesa-vulkan-drivers
  has_vulkan_device || fail "there is still no Vulkan device; is VK_DRIVER_FILES set to a missing driver?"
}

set_up() {
  cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
  .venv/bin/python -m pip --version >/dev/null 2>&1 || make_venv
  export PATH=$PWD/.venv/bin:$PATH
  install_package "${1:-}"
  has_vulkan_device || install_driver
}
