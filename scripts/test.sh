#!/usr/bin/env bash
# Set up, then run the quick tests. Arguments go to pytest: `-m slow` runs the others.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh dev
exec .venv/bin/python -m pytest -m "not slow" "$@"
