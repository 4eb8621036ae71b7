#!/usr/bin/env bash
# Sets everything up, then runs all but the slow tests. Arguments go to pytest; -m "" adds those.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
set_up test
exec python -m pytest -q -n auto --maxprocesses 8 --dist worksteal -m "not slow" "$@"
