#!/usr/bin/env bash
# Sets everything up, then runs the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
set_up test
exec python -m pytest -q -n auto --maxprocesses 8 "$@"
