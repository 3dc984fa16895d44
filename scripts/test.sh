#!/usr/bin/env bash
# Set up, then run the quick tests. Arguments go to pytest: `-m slow` runs the others, and `-n 0` uses one process.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh dev
exec .venv/bin/python -m pytest -m "not slow" --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
