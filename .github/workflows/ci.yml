name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    container: debian:12 # whose packages stand in for other machines
    timeout-minutes: 90
    steps:
      - run: apt-get update && apt-get install --yes git curl bzip2 ca-certificates python3-venv
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  # These runners have no GPU to speak of, so MSYS2's or Homebrew's lavapipe is the driver.
  windows:
    runs-on: windows-2025
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: msys2/setup-msys2@v2
        id: msys2
        with:
          msystem: UCRT64
          pacboy: mesa:p vulkan-loader:p
      - name: Register the driver, since the loader ignores an administrator's variables
        env:
          MSYS2: ${{ steps.msys2.outputs.msys2-location }}
        run: |
          $manifest = (Get-ChildItem "$env:MSYS2\ucrt64" -Recurse -Filter lvp_icd*.json)[0].FullName
          reg add HKLM\SOFTWARE\Khronos\Vulkan\Drivers /v $manifest /t REG_DWORD /d 0 /f
          Add-Content $env:GITHUB_PATH "$env:MSYS2\ucrt64\bin"
      - run: pip install --editable ".[test]"
      - run: pyncnn-vk doctor
      - run: pytest -q -n auto tests/cli tests/model tests/kernels

  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: brew install mesa vulkan-loader
      - run: pip install --editable ".[test]"
      - run: pyncnn-vk doctor
      - run: pytest -q -n auto tests/cli tests/model tests/kernels
