name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Put the runner's conda on PATH, for conda-forge's lavapipe
        run: echo "$CONDA/condabin" >> "$GITHUB_PATH"
      - run: .ci/run
